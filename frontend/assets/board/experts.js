// Expert load: its statistics over the run, and a layer × expert heat map of one step.

import { button, div, el, muted, section, table, term } from "../dom.js";
import * as format from "./format.js";
import { colour, draw, whenVisible } from "./plot.js";

const TAGS = ["moe/cv", "moe/max_over_mean", "moe/cold_share"];
// The scale runs from a tenth of the mean, where an expert counts as cold, to ten times it.
const SCALE = { zmin: -1, zmax: 1, colorbar: { thickness: 8, outlinewidth: 0, tickvals: [-1, -0.5, 0, 0.5, 1], ticktext: ["cold", "0.3×", "mean", "3×", "10×"] } };

function heatMap({ layers, counts }) {
  const relative = counts.map((row) => {
    const mean = row.reduce((sum, count) => sum + count, 0) / row.length;
    return row.map((count) => (mean ? count / mean : 1));
  });
  const gap = counts[0].length <= 64 ? 1 : 0;
  return {
    type: "heatmap",
    ...SCALE,
    y: layers.map(String),
    z: relative.map((row) => row.map((load) => Math.log10(Math.max(load, 0.1)))),
    customdata: counts.map((row, layer) => row.map((count, expert) => [count, relative[layer][expert]])),
    colorscale: [[0, colour("cold")], [0.5, colour("line")], [1, colour("hot")]],
    xgap: gap,
    ygap: gap,
    hovertemplate: "Layer %{y}, expert %{x}<br><b>%{customdata[0]:,} tokens</b>, %{customdata[1]:.2f}× the mean<extra></extra>",
  };
}

export function experts({ runs, state, gallery, runSwitch }) {
  const [grid, plot, layers, shown] = [gallery.grid(), div("plot tall"), div("scrolls"), el("b", { className: "nowrap" })];
  const slider = el("input", { type: "range", ariaLabel: "Step of the heat map", oninput: () => state.set({ experts: slider.value === slider.max ? "" : slider.value }) });
  const newest = button("Follow the run", () => state.set({ experts: "" }));
  const element = section("Expert load", "Tokens of the trained batch that each expert got, relative to its layer's mean.", grid, div("card pair", div("stack", plot, div("slider", shown, slider, newest)), layers));
  element.tools.append(runSwitch());

  const update = whenVisible(plot, runs, async () => {
    const step = state.number("experts");
    const load = runs.chosen.overview.experts ? await runs.chosen.get("experts", step >= 0 ? [["step", Math.floor(step)]] : []) : null;
    if (!load) return Plotly.purge(plot), layers.replaceChildren(muted("This run has no experts."));
    Object.assign(slider, { min: load.first, max: load.last });
    if (state.number("experts") === step) slider.value = step ?? load.last;
    [shown.textContent, newest.hidden] = [`Step ${load.step}`, step === undefined];
    const xaxis = { title: { text: "Expert", standoff: 4 }, showline: false, ...(load.counts[0].length <= 16 && { dtick: 1 }) };
    const yaxis = { title: { text: "Layer", standoff: 4 }, type: "category", autorange: "reversed", showgrid: false, nticks: 12 };
    await draw(plot, [heatMap(load)], { margin: { l: 48, r: 10, t: 4, b: 40 }, xaxis, yaxis });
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
