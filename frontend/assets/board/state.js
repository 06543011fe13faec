// What the viewer has chosen. It lives in the address, so that any view can be linked to.

import { el } from "../dom.js";

export class State extends EventTarget {
  #values = new URLSearchParams(location.hash.slice(1));

  constructor(signal) {
    super();
    this.signal = signal;
    addEventListener("hashchange", () => this.#replace(new URLSearchParams(location.hash.slice(1))), { signal });
  }

  get = (name) => this.#values.get(name) ?? "";
  list = (name) => this.#values.getAll(name);

  number(name) {
    const number = Number.parseFloat(this.get(name));
    return Number.isFinite(number) ? number : undefined;
  }

  /** An empty value removes its name. */
  set(changes) {
    const values = new URLSearchParams(this.#values);
    for (const [name, value] of Object.entries(changes)) {
      values.delete(name);
      for (const one of [value].flat()) if (one !== "" && one != null) values.append(name, one);
    }
    history.replaceState(history.state, "", values.size ? `#${values}` : location.href.split("#")[0]);
    this.#replace(values);
  }

  /** Calls `listener` now, and whenever one of `names` changes. */
  watch(names, listener) {
    this.addEventListener("change", ({ detail }) => names.some((name) => detail.has(name)) && listener(), { signal: this.signal });
    listener();
  }

  /** A row of buttons that sets `name`. The first choice is the default, and `resets` are cleared by any choice. */
  switch(name, choices, resets = []) {
    const cleared = Object.fromEntries(resets.map((other) => [other, ""]));
    const buttons = choices.map(([value, label], index) => el("button", { onclick: () => this.set({ ...cleared, [name]: index ? value : "" }) }, label));
    this.watch([name], () => {
      const chosen = Math.max(choices.findIndex(([value]) => value === this.get(name)), 0);
      buttons.forEach((button, index) => (button.ariaPressed = button.classList.toggle("current", index === chosen)));
    });
    return el("div", { className: "segments", role: "group" }, buttons);
  }

  #replace(values) {
    const old = this.#values;
    this.#values = values;
    const differs = (name) => String(old.getAll(name)) !== String(values.getAll(name));
    this.dispatchEvent(new CustomEvent("change", { detail: new Set([...old.keys(), ...values.keys()].filter(differs)) }));
  }
}
