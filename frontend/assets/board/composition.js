// What each of the last steps trained on, by source or by harness.

import { div, el, section, table } from "../dom.js";
import { swatch } from "./chart.js";
import * as format from "./format.js";
import { fetchSeries } from "./gallery.js";
import { colour, draw, evenTicks, whenVisible, withTip } from "./plot.js";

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
  let describe = () => null;
  const element = section("Batch composition", `What the last ${STEPS} steps trained on.`, div("card pair", withTip(plot, (across) => describe(across)), last));
  element.tools.append(runSwitch(), state.switch("by", [["source", "Source"], ["harness", "Harness"]]), state.switch("mix", [["count", "Count"], ["share", "Share"]]));

  const update = whenVisible(element, runs, async () => {
    const [run, byHarness, asShare] = [runs.chosen, state.get("by") === "harness", state.get("mix") === "share"];
    const named = run.overview.composition[byHarness ? "harness" : "source"].filter(({ tag }) => run.tags.has(tag));
    const first = run.pulse.step - STEPS + 1;
    const { series } = await fetchSeries(run, named.map(({ tag }) => tag), [["start", first]]);
    const steps = [...new Set(Object.values(series).flatMap((points) => points.steps))].filter((step) => step >= first).sort((a, b) => a - b);
    const parts = partsOf(named, series, steps);
    const heights = (part) => (asShare ? part.shares : part.counts);
    const range = [(steps[0] ?? 1) - 0.5, (steps.at(-1) ?? 1) + 0.5];
    const top = Math.max(...steps.map((_, index) => sum(parts.map((part) => heights(part)[index]))), 1e-9);
    draw(plot, {
      x: { range, ticks: evenTicks(range, 6, 1).map((step) => [step, format.value(step)]) },
      y: { range: [0, top], ticks: evenTicks([0, top], 5, asShare ? 0 : 1).map((value) => [value, format.tick(value, top / 5, asShare ? "share" : "")]) },
      label: "Stacked bars, one for each step. The table has the last.",
      paint: (brush) =>
        steps.forEach((step, index) =>
          parts.reduce((base, part) => {
            brush.block([step - 0.45, step + 0.45], [base, base + heights(part)[index]], colour(part.colour), { alpha: 0.8, gap: 1 });
            return base + heights(part)[index];
          }, 0),
        ),
    });
    describe = (across) => {
      const index = steps.indexOf(Math.round(range[0] + across * (range[1] - range[0])));
      return index >= 0 && [el("b", {}, `Step ${steps[index]}`), ...parts.map((part) => el("p", {}, swatch(part), `${part.name}: ${format.value(part.counts[index])}`))];
    };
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
