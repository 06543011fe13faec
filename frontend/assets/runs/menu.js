// Buttons that open a small panel, and the lists of choices that go in one.

import { div, el, muted, span } from "../dom.js";

const MOST_CHOICES_SHOWN = 100;
const FEW_CHOICES = 8;

/** Makes a button with a panel. Whenever it opens, `fill(close)` gives the panel's content, or a promise of it. */
export function menu(label, fill) {
  const summary = el("summary", { className: "button small" }, label);
  const panel = div("menu-panel");
  const element = el("details", { className: "menu" }, summary, panel);
  const close = () => {
    element.open = false;
    summary.focus();
  };
  element.ontoggle = async () => {
    panel.replaceChildren(element.open ? muted("Loading") : "");
    if (!element.open) return;
    try {
      panel.replaceChildren(...[await fill(close)].flat().filter(Boolean));
    } catch (error) {
      panel.replaceChildren(el("p", { className: "bad", role: "alert" }, error.message));
    }
    keepInWindow(panel);
    // On a phone, the keyboard would cover the choices.
    if (matchMedia("(pointer: fine)").matches) panel.querySelector("input")?.focus();
  };
  element.addEventListener("keydown", ({ key }) => key === "Escape" && close());
  return Object.assign(element, { summary });
}

/** Closes the menus in `root` at a click outside them. */
export function closeMenusOnOutsideClick(root, signal) {
  const close = (event) => {
    for (const open of root.querySelectorAll(".menu[open]")) open.open = event.composedPath().includes(open);
  };
  addEventListener("click", close, { signal });
}

/** Makes a text box. `label` is both its hint and its name for a screen reader. */
export function textBox(label, properties = {}) {
  return el("input", { className: "text-box", placeholder: label, ariaLabel: label, ...properties });
}

/** Makes a text box that suggests `values`, and returns it with the list that must stand beside it. */
export function suggestingBox(label, values) {
  const options = values.map((value) => el("option", { value }));
  const list = el("datalist", { id: `suggestions-${label.replaceAll(" ", "-")}` }, options);
  const box = textBox(label, { autocomplete: "off" });
  box.setAttribute("list", list.id);
  return [box, list];
}

/**
 * Makes a list of boxes to tick, which can be searched if it is long.
 * A choice has a `value` and a `text`, and may have a `count` and a `group`. `more(typed)` may add choices.
 */
export function checklist(choices, { isChosen, onToggle, type = "checkbox", more = () => [] }) {
  const list = div("menu-choices");
  const search = textBox("Find", { type: "search", oninput: draw });

  function line({ value, text, count }) {
    const box = el("input", { type, name: "choice", checked: isChosen(value), onclick: () => onToggle(value) });
    return el("label", {}, box, span("text", text), count ? muted(count.toLocaleString("en")) : null);
  }

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/);
    const matching = choices.filter(({ text }) => words.every((word) => text.toLowerCase().includes(word)));
    const found = matching.length ? matching : more(search.value.trim());
    const lines = found.slice(0, MOST_CHOICES_SHOWN).flatMap((choice, index) => {
      const startsGroup = choice.group && choice.group !== found[index - 1]?.group;
      return startsGroup ? [el("h3", {}, choice.group), line(choice)] : [line(choice)];
    });
    const unseen = found.length - MOST_CHOICES_SHOWN;
    if (unseen > 0) lines.push(muted(`${unseen.toLocaleString("en")} more. Type to find them.`));
    list.replaceChildren(...(found.length ? lines : [muted("There are none.")]));
  }

  draw();
  return choices.length > FEW_CHOICES ? [search, list] : [list];
}

function keepInWindow(panel) {
  const margin = 12;
  panel.style.translate = "";
  const beyond = panel.getBoundingClientRect().right + margin - document.documentElement.clientWidth;
  if (beyond > 0) panel.style.translate = `${-beyond}px`;
}
