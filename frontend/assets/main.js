// Brings to life the elements that `components.widget` makes, and handles the buttons that need no callback.

import { send } from "./api.js";
import { mountBoard } from "./board/board.js";
import { privateSource } from "./board/sources.js";
import { privateVariants } from "./board/variant_sources.js";
import { clearOutcomes, superviseCallbacks } from "./dash_requests.js";
import { el, navigate, toggleTheme } from "./dom.js";
import { mountDraft } from "./draft.js";
import { submitOnEnter } from "./enter_key.js";
import { follow, followChanges } from "./feed.js";
import { mountGroupRollouts } from "./group_rollouts.js";
import { mountPlayground } from "./playground.js";
import { mountReview } from "./review.js";
import { FORM_ACTIONS, pressWhenQuiet, showFirstMistake, showFound } from "./run_form.js";
import { mountRunTable } from "./runs/table.js";
import { mountSchedulerWarning } from "./scheduler.js";
import { showDelay } from "./trouble.js";
import { mountUpload } from "./upload.js";

superviseCallbacks();

/** Says that the page is behind for as long as the websocket at `path` is down. */
function warnWhileLost(path, signal) {
  follow(path, signal, (_, connected, isGone) => showDelay(signal, connected || isGone ? null : "This page is behind. The server does not answer. Trying again."));
  signal.addEventListener("abort", () => showDelay(signal, null));
}

// Each is called with an element to fill, the widget's options, and a signal that aborts when the page is left.
const WIDGETS = {
  upload: mountUpload,
  playground: mountPlayground,
  review: mountReview,
  "group-rollouts": mountGroupRollouts,
  draft: mountDraft,
  "press-when-quiet": pressWhenQuiet,
  "first-mistake": showFirstMistake,
  "show-found": showFound,
  "run-table": mountRunTable,
  "scheduler-warning": mountSchedulerWarning,
  "scroll-here": (root) => root.scrollIntoView({ block: "center" }),
  board(root, { runs, views, edit, rollouts }, signal) {
    const source = privateSource(runs.split(","), { canEdit: edit === "True", hasRollouts: rollouts === "True" });
    mountBoard(root, source, signal, { views: views?.split(",") });
  },
  variants: (root, { runs }, signal) => mountBoard(root, privateVariants(runs.split(",")), signal),
  // Dash draws the heading, the controls and the tables, and only when they would change.
  "run-news"(root, { run, store, about }, signal) {
    root.parentElement.hidden = true;
    const state = ({ run: { name, status, health, revision, reason, project, labels, notes, archived }, pending }) => [name, status, health, revision, reason, project, labels, notes, archived, pending];
    const pick = { checkpoints: (news) => [news.checkpoints, news.jobs], audits: (news) => news.audits }[about] ?? state;
    followChanges(run, signal, pick, (news) => dash_clientside.set_props(store, { data: Date.now() }));
    warnWhileLost(`/ws/runs/${run}/`, signal);
    // Loaded again, the page says that the run is in the bin. Whoever deleted it from here has left by then.
    const reloadSoon = () => setTimeout(() => signal.aborted || location.reload(), 2000);
    if (!about) follow(`/ws/runs/${run}/`, signal, (_, __, isGone) => isGone && reloadSoon());
  },
};

const mounted = new Map();
function mountWidgets() {
  for (const [host, controller] of mounted) {
    if (host.isConnected) continue;
    controller.abort();
    mounted.delete(host);
  }
  for (const host of document.querySelectorAll("[data-widget]")) {
    if (mounted.has(host)) continue;
    mounted.set(host, new AbortController());
    WIDGETS[host.dataset.widget](host.appendChild(el("div")), { ...host.dataset }, mounted.get(host).signal);
  }
  const heading = document.querySelector("h1")?.firstChild?.textContent;
  const title = heading ? `${heading} · Rollhouse` : "Rollhouse";
  if (document.title !== title) document.title = title;
}
new MutationObserver(mountWidgets).observe(document.body, { childList: true, subtree: true });
// Dash may have drawn the page while these modules were loading.
mountWidgets();

const ACTIONS = {
  ...FORM_ACTIONS,
  call({ store, button, busy, note }, { textContent: label }) {
    clearOutcomes();
    // A slow call may say so, in the place where its result will go.
    if (busy) dash_clientside.set_props(busy, { children: note });
    dash_clientside.set_props(store, { data: { button: JSON.parse(button), label, at: performance.now() } });
  },
  empty: ({ target }) => dash_clientside.set_props(target, { children: [] }),
  theme: toggleTheme,
  async copy({ text }, element) {
    // Browsers offer the clipboard only over HTTPS and on localhost.
    if (!navigator.clipboard) return prompt("Copy the link:", text);
    await navigator.clipboard.writeText(text);
    element.textContent = "Copied";
  },
  "make-rule"({ run }) {
    const selection = getSelection();
    const part = selection.anchorNode?.parentElement?.closest("[data-part]")?.dataset.part;
    if (!part || !selection.toString().trim()) return alert("First select some text in one turn of a rollout.");
    navigate(`/rules/new?${new URLSearchParams({ run, part, text: selection.toString().slice(0, 500) })}`);
  },
  async "sign-out"() {
    if (await send("POST", "/sign-out/")) location.assign("/sign-in/");
  },
};

document.addEventListener("click", (event) => {
  const options = event.target.closest("[data-action]")?.dataset;
  if (options && (!options.confirm || confirm(options.confirm))) ACTIONS[options.action](options, event.target);
});

document.addEventListener("keydown", submitOnEnter);

// A list's choices are drawn outside its fold, so entering a field counts as editing it.
document.addEventListener("focusin", ({ target }) => {
  for (let fold = target.closest?.(".field")?.closest(".fold"); fold; fold = fold.parentElement.closest(".fold")) fold.dataset.edited = "";
});
