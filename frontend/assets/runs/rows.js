// The heading and the rows of the table of runs. Rows are changed in place, so news takes neither focus nor a click.

import { el, redraw, span } from "../dom.js";
import { cellOf, NAME_CELL } from "./cells.js";

const NAME = { key: "name", title: "Run" };
// These, and metrics, are sorted with the highest first at the first click.
const HIGHEST_FIRST = ["id", "step", "created", "queued"];

export class Rows {
  #head = el("tr");
  #body = el("tbody");
  #rows = new Map();
  #layout = "";
  #everyBox = el("input", { type: "checkbox", ariaLabel: "Select the runs on this page" });
  #lastClicked = null;
  element = el("div", { className: "table" }, el("table", {}, el("thead", {}, this.#head), this.#body));

  constructor(view, selection) {
    this.view = view;
    this.selection = selection;
    this.#everyBox.onchange = () => selection.set([...this.#rows.keys()], this.#everyBox.checked);
    selection.addEventListener("change", () => this.#showSelection());
  }

  /** Shows these runs, in these columns after the name. */
  show(runs, otherColumns) {
    const columns = [NAME, ...otherColumns.filter(({ key }) => key !== NAME.key)];
    const layout = JSON.stringify(columns.map(({ key }) => key));
    if (layout !== this.#layout) {
      this.#layout = layout;
      this.#rows.clear();
      const headings = columns.map((column) => this.#heading(column));
      this.#head.replaceChildren(el("th", { className: "pick" }, this.#everyBox), ...headings);
    }
    this.#showOrder(columns);
    this.#rows = new Map(runs.map((run) => [run.id, this.#rows.get(run.id) ?? this.#newRow(run, columns)]));
    for (const run of runs) this.#fill(this.#rows.get(run.id), run, columns);
    const wanted = [...this.#rows.values()];
    for (const row of [...this.#body.children]) if (!wanted.includes(row)) row.remove();
    for (const [index, row] of wanted.entries()) {
      if (this.#body.children[index] !== row) this.#body.insertBefore(row, this.#body.children[index] ?? null);
    }
    this.#showSelection();
  }

  #heading({ key, title, curves }) {
    const orders = curves || HIGHEST_FIRST.includes(key) ? [`-${key}`, key] : [key, `-${key}`];
    // A third click goes back to the newest first.
    const onclick = () => this.view.set({ sort: orders[orders.indexOf(this.view.get("sort")) + 1] ?? "" });
    return el("th", {}, el("button", { onclick, title: `Sort by ${title}` }, span("text", title)));
  }

  #showOrder(columns) {
    const sort = this.view.get("sort");
    for (const [index, { key }] of columns.entries()) {
      this.#head.children[index + 1].ariaSort = { [key]: "ascending", [`-${key}`]: "descending" }[sort] ?? null;
    }
  }

  #newRow(run, columns) {
    const box = el("input", { type: "checkbox", onclick: (event) => this.#pick(run.id, event) });
    const cells = columns.map(({ key, title }) => {
      const cell = el("td");
      Object.assign(cell.dataset, { column: key, title });
      return cell;
    });
    return Object.assign(el("tr", {}, el("td", { className: "pick" }, box), cells), { box });
  }

  #fill(row, run, columns) {
    row.box.ariaLabel = `Select ${run.name}`;
    for (const [index, column] of columns.entries()) {
      const { pick, draw } = column === NAME ? NAME_CELL : cellOf(column);
      redraw(row.children[index + 1], pick(run, column), (data) => draw(data, this.view));
    }
  }

  /** With the shift key, a click also sets every row back to the one that was clicked before. */
  #pick(id, { shiftKey, target }) {
    const ids = [...this.#rows.keys()];
    const start = shiftKey && ids.includes(this.#lastClicked) ? this.#lastClicked : id;
    const ends = [ids.indexOf(start), ids.indexOf(id)];
    this.#lastClicked = id;
    this.selection.set(ids.slice(Math.min(...ends), Math.max(...ends) + 1), target.checked);
  }

  #showSelection() {
    for (const [id, row] of this.#rows) row.box.checked = this.selection.has(id);
    const count = [...this.#rows.keys()].filter((id) => this.selection.has(id)).length;
    this.#everyBox.checked = count > 0 && count === this.#rows.size;
    this.#everyBox.indeterminate = count > 0 && count < this.#rows.size;
  }
}
