"use strict";
// Draws each <figure> from its JSON, answers the pointer, and sorts and prints the tables.

const PRINT_WIDTH_PX = 700;
const NEAR_PX = 28;
const DRAG_PX = 8;
const MAX_TABLE_ROWS = 500;
const MAX_PRINTED_ROWS = 16;
const TABLE_STRETCHES = 50;
const dark = matchMedia("(prefers-color-scheme: dark)");
const charts = [];
let printing = false;

function element(parent, tag, text = "") {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

class Chart {
  constructor(root, figure) {
    Object.assign(this, { figure, zoom: null, hidden: new Map() });
    for (const part of ["plot", "note", "tip", "band", "reset", "closer", "save", "behind"]) this[part] = root.querySelector(`.${part}`);
    this.choose(0);
    root.querySelector("select")?.addEventListener("change", ({ target }) => {
      this.choose(target.selectedIndex);
      this.draw();
    });
    this.reset.addEventListener("click", () => this.zoomTo(null));
    this.closer.addEventListener("click", () => this.zoomIn());
    this.save.addEventListener("click", () => this.download());
    this.behind.addEventListener("toggle", () => this.tabulate());
    this.listen();
    new ResizeObserver(() => printing || this.plot.clientWidth === this.drawing?.width || requestAnimationFrame(() => this.draw())).observe(this.plot);
  }

  choose(index) {
    const before = this.timeline;
    this.view = this.figure.views[index];
    this.timeline = this.view.x.range && JSON.stringify(this.view.x);
    this.trace = this.view.trace && new PowerTrace(this.view.trace, this.view.x.range);
    if (!before || before !== this.timeline) this.zoom = null;
    const alone = this.figure.views.length === 1 && !this.figure.title.endsWith(this.view.name);
    this.note.textContent = [alone && this.view.name, this.view.note].filter(Boolean).join(": ");
  }

  // The view as it is zoomed, with a trace cut into so many columns.
  shown(columns) {
    const span = this.zoom?.x ?? this.view.x.range;
    const series = this.trace?.series(span, columns) ?? this.view.series;
    const chosen = series.map((one) => ({ ...one, hidden: this.hidden.get(one.name) ?? one.hidden }));
    return { ...this.view, series: chosen, bands: this.trace?.bands(span) };
  }

  render(options) {
    const simulated = this.figure.origin === "simulated";
    return new Drawing(this.shown(Math.round(options.width)), { simulated, zoom: this.zoom, ...options });
  }

  draw() {
    const width = printing ? PRINT_WIDTH_PX : this.plot.clientWidth;
    this.drawing = this.render({ width, colours: dark.matches && !printing ? DARK : LIGHT });
    this.plot.querySelector("svg")?.remove();
    this.plot.prepend(this.drawing.svg);
    this.reset.hidden = !this.zoom;
    this.tip.hidden = true;
    this.closer.hidden = this.view.x.kind === "category";
    this.tabulate();
  }

  // Figures on one time axis zoom together.
  zoomTo(zoom) {
    const isTiny = ([low, high]) => !(high - low > 1e-11 * Math.max(Math.abs(low), Math.abs(high)));
    if (zoom && Object.values(zoom).some(isTiny)) return;
    for (const chart of charts.filter((other) => other === this || (this.timeline && other.timeline === this.timeline))) {
      chart.zoom = zoom;
      chart.draw();
    }
  }

  // Around what was last tapped, since a finger's swipe is for scrolling.
  zoomIn() {
    const { x, area } = this.drawing;
    const reach = (area.right - area.left) / 6;
    const wanted = this.tapped === undefined ? area.left + 3 * reach : x.pixel(this.tapped);
    const middle = Math.min(Math.max(wanted, area.left + reach), area.right - reach);
    this.zoomTo({ ...this.zoom, x: [x.value(middle - reach), x.value(middle + reach)] });
  }

  listen() {
    const { plot } = this;
    const at = ({ clientX, clientY }) => {
      const box = plot.getBoundingClientRect();
      return { x: clientX - box.left, y: clientY - box.top };
    };
    let start = null;
    plot.addEventListener("click", (event) => {
      const name = event.target.closest("[data-series]")?.dataset.series;
      if (name === undefined) {
        this.tapped = this.drawing.x.value(at(event).x);
        return this.point(at(event));
      }
      this.hidden.set(name, !this.drawing.view.series.find((series) => series.name === name).hidden);
      this.draw();
    });
    plot.addEventListener("dblclick", (event) => event.target.closest("[data-series]") || this.zoomTo(null));
    plot.addEventListener("pointerdown", (event) => {
      const canZoom = event.pointerType === "mouse" && !event.button && this.view.x.kind !== "category";
      if (!canZoom || !this.isInside(at(event))) return;
      start = at(event);
      plot.setPointerCapture(event.pointerId);
    });
    plot.addEventListener("pointermove", (event) => {
      if (event.pointerType !== "mouse") return;
      if (!start) return this.point(at(event));
      const { left, top, right, bottom } = this.selection(start, at(event));
      Object.assign(this.band.style, { left: `${left}px`, top: `${top}px`, width: `${right - left}px`, height: `${bottom - top}px` });
      [this.band.hidden, this.tip.hidden] = [event.shiftKey, true];
    });
    plot.addEventListener("pointerup", (event) => {
      const [from, to] = [start, at(event)];
      [start, this.band.hidden] = [null, true];
      if (!from || Math.abs(to.x - from.x) < DRAG_PX) return;
      const { x, y, area } = this.drawing;
      const { left, top, right, bottom, isBox } = this.selection(from, to);
      const ends = event.shiftKey ? [area.left, area.right].map((edge) => edge + from.x - to.x) : [left, right];
      const upright = isBox && !event.shiftKey ? { y: [y.value(bottom), y.value(top)] } : {};
      this.zoomTo({ ...this.zoom, x: ends.map((end) => x.value(end)), ...upright });
    });
    plot.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && (this.tip.hidden = true));
  }

  isInside({ x, y }) {
    const { left, top, right, bottom } = this.drawing.area;
    return x >= left && x <= right && y >= top && y <= bottom;
  }

  selection(from, to) {
    const { area } = this.drawing;
    const isBox = !this.timeline && this.view.y.kind !== "category" && Math.abs(to.y - from.y) > 3 * DRAG_PX;
    const [left, right] = [Math.max(Math.min(from.x, to.x), area.left), Math.min(Math.max(from.x, to.x), area.right)];
    const [top, bottom] = [Math.max(Math.min(from.y, to.y), area.top), Math.min(Math.max(from.y, to.y), area.bottom)];
    return isBox ? { left, top, right, bottom, isBox } : { ...area, left, right };
  }

  point(place) {
    const lines = this.isInside(place) ? this.describe(place).filter(Boolean) : [];
    this.tip.hidden = !lines.length;
    this.tip.textContent = lines.join("\n");
    this.tip.style.left = "0";
    const left = place.x > this.drawing.width / 2 ? place.x - this.tip.offsetWidth - 12 : place.x + 12;
    this.tip.style.left = `${Math.max(Math.min(left, this.drawing.width - this.tip.offsetWidth), 0)}px`;
    this.tip.style.top = `${place.y + 14}px`;
  }

  // The text of one point's value on an axis. A mean comes with its interval.
  value(series, i, name) {
    return (name === this.view.bars_along && series.shown?.[i]) || shownOn(this.view[name], series[name][i]);
  }

  describe(place) {
    const { view, drawing } = this;
    const said = (axis, text) => (axis.kind === "category" ? text : `${axis.quantity}: ${text} ${axis.unit}`.trim());
    const time = drawing.x.value(place.x);
    const nearest = (points, distance) =>
      points.reduce((best, point) => (distance(point) <= (best ? distance(best) : NEAR_PX) ? point : best), null);
    if (view.heat) {
      const [row, column] = [drawing.y.value(place.y), after(view.heat.edges, time) - 1];
      const watts = view.heat.values[row]?.[column];
      return [view.y.names[row], said(view.x, shownOn(view.x, view.heat.edges[column] ?? time)), watts == null ? "no readings" : `${shownNumber(watts)} W`];
    }
    if (this.trace) {
      const readings = drawing.series.map((one) => nearest(drawing.points.filter(({ series }) => series === one), ({ x }) => 4 * Math.abs(x - place.x)));
      const watts = readings.map((found) => found && `${found.series.name}: ${shownNumber(found.series.y[found.i], 5)} W`);
      return [said(view.x, shownOn(view.x, Math.round(time * 1e3) / 1e3)), ...this.trace.about(time), ...watts];
    }
    const found = nearest(drawing.points.filter((point) => this.isInside(point)), ({ x, y }) => Math.hypot(x - place.x, y - place.y));
    if (!found) return [];
    const { series, i } = found;
    const order = view.y.kind === "category" ? ["y", "x"] : ["x", "y"];
    return [series.name, series.labels?.[i], ...order.map((name) => said(view[name], this.value(series, i, name)))];
  }

  // The headers and rows of what is drawn.
  numbers() {
    const view = this.shown(TABLE_STRETCHES);
    const { x, y, heat } = view;
    const inSight = (value, name) => Number.isFinite(value) && !(value < this.zoom?.[name]?.[0] || value > this.zoom?.[name]?.[1]);
    if (heat) {
      const columns = heat.edges.slice(0, -1).flatMap((edge, i) => (inSight(edge, "x") ? [i] : []));
      const row = (values, r) => [y.names[r], ...columns.map((i) => (values[i] === null ? "" : shownNumber(values[i])))];
      return [[`${heat.quantity} (W) from: ${axisTitle(x)}`, ...columns.map((i) => shownOn(x, heat.edges[i]))], heat.values.map(row)];
    }
    const order = y.kind === "category" ? ["y", "x"] : ["x", "y"];
    const rows = view.series.flatMap((series) =>
      series.x.flatMap((value, i) => {
        if (!inSight(value, "x") || !inSight(series.y[i], "y")) return [];
        const label = this.trace?.about(value).join("; ") ?? series.labels?.[i] ?? "";
        return [[series.name, label, ...order.map((name) => this.value(series, i, name))]];
      }),
    );
    const headers = ["Series", "Of", ...order.map((name) => axisTitle(view[name]))];
    const kept = (_, column) => column > 1 || rows.some((row) => row[column]);
    return [headers.filter(kept), rows.map((row) => row.filter(kept))];
  }

  tabulate() {
    const holder = this.behind.querySelector(".scroll");
    holder.replaceChildren();
    if (!this.behind.open) return;
    const [headers, rows] = this.numbers();
    const table = element(holder, "table");
    const remarks = [
      this.figure.origin === "simulated" && "Simulated watts.",
      this.trace && `The lowest and highest reading of ${TABLE_STRETCHES} stretches; zoom in for more.`,
      rows.length > MAX_TABLE_ROWS && `The first ${MAX_TABLE_ROWS} of ${shownNumber(rows.length)} rows; zoom in for others.`,
    ].filter(Boolean);
    if (remarks.length) element(table, "caption", remarks.join(" "));
    const head = table.createTHead().insertRow();
    for (const header of headers) element(head, "th", header);
    const body = table.createTBody();
    for (const row of rows.slice(0, MAX_TABLE_ROWS)) {
      const line = body.insertRow();
      for (const text of row) element(line, "td", text);
    }
  }

  // The saved figure carries its title and caption, which the page shows outside the drawing.
  download() {
    const { name, note } = this.view;
    const title = this.figure.title + (name && !this.figure.title.endsWith(name) ? `: ${name}` : "");
    const words = { title: title + (note ? ` (${note})` : ""), caption: this.figure.caption };
    const { svg } = this.render({ width: Math.max(this.plot.clientWidth, 640), colours: LIGHT, ...words });
    const stem = title.toLowerCase().match(/[\p{L}\p{N}]+/gu).join("-").slice(0, 80);
    const link = document.createElement("a");
    link.download = `${this.figure.origin === "simulated" ? "simulated-" : ""}${stem}.svg`;
    link.href = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" }));
    link.click();
  }
}

// A column of numbers starts with its greatest. Empty cells stay last either way.
function sortBy(header) {
  const isNumber = header.classList.contains("n");
  const descending = header.ariaSort ? header.ariaSort === "ascending" : isNumber;
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = descending ? "descending" : "ascending";
  const key = ({ cells }) => (isNumber ? cells[header.cellIndex].dataset.value : cells[header.cellIndex].textContent);
  const compare = isNumber ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  const [body] = header.closest("table").tBodies;
  const rows = [...body.rows].sort((a, b) => !key(a) - !key(b) || (descending ? -1 : 1) * compare(key(a) ?? "", key(b) ?? ""));
  body.append(...rows);
}

// Paper cannot be unfolded, so all is opened but a figure's long table.
let openedToPrint = [];
function setPrinting(on) {
  if (on === printing) return;
  printing = on;
  const long = charts.filter((chart) => on && (chart.view.heat || chart.numbers()[1].length > MAX_PRINTED_ROWS)).map(({ behind }) => behind);
  if (on) openedToPrint = [...document.querySelectorAll("details:not([open])")].filter((details) => !long.includes(details));
  for (const details of openedToPrint) details.open = on;
  for (const chart of charts) chart.draw();
}

const figures = JSON.parse(document.getElementById("figures").textContent);
document.querySelectorAll("figure").forEach((root, i) => charts.push(new Chart(root, figures[i])));
for (const chart of charts) chart.draw();
for (const button of document.querySelectorAll("th button")) button.addEventListener("click", () => sortBy(button.parentElement));
dark.addEventListener("change", () => charts.forEach((chart) => chart.draw()));
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
document.body.dataset.drawn = charts.length;
