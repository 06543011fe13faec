// From series to plotly.js's traces and axes. No DOM, and no requests.

import * as format from "./format.js";
import { colour } from "./plot.js";

const MARKERS_UP_TO = 30;
const MARK_STYLES = { restart: ["bad", "4px,3px"], revision: ["warning", "4px,3px"], notice: ["info", "dot"] };
const TIME_TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const isNumber = (value) => typeof value === "number";

export const markLabel = ({ kind, revision }) => ({ restart: "↻", revision: `r${revision}`, notice: "◆" })[kind];

/** A bias-corrected exponential average. A value that is not finite leaves a gap and is then forgotten. */
export function smooth(values, weight) {
  let [total, mass] = [0, 0];
  return values.map((value) => {
    if (!isNumber(value)) return null;
    [total, mass] = [weight * total + (1 - weight) * value, weight * mass + 1 - weight];
    return total / mass;
  });
}

/** `line` has a run's `curve`, its abandoned `tails`, and for a benchmark its `low` and `high` curves. */
export function traces({ run, curve, tails, low, high }, { x, isLog, smoothing }) {
  const ink = colour(run.colour);
  const drawable = (values) => values.map((value) => (isNumber(value) && !(isLog && value <= 0) ? value : null));
  const raw = drawable(curve.values);
  const shown = smoothing ? smooth(raw, smoothing) : raw;
  const few = curve.steps.length <= MARKERS_UP_TO || low;
  const bound = (other, sign) => curve.steps.map((step, index) => sign * (other.values[other.steps.indexOf(step)] - shown[index]));
  const intervals = low && { array: bound(high, 1), arrayminus: bound(low, -1), color: `${ink}80`, thickness: 1.2, width: 3 };
  return [
    ...tails.map((tail) => ({ name: "abandoned", x: tail[x], y: drawable(tail.values), mode: tail.steps.length <= MARKERS_UP_TO ? "lines+markers" : "lines", line: { width: 1.25, dash: "dot", color: colour("muted") }, marker: { size: 5, symbol: "circle-open", color: ink } })),
    ...(smoothing ? [{ x: curve[x], y: raw, mode: "lines", opacity: 0.25, line: { width: 1, color: ink } }] : []),
    { x: curve[x].slice(-1), y: shown.slice(-1), mode: "markers", marker: { size: 7, color: ink } },
    { name: "curve", x: curve[x], y: shown, mode: few ? "lines+markers" : "lines", line: { width: 1.75, color: ink }, marker: { size: 4 }, ...(intervals && { error_y: intervals }) },
  ];
}

export function xAxis(lines, { x, zoom }) {
  const ends = lines.flatMap(({ curve, tails }) => [curve, ...tails]).flatMap((points) => [points[x][0], points[x].at(-1)]).filter(isNumber);
  const [first, last] = ends.length ? [Math.min(...ends), Math.max(...ends)] : [0, 1];
  const padding = (last - first) / 40 || 1;
  const range = zoom ? [...zoom] : [first - padding, last + padding];
  const width = range[1] - range[0];
  if (x === "steps") return { range, tickformat: width < 1e5 ? ",d" : "~s", ...(width < 6 ? { dtick: 1 } : { nticks: 7 }) };
  const gap = TIME_TICKS.find((seconds) => width / seconds <= 4) ?? 86400 * Math.ceil(width / 86400 / 4);
  const tickvals = [0, 1, 2, 3, 4].map((index) => (Math.ceil(range[0] / gap) + index) * gap);
  return { range, tickvals, ticktext: tickvals.map(format.duration) };
}

export function yAxis(lines, { unit, isLog, limit }) {
  const values = lines.flatMap(({ curve, tails, low, high }) => [curve, ...tails, ...(low ? [low, high] : [])]).flatMap((points) => points.values).filter(isNumber);
  const largest = values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const tickformat = unit === "share" ? "~%" : largest >= 1e4 ? "~s" : largest && largest < 1e-3 ? "" : "~g";
  const axis = { type: isLog ? "log" : "linear", tickformat, exponentformat: "e", autorange: true, rangemode: limit ? "tozero" : "normal" };
  if (isLog || limit || !values.every((value) => value >= 0 && value === values[0])) return axis;
  // A flat line would otherwise sit in a range of plus and minus 1, among negative rates.
  const top = 2 * largest || (unit === "share" ? 0.05 : 1);
  return { ...axis, autorange: false, range: [-top / 25, top] };
}

/** Restarts, revisions and notices, each with its `place` on the axis; and the points that are not finite. */
export function decorations(lines, marks, { x, limit, isLog }) {
  const upright = (place, tone, dash) => ({ type: "line", layer: "below", x0: place, x1: place, yref: "paper", y0: 0, y1: 1, opacity: 0.7, line: { width: 1, dash, color: colour(tone) } });
  const label = (place, text, tone) => ({ x: place, y: 1, yref: "paper", yanchor: "bottom", showarrow: false, borderpad: 0, text, font: { size: 10, color: colour(tone) } });
  const gaps = lines.flatMap(({ curve }) => curve[x].filter((_, index) => !isNumber(curve.values[index]) && (!index || isNumber(curve.values[index - 1])))).slice(0, 20);
  const level = limit && !isLog ? [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line: { width: 1, dash: "dash", color: colour("bad") } }] : [];
  return {
    shapes: [...level, ...gaps.map((place) => upright(place, "bad", "solid")), ...marks.map((mark) => upright(mark.place, ...MARK_STYLES[mark.kind]))],
    annotations: [...gaps.map((place) => label(place, "NaN", "bad")), ...marks.map((mark) => label(mark.place, markLabel(mark), MARK_STYLES[mark.kind][0]))],
  };
}
