// The phase bar and the tiles of the run page.

import { getJson, oneAtATime } from "./api.js";
import { boundsOf, fetchSeries, HELD_OUT } from "./charts.js";
import { el, formatValue } from "./dom.js";
import { follow, followChanges } from "./feed.js";

const LIVE = ["starting", "running", "stopping"];
const percent = (value) => formatValue(value, "share");

function tile(label, value, note = "") {
  return el("div", { className: "tile" }, el("small", {}, label), el("strong", {}, value ?? "–"), el("small", {}, note));
}

function metricTiles(series, heldOut) {
  const last = (tag) => series[tag]?.values.at(-1);
  const first = (tag) => (series[tag]?.values.length > 1 ? `${percent(series[tag].values[0])} at step ${series[tag].steps[0]}` : "");
  const interval = (tag) => (last(boundsOf(tag)[0]) == null ? "" : `95% interval ${boundsOf(tag).map(last).map(percent).join(" to ")}`);
  const [sampling, training] = ["timing_s/outer_gen", "timing_s/trainer_ops"].map((tag) => formatValue(last(tag), "seconds"));
  return [
    ...heldOut.map((tag) =>
      tile(heldOut.length > 1 ? `Held out: ${tag.split("/")[1]}` : "Held-out accuracy", percent(last(tag)), first(tag) || interval(tag)),
    ),
    tile("Pass rate", percent(last("dynsam/avg@n")), first("dynsam/avg@n")),
    tile("Step time", formatValue(last("timing_s/step"), "seconds"), sampling && training ? `${sampling} sampling, ${training} training` : ""),
  ];
}

function progressText({ done, total, unit }) {
  if (!total) return "";
  return unit === "bytes" ? `${Math.round(done / 1e6)} of ${Math.round(total / 1e6)} MB` : `${done} of ${total} ${unit}`;
}

export function mountRunStatus(root, { run }, signal) {
  const api = `/api/v1/runs/${run}/`;
  const offline = el("div", { className: "banner warning", hidden: true }, "The connection to the server is lost; trying again. Training is not affected.");
  const [name, detail, count] = [el("strong"), el("span", { className: "muted" }), el("span", { className: "muted" })];
  const bar = el("progress");
  const phase = el("div", { className: "phase", hidden: true }, el("div", { className: "phase-line" }, name, detail, count), bar);
  const tiles = el("div", { className: "tiles" });
  let stepTile = tile("Step");
  let otherTiles = metricTiles({}, []);
  const drawTiles = () => tiles.replaceChildren(stepTile, ...otherTiles);
  drawTiles();
  root.className = "stack";
  root.append(offline, el("section", { className: "card stack" }, tiles, phase));

  follow(`/ws/runs/${run}/`, signal, (news, connected) => {
    offline.hidden = connected;
    if (!news) return;
    const { status, step, steps, external } = news.run;
    const current = news.run.phase ?? (external ? null : { name: "Starting", detail: "launching the driver" });
    stepTile = tile("Step", `${step}`, steps ? `of ${steps}` : "");
    drawTiles();
    phase.hidden = !LIVE.includes(status) || !current;
    if (phase.hidden) return;
    [name.textContent, detail.textContent, count.textContent] = [current.name, current.detail, progressText(current)];
    if (current.total) bar.value = current.done / current.total;
    else bar.removeAttribute("value");
  });

  const loadTiles = oneAtATime(async () => {
    const heldOut = (await getJson(`${api}tags/`)).results.map(({ tag }) => tag).filter((tag) => HELD_OUT.test(tag));
    const tags = ["dynsam/avg@n", "timing_s/step", "timing_s/outer_gen", "timing_s/trainer_ops", ...heldOut, ...heldOut.flatMap(boundsOf)];
    // Thinning keeps the first and the last point, which are all that a tile shows.
    otherTiles = metricTiles((await fetchSeries(api, tags, 8)).series, heldOut);
    drawTiles();
  }, signal, { rest: 500 });
  followChanges(run, signal, (news) => [news.cursors.metrics, news.run.step], loadTiles);
}
