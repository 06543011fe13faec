// The search box, the filters and the choice of columns, above the table of runs.

import { getJson } from "../api.js";
import { button, div, el, redraw, span } from "../dom.js";
import { checklist, menu, suggestingBox, textBox } from "./menu.js";

const TYPING_PAUSE_MS = 200;
const FILTER_TITLES = { status: "Status", project: "Project", label: "Label", owner: "Owner", sweep: "Sweep" };
const AGES = {
  "created>1d": "In the last day",
  "created>7d": "In the last week",
  "created>30d": "In the last 30 days",
  "created<30d": "Over 30 days ago",
};
const OPERATORS = { ">": ">", ">=": "≥", "<": "<", "<=": "≤", "=": "=", "!=": "≠", "~": "contains" };

/** Fetches the values that runs can be filtered by, and the columns of the runs in view. */
export const loadChoices = (view) => getJson("/api/v1/runs/choices/", view.parameters.filter(isForChoices));
const isForChoices = ([name]) => name !== "page" && name !== "column";

export function toolbar(view) {
  const filters = Object.keys(FILTER_TITLES).map((name) => filterMenu(view, name));
  const menus = div("filters", filters, ageMenu(view), conditionMenu(view), columnMenu(view));
  return div("run-tools", div("first", searchBox(view), archiveSwitch(view)), menus);
}

/** Draws each filter that is set as a chip that removes it. */
export function filterChips(view) {
  const element = div("chips");
  const chip = (text, name, value) =>
    el(
      "button",
      { className: "chip set", title: "Remove this filter", onclick: () => view.toggle(name, value) },
      span("text", text),
      span("cross", "×"),
    );
  const draw = () => [
    ...Object.entries(FILTER_TITLES).flatMap(([name, title]) =>
      view.list(name).map((value) => chip(`${title}: ${value}`, name, value)),
    ),
    ...view.list("where").map((condition) => chip(describeCondition(condition), "where", condition)),
    view.isFiltered && el("button", { className: "link", onclick: () => view.clearFilters() }, "Clear"),
  ];
  view.watch(() => redraw(element, view.parameters, draw));
  return element;
}

function describeCondition(condition) {
  if (Object.hasOwn(AGES, condition)) return `Created ${AGES[condition].toLowerCase()}`;
  return condition.replace(/^(metric|setting):/, "").replace(/!=|<=|>=|[=<>~]/, (sign) => ` ${OPERATORS[sign]} `);
}

function searchBox(view) {
  const box = textBox("Search the runs", { type: "search", maxLength: 200 });
  box.placeholder = "Search names, labels, notes and models";
  let waiting = null;
  box.oninput = () => {
    clearTimeout(waiting);
    waiting = setTimeout(() => {
      waiting = null;
      view.set({ search: box.value.trim() });
    }, TYPING_PAUSE_MS);
  };
  view.signal.addEventListener("abort", () => clearTimeout(waiting));
  view.watch(() => {
    if (!waiting && box.value.trim() !== view.get("search")) box.value = view.get("search");
  });
  return box;
}

function archiveSwitch(view) {
  const choices = { "": "Current", true: "Archived", any: "All" };
  const buttons = Object.entries(choices).map(([value, text]) =>
    el("button", { value, onclick: () => view.set({ archived: value }) }, text),
  );
  view.watch(() => {
    for (const one of buttons) {
      const isCurrent = one.value === view.get("archived").replace("false", "");
      one.classList.toggle("current", isCurrent);
      one.ariaPressed = isCurrent;
    }
  });
  return div("segments", buttons);
}

function filterMenu(view, name) {
  const isChosen = (value) => view.list(name).includes(value);
  const takesOne = name === "sweep";
  const element = menu(FILTER_TITLES[name], async (close) => {
    const { filters } = await loadChoices(view);
    const choices = filters[name].map((choice) => ({ ...choice, value: String(choice.value) }));
    const onToggle = (value) => {
      if (!takesOne) return view.toggle(name, value);
      view.set({ [name]: isChosen(value) ? "" : value });
      close();
    };
    return checklist(choices, { isChosen, onToggle, type: takesOne ? "radio" : "checkbox" });
  });
  view.watch(() => element.summary.classList.toggle("set", view.list(name).length > 0));
  return element;
}

function ageMenu(view) {
  const current = () => view.list("where").find((condition) => Object.hasOwn(AGES, condition)) ?? "";
  const element = menu("Created", (close) => {
    const choices = Object.entries({ "": "At any time", ...AGES }).map(([value, text]) => ({ value, text }));
    const onToggle = (value) => {
      view.set({ where: [...view.list("where").filter((condition) => condition !== current()), value] });
      close();
    };
    return checklist(choices, { isChosen: (value) => value === current(), onToggle, type: "radio" });
  });
  view.watch(() => element.summary.classList.toggle("set", current() !== ""));
  return element;
}

function conditionMenu(view) {
  return menu("Metric or setting", async (close) => {
    const { columns } = await loadChoices(view);
    const titles = columns.map(({ title }) => title);
    const [column, suggestions] = suggestingBox("Metric or setting", titles);
    const signs = Object.entries(OPERATORS).map(([value, text]) => el("option", { value }, text));
    const operator = el("select", { className: "text-box", ariaLabel: "Comparison" }, signs);
    const value = textBox("Value");
    const problem = el("p", { className: "bad", role: "alert" });
    column.required = true;

    async function add(event) {
      event.preventDefault();
      const typed = column.value.trim();
      const key = columns.find(({ title }) => title === typed)?.key ?? guessKey(typed);
      const condition = key + operator.value + value.value.trim();
      try {
        // Tried first, so that a mistake is told of here, where it can be mended.
        await getJson("/api/v1/runs/", { where: condition, page_size: 1 });
      } catch (error) {
        problem.textContent = error.message;
        return;
      }
      view.set({ where: [...new Set([...view.list("where"), condition])], column: view.columnsWith(key) });
      close();
    }

    const row = div("side-by-side", operator, value, button("Add", null, "primary"));
    return el("form", { onsubmit: add }, column, suggestions, row, problem);
  });
}

/** Returns the key of a column that the runs in view lack. A setting's path has dots, and a tag has slashes or neither. */
function guessKey(typed) {
  if (/^(metric|setting):/.test(typed)) return typed;
  return typed.includes(".") && !typed.includes("/") ? `setting:${typed}` : `metric:${typed}`;
}

function columnMenu(view) {
  const element = menu("Columns", async (close) => {
    const { columns } = await loadChoices(view);
    const offered = new Map(columns.map(({ key, title, group }) => [key, { value: key, text: title, group }]));
    const shown = view.columns.map((key) => ({ value: key, text: offered.get(key)?.text ?? key, group: "Shown" }));
    const others = [...offered.values()].filter(({ value }) => !view.columns.includes(value));
    const isChosen = (key) => view.columns.includes(key);
    const onToggle = (key) =>
      view.setColumns(isChosen(key) ? view.columns.filter((other) => other !== key) : view.columnsWith(key));
    const more = (typed) => [{ value: guessKey(typed), text: typed, group: "Not in the first runs in view" }];
    const reset = () => {
      view.setColumns(null);
      close();
    };
    const choices = [...shown, ...others].filter(({ value }) => value !== "name");
    return [...checklist(choices, { isChosen, onToggle, more }), button("Back to the usual columns", reset)];
  });
  element.classList.add("last");
  return element;
}
