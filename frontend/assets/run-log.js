import { getJson, oneAtATime } from "./api.js";
import { el } from "./dom.js";
import { followChanges } from "./feed.js";

const MAX_LINES = 500;

function line({ time, level, text }) {
  const moment = new Date(time);
  const clock = el("time", { title: moment.toLocaleString() }, moment.toLocaleTimeString("en-GB"));
  return el("div", { className: `log-line ${level}` }, clock, el("span", { className: "verbatim" }, text));
}

export function mountRunLog(root, { run }, signal) {
  const log = el("div", { className: "log", role: "log", tabIndex: 0 }, el("span", { className: "muted" }, "Nothing logged yet."));
  const cut = el("small", { hidden: true }, `The newest ${MAX_LINES} lines. `, el("code", {}, `rollhouse runs log ${run}`), " prints them all.");
  root.append(log, cut);
  let cursor = 0;

  const load = oneAtATime(async () => {
    const { results, next } = await getJson(`/api/v1/runs/${run}/log/`, { after: cursor, page_size: MAX_LINES });
    if (!results.length) return;
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    if (!cursor) log.replaceChildren();
    cursor = results[0].id;
    log.append(...results.reverse().map(line));
    cut.hidden &&= !next && log.childElementCount <= MAX_LINES;
    while (log.childElementCount > MAX_LINES) log.firstChild.remove();
    if (following) log.scrollTop = log.scrollHeight;
  }, signal);
  followChanges(run, signal, (news) => news.cursors.log, load);
}
