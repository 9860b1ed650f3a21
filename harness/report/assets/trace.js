"use strict";
// A power trace. Only what the pixels can show is drawn, so zooming stays quick at any length.

// By kind of phase; an idle one is not shaded.
const PHASE_BANDS = [
  { name: "workload", colour: "grey", opacity: 0.17, named: true },
  { name: "sync pattern", colour: "yellow", opacity: 0.2 },
  { name: "did not pass", colour: "red", opacity: 0.22, named: true },
];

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
  // Times are kept as the axis has them.
  constructor(packed, [start, end]) {
    const times = (text) => Float64Array.from(unpack(text, Uint32Array), (tick) => start + (tick / (2 ** 32 - 1)) * (end - start));
    this.lines = packed.lines.map(({ ticks, watts, ...line }) => ({ ...line, times: times(ticks), watts: unpack(watts, Float32Array) }));
    this.outages = packed.outages.map(({ spans, ...outage }) => ({ ...outage, spans: times(spans) }));
    this.phases = packed.phases && {
      ...packed.phases,
      spans: times(packed.phases.spans),
      kinds: unpack(packed.phases.kinds, Uint8Array),
      names: unpack(packed.phases.names, Uint32Array),
      runs: unpack(packed.phases.runs, Int32Array),
    };
  }

  series([from, to], columns) {
    return this.lines.map(({ times, watts, ...style }) => {
      const first = Math.max(after(times, from) - 1, 0);
      const places = extremes(watts, first, Math.min(after(times, to) + 1, watts.length), columns);
      return { ...style, x: places.map((i) => times[i]), y: places.map((i) => watts[i]) };
    });
  }

  bands([from, to]) {
    const inSight = (spans, text) => {
      const all = Array.from({ length: spans.length / 2 }, (_, i) => ({ from: spans[2 * i], to: spans[2 * i + 1], i }));
      return all.filter((span) => span.to >= from && span.from <= to).map((span) => ({ ...span, text: text(span.i) }));
    };
    const bands = [];
    if (this.phases) {
      const { spans, kinds, names, short } = this.phases;
      const shown = inSight(spans, (i) => (PHASE_BANDS[kinds[i]]?.named ? short[names[i]] : ""));
      PHASE_BANDS.forEach((style, kind) => bands.push({ ...style, spans: shown.filter(({ i }) => kinds[i] === kind) }));
      const edges = shown.flatMap((span) => [span.from, span.to]).sort((a, b) => a - b);
      bands.push({ name: "change of phase", colour: "text", opacity: 0.7, foot: true, spans: edges.map((t) => ({ from: t, to: t })) });
    }
    for (const { name, text, colour, spans } of this.outages) {
      bands.push({ name, colour, opacity: 0.55, hatched: true, spans: inSight(spans, () => text) });
    }
    return bands.filter(({ spans }) => spans.length);
  }

  // What the node was doing, and what its meters lacked.
  about(time) {
    const place = (spans) => {
      const i = after(spans, time, 2) - 1;
      return i >= 0 && time <= spans[2 * i + 1] ? i : -1;
    };
    const said = this.outages.filter(({ spans }) => place(spans) >= 0).map(({ name }) => name);
    const i = this.phases ? place(this.phases.spans) : -1;
    if (i < 0) return said;
    const { names, full, runs } = this.phases;
    return [`${full[names[i]]}${runs[i] < 0 ? "" : `, run ${runs[i]}`}`, ...said];
  }
}
