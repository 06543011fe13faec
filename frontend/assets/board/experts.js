// Expert load: its statistics over the run, and a layer × expert heat map of one step.

import { button, div, el, muted, section, span, styled, table, term } from "../dom.js";
import * as format from "./format.js";
import { colour, draw, evenTicks, whenVisible, withTip } from "./plot.js";

const TAGS = ["moe/cv", "moe/max_over_mean", "moe/cold_share"];
const meanOf = (row) => row.reduce((sum, count) => sum + count, 0) / row.length;

/** The colours run from a tenth of the mean, where an expert counts as cold, to ten times it. */
function drawHeatMap(plot, { step, layers, counts }) {
  const [experts, inks] = [counts[0].length, ["line", "cold", "hot"].map(colour)];
  const gap = Number(experts <= 64);
  const cell = (brush, layer, expert, load) => {
    const [xs, ys, strength] = [[expert - 0.5, expert + 0.5], [layer - 0.5, layer + 0.5], Math.log10(load)];
    brush.block(xs, ys, inks[0], { gap });
    brush.block(xs, ys, inks[strength < 0 ? 1 : 2], { gap, alpha: Math.min(Math.abs(strength), 1) });
  };
  draw(plot, {
    x: { range: [-0.5, experts - 0.5], ticks: evenTicks([0, experts - 1], 8, 1).map((expert) => [expert, String(expert)]) },
    y: { range: [layers.length - 0.5, -0.5], ticks: evenTicks([0, layers.length - 1], 12, 1).map((row) => [row, `L${layers[row]}`]) },
    label: `Heat map of step ${step}: ${layers.length} layers by ${experts} experts`,
    hasGrid: false,
    paint(brush) {
      counts.forEach((row, layer) => {
        const mean = meanOf(row);
        row.forEach((count, expert) => cell(brush, layer, expert, mean ? count / mean : 1));
      });
    },
  });
}

function describeCell({ layers, counts }, across, down) {
  const [row, expert] = [Math.floor(down * layers.length), Math.floor(across * counts[0].length)];
  const count = counts[row][expert];
  return [el("b", {}, `Layer ${layers[row]}, expert ${expert}`), el("p", {}, `${format.plural(count, "token")}, ${(count / (meanOf(counts[row]) || 1)).toFixed(2)}× the mean`)];
}

export function experts({ runs, state, gallery, runSwitch }) {
  const [grid, plot, layers, shown] = [gallery.grid(), div("plot heat"), div("scrolls"), el("b", { className: "nowrap" })];
  const slider = el("input", { type: "range", ariaLabel: "Step of the heat map", oninput: () => state.set({ experts: slider.value === slider.max ? "" : slider.value }) });
  const newest = button("Follow the run", () => state.set({ experts: "" }));
  const frame = withTip(plot, (across, down) => load && describeCell(load, across, down));
  const scale = div("scale muted", "Layers by experts", span("", "cold"), span("ramp"), "10× the mean");
  let load = null;
  const element = section("Expert load", "Tokens of the trained batch that each expert got, relative to its layer's mean.", grid, div("card pair", div("stack", frame, scale, div("slider", shown, slider, newest)), layers));
  element.tools.append(runSwitch());

  const update = whenVisible(plot, runs, async () => {
    const step = state.number("experts");
    load = runs.chosen.overview.experts ? await runs.chosen.get("experts", step >= 0 ? [["step", Math.floor(step)]] : []) : null;
    if (!load) return plot.replaceChildren(), layers.replaceChildren(muted("This run has no experts."));
    Object.assign(slider, { min: load.first, max: load.last });
    if (state.number("experts") === step) slider.value = step ?? load.last;
    [shown.textContent, newest.hidden] = [`Step ${load.step}`, step === undefined];
    drawHeatMap(styled(plot, { "--layers": load.layers.length }), load);
    const rows = load.layers.map((layer, index) => [String(layer), load.cv[index].toFixed(2), `${load.max_over_mean[index].toFixed(1)}×`, format.value(load.cold_share[index], "share")]);
    const explained = (label, tag) => term(label, runs.definition(tag).meaning?.replace(" Averaged over layers.", "") ?? "");
    layers.replaceChildren(table(["Layer", ...["Variation", "Busiest", "Cold"].map((label, index) => explained(label, TAGS[index]))], rows));
  });
  runs.on(["overview", "tags"], () => {
    element.hidden = !runs.all.some((run) => run.overview.experts);
    grid.show(TAGS.filter((tag) => runs.tags.includes(tag)));
    update();
  });
  state.watch(["experts", "run"], update);
  return element;
}
