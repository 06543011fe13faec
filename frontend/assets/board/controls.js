// The bar that sets how every line chart is drawn, and the large chart that a title opens.

import { button, div, el, muted, navigate, span, table } from "../dom.js";
import { swatch } from "./chart.js";
import * as format from "./format.js";

const STATISTICS = ["last", "change", "min", "max", "mean"];
export const BAND_KEY = "Bands: mean ± one standard deviation. Dashed: some runs are missing.";

export function chartControls({ runs, state, gallery }) {
  const slider = el("input", { type: "range", min: 0, max: 0.95, step: 0.05, oninput: () => state.set({ smoothing: Number(slider.value) || "" }) });
  const amount = span("amount");
  state.watch(["smoothing"], () => (amount.textContent = Number((slider.value = gallery.options.smoothing)).toFixed(2)));
  const reset = button("Reset zoom", () => state.set({ from: "", to: "" }));
  const hint = span("muted hint", "Drag across a chart to zoom");
  state.watch(["from", "to"], () => (hint.hidden = !(reset.hidden = !gallery.options.zoom)));
  const explain = button("What changed?", () => navigate(runs.source.changesAt(`span=${gallery.zoomedSteps().join(":")}`)), "small primary");
  state.watch(["from", "to"], () => (explain.hidden = !(gallery.options.zoom && runs.source.changesAt?.(""))));
  const marks = [span("restart", "↻ restart"), span("revision", "r revision"), span("notice", "◆ notice"), muted("○ abandoned")];
  const key = span("key", runs.source.hasVariants ? muted(BAND_KEY) : marks);
  const lag = muted();
  runs.on(["tick"], () => {
    const seconds = Math.floor((performance.now() - (gallery.askedAt ?? Infinity)) / 1000);
    lag.textContent = (lag.hidden = seconds < 1) ? "" : `Charts are ${seconds} s behind`;
  });
  return div(
    "controls",
    state.switch("x", [["step", "Step"], ["time", "Time"]], ["from", "to"]),
    state.switch("y", [["linear", "Linear"], ["log", "Log"]]),
    el("label", {}, muted("Smoothing"), slider, amount),
    reset,
    explain,
    hint,
    lag,
    runs.all.length > 1 && div("legends", runs.all.map((run) => legendEntry(run, state))),
    key,
  );
}

function legendEntry(run, state) {
  const others = () => state.list("hide").filter((key) => key !== run.key);
  const isHidden = () => state.list("hide").includes(run.key);
  const entry = button([swatch(run), run.name], () => state.set({ hide: isHidden() ? others() : [...others(), run.key] }), "small legend");
  state.watch(["hide"], () => (entry.ariaPressed = !isHidden()));
  return entry;
}

export function chartDialog({ runs, state, gallery }) {
  const dialog = el("dialog", { className: "card", onclose: () => dialog.open || state.set({ chart: "" }) });
  dialog.onclick = ({ target }) => target === dialog && dialog.close();
  let chart = null;

  function show() {
    if (chart) gallery.remove(chart);
    const tag = state.get("chart");
    if (!runs.tags.includes(tag)) return (chart = null), dialog.close();
    const statistics = div("");
    const isBenchmark = runs.all.some((run) => run.overview.benchmarks?.some((benchmark) => benchmark.tag === tag));
    chart = gallery.add(tag, { isLarge: true, isBenchmark, onDraw: (lines) => statistics.replaceChildren(statisticsTable(lines, chart.definition)) });
    chart.element.querySelector("header").append(button("Close", () => dialog.close()));
    dialog.replaceChildren(div("stack", chart.element, statistics));
    if (!dialog.open) dialog.showModal();
  }

  function statisticsTable(lines, { tag, unit }) {
    const cell = (name, number) => (name === "change" ? format.change(number, unit) || "–" : format.value(number, unit));
    const csv = (run) => (runs.source.csv ? el("a", { href: runs.source.csv(run.key, [tag]), download: "" }, "CSV") : "");
    const rows = lines.map(({ run, curve }) => [[swatch(run), run.name], ...STATISTICS.map((name) => cell(name, curve.statistics[name])), format.value(curve.statistics.count), csv(run)]);
    return table([runs.source.hasVariants ? "Variant's mean" : "Run", "Last", "Change", "Min", "Max", "Mean", "Points", ""], rows);
  }

  // A dialog can be shown only once it is in the page.
  queueMicrotask(() => state.watch(["chart"], show));
  return dialog;
}
