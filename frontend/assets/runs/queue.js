// The runs that wait to start, in their order, with buttons that change it.

import { send } from "../api.js";
import { plural } from "../board/format.js";
import { div, el, link, muted, redraw, span } from "../dom.js";

/** Makes the fold of the queue. Its `show(queue)` fills it, and hides it unless there is an order to speak of. */
export function queueFold(canEdit, reload) {
  const note = muted();
  const list = el("ol");
  const summary = el("summary", {}, span("fold-title", "Queue"), note);
  const element = el("details", { className: "fold card queue", hidden: true }, summary, list);
  // The list is drawn anew after each move, and the keyboard is to stay with the run that was moved.
  let lastPressed = null;

  function mover(run, label, text, position, disabled) {
    const id = `queue-${run.id}-${label.replaceAll(" ", "-")}`;
    const onclick = async () => {
      lastPressed = id;
      await send("POST", `/api/v1/runs/${run.id}/queue/`, { position });
      reload();
    };
    const names = { title: label, ariaLabel: `${label}: ${run.name}` };
    return el("button", { className: "button small", id, onclick, disabled, ...names }, text);
  }

  function line(run, index, { length }) {
    const position = index + 1;
    const buttons = [
      mover(run, "Start next", "Start next", 1, position === 1),
      mover(run, "Move up", "↑", position - 1, position === 1),
      mover(run, "Move down", "↓", position + 1, position === length),
    ];
    const about = muted(run.cluster ? `${run.owner}, on ${run.cluster}` : run.owner);
    const name = span("text", link(run.name, `/runs/${run.id}`), " ", about);
    return el("li", {}, muted(String(position)), name, canEdit && div("actions", buttons));
  }

  function show(queue) {
    element.hidden = queue.length < 2;
    note.textContent = queue.length ? `${plural(queue.length, "run")} waiting, of which ${queue[0].name} is next` : "";
    const before = list.drawn;
    redraw(list, queue, () => queue.map(line));
    if (list.drawn === before) return;
    document.getElementById(lastPressed)?.focus();
    lastPressed = null;
  }

  return Object.assign(element, { show });
}
