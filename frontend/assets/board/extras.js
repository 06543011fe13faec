// The parts that a public link shows only if its owner chose them: the log, the spec and some rollouts.

import { div, el, muted, redraw, section, span } from "../dom.js";
import { withItems } from "../media.js";
import * as format from "./format.js";

const MAX_LINES = 500;
const titled = (runs, run, title) => (runs.all.length > 1 ? `${title}: ${run.name}` : title);

export function log({ runs }, run) {
  const lines = el("div", { className: "log", role: "log", tabIndex: 0 }, muted("Nothing logged yet."));
  const line = ({ time, level, text }) => div(`log-line ${level}`, el("time", { title: format.utc(time) }, format.timeOfDay(time)), span("verbatim", text));
  let cursor = 0;
  const load = runs.loader(async () => {
    const { results } = await run.get("log-tail", [["after", cursor]], "log");
    if (!results.length) return;
    const following = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 30;
    if (!cursor) lines.replaceChildren();
    cursor = results[0].id;
    lines.append(...results.toReversed().map(line));
    while (lines.childElementCount > MAX_LINES) lines.firstChild.remove();
    if (following) lines.scrollTop = lines.scrollHeight;
  });
  runs.on(["pulse"], () => run.pulse.cursors.log > cursor && load());
  return section(titled(runs, run, "Log"), `The newest ${MAX_LINES} lines.`, div("card", lines));
}

export function spec({ runs }, run) {
  const text = el("pre");
  runs.loader(async () => (text.textContent = (await run.get("spec", [], "tags")).yaml ?? "Another trainer ran this, so it has no spec here."))();
  return section(titled(runs, run, "Spec"), "Every setting, as the run began.", div("card", text));
}

export function rollouts({ runs }, run) {
  const cards = div("rollouts");
  const turn = ({ role, sampled, text, opens, media }) => div(sampled ? "turn sampled" : "turn", el("small", {}, opens && el("b", {}, `New context (${opens}) · `), sampled ? "model" : role), el("p", { className: "verbatim" }, withItems(text, media, (name) => run.source.mediaAt(run.key, name))));
  const card = ({ step, source, harness, task, reward, stop_reason, turns, left_out }) => {
    const first = Math.max(turns.findIndex(({ sampled }) => sampled) - 1, 0);
    const earlier = first > 0 && el("details", {}, el("summary", { className: "muted" }, "Earlier turns"), turns.slice(0, first).map(turn));
    const heading = div("actions", el("h2", {}, `Reward ${reward == null ? "invalid" : format.value(reward)}`), span("badge", stop_reason));
    return div("card stack", heading, el("small", {}, `Step ${step} · ${source} · ${harness} · task ${task}`), div("conversation", earlier, turns.slice(first).map(turn)), left_out > 0 && muted(`And ${format.plural(left_out, "more turn")}.`));
  };
  const load = runs.loader(async () => {
    const { results } = await run.get("rollouts", [], "overview");
    redraw(cards, results, () => (results.length ? results.map(card) : muted("None has been kept.")));
  }, 10_000);
  runs.on(["overview"], load);
  return section(titled(runs, run, "Rollouts"), "The newest of those kept at random.", cards);
}
