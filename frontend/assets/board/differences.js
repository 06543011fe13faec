// The top of a board of variants: one metric's bands, beside each variant's difference from a baseline at the end.

import { div, el, muted, redraw, section, span, styled } from "../dom.js";
import { swatch } from "./chart.js";
import { BAND_KEY } from "./controls.js";
import * as format from "./format.js";

// With more variants than this, each gets less room.
const MOST_SPELT_OUT = 3;
const AVERAGED = [
  ["", "the last point"],
  ["5", "the last 5 points"],
  ["20", "the last 20 points"],
];

/** A list that sets `name` in the address. Its first choice is the default. */
function chooser(state, name, label) {
  const select = el("select", {
    className: "text-box",
    ariaLabel: label,
    onchange: () => state.set({ [name]: select.value }),
  });
  const offer = (choices) => {
    redraw(select, choices, () => choices.map(([value, text]) => el("option", { value }, text)));
    select.value = choices.some(([value]) => value === state.get(name)) ? state.get(name) : choices[0]?.[0];
    return select.value;
  };
  return Object.assign(el("label", {}, muted(label), select), { offer });
}

/** An interval against zero. `range` is shared by all the variants, so that their bars can be compared. */
function intervalBar({ low, high, difference }, [least, most], ink) {
  const share = (distance) => `${(100 * distance) / (most - least)}%`;
  const at = (className, value, more) => styled(span(className), { "--at": share(value - least), ...more });
  return styled(
    div("interval-bar", at("zero", 0), at("reach", low, { "--width": share(high - low) }), at("estimate", difference)),
    { "--ink": `var(--${ink})` },
  );
}

function readingOf({ low, high }) {
  if (low > 0) return "Higher than the baseline.";
  return high < 0 ? "Lower than the baseline." : "These runs cannot tell it from the baseline.";
}

/** What follows a variant's mean: its spread, and the runs and the steps that it is of. */
function basisOf({ std, runs, step, first_step: firstStep }, unit) {
  const spread = std == null ? "" : ` ± ${format.gap(std, unit)}`;
  const when = firstStep === step ? `step ${step}` : `steps ${firstStep} to ${step}`;
  return `${spread} over ${format.plural(runs, "run")}, at ${when}`;
}

function figuresOf(row, ink, { unit, range }) {
  if (row.mean == null) return [];
  const mean = format.value(row.mean, unit);
  if (row.difference == null) return [el("p", {}, el("strong", {}, mean), muted(basisOf(row, unit)))];

  const difference = el("strong", {}, format.signed(row.difference, unit));
  const against = `against ${format.value(row.baseline_mean, unit)} over ${row.baseline_runs}`;
  const sides = el("p", { className: "muted" }, `${mean}${basisOf(row, unit)}, ${against}`);
  if (row.low == null) return [el("p", {}, difference), sides];

  const interval = `95% interval: ${format.signed(row.low, unit)} to ${format.signed(row.high, unit)}`;
  const reading = el("p", { className: "reading" }, readingOf(row));
  return [el("p", {}, difference, interval), intervalBar(row, range, ink), reading, sides];
}

function verdict(row, variant, shared) {
  const role = !shared.isAlone && row.variant === row.baseline && muted("baseline");
  const pending = !row.is_final && span("badge pending", "so far");
  const header = el("header", {}, swatch(variant), el("b", {}, row.variant), role, pending);
  const notes = row.notes.map((note) => el("p", { className: "caveat" }, note));
  return div("verdict", header, figuresOf(row, variant.colour, shared), notes);
}

function verdicts(rows, variants, unit) {
  const ends = rows.flatMap(({ low, high }) => (low == null ? [] : [low, high]));
  const shared = { unit, range: [Math.min(0, ...ends), Math.max(0, ...ends)], isAlone: rows.length === 1 };
  const intervals = ends.length / 2;
  const caution =
    intervals > 1 &&
    div(
      "verdict muted",
      `Each of these ${intervals} intervals is 95% on its own. The more there are, the likelier it is that one leaves out zero by chance.`,
    );
  return [...rows.map((row, index) => verdict(row, variants[index], shared)), caution];
}

export function endOfTraining({ runs, state, gallery }) {
  const { source } = runs;
  const [metric, baseline, last] = [
    chooser(state, "metric", "Metric"),
    chooser(state, "baseline", "Baseline"),
    chooser(state, "last", "Read at"),
  ];
  baseline.hidden = source.isFrozen || runs.all.length < 2;
  last.hidden = source.isFrozen;
  const [holder, list] = [div(""), div(runs.all.length > MOST_SPELT_OUT ? "verdicts many" : "verdicts")];
  const card = div("card ending", holder, list);
  const nothing = div(
    "card empty-card",
    el("h2", {}, "No metrics yet"),
    el("p", { className: "muted" }, "Each variant's band appears here as its runs report their first steps."),
  );
  const element = section("At the end", BAND_KEY, nothing, card);
  element.tools.replaceWith(div("choices", metric, baseline, last));
  let [chart, query] = [null, []];

  const load = runs.loader(async () => {
    const [asked, { unit }] = [query, chart.definition];
    const rows = await source.differences(asked);
    if (String(asked) === String(query)) redraw(list, [rows, unit], () => verdicts(rows, runs.all, unit));
  }, 100);

  function show() {
    const tags = source.comparedTags ?? [...new Set([...source.tags.pins, ...runs.tags])];
    const tag = metric.offer(tags.map((one) => [one, one]));
    [card.hidden, nothing.hidden, metric.parentElement.hidden] = [!tag, Boolean(tag), !tag];
    if (!runs.tags.includes(tag)) return;
    if (chart?.tag !== tag) {
      if (chart) gallery.remove(chart);
      chart = gallery.add(tag, { isLarge: true });
      holder.append(chart.element);
      redraw(list, null, () => []);
    }
    query = [
      ["tag", tag],
      ["baseline", baseline.offer(runs.all.map(({ name }) => [name, name]))],
      ["last", last.offer(AVERAGED) || 1],
    ];
    load();
  }

  runs.on(["overview", "tags"], show);
  state.watch(["metric", "baseline", "last"], show);
  return element;
}
