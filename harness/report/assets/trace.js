"use strict";
// A power trace. Plotly gets only what the pixels can show, so zooming stays quick at any length.

const COLUMNS = 1200;
const COLUMNS_OUT_OF_SIGHT = 150;
const MAX_TRANSIENTS = 1500;
const LETTER_PX = 6.2;
// By kind of phase; an idle one is not shaded.
const BANDS = [
  { name: "workload", fillcolor: "rgba(120,140,165,0.16)" },
  { name: "sync pattern", fillcolor: "rgba(240,228,66,0.24)" },
  { name: "did not pass", fillcolor: "rgba(213,94,0,0.24)" },
];
const [WORK, , FAILED] = BANDS.keys();

function unpack(text, Type) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) bytes[i] = letters.charCodeAt(i);
  return new Type(bytes.buffer);
}

// The place of the first value above `limit`, among every `step`th of some sorted values.
function after(sorted, limit, step = 1) {
  let [low, high] = [0, sorted.length / step];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle * step] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The places of each column's lowest and highest reading, and of both sides of its first gap.
function extremes(watts, first, last, columns) {
  const stride = Math.max(Math.ceil((last - first) / columns), 1);
  const places = new Set(first < last ? [first, last - 1] : []);
  for (let start = first; start < last; start += stride) {
    let [low, high, gap] = [start, start, -1];
    for (let i = start; i < Math.min(start + stride, last); i++) {
      if (Number.isNaN(watts[i])) gap = gap < 0 ? i : gap;
      else {
        if (!(watts[i] >= watts[low])) low = i;
        if (!(watts[i] <= watts[high])) high = i;
      }
    }
    for (const place of gap < 0 ? [low, high] : [low, high, gap - 1, gap, gap + 1]) places.add(place);
  }
  return [...places].sort((a, b) => a - b);
}

class PowerTrace {
  constructor(packed) {
    const seconds = (text) => Float64Array.from(unpack(text, Uint32Array), (t) => t * packed.tick_s);
    this.start_s = packed.start_s;
    this.length_s = packed.end_s - packed.start_s;
    this.dated = packed.dated;
    this.lines = packed.lines.map((line) => ({
      ...line,
      time_s: seconds(line.ticks),
      watts: unpack(line.watts, Float32Array),
    }));
    this.gaps_s = seconds(packed.gaps);
    this.phases = packed.phases && {
      ...packed.phases,
      spans_s: seconds(packed.phases.spans),
      kinds: unpack(packed.phases.kinds, Uint8Array),
      names: unpack(packed.phases.names, Uint32Array),
      runs: unpack(packed.phases.runs, Int32Array),
    };
  }

  // From seconds since the start to the axis, and back from the axis's linear form.
  onAxis(time_s) {
    if (!this.dated) return Math.round(time_s * 1e5) / 1e5;
    return new Date((this.start_s + time_s) * 1e3).toISOString().slice(0, -1);
  }

  offAxis(linear) {
    return this.dated ? linear / 1e3 - this.start_s : linear;
  }

  data(from_s, to_s, width_px) {
    const pixel_s = (to_s - from_s) / width_px;
    const under = this.phases ? this.shading(from_s, to_s, pixel_s) : [];
    if (this.gaps_s.length) {
      const hatched = { shape: "/", fgcolor: "#b84400", bgcolor: "rgba(0,0,0,0)", size: 7, solidity: 0.14 };
      const edge = { color: "rgba(184,68,0,0.5)", width: 0.7 };
      under.push(this.band(this.gaps_s, { name: "gap", fillpattern: hatched, line: edge }));
    }
    const lines = this.lines.map((line, i) => this.line(line, i, from_s, to_s));
    // The target lies over the fast channels, and under the dotted ones that it would hide.
    const dotted = ({ line }) => Number(line.dash === "dot");
    return [...under, ...lines.reverse().sort((a, b) => dotted(a) - dotted(b))];
  }

  line({ name, thinned, style, time_s, watts }, index, from_s, to_s) {
    const first = Math.max(after(time_s, from_s) - 1, 0);
    const last = Math.min(after(time_s, to_s) + 1, watts.length);
    const places = [
      ...extremes(watts, 0, first, COLUMNS_OUT_OF_SIGHT),
      ...extremes(watts, first, last, COLUMNS),
      ...extremes(watts, last, watts.length, COLUMNS_OUT_OF_SIGHT),
    ];
    const labelled = index === 0 && this.phases;
    return {
      name: thinned ? `${name} (thinned)` : name,
      line: style,
      yaxis: "y2",
      legendrank: index,
      mode: watts.length > 1 ? "lines" : "markers",
      x: places.map((i) => this.onAxis(time_s[i])),
      y: places.map((i) => (Number.isNaN(watts[i]) ? null : watts[i])),
      text: labelled ? places.map((i) => this.phaseAt(time_s[i])) : undefined,
      hovertemplate: `%{y:.5~g} W${labelled ? " %{text}" : ""}`,
    };
  }

  phaseAt(time_s) {
    const { spans_s, names, full, runs } = this.phases;
    const i = after(spans_s, time_s, 2) - 1;
    if (i < 0 || time_s > spans_s[2 * i + 1]) return " ";
    return `· ${full[names[i]]}${runs[i] < 0 ? "" : `, run ${runs[i]}`}`;
  }

  band(spans_s, style) {
    const [x, y] = [[], []];
    for (let i = 0; i < spans_s.length; i += 2) {
      const [start, end] = [this.onAxis(spans_s[i]), this.onAxis(spans_s[i + 1])];
      x.push(start, start, end, end, start, null);
      y.push(0, 1, 1, 0, 0, null);
    }
    return { x, y, mode: "lines", fill: "toself", line: { width: 0 }, hoverinfo: "skip", ...style };
  }

  shading(from_s, to_s, pixel_s) {
    const { spans_s, kinds, names, short } = this.phases;
    const bands = BANDS.map(() => []);
    const edges_s = new Set();
    const labels = { x: [], text: [] };
    const reach_s = to_s - from_s; // a pan brings these into sight
    kinds.forEach((kind, i) => {
      const [start_s, end_s] = [spans_s[2 * i], spans_s[2 * i + 1]];
      if (end_s < from_s - reach_s || start_s > to_s + reach_s) return;
      const band = bands[kind];
      if (band?.length && start_s - band.at(-1) < pixel_s) band[band.length - 1] = Math.max(band.at(-1), end_s);
      else band?.push(start_s, end_s);
      if (end_s < from_s || start_s > to_s) return;
      edges_s.add(start_s).add(end_s);
      const [left_s, right_s] = [Math.max(start_s, from_s), Math.min(end_s, to_s)];
      const text = short[names[i]];
      if ((kind === WORK || kind === FAILED) && right_s - left_s > (text.length + 1) * LETTER_PX * pixel_s) {
        labels.x.push(this.onAxis((left_s + right_s) / 2));
        labels.text.push(text);
      }
    });
    const apart_s = edges_s.size > MAX_TRANSIENTS ? pixel_s : 0;
    const marks = new Map([...edges_s].map((t) => [apart_s ? Math.round(t / apart_s) : t, t]));
    const aside = { hoverinfo: "skip" };
    return [
      ...BANDS.flatMap((style, kind) => (kinds.includes(kind) ? [this.band(bands[kind], style)] : [])),
      {
        ...aside,
        name: "transient",
        mode: "markers",
        x: [...marks.values()].map((t) => this.onAxis(t)),
        y: Array(marks.size).fill(0.012),
        marker: { symbol: "line-ns", size: 6, line: { color: "#586272", width: 1 } },
      },
      { ...aside, ...labels, y: labels.x.map(() => 0.965), mode: "text", textfont: { size: 10.5 }, showlegend: false },
    ];
  }
}
