// The table of runs. It fetches the page that the address describes, and again whenever any run changes.

import { getJson, oneAtATime } from "../api.js";
import { button, div, el, link, muted, redraw } from "../dom.js";
import { follow } from "../feed.js";
import { showDelay } from "../trouble.js";
import { closeMenusOnOutsideClick } from "./menu.js";
import { queueFold } from "./queue.js";
import { Rows } from "./rows.js";
import { Selection, selectionBar } from "./selection.js";
import { filterChips, toolbar } from "./toolbar.js";
import { View } from "./view.js";

const PAGE_SIZE = 50;
const MS_BETWEEN_NEWS = 2000;
const FIRST_STEPS =
  "Begin with a preset: smoke takes a minute, tour fills every panel, and quickstart trains a real model.";

export function mountRunTable(root, { edit, compared }, signal) {
  const canEdit = edit === "True";
  const view = new View(signal);
  const selection = new Selection();
  const rows = new Rows(view, selection);
  const tools = div("stack", toolbar(view), filterChips(view));
  const message = div("", div("loading", el("span", { className: "spinner" }), "Loading"));
  const pager = div("pager");
  const card = el("section", { className: "card stack run-table" }, tools, message, rows.element, pager);
  const onError = (error) => showDelay(view, error && `This page is behind. ${error.message} Trying again.`);
  const reload = oneAtATime(load, signal, { rest: 0, onError });
  const queue = queueFold(canEdit, reload);

  async function load() {
    const parameters = [...view.parameters, ["page_size", PAGE_SIZE]];
    const asked = String(view.parameters);
    const table = await getJson("/api/v1/runs/table/", parameters).catch((error) => {
      if (error.isPassing) throw error;
      return { refusal: error.message, ids: [], results: [], columns: [], queue: [], has_any: true };
    });
    // Otherwise the view has changed meanwhile, and another request is about to be made.
    if (asked === String(view.parameters)) show(table);
  }

  function show(table) {
    card.ariaBusy = false;
    tools.hidden = !table.has_any;
    rows.element.hidden = table.results.length === 0;
    rows.show(table.results, table.columns);
    selection.keepAmong(table.ids);
    queue.show(table.queue);
    const state = [table.refusal, table.has_any, table.ids.length > 0, view.isFiltered, view.get("archived")];
    redraw(message, state, () => explain(table, view, canEdit));
    redraw(pager, [table.start, table.results.length, table.ids.length], (counts) => pages(view, card, ...counts));
  }

  root.className = "stack";
  root.append(queue, card, selectionBar(view, selection, { canEdit, mostCompared: Number(compared), reload }));
  rows.element.hidden = true;
  closeMenusOnOutsideClick(root, signal);
  view.watch(() => {
    card.ariaBusy = true;
    reload();
  });
  const onNews = oneAtATime(reload, signal, { rest: MS_BETWEEN_NEWS });
  follow("/ws/runs/", signal, onNews);
  signal.addEventListener("abort", () => showDelay(view, null));
}

/** Says why there are no rows, if there are none. */
function explain({ refusal, has_any: hasAny, ids }, view, canEdit) {
  const empty = (title, text, action) =>
    div("empty", el("h2", {}, title), el("p", { className: "muted" }, text), action);
  if (refusal) {
    const reset = () => {
      view.clearFilters();
      view.set({ sort: "", archived: "" });
      view.setColumns(null);
    };
    return empty("This view cannot be shown", refusal, button("Go back to the usual view", reset, ""));
  }
  if (ids.length) return null;
  if (!hasAny) {
    const start = Object.assign(link("Start the first run", "/runs/new"), { className: "button primary" });
    return empty("No runs yet", FIRST_STEPS, canEdit && start);
  }
  const looksEverywhere = view.get("archived") === "any";
  const widen = !looksEverywhere && button("Look among all runs", () => view.set({ archived: "any" }), "");
  if (view.isFiltered) return empty("No run matches", "Try fewer words, or remove a filter.", widen);
  if (view.get("archived") === "true") return empty("Nothing is archived", "Tick runs, and press Archive.", widen);
  return empty("Every run is archived", "Archived runs keep their pages and their links.", widen);
}

function pages(view, card, start, shown, total) {
  if (!total) return null;
  const page = start / PAGE_SIZE + 1;
  const turn = (label, to, disabled) => {
    const onclick = () => {
      view.set({ page: to > 1 ? to : "" });
      card.scrollIntoView({ block: "start" });
    };
    return Object.assign(button(label, onclick), { disabled });
  };
  const [first, last, all] = [start + 1, start + shown, total].map((number) => number.toLocaleString("en"));
  if (shown === total) return muted(total === 1 ? "1 run" : `${all} runs`);
  const buttons = [turn("Previous", page - 1, page === 1), turn("Next", page + 1, start + shown === total)];
  return [muted(`${first} to ${last} of ${all} runs`), div("actions", buttons)];
}
