// One chart: a tag, with every run overlaid.

import { div, el, muted, span, styled } from "../dom.js";
import * as format from "./format.js";
import { decorations, markLabel, traces, xAxis, yAxis } from "./lines.js";
import { draw, MARGIN } from "./plot.js";

const MOST_MARKS = 60;
const NEAR_PIXELS = 8;
const BOUNDS = ["low", "high", "tasks", "n"];

export const swatch = (run) => styled(span("swatch"), { "--ink": `var(--${run.colour})` });
export const titleOf = ({ tag, title, of }) => (title ? `${title}${of ? `: ${of}` : ""}` : tag);

function nearest(places, place) {
  const after = places.findIndex((other) => other >= place);
  if (after <= 0) return after < 0 ? places.length - 1 : 0;
  return place - places[after - 1] < places[after] - place ? after - 1 : after;
}

export class Chart {
  visible = false;
  stale = true;
  lines = [];
  #marks = [];
  #range = null;

  /** A benchmark is always drawn whole, by step and unsmoothed, with its intervals. `limit` is a level to draw. */
  constructor(gallery, tag, { isBenchmark = false, limit, isLarge = false, onDraw } = {}) {
    Object.assign(this, { gallery, tag, isBenchmark, limit, onDraw });
    const definition = (this.definition = gallery.runs.definition(tag));
    this.companions = isBenchmark ? BOUNDS.map((bound) => tag.replace(/avg@n$/, bound)) : [];
    this.readout = el("output");
    this.plot = div("plot");
    this.crosshair = el("div", { className: "crosshair", hidden: true });
    this.tip = el("div", { className: "tip", hidden: true });
    this.note = el("p", { className: "meaning", title: definition.meaning ?? "" }, definition.meaning ?? "Logged by another trainer, with no definition.");
    const title = isLarge ? titleOf(definition) : el("button", { title: "Open the large chart", onclick: () => gallery.state.set({ chart: tag }) }, titleOf(definition));
    const kind = definition.kind && el("abbr", { title: definition.kind_means }, `${definition.kind} · ${definition.unit}`);
    const header = el("header", {}, el("h3", {}, title), !isBenchmark && gallery.pins.button(tag));
    const name = div("tag", el("code", { title: tag }, tag), kind);
    const frame = div("frame", this.plot, this.crosshair, this.tip);
    this.element = el("section", { className: isLarge ? "chart large" : "card chart" }, header, name, this.readout, frame, this.note);
    this.element.dataset.tag = tag;
    this.#listen(frame);
  }

  get options() {
    const { x, zoom, isLog, smoothing } = this.isBenchmark ? { x: "steps" } : this.gallery.options;
    return { x, zoom, isLog, smoothing, unit: this.definition.unit, limit: this.limit };
  }

  /** `replies` has, for each run, what `series/` answered. */
  async draw(replies) {
    const options = (this.drawnWith = this.options);
    this.lines = [...replies].filter(([, { series }]) => series[this.tag]?.steps.length).map(([run, { series, abandoned }]) => {
      const [low, high, tasks, n] = this.companions.map((tag) => series[tag]);
      return { run, curve: series[this.tag], tails: abandoned[this.tag], tasks, n, ...(low?.steps.length && high.steps.length && { low, high }) };
    });
    const xaxis = xAxis(this.lines, options);
    const [left, right] = (this.#range = [...xaxis.range]);
    const placed = ({ run }) => run.overview.marks.map((mark) => ({ ...mark, run, place: options.x === "steps" ? mark.step : mark.time - run.pulse.clock.began }));
    this.#marks = this.lines.flatMap(placed).filter(({ place }) => left <= place && place <= right).slice(0, MOST_MARKS);
    const canZoom = !this.isBenchmark && !matchMedia("(pointer: coarse)").matches;
    const layout = { hovermode: false, dragmode: canZoom && "zoom", xaxis: { ...xaxis, fixedrange: !canZoom }, yaxis: yAxis(this.lines, options) };
    await draw(this.plot, this.lines.flatMap((line) => traces(line, options)), { ...layout, ...decorations(this.lines, this.#marks, options) });
    this.plot.removeAllListeners("plotly_relayout");
    this.plot.on("plotly_relayout", (changes) => "xaxis.range[0]" in changes && this.gallery.zoom(changes["xaxis.range[0]"], changes["xaxis.range[1]"]));
    this.point(this.gallery.cursor);
    this.onDraw?.(this.lines);
  }

  /** Shows the values at the shared cursor, or with none the latest. */
  point(cursor) {
    if (!this.#range) return;
    const { x, zoom } = this.drawnWith;
    const place = cursor?.[x];
    const isInside = place >= this.#range[0] && place <= this.#range[1];
    this.crosshair.hidden = !isInside;
    if (isInside) this.crosshair.style.left = `${this.#pixelOf(place)}px`;
    const entries = this.lines.map((line) => this.#entry(line, isInside ? nearest(line.curve[x], place) : null));
    this.readout.replaceChildren(...(entries.length ? entries : [muted(zoom ? "Nothing in this range" : "No points yet")]));
  }

  #entry({ run, curve, low, high, tasks, n }, index) {
    const { unit } = this.definition;
    const step = curve.steps.at(index ?? -1);
    const at = (other) => other?.values[other.steps.indexOf(step)];
    const shown = index === null ? curve.statistics.last : curve.values[index];
    const interval = at(low) != null && `95%: ${format.value(at(low), unit)} to ${format.value(at(high), unit)}`;
    const size = at(tasks) != null && `${format.plural(at(tasks), "task")}${at(n) ? ` × ${at(n)}` : ""}`;
    const notes = this.isBenchmark ? [`step ${step}`, interval, size] : [index === null && format.change(curve.statistics.change, unit)];
    const label = this.gallery.runs.all.length > 1 && swatch(run);
    return el("span", { title: run.pulse.name }, label, el("b", {}, format.value(shown, unit)), muted(notes.filter(Boolean).join(" · ")));
  }

  #pixelOf(place) {
    const [left, right] = this.#range;
    return MARGIN.l + ((place - left) / (right - left)) * (this.plot.clientWidth - MARGIN.l - MARGIN.r);
  }

  #cursorAt(event) {
    if (!this.lines.length) return null;
    const [[left, right], { x }] = [this.#range, this.drawnWith];
    const pixel = event.clientX - this.plot.getBoundingClientRect().left;
    const place = left + ((pixel - MARGIN.l) / (this.plot.clientWidth - MARGIN.l - MARGIN.r)) * (right - left);
    const points = this.lines.map(({ curve }) => ({ curve, index: nearest(curve[x], place) }));
    const [{ curve, index }] = points.sort((a, b) => Math.abs(a.curve[x][a.index] - place) - Math.abs(b.curve[x][b.index] - place));
    const marks = this.#marks.filter((mark) => Math.abs(this.#pixelOf(mark.place) - pixel) < NEAR_PIXELS);
    return { steps: curve.steps[index], times: curve.times[index], marks, pixel };
  }

  #listen(frame) {
    const { gallery, tip } = this;
    frame.onpointerdown = frame.onpointermove = (event) => {
      const cursor = this.#cursorAt(event);
      gallery.point(cursor);
      tip.hidden = !cursor;
      if (!cursor) return;
      const lost = (mark) => (mark.lost ? ` ${format.duration(mark.lost)} lost.` : "");
      const marks = cursor.marks.map((mark) => el("p", {}, el("b", {}, `${markLabel(mark)} `), mark.text.slice(0, 300), lost(mark)));
      tip.replaceChildren(el("b", {}, `Step ${cursor.steps}`), muted(` · ${format.duration(cursor.times)} in`), ...marks);
      tip.classList.toggle("right", cursor.pixel < frame.clientWidth / 2);
    };
    frame.onpointerleave = (event) => {
      tip.hidden = true;
      // A finger leaves as soon as it is lifted, and its readout should stay.
      if (event.pointerType === "mouse") gallery.point(null);
    };
    frame.onclick = (event) => {
      const cursor = !matchMedia("(pointer: coarse)").matches && this.#cursorAt(event);
      if (cursor) gallery.runs.source.openStep?.(cursor.steps);
    };
  }
}
