// What the table shows: its filters, order, columns and page. It lives in the address, under the REST API's names.

const FILTERS = ["search", "status", "project", "label", "owner", "sweep", "where"];
const NAMES = [...FILTERS, "archived", "sort", "column", "page"];
const REMEMBERED_COLUMNS = "rollhouse-run-columns";
const LAST_COLUMNS = ["project", "model", "owner", "created"];
const USUAL_COLUMNS = ["status", "step", "reward", "held_out", ...LAST_COLUMNS];

function readAddress() {
  const given = [...new URLSearchParams(location.search)];
  return new URLSearchParams(given.filter(([name, value]) => NAMES.includes(name) && value));
}

export class View extends EventTarget {
  #values = readAddress();
  #path = location.pathname;

  constructor(signal) {
    super();
    this.signal = signal;
    // Dash does not hear of the addresses that are set here, so it may not redraw when a link leads to this page again.
    const follow = () => setTimeout(() => this.#followAddress());
    addEventListener("popstate", follow, { signal });
    addEventListener("click", follow, { signal });
  }

  get = (name) => this.#values.get(name) ?? "";
  list = (name) => this.#values.getAll(name);

  get isFiltered() {
    return FILTERS.some((name) => this.#values.has(name));
  }

  /** The keys of the columns: those in the address, or else those last chosen in this browser, or else the usual ones. */
  get columns() {
    if (this.#values.has("column")) return this.list("column");
    return JSON.parse(localStorage.getItem(REMEMBERED_COLUMNS)) ?? USUAL_COLUMNS;
  }

  /** Returns the columns with one more. It goes before those that are least looked at, which may be off the screen. */
  columnsWith(key) {
    const { columns } = this;
    if (columns.includes(key)) return columns;
    const place = columns.findIndex((other) => LAST_COLUMNS.includes(other));
    return place < 0 ? [...columns, key] : columns.toSpliced(place, 0, key);
  }

  /** The view as parameters of the REST API. */
  get parameters() {
    const others = [...this.#values].filter(([name]) => name !== "column");
    return [...others, ...this.columns.map((key) => ["column", key])];
  }

  /** Changes some values. An empty one removes its name, and any change but of the page goes to the first page. */
  set(changes) {
    // Columns that this browser remembers are written out, so that the address shows a colleague the same table.
    const column = String(this.columns) === String(USUAL_COLUMNS) ? [] : this.columns;
    const values = new URLSearchParams(this.#values);
    for (const [name, value] of Object.entries({ page: "", column, ...changes })) {
      values.delete(name);
      for (const one of [value].flat()) if (one) values.append(name, one);
    }
    history.replaceState(history.state, "", values.size ? `${this.#path}?${values}` : this.#path);
    this.#replace(values);
  }

  /** Adds a value to a list, or takes it out. */
  toggle(name, value) {
    const others = this.list(name).filter((one) => one !== value);
    this.set({ [name]: this.list(name).includes(value) ? others : [...others, value] });
  }

  clearFilters() {
    this.set(Object.fromEntries(FILTERS.map((name) => [name, ""])));
  }

  /** Chooses the columns, for later visits too. With null, it goes back to the usual ones. */
  setColumns(keys) {
    if (keys) localStorage.setItem(REMEMBERED_COLUMNS, JSON.stringify(keys));
    else localStorage.removeItem(REMEMBERED_COLUMNS);
    // The name is always shown. It stands for "no other column", since an empty list would mean the usual ones.
    this.set({ column: keys?.length === 0 ? ["name"] : (keys ?? []), page: this.get("page") });
  }

  /** Calls `listener` now, and after each change. */
  watch(listener) {
    this.addEventListener("change", listener, { signal: this.signal });
    listener();
  }

  #followAddress() {
    const values = readAddress();
    if (location.pathname === this.#path && String(values) !== String(this.#values)) this.#replace(values);
  }

  #replace(values) {
    this.#values = values;
    this.dispatchEvent(new Event("change"));
  }
}
