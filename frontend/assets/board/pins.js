// The pinned charts. An operator's choice is saved with the run, and anyone else's in the address.

import { el } from "../dom.js";

export class Pins {
  constructor(runs, state) {
    Object.assign(this, { runs, state });
    const restyle = () => document.querySelectorAll("button.pin").forEach((button) => this.#style(button));
    runs.on(["overview"], restyle);
    state.watch(["pin"], restyle);
  }

  get tags() {
    const own = this.state.list("pin");
    return own.length ? own : [...new Set(this.runs.all.flatMap((run) => run.overview.pins))];
  }

  button(tag) {
    return this.#style(el("button", { className: "pin", value: tag, onclick: () => this.#toggle(tag) }));
  }

  #style(button) {
    const isPinned = this.tags.includes(button.value);
    const label = isPinned ? "Unpin" : "Pin to the overview";
    return Object.assign(button, { textContent: isPinned ? "★" : "☆", title: label, ariaLabel: label, ariaPressed: isPinned });
  }

  #toggle(tag) {
    const pins = this.tags.includes(tag) ? this.tags.filter((other) => other !== tag) : [...this.tags, tag];
    this.state.set({ pin: pins });
    this.runs.source.edit?.("PATCH", "", { pins });
  }
}
