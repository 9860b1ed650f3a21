"use strict";
// Draws each <figure> from its JSON, and wires up its menu and buttons.

const AXIS = {
  gridcolor: "#e9ecf0",
  zerolinecolor: "#b6bdc7",
  linecolor: "#b6bdc7",
  title: { standoff: 8, font: { size: 12 } },
  exponentformat: "SI",
  minorloglabels: "complete",
  ticklabelstandoff: 3,
};
const TEMPLATE = {
  layout: {
    font: { family: 'system-ui, "Segoe UI", Helvetica, Arial, sans-serif', size: 11.5, color: "#3a4452" },
    margin: { l: 56, r: 16, t: 10, b: 46 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", maxheight: 0.4, traceorder: "normal" },
    hoverlabel: { namelength: -1 },
    // Labels that turn when margins grow, and margins that grow when labels turn, never settle.
    xaxis: { ...AXIS, showline: true, tickangle: 0 },
    yaxis: { ...AXIS, automargin: "left" },
  },
};
const WATERMARK = {
  text: "SIMULATED",
  xref: "paper",
  yref: "paper",
  x: 0.5,
  y: 0.5,
  showarrow: false,
  font: { size: 30, weight: 700, color: "rgba(28,36,48,0.28)" },
};
// plotly's own toolbar can upload a figure, so the page has its own buttons.
const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, responsive: true, typesetMath: false };
const MARGINS_PX = 70;

const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

class Chart {
  constructor(element, figure, all) {
    Object.assign(this, { figure, all, zoom_s: null });
    for (const part of ["plot", "note", "reset", "save"]) this[part] = element.querySelector(`.${part}`);
    this.choose(0);
    element.querySelector("select")?.addEventListener("change", ({ target }) => {
      this.choose(target.selectedIndex);
      this.draw();
    });
    this.reset.addEventListener("click", () => this.zoom(null));
    this.save.addEventListener("click", () => this.download());
  }

  choose(index) {
    const before = this.power;
    this.view = this.figure.views[index];
    this.power = this.view.trace && new PowerTrace(this.view.trace);
    if (before?.start_s !== this.power?.start_s) this.zoom_s = null;
    const alone = this.figure.views.length === 1 && !this.figure.title.endsWith(this.view.name);
    this.note.textContent = [alone && this.view.name, this.view.note].filter(Boolean).join(": ");
  }

  async start() {
    await this.draw();
    this.plot.on("plotly_doubleclick", () => this.zoom(null));
    this.plot.on("plotly_relayout", (change) => {
      if (!Object.keys(change).some((key) => /axis\.range/.test(key))) return;
      this.reset.hidden = false;
      if (!this.power) return;
      const axis = this.plot._fullLayout.xaxis;
      this.zoom(axis.range.map((end) => this.power.offAxis(axis.r2l(end))));
    });
  }

  // The nodes of one recording zoom together.
  zoom(span_s) {
    const linked = this.all.filter(({ power }) => this.power && power?.start_s === this.power.start_s);
    for (const chart of linked.length ? linked : [this]) {
      chart.zoom_s = span_s;
      chart.draw();
    }
  }

  draw() {
    const layout = { height: 340, ...structuredClone(this.view.layout), template: TEMPLATE };
    let data = structuredClone(this.view.data);
    const backing = data[0]?.type === "heatmap" ? { bgcolor: "rgba(255,255,255,0.8)" } : {};
    if (this.figure.origin === "simulated") layout.annotations = [{ ...WATERMARK, ...backing }];
    if (this.power) {
      const span_s = this.zoom_s ?? [0, this.power.length_s];
      data = this.power.data(...span_s, this.plot.clientWidth - MARGINS_PX);
      const hidden = (this.plot.data ?? []).filter((trace) => trace.visible === "legendonly");
      for (const trace of data) if (hidden.some(({ name }) => name === trace.name)) trace.visible = "legendonly";
      layout.xaxis.range = span_s.map((end_s) => this.power.onAxis(end_s));
      // The phases lie on the first axis, under the lines; the strip at the top holds their names.
      layout.yaxis2 = { ...layout.yaxis, overlaying: "y", tickmode: "auto", showgrid: true };
      layout.yaxis = { range: [0, 1], visible: false, fixedrange: true };
      if (this.power.phases) layout.yaxis2.autorangeoptions = { include: 1.13 * highest(data) };
      layout.hovermode = "x unified";
    }
    if (layout.xaxis.type === "date") layout.margin = { b: 60 };
    this.reset.hidden = !this.zoom_s;
    this.plot.style.height = `${layout.height}px`;
    return Plotly.react(this.plot, data, layout, CONFIG);
  }

  // The saved figure carries its title, which the page shows outside the drawing.
  download() {
    const { name, note } = this.view;
    const title = this.figure.title + (name && !this.figure.title.endsWith(name) ? `: ${name}` : "");
    const text = asText(title + (note ? ` (${note})` : ""));
    const heading = { text, x: 0.01, y: 1, yanchor: "top", pad: { t: 10 }, font: { size: 13 } };
    const layout = { ...this.plot.layout, title: heading, margin: { ...this.plot.layout.margin, t: 76 } };
    const stem = title.toLowerCase().match(/[\p{L}\p{N}]+/gu).join("-").slice(0, 80);
    const filename = this.figure.origin === "simulated" ? `simulated-${stem}` : stem;
    const size = { width: Math.max(this.plot.clientWidth, 640), height: this.plot.clientHeight + 40 };
    return Plotly.downloadImage({ data: this.plot.data, layout }, { format: "svg", filename, ...size });
  }
}

function highest(data) {
  const shown = data.filter((trace) => trace.yaxis === "y2" && trace.visible !== "legendonly");
  return Math.max(0, ...shown.map((trace) => Math.max(...trace.y)));
}

(async () => {
  const figures = JSON.parse(document.getElementById("figures").textContent);
  const charts = [];
  document.querySelectorAll("figure").forEach((element, i) => charts.push(new Chart(element, figures[i], charts)));
  for (const chart of charts) {
    await chart.start();
    await new Promise((resume) => setTimeout(resume)); // the page stays usable while the rest are drawn
  }
  document.body.dataset.drawn = charts.length;
})();
