import { getJson, pause, send } from "./api.js";
import { attachments } from "./attachments.js";
import { button, div, el, muted } from "./dom.js";
import { withItems } from "./media.js";

const POLL_MS = 400;

export function mountPlayground(root, { job, sources, temperature, takes }, signal) {
  const [api, mediaRoute] = [`/api/v1/jobs/${job}/questions/`, `/api/v1/jobs/${job}/media/`];
  const hint = muted("The model gets the system prompt, the example and the tools that it was trained with.");
  const [turns, problem] = [el("div", { className: "conversation", role: "log" }), div("banner error")];
  const text = el("textarea", { className: "text-box", rows: 2, required: true, ariaLabel: "Message", placeholder: "Enter sends; Shift-Enter starts a new line" });
  const source = el("select", { className: "text-box", ariaLabel: "Harness of the source" }, JSON.parse(sources).map((name) => el("option", {}, name)));
  const heat = el("input", { className: "text-box", type: "number", min: 0, max: 10, step: "any", value: temperature, required: true });
  const submit = el("button", { className: "button primary" }, "Send");
  const attached = takes ? attachments(mediaRoute, takes, text, (message) => (problem.textContent = message)) : null;
  let messages = [];
  // The names of the items that were attached, or that a tool has given.
  const known = [];

  const turn = ({ role, content }) => div(role === "assistant" ? "turn sampled" : "turn", el("small", {}, role === "assistant" ? "model" : role), el("p", { className: "verbatim" }, withItems(content, role === "assistant" ? [] : known, (name) => `${mediaRoute}${name}/`)));
  const show = (shown) => turns.replaceChildren(...(shown.length ? shown.map(turn) : [hint]));
  const restart = Object.assign(button("Start again", () => show((messages = [])), ""), { type: "button" });

  async function ask(asked) {
    const question = await send("POST", api, { messages: asked, source: source.value, temperature: heat.valueAsNumber });
    while (question && !signal.aborted) {
      await pause(POLL_MS);
      // The question outlives a restart of the server.
      const answer = await getJson(`${api}${question.id}/`).catch((error) => (error.isPassing ? { delay: `${error.message} Trying again.` } : Promise.reject(error)));
      problem.textContent = answer.delay ?? "";
      if (answer.error) throw new Error(answer.error);
      if (!answer.done) continue;
      known.push(...(answer.media ?? []));
      [messages, text.value] = [[...asked, ...answer.turns], ""];
      return attached?.clear();
    }
  }

  const form = el("form", { className: "stack" }, attached?.list, text, div("actions chat-settings", submit, attached?.controls, restart, el("label", {}, muted("Temperature"), heat), source.length > 1 && source));
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.disabled) return;
    [submit.disabled, restart.disabled, problem.textContent] = [true, true, ""];
    const items = (await attached?.ready()) ?? [];
    known.push(...items.map(({ name }) => name));
    const asked = [...messages, { role: "user", content: items.map(({ mark }) => mark).join("") + text.value }];
    show(asked);
    await ask(asked).catch((error) => (problem.textContent = error.message));
    show(messages);
    submit.disabled = restart.disabled = false;
  };
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  show(messages);
  root.className = "card stack";
  root.append(turns, problem, form);
}
