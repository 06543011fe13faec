// What every plot shares: a canvas with axes, and loading only while it is near the screen.
// plotly.js took two seconds to start on a small machine, before it had drawn anything.

import { el } from "../dom.js";

export const MARGIN = { left: 50, right: 10, top: 16, bottom: 24 };
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** Round numbers, about `count` of them, and no closer than `least`. */
export function evenTicks([low, high], count, least = 0) {
  const rough = Math.max((high - low) / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.min(Math.floor(high / gap) - first + 1, 2 * count) }, (_, index) => Number(((first + index) * gap).toPrecision(12)));
}

/** Canvas drawing in the axes' own units. A point with a null in it breaks a line. */
class Brush {
  constructor(context, box, x, y) {
    const scale = ({ range, isLog }, from, to) => {
      const bend = isLog ? Math.log10 : Number;
      const [low, high] = range.map(bend);
      return (value) => from + ((bend(value) - low) / (high - low)) * (to - from);
    };
    Object.assign(this, { context, box, x: scale(x, box.left, box.right), y: scale(y, box.bottom, box.top) });
  }

  /** `path` is in pixels. */
  stroke(path, ink, { width = 1, dash = [], alpha = 1 } = {}) {
    const { context } = this;
    Object.assign(context, { strokeStyle: colour(ink), lineWidth: width, globalAlpha: alpha, lineJoin: "round" });
    context.setLineDash(dash);
    context.beginPath();
    path.forEach((point, index) => point && (path[index - 1] ? context.lineTo(...point) : context.moveTo(...point)));
    context.stroke();
  }

  line(xs, ys, ink, style) {
    this.stroke(ys.map((y, index) => y != null && [this.x(xs[index]), this.y(y)]), ink, style);
  }

  /** Fills what lies between two lines. */
  area(xs, lows, highs, ink, alpha) {
    const { context } = this;
    Object.assign(context, { fillStyle: colour(ink), globalAlpha: alpha });
    context.beginPath();
    for (let index = 1; index < xs.length; index++) {
      const corners = [[index - 1, lows], [index, lows], [index, highs], [index - 1, highs]];
      if (corners.some(([place, ys]) => ys[place] == null)) continue;
      corners.forEach(([place, ys], corner) => context[corner ? "lineTo" : "moveTo"](this.x(xs[place]), this.y(ys[place])));
    }
    context.fill();
  }

  upright(x, ink, style) {
    const pixel = Math.round(this.x(x)) + 0.5;
    this.stroke([[pixel, this.box.top], [pixel, this.box.bottom]], ink, style);
  }

  level(y, ink, style) {
    const pixel = Math.round(this.y(y)) + 0.5;
    this.stroke([[this.box.left, pixel], [this.box.right, pixel]], ink, style);
  }

  dot(x, y, radius, ink, isOpen = false) {
    const { context } = this;
    Object.assign(context, { fillStyle: colour(ink), strokeStyle: colour(ink), lineWidth: 1, globalAlpha: 1 });
    context.setLineDash([]);
    context.beginPath();
    context.arc(this.x(x), this.y(y), radius, 0, 2 * Math.PI);
    isOpen ? context.stroke() : context.fill();
  }

  /** `fill` is a CSS colour, and `gap` pixels are left free at the right and the bottom. */
  block([x0, x1], [y0, y1], fill, { alpha = 1, gap = 0 } = {}) {
    const [left, right, top, bottom] = [this.x(x0), this.x(x1), ...[this.y(y0), this.y(y1)].sort((a, b) => a - b)].map(Math.round);
    Object.assign(this.context, { fillStyle: fill, globalAlpha: alpha }).fillRect(left, top, right - left - gap, bottom - top - gap);
  }

  text(text, left, top, ink, textAlign = "center") {
    Object.assign(this.context, { fillStyle: colour(ink), globalAlpha: 1, textAlign, textBaseline: "middle" }).fillText(text, left, top);
  }
}

const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => (target.isConnected ? target.repaint() : resizes.unobserve(target))));

/**
 * An axis has a `range`, `ticks` as pairs of a value and its label, and optionally `isLog`.
 * `paint(brush)` draws inside the axes, and `annotate(brush)` anywhere. `label` describes it all for a screen reader.
 */
export function draw(element, { x, y, label, hasGrid = true, paint, annotate }) {
  const canvas = element.querySelector("canvas") ?? element.appendChild(el("canvas", { role: "img" }));
  canvas.ariaLabel = label;
  element.repaint = () => {
    const { clientWidth: width, clientHeight: height } = element;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${colour("sans")}`;
    const box = { left: MARGIN.left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom };
    const brush = new Brush(context, box, x, y);
    for (const [value, text] of y.ticks) {
      if (hasGrid) brush.level(value, "line");
      brush.text(text, box.left - 6, brush.y(value), "muted", "right");
    }
    for (const [value, text] of x.ticks) brush.text(text, brush.x(value), box.bottom + 13, "muted");
    if (hasGrid) brush.level(y.range[0], "line-strong");
    context.save();
    context.beginPath();
    context.rect(box.left, box.top - 4, box.right - box.left, box.bottom - box.top + 8);
    context.clip();
    paint(brush);
    context.restore();
    annotate?.(brush);
  };
  element.repaint();
  resizes.observe(element);
}

/** Where a pointer is, from 0 to 1 along each axis, measured from the left and from the top. */
export function pointerIn(element, { clientX, clientY }) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [(clientX - left - MARGIN.left) / (width - MARGIN.left - MARGIN.right), (clientY - top - MARGIN.top) / (height - MARGIN.top - MARGIN.bottom)];
}

/** Puts `plot` in a frame with a tip that shows what `describe(across, down)` returns. */
export function withTip(plot, describe) {
  const tip = el("div", { className: "tip", hidden: true });
  const onpointermove = (event) => {
    const [across, down] = pointerIn(plot, event);
    const content = [across, down].every((share) => share >= 0 && share < 1) && describe(across, down);
    tip.hidden = !content;
    tip.replaceChildren(...(content || []));
    tip.classList.toggle("right", across < 0.5);
  };
  return el("div", { className: "frame", onpointermove, onpointerdown: onpointermove, onpointerleave: () => (tip.hidden = true) }, plot, tip);
}

/** Returns a function that asks for `work`, which is put off until `element` is near the screen. */
export function whenVisible(element, runs, work) {
  let [visible, wanted] = [false, true];
  const load = runs.loader(async () => {
    if (!visible || !wanted) return;
    wanted = false;
    try {
      await work();
    } catch (error) {
      wanted = true;
      throw error;
    }
  }, 150);
  const observer = new IntersectionObserver((entries) => (visible = entries.at(-1).isIntersecting) && load(), { rootMargin: "300px" });
  observer.observe(element);
  const ask = () => {
    wanted = true;
    load();
  };
  document.addEventListener("themechange", ask, { signal: runs.signal });
  runs.signal.addEventListener("abort", () => observer.disconnect());
  return ask;
}
