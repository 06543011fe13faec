// One chart: a tag, with every run overlaid.

import { div, el, muted, span, styled } from "../dom.js";
import * as format from "./format.js";
import { gapsIn, markLabel, paintLine, paintMarks, xAxis, yAxis } from "./lines.js";
import { draw, MARGIN, pointerIn } from "./plot.js";

const MOST_MARKS = 60;
const MOST_SPREADS_READ_OUT = 4;
const NEAR_PIXELS = 8;
const BOUNDS = ["low", "high", "tasks", "n"];

export const swatch = (run) => styled(span("swatch"), { "--ink": `var(--${run.colour})` });
export const titleOf = ({ tag, title, of }) => (title ? `${title}${of ? `: ${of}` : ""}` : tag);

function nearest(places, place) {
  const after = places.findIndex((other) => other >= place);
  if (after <= 0) return after < 0 ? places.length - 1 : 0;
  return place - places[after - 1] < places[after] - place ? after - 1 : after;
}

/** The point of a line that is nearest to `place`, or -1 if the line does not reach that far. */
const indexAt = (places, place) => (places[0] <= place && place <= places.at(-1) ? nearest(places, place) : -1);

/** What stands beside a variant's mean: its standard deviation, and how many runs it is of, unless that is all. */
function spreadAt({ stds, counts, runs }, index, unit, hasRoom) {
  return [hasRoom && stds[index] != null && `± ${format.gap(stds[index], unit)}`, counts[index] < runs && `${counts[index]} of ${runs} runs`];
}

export class Chart {
  visible = false;
  stale = true;
  lines = [];
  #marks = [];
  #range = null;

  /**
   * A benchmark is always drawn whole, by step and unsmoothed, with its intervals. `limit` is a level to draw.
   * A chart that is not of one tag brings its own `definition`, and can be neither pinned nor opened.
   */
  constructor(gallery, tag, { isBenchmark = false, limit, isLarge = false, onDraw, definition: own } = {}) {
    Object.assign(this, { gallery, tag, isBenchmark, limit, onDraw });
    const definition = (this.definition = own ?? gallery.runs.definition(tag));
    this.companions = isBenchmark ? BOUNDS.map((bound) => tag.replace(/avg@n$/, bound)) : [];
    this.readout = el("output");
    this.plot = div("plot");
    this.crosshair = el("div", { className: "crosshair", hidden: true });
    this.tip = el("div", { className: "tip", hidden: true });
    this.note = el("p", { className: "meaning", title: definition.meaning ?? "" }, definition.meaning ?? "Logged by another trainer, with no definition.");
    const title = isLarge || own ? titleOf(definition) : el("button", { title: "Open the large chart", onclick: () => gallery.state.set({ chart: tag }) }, titleOf(definition));
    const kind = definition.kind && el("abbr", { title: definition.kind_means }, `${definition.kind} · ${definition.unit}`);
    const header = el("header", {}, el("h3", {}, title), !isBenchmark && !own && gallery.pins.button(tag));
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
  linesIn(replies) {
    return [...replies].filter(([, { series }]) => series[this.tag]?.steps.length).map(([run, { series, abandoned }]) => {
      const [low, high, tasks, n] = this.companions.map((tag) => series[tag]);
      return { run, curve: series[this.tag], tails: abandoned[this.tag], tasks, n, ...(low?.steps.length && high.steps.length && { low, high }) };
    });
  }

  draw(replies) {
    const options = (this.drawnWith = this.options);
    this.lines = this.linesIn(replies);
    const x = xAxis(this.lines, options, this.plot.clientWidth);
    const [left, right] = (this.#range = x.range);
    const placed = (run) => run.overview.marks.map((mark) => ({ ...mark, place: options.x === "steps" ? mark.step : mark.time - run.pulse.clock.began }));
    const marks = [...this.lines.flatMap((line) => gapsIn(line, options)), ...[...new Set(this.lines.map(({ run }) => run))].flatMap(placed)];
    this.#marks = marks.filter(({ place }) => left <= place && place <= right).slice(0, MOST_MARKS);
    draw(this.plot, {
      x,
      y: yAxis(this.lines, options),
      label: [titleOf(this.definition), ...this.#marks.map(markLabel)].join(", "),
      paint: (brush) => {
        if (this.limit) brush.level(this.limit, "bad", { dash: [6, 4] });
        for (const line of this.lines) paintLine(brush, line, options);
      },
      annotate: (brush) => paintMarks(brush, this.#marks),
    });
    this.plot.lines = this.lines; // A canvas cannot be read back, so tests read this.
    this.point(this.gallery.cursor);
    this.onDraw?.(this.lines);
  }

  /** Shows the values at the shared cursor, or with none the latest that are in view. */
  point(cursor) {
    if (!this.#range) return;
    const { x, zoom } = this.drawnWith;
    const place = cursor?.[x];
    const isInside = place >= this.#range[0] && place <= this.#range[1];
    this.crosshair.hidden = !isInside;
    if (isInside) this.crosshair.style.left = `${this.#pixelOf(place)}px`;
    const newest = Math.max(...this.lines.map(({ curve }) => curve.steps.at(-1)));
    const entries = this.lines.map((line) => {
      const index = cursor ? indexAt(line.curve[x], place) : line.curve[x].findLastIndex((other) => !zoom || (zoom[0] <= other && other <= zoom[1]));
      const step = line.curve.steps[index];
      // A value names its step, unless that is the one that the reader would assume.
      const assumed = cursor ? cursor.steps : !zoom && newest;
      return this.entry(line, { index, stepNote: index >= 0 && (this.isBenchmark || step !== assumed) && `step ${step}`, isLatest: !cursor && !zoom });
    });
    this.readout.replaceChildren(...(entries.length ? entries : [muted(zoom ? "Nothing in this range" : "No points yet")]));
  }

  /** One line's part of the readout. `index` is -1 if it has no value there. */
  entry({ run, curve, low, high, tasks, n }, { index, stepNote, isLatest }) {
    const { unit } = this.definition;
    const at = (other) => other?.values[other.steps.indexOf(curve.steps[index])];
    const interval = at(low) != null && `95%: ${format.value(at(low), unit)} to ${format.value(at(high), unit)}`;
    const size = at(tasks) != null && `${format.plural(at(tasks), "task")}${at(n) ? ` × ${at(n)}` : ""}`;
    const notes = this.isBenchmark ? [stepNote, interval, size] : curve.stds ? [...spreadAt(curve, index, unit, this.lines.length <= MOST_SPREADS_READ_OUT), stepNote] : [stepNote, isLatest && format.change(curve.statistics.change, unit)];
    const label = this.gallery.runs.all.length > 1 && swatch(run);
    return el("span", { title: run.name }, label, el("b", {}, format.value(curve.values[index], unit)), muted(notes.filter(Boolean).join(" · ")));
  }

  #pixelOf(place) {
    const [left, right] = this.#range;
    return MARGIN.left + ((place - left) / (right - left)) * (this.plot.clientWidth - MARGIN.left - MARGIN.right);
  }

  #placeOf(event) {
    const [left, right] = this.#range;
    return left + Math.min(Math.max(pointerIn(this.plot, event)[0], 0), 1) * (right - left);
  }

  #cursorAt(event) {
    if (!this.lines.length) return null;
    const [{ x }, place] = [this.drawnWith, this.#placeOf(event)];
    const pixel = this.#pixelOf(place);
    const points = this.lines.map(({ curve }) => ({ curve, index: nearest(curve[x], place) }));
    const [{ curve, index }] = points.sort((a, b) => Math.abs(a.curve[x][a.index] - place) - Math.abs(b.curve[x][b.index] - place));
    const marks = this.#marks.filter((mark) => Math.abs(this.#pixelOf(mark.place) - pixel) < NEAR_PIXELS);
    return { steps: curve.steps[index], times: curve.times[index], marks, pixel };
  }

  #listen(frame) {
    const { gallery, tip } = this;
    const band = frame.appendChild(el("div", { className: "band", hidden: true }));
    let start = null;
    const dragged = (event) => [start, this.#placeOf(event)].sort((a, b) => a - b);
    frame.onpointerdown = (event) => {
      // A finger is for scrolling and for reading values.
      if (event.pointerType === "mouse" && !event.button && this.lines.length) {
        start = this.#placeOf(event);
        frame.setPointerCapture(event.pointerId);
      }
      frame.onpointermove(event);
    };
    frame.onpointerup = (event) => {
      if (start === null) return;
      const [from, to] = dragged(event);
      [start, band.hidden] = [null, true];
      if (this.#pixelOf(to) - this.#pixelOf(from) < NEAR_PIXELS) gallery.runs.source.openStep?.(this.#cursorAt(event).steps);
      else if (!this.isBenchmark) gallery.zoom(from, to);
    };
    frame.onpointermove = (event) => {
      if (start !== null && !this.isBenchmark) {
        const [left, right] = dragged(event).map((place) => this.#pixelOf(place));
        styled(band, { left: `${left}px`, width: `${right - left}px` }).hidden = false;
      }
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
  }
}
