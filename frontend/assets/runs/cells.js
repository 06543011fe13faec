// The cells of the table of runs. Each kind takes what it needs from a run, so that it is redrawn only when that changes.

import { age, value as formatted, utc } from "../board/format.js";
import { div, el, link, muted, span } from "../dom.js";

const SVG = "http://www.w3.org/2000/svg";
const CURVE = { width: 64, height: 20, margin: 2 };
const LIVE = ["starting", "running", "stopping"];

const badge = (status) => span(`badge ${status}`, status);
const clipped = (text, className = "") => el("span", { className: `clipped ${className}`, title: text }, text);

function filterChip(view, text, name, value) {
  const onclick = () => view.list(name).includes(value) || view.toggle(name, value);
  return el("button", { className: `chip ${name}`, title: `Show only this ${name}`, onclick }, span("text", text));
}

export const NAME_CELL = {
  pick: ({ id, name, labels, notes, archived, sweep }) => ({ id, name, labels, notes, archived, sweep }),
  draw({ id, name, labels, notes, archived, sweep }, view) {
    const title = Object.assign(link(name, `/runs/${id}`), { className: "row-link" });
    const marks = labels.map((label) => filterChip(view, label, "label", label));
    if (sweep) marks.unshift(Object.assign(link(`sweep ${sweep}`, `/sweeps/${sweep}`), { className: "chip sweep" }));
    if (archived) marks.unshift(badge("archived"));
    return [
      div("title", span("", title, " ", span("muted id", `#${id}`)), marks.length > 0 && div("chips", marks)),
      notes.trim() && clipped(notes.slice(0, 500), "muted notes"),
    ];
  },
};

const TIME_CELL = {
  pick: (run, { key }) => {
    const seconds = Date.parse(run.values[key]) / 1000;
    const past = Date.now() / 1000 - seconds;
    return [past < 60 ? "just now" : `${age(past)} ago`, utc(seconds)];
  },
  draw: ([text, title]) => el("time", { className: "muted nowrap", title }, text),
};

const METRIC_CELL = {
  pick: (run, { key, unit, curves }) => [run.values[key], unit, curves[run.id]],
  draw: ([latest, unit, curve]) => latest !== null && span("metric", smallCurve(curve ?? []), formatted(latest, unit)),
};

const PLAIN_CELL = {
  pick: (run, { key }) => run.values[key],
  draw(value) {
    if (value === null || value === "") return null;
    // A setting is shown with all its digits, since two runs may differ only in the last.
    if (typeof value === "number") return value && Math.abs(value) < 1e-3 ? value.toExponential() : String(value);
    return clipped(typeof value === "string" ? value : JSON.stringify(value));
  },
};

const CELLS = {
  status: {
    pick: ({ status, desired, health }) => [LIVE.includes(status) && desired === "paused" ? "pausing" : status, health],
    draw: ([status, health]) => [badge(status), health !== "ok" && health !== status && badge(health)],
  },
  step: {
    pick: ({ step, steps }) => [step, steps],
    draw([step, planned]) {
      const bar = planned ? el("progress", { value: step, max: planned }) : null;
      return span("steps", bar, planned ? `${step} / ${planned}` : String(step));
    },
  },
  model: {
    pick: (run) => run.values.model,
    draw: (model) =>
      model
        ? Object.assign(clipped(model.split("/").findLast(Boolean), "model"), { title: model })
        : muted("external trainer"),
  },
  project: {
    pick: (run) => run.project,
    draw: (project, view) => project && filterChip(view, project, "project", project),
  },
  sweep: {
    pick: (run) => [run.sweep, run.values.sweep],
    draw: ([id, name]) => id && Object.assign(link(name, `/sweeps/${id}`), { className: "clipped", title: name }),
  },
  created: TIME_CELL,
  queued: TIME_CELL,
};

/** Returns how a column's cells are drawn: `pick(run, column)` gives the data, and `draw(data, view)` the nodes. */
export const cellOf = (column) => CELLS[column.key] ?? (column.curves ? METRIC_CELL : PLAIN_CELL);

/** Draws the shape of a curve on a scale of its own. A single point has no shape, and leaves its place empty. */
function smallCurve(values) {
  const { width, height, margin } = CURVE;
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", `0 0 ${width} ${height}`);
  picture.ariaHidden = true;
  if (values.length < 2) return picture;
  const low = Math.min(...values);
  const range = Math.max(...values) - low;
  const points = values.map((value, index) => {
    const share = range && Number.isFinite(range) ? (value - low) / range : 0.5;
    const x = margin + ((width - 2 * margin) * index) / (values.length - 1);
    return `${x.toFixed(1)},${(height - margin - (height - 2 * margin) * share).toFixed(1)}`;
  });
  picture.appendChild(document.createElementNS(SVG, "polyline")).setAttribute("points", points.join(" "));
  return picture;
}
