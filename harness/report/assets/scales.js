"use strict";
// Numbers and times as text, and the range and ticks of an axis.

const DAY_S = 86400;
const TIME_STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

// Four significant digits and every digit before the point, as in the tables.
function shownNumber(value, digits = 4) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return Number(value.toPrecision(digits)).toExponential();
  const whole = size >= 10 ** digits;
  return (value + 0).toLocaleString("en-US", whole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

const isoTime = (time_s) => new Date(Math.round(time_s * 1e3)).toISOString().replace("T", " ").slice(0, -1);
const axisTitle = ({ quantity, unit }) => (unit ? `${quantity} (${unit})` : quantity);

// One value of an axis, without its unit.
function shownOn(axis, value) {
  if (axis.kind === "category") return axis.names[value];
  if (axis.kind === "time") return isoTime(value).replace(/\.?0*$/, (end) => (end[0] === "." ? "" : end));
  return shownNumber(axis.exact ? Number(value.toPrecision(12)) : value, axis.exact ? 12 : 4);
}

function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * [1, 2, 5, 10].find((factor) => factor * decade >= least * (1 - 1e-9));
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

// Less than a decade holds too few round powers, so it gets the ticks of a linear axis.
function logTicks(low, high, count) {
  const decades = Math.log10(high / low);
  if (decades < 1) return multiples(roundStep((high - low) / (count + 1)), low, high);
  const factors = 3 * decades <= count + 1 || decades < 2 ? [1, 2, 5] : [1];
  const stride = factors.length > 1 ? 1 : Math.ceil(decades / count);
  const powers = multiples(stride, Math.floor(Math.log10(low)), Math.log10(high));
  return powers.flatMap((power) => factors.map((f) => f * 10 ** power)).filter((v) => v >= low && v <= high);
}

function timeTicks(low_s, high_s, count) {
  const least_s = (high_s - low_s) / count;
  const step_s =
    least_s < 1 ? roundStep(least_s) : (TIME_STEPS_S.find((s) => s >= least_s) ?? DAY_S * Math.ceil(least_s / DAY_S));
  let day;
  return multiples(step_s, low_s, high_s).map((value) => {
    const [date, time] = isoTime(value).split(" ");
    const below = date === day ? "" : date;
    day = date;
    if (step_s >= DAY_S) return { value, text: date };
    return { value, text: time.slice(0, step_s < 1 ? 12 : step_s < 60 ? 8 : 5), below };
  });
}

// From values to pixels, and back.
class Scale {
  constructor(axis, [low, high], from_px, to_px) {
    const isLog = axis.kind === "log";
    Object.assign(this, { axis, low, high, from_px, to_px });
    [this.warp, this.unwarp] = isLog ? [Math.log, Math.exp] : [Number, Number];
    this.slope = (to_px - from_px) / (this.warp(high) - this.warp(low));
  }

  // The range that holds these values, with some room around them.
  static range(axis, values) {
    if (axis.range) return axis.range;
    if (axis.kind === "category") return [-0.5, axis.names.length - 0.5];
    const isLog = axis.kind === "log";
    const known = values.filter((value) => Number.isFinite(value) && (!isLog || value > 0));
    if (axis.from_zero && !isLog) known.push(0);
    if (!known.length) return [isLog ? 0.1 : 0, 1];
    let [low, high] = [Math.min, Math.max].map((pick) => known.reduce((a, b) => pick(a, b)));
    if (isLog) return [low / 1.25, high * 1.25];
    const room = (high - low || Math.abs(high) || 1) * 0.05;
    return [axis.from_zero && low === 0 ? 0 : low - room, high + room];
  }

  // What lies far outside is brought near, since a browser mangles lines of millions of pixels.
  pixel(value) {
    const warped = this.axis.kind === "log" && value <= 0 ? -Infinity : this.warp(value);
    const pixel = this.from_px + (warped - this.warp(this.low)) * this.slope;
    return Math.round(10 * Math.min(Math.max(pixel, -1e6), 1e6)) / 10;
  }

  value(pixel) {
    return this.unwarp(this.warp(this.low) + (pixel - this.from_px) / this.slope);
  }

  ticks(apart_px) {
    const { axis, low, high } = this;
    const count = Math.max(Math.abs(this.to_px - this.from_px) / apart_px, 3);
    if (axis.kind === "category") return axis.names.map((text, value) => ({ value, text }));
    if (axis.kind === "time") return timeTicks(low, high, count);
    // Rounding a step up can leave a single tick, which tells no scale.
    const linear = (wanted) => multiples(roundStep((high - low) / wanted), low, high);
    let values = axis.kind === "log" ? logTicks(low, high, count) : linear(count);
    if (values.length < 2) values = linear(2 * count);
    return values.map((value) => ({ value, text: shownNumber(Number(value.toPrecision(12)), 12) }));
  }
}
