// A board: the live log of one run or several. This file says which panels go on which view.

import { div, el, section, span } from "../dom.js";
import { composition } from "./composition.js";
import { chartControls, chartDialog } from "./controls.js";
import { endOfTraining } from "./differences.js";
import { experts } from "./experts.js";
import { log, rollouts, spec } from "./extras.js";
import { findings } from "./findings.js";
import { Gallery } from "./gallery.js";
import { graders } from "./graders.js";
import { hacks } from "./hacks.js";
import { alerts, faults, notices } from "./notices.js";
import { Runs } from "./runs.js";
import { sampler } from "./sampler.js";
import { split } from "./splits.js";
import { stability } from "./stability.js";
import { State } from "./state.js";
import { statusBlock } from "./status.js";
import { metricsTree } from "./tree.js";
import { variantRuns } from "./variant_runs.js";

const TICK_MS = 500;
// With more runs than this, their own blocks would push the charts off the screen, and so come after them.
const MOST_RUNS_ABOVE_CHARTS = 2;
// In the order that the penalties page shows them.
const PENALTY_TAGS = [/^penalty\/.+\/hit_rate$/, /^penalty\/[^/]+\/hit_tokens$/, /^penalty\/[^/]+\/score$/, /^train\/adv_pos/, /^train\/adv_neg/, /^penalty\/signed\/.*scale$/, /^penalty\/signed\/.*clamped$/, /^penalty\/.+\/error_rate$/];

const forEachRun = (panel) => (board) => board.runs.all.map((run) => panel(board, run));
const RUN_BLOCKS = [["alerts", alerts], [null, forEachRun(statusBlock)], ["logs", forEachRun(findings)], ["logs", forEachRun(faults)], ["notices", notices]];
const areFew = ({ runs }) => runs.all.length <= MOST_RUNS_ABOVE_CHARTS;
const runBlocks = (areAbove) => RUN_BLOCKS.map(([part, panel]) => [part, (board) => (areAbove === areFew(board) ? panel(board) : [])]);

function benchmarks({ runs, gallery }) {
  const grid = gallery.grid({ isBenchmark: true });
  grid.classList.add("wide");
  const element = section("Benchmarks", "The same tasks each time. Bars are 95% intervals.", grid);
  runs.on(["overview", "tags"], () => {
    grid.show([...new Set(runs.all.flatMap((run) => run.overview.benchmarks.map(({ tag }) => tag)))].filter((tag) => runs.tags.includes(tag)));
    element.hidden = !grid.childElementCount;
  });
  return element;
}

function pinned(board) {
  const { runs, state, gallery } = board;
  const grid = gallery.grid();
  const nothing = div("card empty-card");
  const show = () => {
    grid.show(gallery.pins.tags.filter((tag) => runs.tags.includes(tag)));
    const [title, text] = runs.tags.length ? ["No chart is pinned", "Under Metrics, a chart's star pins it here."] : ["No metrics yet", "Charts appear here as the run reports its first steps."];
    nothing.replaceChildren(el("h2", {}, title), el("p", { className: "muted" }, text));
    nothing.hidden = grid.childElementCount;
  };
  runs.on(["overview", "tags"], show);
  state.watch(["pin"], show);
  return section("Training", "", chartControls(board), nothing, grid);
}

function penalties({ runs, gallery }) {
  const grid = gallery.grid();
  runs.on(["tags"], () => grid.show([...new Set(PENALTY_TAGS.flatMap((pattern) => runs.tags.filter((tag) => pattern.test(tag)).sort().reverse()))]));
  return grid;
}

// A view's title, then each of its panels with the part that the audience must be shown to get it.
const RUN_VIEWS = {
  overview: ["Overview", ...runBlocks(true), ["benchmarks", benchmarks], ["charts", pinned], ...runBlocks(false), ["sampler", forEachRun(sampler)], ["composition", composition], ["splits", split("source")], ["splits", split("harness")], ["stability", stability], ["experts", experts], ["graders", graders], ["hacks", hacks]],
  metrics: ["Metrics", ["metrics", metricsTree]],
  rollouts: ["Rollouts", ["trajectories", forEachRun(rollouts)]],
  spec: ["Spec", ["spec", forEachRun(spec)]],
  log: ["Log", ["logs", forEachRun(log)]],
  penalties: [null, [null, penalties]],
};
const VARIANT_VIEWS = {
  overview: ["Overview", [null, endOfTraining], ["charts", pinned]],
  metrics: ["Metrics", ["metrics", metricsTree]],
  runs: ["Runs", [null, variantRuns]],
};

function connectionBanner(runs, root) {
  const banner = el("div", { className: "banner warning", role: "status" });
  runs.on(["connection"], () => {
    const states = runs.all.map((run) => run.connection);
    if (states.includes("gone")) return root.dispatchEvent(new Event("gone"));
    banner.textContent = states.includes("lost") ? "The connection to the server is lost; trying again. Training is not affected." : runs.problem ? `This page may be behind; trying again. ${runs.problem.message}` : "";
  });
  return banner;
}

/** With `views`, those are stacked on one page. With none, the board has tabs for all that its audience may see. */
export async function mountBoard(root, source, outerSignal, { views } = {}) {
  const closing = new AbortController();
  const signal = AbortSignal.any([outerSignal, closing.signal]);
  root.addEventListener("gone", () => {
    closing.abort();
    const [title, text] = location.pathname.startsWith("/public/")
      ? ["This page is no longer shared", "Its link has expired or was revoked. If one of its runs was deleted, reload the page to see the others."]
      : ["A run on this page has been deleted", "Reload the page to go on without it."];
    root.replaceChildren(div("empty", el("h2", {}, title), el("p", { className: "muted" }, text)));
  });
  const state = new State(signal);
  const waiting = div("loading", span("spinner"), "Loading");
  root.className = source.hasVariants ? "board of-variants" : "board";
  root.append(waiting);
  await source.open?.(signal, (problem) => waiting.replaceChildren(span("spinner"), `Trying again. ${problem.message}`));
  const runs = new Runs(source, state, signal);
  root.prepend(connectionBanner(runs, root));
  await runs.ready;
  if (signal.aborted) return;

  const { shows } = runs.all[0].overview;
  // What the owner shares can change under an open page. This listens first, so no panel sees the change.
  runs.on(["overview"], () => {
    if (runs.all.every((run) => String(run.overview.shows) === String(shows))) return;
    closing.abort();
    location.reload();
  });
  const ticker = setInterval(() => runs.dispatchEvent(new Event("tick")), TICK_MS);
  signal.addEventListener("abort", () => clearInterval(ticker));
  const runSwitch = () => (runs.all.length > 1 ? state.switch("run", runs.all.map((run) => [run.key, run.name])) : "");
  const board = { runs, state, gallery: new Gallery(runs, state), runSwitch, isNamed: !views };
  const offered = source.hasVariants ? VARIANT_VIEWS : RUN_VIEWS;
  const panelsOf = (name) => offered[name].slice(1).filter(([part]) => !part || shows.includes(part));
  const build = (name) => div("view", panelsOf(name).flatMap(([, panel]) => panel(board)));
  const titles = Object.entries(offered).map(([name, [title]]) => [name, title]).filter(([name, title]) => title && panelsOf(name).length);
  waiting.replaceWith(...(views ? views.map(build) : tabbed(state, titles, build)), chartDialog(board));
}

function tabbed(state, titles, build) {
  const names = titles.map(([name]) => name);
  const [built, holder] = [new Map(), div("")];
  state.watch(["view"], () => {
    const current = names.includes(state.get("view")) ? state.get("view") : names[0];
    if (!built.has(current)) built.set(current, holder.appendChild(build(current)));
    for (const [name, view] of built) view.hidden = name !== current;
  });
  const tabs = state.switch("view", titles);
  return [Object.assign(tabs, { className: "tabs", hidden: names.length < 2 }), holder];
}
