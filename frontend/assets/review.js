// The review queue of a run's hack flags. It talks to the REST API, so a key press waits for no redraw of the page.

import { getJson, oneAtATime, send } from "./api.js";
import { div, el, link, muted, redraw, span, table, term } from "./dom.js";
import { followChanges } from "./feed.js";
import { flagDetail, ruleForm, verdictBadge } from "./review_flag.js";

const VERDICTS = { confirmed: "Confirmed hacks", attempt: "Attempts" };
const REVIEWS = { open: "To review", confirmed: "Confirmed", dismissed: "Dismissed" };
const PAGE = 50;

export function mountReview(root, { run, flag: linked, edit, steer }, signal) {
  const api = `/api/v1/runs/${run}/`;
  const [tabs, list, detail, form, keys, precision] = [div("page-header"), div("flag-list"), div("stack"), div(""), div("actions"), div("card stack")];
  const [said, problem] = [el("p", { className: "muted", role: "status" }), div("banner error")];
  const filters = { verdict: "confirmed", review: "open" };
  const undoable = [];
  // By flag, the time of the review that this page wrote last. An undo may replace only that one.
  const written = new Map();
  // The time of the review that the shown flag had when it was opened. A refresh may come too late to be read.
  let seen = null;
  let [flags, detectors, shown, isFirst] = [[], [], null, true];

  // One thing at a time, so that each key acts on the flag that the one before it led to.
  let last = Promise.resolve();
  const inTurn = (work) => (last = last.then(() => signal.aborted || work()).then(() => (problem.textContent = ""), (error) => (problem.textContent = error.message)));
  const count = (verdict, review) => detectors.reduce((sum, row) => sum + (row.verdict === verdict ? row[review] : 0), 0);
  const place = () => flags.findIndex(({ id }) => id === shown?.id);

  async function load(wanted = shown?.id) {
    detectors = (await getJson(`${api}detectors/`)).results;
    if (isFirst && !wanted && !count("confirmed", "open") && count("attempt", "open")) filters.verdict = "attempt";
    isFirst = false;
    const listed = (await getJson(`${api}flags/`, { ...filters, page_size: PAGE })).results;
    // The shown flag keeps its place after a review, until the user moves on.
    const stays = wanted === shown?.id && flags[place()] && !listed.some(({ id }) => id === wanted);
    flags = stays ? [...listed, flags[place()]].sort((a, b) => b.id - a.id) : listed;
    await show(wanted ?? flags[0]?.id);
  }

  async function show(id) {
    const isOther = id !== shown?.id;
    if (isOther) form.replaceChildren();
    shown = id ? await getJson(`${api}flags/${id}/`) : null;
    if (isOther) seen = shown?.reviewed;
    flags = flags.map((flag) => (flag.id === id ? shown : flag));
    draw();
  }

  async function goTo(id) {
    const { verdict, review } = await getJson(`${api}flags/${id}/`);
    Object.assign(filters, { verdict, review });
    shown = null;
    await load(id);
  }

  async function move(by) {
    if (flags[place() + by]) await show(flags[place() + by].id);
    list.querySelector(".current")?.scrollIntoView({ block: "nearest" });
  }

  /** Returns whether the review was stored. The server refuses it if the flag's last review is not that of `reviewed`. */
  async function store(id, review, reviewed, onConflict) {
    const reply = await send("PATCH", `${api}flags/${id}/`, { review, reviewed }, (error) => error.status === 409 && onConflict());
    if (reply) written.set(id, reply.reviewed);
    return Boolean(reply);
  }

  async function review(outcome) {
    const { id, review: before } = shown;
    if (before === outcome && shown.reviewed === seen) return;
    const showTheirs = async () => {
      await load();
      seen = shown.reviewed;
      said.textContent = "Press the key again to replace their review with yours.";
    };
    if (!(await store(id, outcome, seen, showTheirs))) return;
    seen = written.get(id);
    did(`Flag ${id} is ${outcome}.`, id, () => store(id, before, written.get(id), () => forget(id)));
    // A confirmed flag stays, since a rule or a quarantine often follows.
    if (outcome === "confirmed") return load();
    const next = flags[place() + 1] ?? flags[place() - 1];
    shown = null;
    form.replaceChildren();
    await load(next?.id);
  }

  /** Drops the newest step that could be undone, which a colleague's review has overtaken, and shows that review. */
  async function forget(id) {
    undoable.pop();
    said.textContent = "";
    await goTo(id);
  }

  async function quarantine() {
    const { id, source, task } = shown;
    const set = (quarantined) => send("POST", `${api}quarantine/`, { source, task, quarantined, reason: `Hack flag ${id}.` });
    if ((await getJson(`${api}quarantine/`)).tasks[source]?.includes(task)) said.textContent = `The task ${task} is already in quarantine.`;
    else if (await set(true)) did(`The task ${task} is in quarantine from the next batch.`, id, () => set(false));
  }

  function did(text, id, reverse) {
    undoable.push({ text, id, reverse });
    said.textContent = text;
  }

  async function undo() {
    const step = undoable.at(-1);
    if (!step || !(await step.reverse())) return;
    said.textContent = `Undone: ${undoable.pop().text}`;
    await goTo(step.id);
  }

  function makeRule() {
    const add = async (binding) => {
      if (!(await send("POST", `${api}penalties/`, binding))) return;
      form.replaceChildren();
      said.replaceChildren(`${binding.name} is in monitor mode. `, link("Preview it under Penalties", `/runs/${run}/penalties`));
    };
    form.replaceChildren(ruleForm(shown, add, () => form.replaceChildren()));
    form.querySelector("input").focus();
  }

  const onFlag = (work) => () => shown && work();
  const commands = [
    ...(edit === "True" ? [["c", "Confirm", onFlag(() => review("confirmed"))], ["d", "Dismiss", onFlag(() => review("dismissed"))], ["u", "Undo", undo]] : []),
    ...(steer === "True" ? [["r", "Make a rule", onFlag(makeRule)], ["q", "Quarantine its task", onFlag(quarantine)]] : []),
    ["j", "Next", () => move(1)],
    ["k", "Previous", () => move(-1)],
  ];
  keys.append(...commands.map(([key, label, work]) => el("button", { className: "button small", ariaKeyShortcuts: key, onclick: () => inTurn(work) }, label, el("kbd", { ariaHidden: true }, key))));
  const onKey = (event) => {
    const work = commands.find(([key]) => key === event.key)?.[2];
    if (!work || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, .field, [role=dialog]")) return;
    event.preventDefault();
    // A key that is held down may move through the queue, but not review it.
    if (!event.repeat || "jk".includes(event.key)) inTurn(work);
  };
  document.addEventListener("keydown", onKey, { signal });

  function choices(key, labels) {
    const choose = (value) => inTurn(() => (([filters[key], shown] = [value, null]), load()));
    const label = (value) => `${labels[value]} (${count(...Object.values({ ...filters, [key]: value }))})`;
    return div("segments", Object.keys(labels).map((value) => el("button", { className: filters[key] === value ? "current" : "", ariaPressed: filters[key] === value, onclick: () => choose(value) }, label(value))));
  }

  function draw() {
    const entry = ({ id, step, task, category, auditor, review, discarded }) => el("button", { className: id === shown?.id ? "current" : "", onclick: () => inTurn(() => show(id)) }, el("b", {}, category || auditor || "flag"), muted([`step ${step}`, task, discarded && "discarded", review !== filters.review && review].filter(Boolean).join(" · ")));
    const row = (found) => [found.auditor || "unnamed", verdictBadge(found.verdict), ...["open", "confirmed", "dismissed"].map((key) => String(found[key])), found.precision === null ? muted("no reviews") : `${Math.round(100 * found.precision)}%`];
    const older = count(filters.verdict, filters.review) - flags.filter(({ review }) => review === filters.review).length;
    const nothing = detectors.length ? "No flag is in this list." : "Flags come from the guard, a hack_audit penalty, a grader or an audit.";
    redraw(tabs, [filters, detectors], () => [div("actions", muted("Detected as"), choices("verdict", VERDICTS)), div("actions", muted("Your review"), choices("review", REVIEWS))]);
    redraw(list, [flags, shown?.id, older], () => [...flags.map(entry), older > 0 && muted(`and ${older} older`)]);
    redraw(detail, [shown, nothing], () => (shown ? flagDetail(shown, run) : div("empty", el("h2", {}, "Nothing to review"), span("muted", nothing))));
    const header = ["Detector", "Its verdict", "To review", "Confirmed", "Dismissed", term("Precision", "The share of its reviewed flags that were confirmed.")];
    redraw(precision, detectors, (all) => all.length && [el("h2", {}, "Detectors"), table(header, all.map(row), 2)]);
  }

  const note = el("p", { className: "muted" }, "A review does not change steps that were already trained, or any reward. To change what comes next, make a rule or quarantine the task.");
  root.className = "stack";
  root.append(el("section", { className: "card stack" }, div("", el("h2", {}, "Review queue"), note), problem, tabs, keys, said, form, div("review", list, detail)), precision);
  inTurn(() => (linked ? goTo(Number(linked)) : load()));
  const refresh = oneAtATime(() => inTurn(load), signal, { rest: 2000 });
  followChanges(run, signal, (news) => news.pulse.cursors.overview, refresh);
}
