// One hack flag: its evidence in its turn, and the form that makes a rule of it.

import { button, discardedBadge, div, el, link, muted, span } from "./dom.js";
import { withItems } from "./media.js";

export const verdictBadge = (verdict) => (verdict === "confirmed" ? span("badge hit", "confirmed hack") : span("badge pending", "attempt"));

// Controls and direction overrides would let a model hide its own words from the reader.
const visible = (text) => text.replace(/[^\P{C}\n\t]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

function turn({ role, parts, is_flagged, media }, run) {
  const [before, evidence, after] = parts.map((part) => part && withItems(visible(part), media, (name) => `/api/v1/runs/${run}/media/${name}/`));
  const look = `turn ${role === "model" ? "sampled" : ""} ${is_flagged ? "pointed" : ""}`;
  return div(look, el("small", {}, role), el("p", { className: "verbatim" }, before, evidence && el("mark", {}, evidence), after));
}

export function flagDetail({ id, verdict, category, auditor, step, source, harness, task, evidence, review, reviewer, turns, url, discarded }, run) {
  const reviewed = review !== "open" && span("badge", `${review} by ${reviewer ?? "a reviewer"}`);
  return [
    div("actions", el("h2", {}, `Flag ${id}${category && `: ${category}`}`), verdictBadge(verdict), discarded && discardedBadge(), reviewed),
    muted([auditor && `Raised by ${auditor}`, `step ${step}`, source, harness, task && `task ${task}`].filter(Boolean).join(" · ")),
    evidence && el("pre", { className: "verbatim", ariaLabel: "Evidence" }, visible(evidence)),
    turns.length ? div("conversation", turns.map((one) => turn(one, run))) : muted("Its rollout is not stored, so there is only the quotation."),
    url && link("Open the turn in its group", url),
  ];
}

export function ruleForm({ id, category, pattern }, add, cancel) {
  const input = (value) => el("input", { className: "text-box", value, required: true, spellcheck: false });
  const [name, text] = [input(`${category.replace(/[^a-z0-9]+/gi, "-") || "flag"}-${id}`), input(pattern)];
  const field = (label, control, look) => el("label", { className: look }, label, control);
  const buttons = [el("button", { className: "button primary" }, "Add in monitor mode"), Object.assign(button("Cancel", cancel, ""), { type: "button" })];
  const hint = muted("A regex rule on the model's turns. It only counts until you make it active; then a hit's reward is zero.");
  const form = el("form", { className: "stack" }, div("fields", field("Penalty name", name, "field"), field("Pattern", text, "field wide")), div("actions", buttons, hint));
  form.onkeydown = ({ key }) => void (key === "Escape" && cancel());
  form.onsubmit = (event) => {
    event.preventDefault();
    add({ name: name.value, mode: "monitor", rule: { kind: "regex", pattern: text.value }, strategy: "fail", reason: `Hack flag ${id}.` });
  };
  return form;
}
