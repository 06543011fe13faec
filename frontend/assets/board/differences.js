// The top of a board of variants: one metric's bands, beside each variant's difference from a baseline at the end.

import { div, el, muted, redraw, section, span, styled } from "../dom.js";
import { swatch } from "./chart.js";
import { BAND_KEY } from "./controls.js";
import * as format from "./format.js";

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
    div("interval", at("zero", 0), at("reach", low, { "--width": share(high - low) }), at("estimate", difference)),
    { "--ink": `var(--${ink})` },
  );
}

function verdict(row, variant, { unit, range, isAlone }) {
  const { mean, std, difference, low, high } = row;
  const when = row.first_step === row.step ? `step ${row.step}` : `steps ${row.first_step} to ${row.step}`;
  const spread = std == null ? "" : ` ± ${format.gap(std, unit)}`;
  const basis = `${format.plural(row.runs, "run")}, at ${when}`;
  const role = !isAlone && row.variant === row.baseline && muted("baseline");
  const parts = [
    el("header", {}, swatch(variant), el("b", {}, row.variant), role, !row.is_final && span("badge pending", "so far")),
  ];
  if (difference != null) {
    const interval = low != null && `95% interval: ${format.signed(low, unit)} to ${format.signed(high, unit)}`;
    parts.push(el("p", {}, el("strong", {}, format.signed(difference, unit)), interval));
    if (interval)
      parts.push(
        intervalBar(row, range, variant.colour),
        el(
          "p",
          {},
          low > 0
            ? "Higher than the baseline."
            : high < 0
              ? "Lower than the baseline."
              : "These runs cannot tell it from the baseline.",
        ),
      );
    parts.push(
      el(
        "p",
        { className: "muted" },
        `${format.value(mean, unit)}${spread} over ${basis}, against ${format.value(row.baseline_mean, unit)} over ${row.baseline_runs}`,
      ),
    );
  } else if (mean != null) {
    parts.push(el("p", {}, el("strong", {}, format.value(mean, unit)), muted(`${spread} over ${basis}`)));
  }
  return div(
    "verdict",
    parts,
    row.notes.map((note) => el("p", { className: "note" }, note)),
  );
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
  const [holder, list] = [div(""), div("verdicts")];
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
