// The chart module. It knows one thing of its page: `api`, the address under which `tags/` and `series/` answer.

import { getJson, oneAtATime } from "./api.js";
import { el, formatValue } from "./dom.js";

const MAX_POINTS = 1000;
const TAGS_PER_REQUEST = 40;
const MARKERS_UP_TO = 40;
const PINNED = [
  "dynsam/avg@n",
  "tools/well_formed_rate",
  "critic/rewards/mean",
  "actor/entropy_loss",
  "actor/grad_norm",
  "ctx_response_length/mean",
  "train_infer_diff/new_infer/kl",
  "timing_s/step",
];
// In the order that the penalties page shows them.
export const PENALTY_TAGS = [/^penalty\/.+\/hit_rate$/, /^penalty\/[^/]+\/hit_tokens$/, /^train\/adv_pos/, /^train\/adv_neg/, /^penalty\/signed\/.*scale$/, /^penalty\/signed\/.*clamped$/, /^penalty\/.+\/error_rate$/];
export const HELD_OUT = /^eval\/[^/]+\/avg@n$/;
export const boundsOf = (tag) => ["low", "high"].map((bound) => tag.replace(/avg@n$/, bound));

let plotly;
function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    const onerror = () => {
      plotly = undefined;
      reject(new Error("The chart library did not load."));
    };
    document.head.append(el("script", { src: "/assets/vendor/plotly.min.js", onload: resolve, onerror }));
  });
  return plotly;
}

export async function fetchSeries(api, tags, maxPoints = MAX_POINTS) {
  const merged = { series: {}, abandoned: {} };
  for (let start = 0; start < tags.length; start += TAGS_PER_REQUEST) {
    const some = tags.slice(start, start + TAGS_PER_REQUEST).map((tag) => ["tag", tag]);
    const reply = await getJson(`${api}series/`, [...some, ["max_points", maxPoints]]);
    Object.assign(merged.series, reply.series);
    Object.assign(merged.abandoned, reply.abandoned);
    merged.marks = reply.marks;
  }
  return merged;
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const finite = ({ steps, values }) => ({ x: steps, y: values.map((value) => (typeof value === "number" ? value : null)) });

class Chart {
  visible = false;
  stale = true;

  constructor(definition, onStep) {
    this.onStep = onStep;
    this.definition = definition;
    const { tag, title, meaning } = definition;
    this.bounds = HELD_OUT.test(tag) ? boundsOf(tag) : [];
    this.latest = el("output");
    this.plot = el("div", { className: "plot" });
    const penalty = title && tag.match(/^penalty\/(?!signed\/)([^/]+)/)?.[1];
    const heading = el("h3", { title: meaning ?? "" }, penalty ? `${title}: ${penalty}` : (title ?? tag));
    this.element = el("section", { className: "card chart" }, el("header", {}, heading, this.latest), el("code", {}, tag), this.plot);
    this.element.dataset.tag = tag;
  }

  async draw({ series, abandoned, marks }) {
    const { tag, unit } = this.definition;
    const curve = series[tag];
    this.latest.textContent = curve.values.length ? formatValue(curve.values.at(-1), unit) : "";
    this.element.dataset.points = curve.steps.length;
    // plotly.js would otherwise offer to upload the chart to its maker's site.
    const config = { displayModeBar: false, showSendToCloud: false, showTips: false, responsive: true };
    await Plotly.react(this.plot, this.#traces(curve, series, abandoned[tag]), this.#layout(curve, marks), config);
    this.plot.removeAllListeners("plotly_click");
    this.plot.on("plotly_click", ({ points }) => this.onStep?.(points[0].x));
  }

  #traces(curve, series, tails) {
    const ink = colour("series-0");
    const band = this.bounds.map((bound, index) => ({
      ...finite(series[bound]),
      mode: "lines",
      line: { width: 0 },
      fill: index ? "tonexty" : "none",
      fillcolor: `${ink}24`,
      hoverinfo: "skip",
    }));
    const hover = (points, note = "") => ({
      text: points.values.map((value) => formatValue(value, this.definition.unit)),
      hovertemplate: `step %{x}: <b>%{text}</b>${note}<extra></extra>`,
    });
    const faded = tails.map((tail) => ({
      ...finite(tail),
      ...hover(tail, ` (attempt ${tail.attempt}, abandoned)`),
      mode: "lines+markers",
      line: { width: 1, dash: "dot", color: colour("muted") },
      marker: { size: 3 },
    }));
    const mode = curve.steps.length <= MARKERS_UP_TO ? "lines+markers" : "lines";
    return [...band, ...faded, { ...finite(curve), ...hover(curve), mode, line: { width: 2, color: ink }, marker: { size: 5 } }];
  }

  #layout({ steps, values }, marks) {
    const { unit } = this.definition;
    const axis = { gridcolor: colour("line"), linecolor: colour("line"), zeroline: false, automargin: true };
    const gaps = steps.filter((_, index) => typeof values[index] !== "number");
    const upright = (x, tone, dash) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { width: 1, dash, color: colour(tone) } });
    return {
      uirevision: "keep the user's zoom",
      margin: { l: 40, r: 8, t: 16, b: 26 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family: colour("sans"), size: 11, color: colour("muted") },
      showlegend: false,
      hovermode: "x",
      hoverdistance: -1,
      hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("line-strong"), font: { color: colour("text") } },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      xaxis: { ...axis, showgrid: false, showline: true, tickformat: ",d", ...(steps.at(-1) - steps[0] < 6 && { dtick: 1 }) },
      yaxis: { ...axis, nticks: 5, tickformat: unit === "share" ? "~%" : "~g", rangemode: ["share", "seconds", "count"].includes(unit) ? "tozero" : "normal" },
      shapes: [...gaps.map((step) => upright(step, "bad", "dot")), ...marks.map(({ step }) => upright(step, "series-1", "dash"))],
      annotations: marks.map(({ step, revision, text }) => ({
        x: step,
        y: 1,
        yref: "paper",
        yanchor: "bottom",
        showarrow: false,
        text: `r${revision}`,
        hovertext: `From step ${step}: ${text}`,
        font: { size: 10, color: colour("series-1") },
      })),
    };
  }
}

/**
 * Fills `root` with a chart for each tag, and returns a function to call when there are new points.
 * `only` is a list of patterns that picks and orders the tags. `onStep` is called with the step of a clicked point.
 */
export function mountCharts(root, api, signal, { only, onStep } = {}) {
  const charts = new Map();
  const problem = el("div", { className: "banner warning", hidden: true });
  const waiting = el("div", { className: "loading" }, el("span", { className: "spinner" }), "Loading the charts");
  const placeholder = el("div", { className: "card" }, waiting);
  const [pinned, rest] = [el("div", { className: "charts" }), el("div", { className: "charts" })];
  const count = el("span", { className: "muted" });
  const summary = el("summary", {}, el("span", { className: "fold-title" }, "More metrics"), count);
  const more = el("details", { className: "fold", hidden: true }, summary, rest);
  root.className = "stack";
  root.append(problem, placeholder, pinned, more);

  // Only charts near the screen are fetched and drawn.
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) charts.get(target.dataset.tag).visible = isIntersecting;
      update();
    },
    { rootMargin: "300px" },
  );

  function addCharts(definitions) {
    const usual = (tag) => (HELD_OUT.test(tag) ? 0 : PINNED.indexOf(tag) + 1 || Infinity);
    const rank = only ? (tag) => only.findIndex((pattern) => pattern.test(tag)) : usual;
    definitions = definitions.filter(({ tag }) => rank(tag) >= 0);
    const tags = definitions.map(({ tag }) => tag);
    const drawnAsBands = new Set(tags.filter((tag) => HELD_OUT.test(tag)).flatMap(boundsOf));
    // Another trainer may use none of the pinned names.
    const pinAll = tags.every((tag) => rank(tag) === Infinity);
    const added = definitions.filter(({ tag }) => !charts.has(tag) && !drawnAsBands.has(tag));
    for (const definition of added) {
      charts.set(definition.tag, new Chart(definition, onStep));
      observer.observe(charts.get(definition.tag).element);
    }
    if (added.length) {
      for (const tag of tags.filter((tag) => charts.has(tag)).sort((a, b) => rank(a) - rank(b) || (only ? b.localeCompare(a) : 0))) {
        (pinAll || rank(tag) < Infinity ? pinned : rest).append(charts.get(tag).element);
      }
    }
    count.textContent = rest.childElementCount;
    more.hidden = !rest.childElementCount;
    placeholder.hidden = charts.size > 0;
    const text = "Charts appear here as the run reports its first evaluation and steps.";
    placeholder.replaceChildren(el("div", { className: "empty" }, el("h2", {}, "No metrics yet"), el("p", { className: "muted" }, text)));
  }

  let tagsAreStale = true;
  const update = oneAtATime(
    async () => {
      if (tagsAreStale) {
        tagsAreStale = false;
        addCharts((await getJson(`${api}tags/`)).results);
      }
      const due = [...charts.values()].filter((chart) => chart.visible && chart.stale);
      if (!due.length) return;
      for (const chart of due) chart.stale = false;
      const [data] = await Promise.all([fetchSeries(api, due.flatMap((chart) => [chart.definition.tag, ...chart.bounds])), loadPlotly()]);
      for (const chart of due) if (!signal.aborted) await chart.draw(data);
    },
    signal,
    {
      rest: 500,
      onError(error) {
        problem.hidden = !error;
        problem.textContent = `The charts may be behind; trying again. ${error?.message}`;
        if (error) markStale();
      },
    },
  );

  function markStale() {
    tagsAreStale = true;
    for (const chart of charts.values()) chart.stale = true;
  }

  function refresh() {
    markStale();
    update();
  }

  document.addEventListener("themechange", refresh, { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    for (const chart of charts.values()) window.Plotly?.purge(chart.plot);
  });
  return refresh;
}
