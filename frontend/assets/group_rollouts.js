// The rollouts under one row of the Trajectories list. They are drawn when the row is first opened.

import { el, link, muted, span, table } from "./dom.js";

const HEADER = ["What the model wrote", "Reward", "Advantage", "Stop reason", "Hits"];
const number = (value, ifNone) => (value == null ? muted(ifNone) : String(Number(value.toPrecision(4))));

function cellsOf({ href, text, reward, advantage, stop_reason: stopReason, hits }) {
  const excerpt = Object.assign(link(text.trim() ? text : "Read it", href), { className: "code wrap" });
  const badges = hits.map((name) => span("badge hit", name));
  return [excerpt, number(reward, "invalid"), number(advantage, "not trained"), stopReason, span("actions", badges)];
}

export function mountGroupRollouts(root, { rollouts }, signal) {
  const row = root.closest("details");
  function drawIfOpen() {
    if (!row.open || root.childElementCount) return;
    const rows = JSON.parse(rollouts).map(cellsOf);
    root.append(el("div", { className: "group-rollouts" }, table(HEADER, rows, HEADER.length)));
  }
  row.addEventListener("toggle", drawIfOpen, { signal });
  drawIfOpen();
}
