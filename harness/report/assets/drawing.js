"use strict";
// One view of a figure as SVG. It holds its own colours and legend, so it can be printed or saved as it is.

const FONT = 'system-ui, "Segoe UI", Helvetica, Arial, sans-serif';
const FONT_PX = 11.5;
const LINE_PX = 16;
// Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
const SERIES = { blue: "#0072b2", orange: "#e69f00", green: "#009e73", purple: "#cc79a7", sky: "#56b4e9", red: "#d55e00" };
const LIGHT = { ...SERIES, ink: "#1c2430", grey: "#8a93a0", text: "#3a4452", grid: "#e6e9ee", paper: "#ffffff", yellow: "#f0e442" };
const DARK = { ...LIGHT, blue: "#4aa8ea", sky: "#b3e2ff", green: "#21c193", red: "#ff8442", ink: "#e8ecf2", text: "#c3cad4", grid: "#303846", paper: "#1b212b" };
// Dark blue to yellow, with a lightness that only rises.
const HEAT = [[22, 48, 110], [104, 112, 128], [180, 168, 116], [250, 226, 70]];
const HEAT_LEVELS = 32;
const DASHES = { dot: "1.5 3", dash: "6 4" };
const SYMBOLS = {
  circle: (r) => `m${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`,
  square: (r) => outline(r, 4, 1.25, 0.5),
  diamond: (r) => outline(r, 4, 1.3),
  up: (r) => outline(r, 3, 1.35),
  down: (r) => outline(r, 3, 1.35, 0.5),
  cross: (r) => outline(r, 8, 1.5, 1, 0.35),
  star: (r) => outline(r, 10, 1.3, 0, 0.45),
};
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `${FONT_PX}px ${FONT}`;
const widthOf = (text) => ruler.measureText(text).width;
const widest = (texts) => Math.max(0, ...texts.map(widthOf));

// A polygon or star around the pen. Every other corner lies at `inner` of the radius.
function outline(radius, corners, reach, turn = 0, inner = 1) {
  let [x, y] = [0, 0];
  const steps = Array.from({ length: corners }, (_, i) => {
    const [angle, r] = [(2 * Math.PI * (i + turn)) / corners, radius * reach * (i % 2 ? inner : 1)];
    const step = [r * Math.sin(angle) - x, -r * Math.cos(angle) - y];
    [x, y] = [x + step[0], y + step[1]];
    return step.map((length) => length.toFixed(2)).join(" ");
  });
  return `m${steps.join(" ")}z`;
}

// Names mostly differ at their ends, so the middle goes.
function shortened(text, width_px) {
  if (widthOf(text) <= width_px) return text;
  const letters = [...text];
  for (let half = Math.min(letters.length >> 1, width_px >> 2); half > 1; half--) {
    const short = `${letters.slice(0, half).join("")}…${letters.slice(-half).join("")}`;
    if (widthOf(short) <= width_px) return short;
  }
  return "…";
}

function wrapped(text, width_px) {
  const lines = [];
  for (const word of text.split(" ").filter(Boolean)) {
    if (lines.length && widthOf(`${lines.at(-1)} ${word}`) <= width_px) lines.push(`${lines.pop()} ${word}`);
    else lines.push(shortened(word, width_px));
  }
  return lines;
}

function heatColour(level) {
  const place = (level / (HEAT_LEVELS - 1)) * (HEAT.length - 1);
  const i = Math.min(Math.floor(place), HEAT.length - 2);
  return `rgb(${HEAT[i].map((part, c) => Math.round(part + (HEAT[i + 1][c] - part) * (place - i)))})`;
}

let drawings = 0;

class Drawing {
  // `options` has `width`, `colours`, `simulated`, `zoom`, and for a saved figure its `title` and `caption`.
  constructor(view, options) {
    Object.assign(this, { view, ...options, id: `drawing-${drawings++}`, points: [], top: 6 });
    this.series = view.series.filter((series) => !series.hidden);
    this.svg = this.add(null, "svg", { "font-family": FONT, "font-size": FONT_PX, fill: this.colours.text });
    this.add(this.svg, "rect", { width: "100%", height: "100%", fill: this.colours.paper });
    this.paragraph(this.title, { "font-weight": 700, fill: this.colours.ink }, 0.85);
    this.legend();
    this.axes();
    const { left, top, right, bottom } = this.area;
    const clip = this.add(this.svg, "clipPath", { id: this.id });
    this.add(clip, "rect", { x: left, y: top, width: right - left, height: bottom - top });
    this.marks = this.add(this.svg, "g", { class: "marks", "clip-path": `url(#${this.id})` });
    for (const band of view.bands ?? []) this.band(band);
    if (view.heat) this.heat();
    for (const series of view.trace ? this.series.toSorted((a, b) => a.layer - b.layer) : this.series) this.plot(series);
    for (const band of view.bands ?? []) this.bandNames(band);
    this.paragraph(this.caption);
    const [width, height] = [this.width, Math.ceil(this.top + 4)];
    for (const [name, value] of Object.entries({ width, height, viewBox: `0 0 ${width} ${height}` })) {
      this.svg.setAttribute(name, value);
    }
  }

  add(parent, tag, attributes) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) if (value != null) element.setAttribute(name, value);
    parent?.append(element);
    return element;
  }

  // XML has no way to write a control character.
  text(text, x, y, attributes = {}, parent = this.svg) {
    this.add(parent, "text", { x, y, ...attributes }).textContent = text.replace(/\p{Cc}/gu, "?");
  }

  stroke(parent, d, colour, width = 1, more = {}) {
    return this.add(parent, "path", { d, fill: "none", stroke: this.colours[colour], "stroke-width": width, ...more });
  }

  paragraph(text, attributes = {}, share = 1) {
    for (const line of wrapped(text ?? "", share * (this.width - 12))) this.text(line, 6, (this.top += LINE_PX) - 4, attributes);
  }

  legend() {
    const { view, colours } = this;
    let x = 4;
    const entry = (name, swatch_px = 24) => {
      const text = shortened(name, this.width - swatch_px - 10);
      const width = swatch_px + widthOf(text);
      if (x + width > this.width && x > 4) [x, this.top] = [4, this.top + LINE_PX + 3];
      const group = this.add(this.svg, "g", { class: "legend", transform: `translate(${x} ${this.top + 8})` });
      this.add(group, "rect", { y: -9, width, height: 18, fill: colours.paper });
      this.text(text, swatch_px, 4, {}, group);
      x += width + 14;
      return group;
    };
    if (this.simulated) {
      const mark = entry("SIMULATED", 5);
      mark.setAttribute("class", "simulated-mark");
      mark.firstChild.setAttribute("fill", colours.yellow);
      mark.firstChild.setAttribute("width", widthOf("SIMULATED") + 10);
      mark.lastChild.setAttribute("fill", LIGHT.ink);
    }
    for (const series of view.series.filter(({ name }) => name)) {
      const group = entry(series.name);
      Object.assign(group.dataset, { series: series.name });
      if (series.hidden) group.setAttribute("opacity", 0.4);
      if (series.line) this.line(group, "M0 0h19", series);
      if (series.symbol) this.symbol(group, 9.5, 0, series);
    }
    if (view.bars && this.series.some(({ low }) => low?.some(Number.isFinite))) {
      this.stroke(entry(view.bars), "M0 0h19m0-3v6M0-3v6", "text", 1.3);
    }
    for (const band of view.bands ?? []) this.shade(entry(band.name), band.foot ? "M15-3h1v7h-1z" : "M0-6h19v12H0z", band);
    if (view.heat) {
      const key = entry(`${shownNumber(view.heat.high, 3)} W: ${view.heat.quantity}`, 140);
      this.text(shownNumber(view.heat.low, 3), 36, 4, { "text-anchor": "end" }, key);
      for (let i = 0; i < HEAT_LEVELS; i++) this.add(key, "rect", { x: 40 + 3 * i, y: -6, width: 3.5, height: 12, fill: heatColour(i) });
    }
    this.top += x > 4 ? LINE_PX + 10 : 4;
  }

  range(name) {
    const along = this.view.bars_along === name;
    const values = this.series.flatMap((s) => (s.unscaled ? [] : along && s.low ? [s[name], s.low, s.high] : [s[name]]));
    return this.zoom?.[name] ?? Scale.range(this.view[name], values.flat());
  }

  axes() {
    const { view, top } = this;
    const [left, bottom] = view.y.kind === "category" ? this.rows() : this.levels();
    const right = this.width - 12;
    this.area = { left, top, right, bottom };
    this.x = new Scale(view.x, this.range("x"), left, right);
    const grid = this.add(this.svg, "g", { class: "x-ticks", "text-anchor": "middle" });
    let ticks = this.x.ticks(view.x.kind === "time" ? 95 : 70);
    const longest = widest(ticks.map(({ text }) => text)) + 12;
    if (longest > 70) ticks = this.x.ticks(longest);
    let taken = -Infinity;
    for (const { value, text, below } of ticks) {
      const x = this.x.pixel(value);
      const short = view.x.kind === "category" ? shortened(text, (right - left) / ticks.length - 8) : text;
      const middle = (words) => Math.min(Math.max(x, widthOf(words) / 2), this.width - widthOf(words) / 2);
      if (!view.heat && !this.stacked) this.stroke(grid, `M${x} ${top}V${bottom}`, "grid");
      this.stroke(grid, `M${x} ${bottom}v4`, "grey");
      if (middle(short) - widthOf(short) / 2 < taken + 4) continue;
      taken = middle(short) + widthOf(short) / 2;
      this.text(short, middle(short), bottom + 17, {}, grid);
      if (below) this.text(below, middle(below), bottom + 31, {}, grid);
    }
    this.stroke(this.svg, `M${left} ${bottom}H${right}`, "grey");
    this.top = bottom + (view.x.kind === "time" ? 49 : 36);
    const title = shortened(axisTitle(view.x), right - left);
    this.text(title, (left + right) / 2, this.top, { class: "x-title", "text-anchor": "middle" });
    this.top += 4;
  }

  // A numeric vertical axis. Returns the left and bottom of the plotting area.
  levels() {
    const { view, top } = this;
    const bottom = top + Math.min(view.height, Math.max(0.7 * this.width, 160));
    const [low, high] = this.range("y");
    // The strip at the top of a trace holds the names of its phases.
    this.y = new Scale(view.y, [low, view.bands?.length ? high + 0.09 * (high - low) : high], bottom, top);
    const ticks = this.y.ticks(42);
    const left = Math.ceil(28 + widest(ticks.map(({ text }) => text)));
    const grid = this.add(this.svg, "g", { class: "y-ticks", "text-anchor": "end" });
    for (const { value, text } of ticks) {
      const y = this.y.pixel(value);
      this.stroke(grid, `M${left} ${y}H${this.width - 12}`, value === 0 ? "grey" : "grid");
      this.text(text, left - 6, y + 4, {}, grid);
    }
    const turned = { "text-anchor": "middle", transform: `translate(13 ${(top + bottom) / 2}) rotate(-90)` };
    this.text(shortened(axisTitle(view.y), bottom - top + 8), 0, 0, turned);
    return [left, bottom];
  }

  // A row for each name. Names that would take much of the width stand above their rows.
  rows() {
    const { view, top } = this;
    const { names } = view.y;
    const needed = widest(names) + 14;
    this.stacked = needed > 0.38 * this.width;
    const left = this.stacked ? 8 : Math.ceil(needed);
    const marks_px = view.heat ? (names.length > 40 ? 13 : 20) : Math.min(16 + 6 * this.series.length, 46);
    const row_px = marks_px + (this.stacked ? LINE_PX : 0);
    const middle = (row) => top + (row + 1) * row_px - marks_px / 2;
    this.y = { pixel: middle, value: (y) => Math.floor((y - top) / row_px), marks_px };
    const grid = this.add(this.svg, "g", { class: "y-ticks", "text-anchor": this.stacked ? "start" : "end" });
    names.forEach((name, row) => {
      const y = middle(row);
      if (!view.heat) this.stroke(grid, `M${left} ${this.series[1] || this.stacked ? y + marks_px / 2 : y}H${this.width - 12}`, "grid");
      if (this.stacked) this.text(shortened(name, this.width - 20), left, y - marks_px / 2 - 3, {}, grid);
      else this.text(name, left - 8, y + 4, {}, grid);
    });
    return [left, top + names.length * row_px];
  }

  line(parent, d, { colour, width, dash }) {
    this.stroke(parent, d, colour, width, { class: "line", "stroke-dasharray": DASHES[dash], "stroke-linejoin": "round" });
  }

  symbol(parent, x, y, { symbol, size, colour, opacity }) {
    this.add(parent, "path", { class: "point", d: `M${x} ${y}${SYMBOLS[symbol](size / 2)}`, fill: this.colours[colour], opacity });
  }

  plot(series) {
    const group = this.add(this.marks, "g", {});
    const isRow = this.view.y.kind === "category";
    const shift = isRow ? 0.8 * this.y.marks_px * ((this.series.indexOf(series) + 0.5) / this.series.length - 0.5) : 0;
    let [path, bars, joined] = ["", "", false];
    series.x.forEach((value, i) => {
      if (!Number.isFinite(value) || !Number.isFinite(series.y[i])) return (joined = false);
      const x = this.x.pixel(value);
      let y = this.y.pixel(series.y[i]) + shift;
      if (series.unscaled) y = Math.min(Math.max(y, this.area.top + LINE_PX + 6), this.area.bottom - 3);
      path += !joined ? `M${x} ${y}` : series.line === "steps" ? `H${x}V${y}` : `L${x} ${y}`;
      joined = true;
      if (Number.isFinite(series.low?.[i])) {
        const [low, high] = [series.low[i], series.high[i]].map((end) => this[this.view.bars_along].pixel(end));
        bars += this.view.bars_along === "x" ? `M${low} ${y}H${high}` : `M${x} ${low}V${high}`;
      }
      if (series.column_width) {
        const [left, right] = [-0.47, 0.47].map((side) => this.x.pixel(value + side * series.column_width));
        this.add(group, "path", { class: "point", d: `M${left} ${y}H${right}V${this.y.pixel(0)}H${left}z`, fill: this.colours[series.colour] });
      }
      if (series.symbol) this.symbol(group, x, y, series);
      this.points.push({ x, y, series, i });
    });
    if (bars) this.stroke(group, bars, series.colour, 1.3, { class: "bars" });
    if (series.line) this.line(group, path, series);
  }

  shade(parent, d, { colour, opacity, hatched }) {
    if (!hatched) return this.add(parent, "path", { d, fill: this.colours[colour], opacity });
    const id = `${this.id}-${colour}`;
    if (!this.svg.getElementById(id)) {
      const tile = { id, width: 7, height: 7, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
      this.stroke(this.add(this.svg, "pattern", tile), "M3 0v7", colour, 1);
    }
    return this.add(parent, "path", { d, fill: `url(#${id})`, stroke: this.colours[colour], "stroke-width": 0.7, opacity });
  }

  // Spans that the pixels cannot tell apart are joined.
  band(band) {
    const { top, bottom } = this.area;
    const joined = [];
    for (const span of band.spans) {
      const [start, end] = [this.x.pixel(span.from), this.x.pixel(span.to)];
      if (joined.length && start - joined.at(-1)[1] < 0.5) joined.at(-1)[1] = Math.max(end, joined.at(-1)[1]);
      else joined.push([start, Math.max(end, start + 1)]);
    }
    const from = band.foot ? bottom - 6 : top;
    this.shade(this.marks, joined.map(([start, end]) => `M${start} ${from}H${end}V${bottom}H${start}z`).join(""), band);
  }

  bandNames({ spans, hatched, colour }) {
    const { left, top, right, bottom } = this.area;
    for (const { from, to, text } of spans) {
      const [start, end] = [Math.max(this.x.pixel(from), left), Math.min(this.x.pixel(to), right)];
      if (!text || end - start < widthOf(text) + 6) continue;
      const [x, y] = [(start + end) / 2, hatched ? bottom - 22 : top + 13];
      const backing = { x: x - widthOf(text) / 2 - 3, y: y - 12, width: widthOf(text) + 6, height: LINE_PX };
      if (hatched) this.add(this.marks, "rect", { ...backing, fill: this.colours.paper });
      this.text(text, x, y, { "text-anchor": "middle", fill: hatched ? this.colours[colour] : null }, this.marks);
    }
  }

  heat() {
    const { edges, values, low, high } = this.view.heat;
    const [paths, xs] = [Array(HEAT_LEVELS).fill(""), edges.map((edge) => this.x.pixel(edge))];
    const height = this.y.marks_px - 2;
    values.forEach((row, r) => {
      const levels = row.map((value) => (value === null ? -1 : Math.round(((HEAT_LEVELS - 1) * (value - low)) / (high - low || 1))));
      for (let first = 0, i = 1; i <= row.length; i++) {
        if (levels[i] === levels[first]) continue;
        if (levels[first] >= 0) paths[levels[first]] += `M${xs[first]} ${this.y.pixel(r) - height / 2}H${xs[i]}v${height}H${xs[first]}z`;
        first = i;
      }
    });
    paths.forEach((d, level) => d && this.add(this.marks, "path", { class: "cells", d, fill: heatColour(level), "shape-rendering": "crispEdges" }));
  }
}
