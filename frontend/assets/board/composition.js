// What each of the last steps trained on, by source or by harness.

import { div, section, table } from "../dom.js";
import { swatch } from "./chart.js";
import * as format from "./format.js";
import { fetchSeries } from "./gallery.js";
import { colour, draw, literal, whenVisible } from "./plot.js";

const STEPS = 60;
const MOST_PARTS = 8;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** The largest few, with the rest pooled. Each has a count for every step. */
function partsOf(named, series, steps) {
  const counts = ({ steps: own, values }) => steps.map((step) => Number(values[own.indexOf(step)]) || 0);
  const parts = named.map(({ name, tag }) => ({ name, counts: counts(series[tag]) })).sort((a, b) => sum(b.counts) - sum(a.counts));
  const pooled = parts.length > MOST_PARTS ? parts.splice(MOST_PARTS - 1) : [];
  // By name, so that a part keeps its colour as the counts move.
  parts.sort((a, b) => a.name.localeCompare(b.name));
  if (pooled.length) parts.push({ name: `${pooled.length} others`, counts: steps.map((_, index) => sum(pooled.map((part) => part.counts[index]))) });
  const totals = steps.map((_, index) => sum(parts.map((part) => part.counts[index])) || 1);
  return parts.map((part, index) => ({ ...part, colour: `series-${index}`, shares: part.counts.map((count, step) => count / totals[step]) }));
}

export function composition({ runs, state, runSwitch }) {
  const [plot, last] = [div("plot tall"), div("scrolls")];
  const element = section("Batch composition", `What the last ${STEPS} steps trained on.`, div("card pair", plot, last));
  element.tools.append(runSwitch(), state.switch("by", [["source", "Source"], ["harness", "Harness"]]), state.switch("mix", [["count", "Count"], ["share", "Share"]]));

  const update = whenVisible(element, runs, async () => {
    const [run, byHarness, asShare] = [runs.chosen, state.get("by") === "harness", state.get("mix") === "share"];
    const named = run.overview.composition[byHarness ? "harness" : "source"].filter(({ tag }) => run.tags.has(tag));
    const first = run.pulse.step - STEPS + 1;
    const { series } = await fetchSeries(run, named.map(({ tag }) => tag), [["start", first]]);
    const steps = [...new Set(Object.values(series).flatMap((points) => points.steps))].filter((step) => step >= first).sort((a, b) => a - b);
    const parts = partsOf(named, series, steps);
    const bars = parts.map((part) => ({ type: "bar", name: literal(part.name), x: steps, y: asShare ? part.shares : part.counts, marker: { color: colour(part.colour) }, opacity: 0.85 }));
    await draw(plot, bars, { barmode: "stack", bargap: 0.2, hovermode: "x unified", xaxis: steps.length < 8 ? { dtick: 1 } : {}, yaxis: { tickformat: asShare ? "~%" : "~g" } });
    const row = (part) => [[swatch(part), part.name], format.value(part.counts.at(-1)), format.value(part.shares.at(-1), "share"), format.change(part.shares.at(-1) - part.shares.at(-2), "share") || "–"];
    last.replaceChildren(table([`Step ${steps.at(-1) ?? "–"}`, byHarness ? "Rollouts" : "Prompts", "Share", "Change"], parts.map(row)));
  });
  runs.on(["overview"], () => {
    element.hidden = runs.all.every((run) => Object.values(run.overview.composition).every((named) => !named.length));
    update();
  });
  state.watch(["by", "mix", "run"], update);
  return element;
}
