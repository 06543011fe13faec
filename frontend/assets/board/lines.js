// How series are drawn: their axes, their lines, and the marks on them. No DOM, and no requests.

import * as format from "./format.js";
import { evenTicks } from "./plot.js";

const MARKERS_UP_TO = 30;
const BAND_ALPHA = 0.18;
const MOST_GAPS = 20;
const MARK_STYLES = { restart: ["bad", [4, 3]], revision: ["warning", [4, 3]], notice: ["info", [2, 3]], gap: ["bad", []] };
const TIME_TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const isNumber = (value) => typeof value === "number";
const extremes = (values) => values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

export const markLabel = ({ kind, revision }) => ({ restart: "↻", revision: `r${revision}`, notice: "◆", gap: "NaN" })[kind];

/** A bias-corrected exponential average. A value that is not finite leaves a gap and is then forgotten. */
export function smooth(values, weight) {
  let [total, mass] = [0, 0];
  return values.map((value) => {
    if (!isNumber(value)) return null;
    [total, mass] = [weight * total + (1 - weight) * value, weight * mass + 1 - weight];
    return total / mass;
  });
}

/** The lower and the upper edge of a variant's band, one standard deviation from its mean. A run has neither. */
const edgesOf = ({ values, stds }) => (stds ? [-1, 1].map((sign) => stds.map((std, index) => (std == null ? null : values[index] + sign * std))) : []);

export function xAxis(lines, { x, zoom }, pixels) {
  const ends = lines.flatMap(({ curve, tails }) => [curve, ...tails]).flatMap((points) => [points[x][0], points[x].at(-1)]).filter(isNumber);
  const [first, newest] = ends.length ? extremes(ends) : [0, 1];
  // A lone point stands at the left, with room for the next.
  const last = newest > first ? newest : first + 1;
  const padding = (last - first) / 40;
  const range = zoom ?? [first - padding, last + padding];
  const [width, count] = [range[1] - range[0], Math.max(Math.round(pixels / 65), 3)];
  if (x === "steps") return { range, ticks: evenTicks(range, count + 1, 1).map((step) => [step, format.tick(step, width / count)]) };
  const gap = TIME_TICKS.find((seconds) => width / seconds < count) ?? 86400 * Math.ceil(width / 86400 / count);
  const times = Array.from({ length: count + 1 }, (_, index) => (Math.ceil(range[0] / gap) + index) * gap);
  return { range, ticks: times.filter((time) => time <= range[1]).map((time) => [time, format.duration(time)]) };
}

export function yAxis(lines, { unit, isLog, limit }) {
  const drawn = lines.flatMap(({ curve, tails, low, high }) => [curve, ...tails, ...(low ? [low, high] : [])]).flatMap((points) => points.values);
  const values = [...drawn, ...lines.flatMap(({ curve }) => edgesOf(curve)).flat(), ...(limit ? [0, limit] : [])].filter((value) => isNumber(value) && !(isLog && value <= 0));
  const [low, high] = values.length ? extremes(values) : [isLog ? 1 : 0, isLog ? 1 : 0];
  const labelled = (ticks, gap) => ticks.map((value) => [value, format.tick(value, gap ?? value, unit)]);
  if (isLog) {
    const padding = (high / low) ** (1 / 16) * (high === low ? 2 : 1);
    const range = [low / padding, high * padding];
    if (range[1] / range[0] < 5) return { range, isLog, ticks: labelled(evenTicks(range, 4), (range[1] - range[0]) / 4) };
    const powers = range.map(Math.log10);
    const decades = evenTicks([Math.floor(powers[0]), powers[1]], 5, 1);
    const ticks = decades.flatMap((power) => (powers[1] - powers[0] < 2.5 ? [1, 3] : [1]).map((factor) => factor * 10 ** power));
    return { range, isLog, ticks: labelled(ticks.filter((value) => range[0] <= value && value <= range[1])) };
  }
  // A flat line is set against zero. Rounding in the last digits still counts as flat.
  const isFlat = high - low <= 1e-9 * Math.abs(high);
  const [bottom, top] = isFlat ? extremes([0, 2 * high || (unit === "share" ? 0.05 : 1)]) : [low, high];
  const range = [bottom - (top - bottom) / 16, top + (top - bottom) / 16];
  return { range, ticks: labelled(evenTicks(range, 6), (top - bottom) / 6) };
}

/**
 * `line` has a run's `curve`, its abandoned `tails`, and for a benchmark its `low` and `high` curves.
 * A variant's curve is a mean, and has the `stds` and the `counts` of its `runs`.
 */
export function paintLine(brush, { run, colour: ink = run.colour, curve, tails, low, high }, { x, isLog, smoothing }) {
  const drawable = (values) => values.map((value) => (isNumber(value) && !(isLog && value <= 0) ? value : null));
  const raw = drawable(curve.values);
  const shown = smoothing ? smooth(raw, smoothing) : raw;
  for (const tail of tails) {
    const values = drawable(tail.values);
    brush.line(tail[x], values, "muted", { width: 1.25, dash: [2, 2] });
    if (values.length <= MARKERS_UP_TO) values.forEach((value, index) => value != null && brush.dot(tail[x][index], value, 2.5, ink, true));
  }
  for (const step of low?.steps ?? []) {
    const bounds = drawable([low, high].map((bound) => bound.values[bound.steps.indexOf(step)]));
    brush.line([step, step], bounds, ink, { width: 5, alpha: 0.22 });
  }
  const width = shown.length > 300 ? 1 : 1.75;
  if (curve.stds) {
    const [lows, highs] = edgesOf(curve).map((edge) => drawable(smoothing ? smooth(edge, smoothing) : edge));
    brush.area(curve[x], lows, highs, ink, BAND_ALPHA);
    if (shown.length === 1) brush.line([curve[x][0], curve[x][0]], [lows[0], highs[0]], ink, { width: 7, alpha: BAND_ALPHA });
    // The mean may jump where a run drops out, so it is solid only where every run counts.
    const isShort = (index) => curve.counts[index] < curve.runs;
    brush.line(curve[x], shown.map((value, index) => ([index - 1, index, index + 1].some(isShort) ? value : null)), ink, { width, dash: [4, 4] });
    brush.line(curve[x], shown.map((value, index) => (isShort(index) ? null : value)), ink, { width });
  } else {
    if (smoothing) brush.line(curve[x], raw, ink, { alpha: 0.25 });
    brush.line(curve[x], shown, ink, { width });
  }
  shown.forEach((value, index) => {
    const [isLast, isAlone] = [index === shown.length - 1, shown[index - 1] == null && shown[index + 1] == null];
    if (value != null && (isLast || isAlone || low || shown.length <= MARKERS_UP_TO)) brush.dot(curve[x][index], value, isLast ? 3.5 : 2, ink);
  });
}

/** Where each stretch of values that are not finite begins, as marks. */
export function gapsIn({ curve }, { x }) {
  const begins = (index) => !isNumber(curve.values[index]) && (!index || isNumber(curve.values[index - 1]));
  return [...curve.values.keys()].filter(begins).slice(0, MOST_GAPS).map((index) => ({ kind: "gap", place: curve[x][index], text: `The value was ${curve.values[index]}.` }));
}

export function paintMarks(brush, marks) {
  let free = -Infinity;
  for (const mark of marks.toSorted((a, b) => a.place - b.place)) {
    const [[ink, dash], pixel] = [MARK_STYLES[mark.kind], brush.x(mark.place)];
    brush.upright(mark.place, ink, { dash, alpha: 0.65 });
    // Labels that would overlap are set side by side, as far as that stays near their lines.
    const half = brush.context.measureText(markLabel(mark)).width / 2 + 1;
    const centre = Math.max(pixel, free + half);
    if (centre - pixel > 16) continue;
    brush.text(markLabel(mark), centre, brush.box.top - 8, ink);
    free = centre + half;
  }
}
