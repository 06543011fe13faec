// The runs that are ticked, and the bar of things that can be done to them all at once.

import { send } from "../api.js";
import { plural } from "../board/format.js";
import { button, div, el, link, navigate, span } from "../dom.js";
import { menu, suggestingBox } from "./menu.js";
import { loadChoices } from "./toolbar.js";

const REFUSALS_SHOWN = 3;

export class Selection extends EventTarget {
  #chosen = new Set();
  /** The ids of all the runs that pass the filters, on any page. */
  matching = [];

  has = (id) => this.#chosen.has(id);

  get ids() {
    return [...this.#chosen];
  }

  set(ids, isChosen) {
    for (const id of ids) this.#chosen[isChosen ? "add" : "delete"](id);
    this.dispatchEvent(new Event("change"));
  }

  /** Lets go of the runs that no longer pass the filters, so that nothing is done to a run that cannot be seen. */
  keepAmong(matching) {
    this.matching = matching;
    this.#chosen = new Set(matching.filter(this.has));
    this.dispatchEvent(new Event("change"));
  }
}

/** Makes the bar, which shows while any run is ticked, and the place where it says how its last action went. */
export function selectionBar(view, selection, { canEdit, mostCompared, reload }) {
  const outcome = div("outcome");
  const count = el("b");
  const selectAll = el("button", { className: "link", onclick: () => selection.set(selection.matching, true) });
  const compare = button("Compare", () => navigate(`/compare?runs=${selection.ids}`));
  const clear = button("Clear", () => selection.set(selection.ids, false), "small quiet");

  /** Posts to a route that takes many runs, and says what was done. `undo` is the route that takes it back. */
  async function act(route, verb, { runs = selection.ids, changes = {}, undo } = {}) {
    outcome.replaceChildren();
    bar.inert = true;
    const report = await send("POST", `/api/v1/${route}/`, { runs, ...changes });
    bar.inert = false;
    if (!report) return;
    const done = report.done.map(({ id }) => id);
    const takeBack = undo && button("Undo", () => act(undo, "brought back", { runs: done }));
    const toBin = route === "bin" && link("Open the bin", "/bin");
    const dismiss = button("Dismiss", () => outcome.replaceChildren(), "small quiet");
    const text = span("text", [`${plural(done.length, "run")} ${verb}.`, ...refusalsIn(report)].join("\n"));
    const className = `banner ${report.refused.length ? "warning" : "success"}`;
    outcome.append(el("div", { className, role: "status" }, text, takeBack, toBin, dismiss));
    reload();
  }

  const asking = (question, action) => () => confirm(question(plural(selection.ids.length, "run"))) && action();
  const stop = asking(
    (runs) => `Stop ${runs}? A stopped run cannot be resumed, but it can be forked or rolled back.`,
    () => act("runs/stop", "stopped"),
  );
  const remove = asking(
    (runs) => `Put ${runs} in the bin? Any that is training is paused, and public links stop showing them.`,
    () => act("bin", "put in the bin", { undo: "bin/restore" }),
  );
  const archive = button("Archive", () => act("archive", "archived", { undo: "unarchive" }));
  const unarchive = button("Unarchive", () => act("unarchive", "unarchived"));
  const relabel = (changes) => act("runs/relabel", "changed", { changes });
  const edits = [
    editMenu(view, "Label", "label", relabel, {
      Add: (text) => ({ add: [text] }),
      Remove: (text) => ({ remove: [text] }),
    }),
    editMenu(view, "Project", "project", relabel, { Move: (text) => ({ project: text }) }),
    button("Stop", stop),
    archive,
    unarchive,
    button("Delete", remove, "small danger"),
  ];
  const bar = el(
    "div",
    { className: "selection", role: "group", ariaLabel: "The selected runs", hidden: true },
    div("actions", count, selectAll, clear),
    div("actions", compare, canEdit ? edits : []),
  );

  selection.addEventListener("change", () => {
    const chosen = selection.ids.length;
    bar.hidden = chosen === 0;
    count.textContent = `${chosen.toLocaleString("en")} selected`;
    selectAll.textContent = `Select all ${selection.matching.length.toLocaleString("en")}`;
    selectAll.hidden = chosen === selection.matching.length;
    compare.disabled = chosen > mostCompared;
    compare.title = compare.disabled ? `At most ${mostCompared} runs can be compared.` : "";
    archive.hidden = view.get("archived") === "true";
    unarchive.hidden = !["true", "any"].includes(view.get("archived"));
  });
  return div("selection-dock", outcome, bar);
}

function refusalsIn({ refused }) {
  const lines = refused.slice(0, REFUSALS_SHOWN).map(({ detail }) => detail);
  return refused.length > lines.length ? [...lines, `${refused.length - lines.length} more were refused.`] : lines;
}

/** Makes a menu with a text box, and a button for each of `edits`, which turn the text into changes to the runs. */
function editMenu(view, title, name, relabel, edits) {
  return menu(title, async (close) => {
    const known = (await loadChoices(view)).filters[name].map(({ value }) => value);
    const [box, suggestions] = suggestingBox(name === "label" ? "A label" : "A project, or empty for none", known);
    box.required = name === "label";
    box.maxLength = 100;
    const buttons = Object.keys(edits).map((verb, index) => button(verb, null, index ? "" : "primary"));
    const onsubmit = (event) => {
      event.preventDefault();
      close();
      relabel(edits[event.submitter.textContent](box.value.trim()));
    };
    return el("form", { onsubmit }, box, suggestions, div("actions", buttons));
  });
}
