// The runs on a board, kept up to date. On a board of variants, each stands for one variant.
// Panels listen for `pulse`, `overview`, `tags`, `metrics` and `connection`.

import { oneAtATime } from "../api.js";

const REST_MS = 1000;
const THEME_COLOURS = 9;
const GOLDEN_ANGLE = 137.5;

/** The name of a line's colour. The theme has nine, and a sweep with more variants gets hues from round the wheel. */
function inkOf(index) {
  if (index >= THEME_COLOURS) document.documentElement.style.setProperty(`--series-${index}`, `oklch(${index % 2 ? 0.58 : 0.72} 0.14 ${(index * GOLDEN_ANGLE) % 360})`);
  return `series-${index}`;
}

class Run {
  pulse = null;
  overview = null;
  tags = new Map();
  connection = "open";
  #received = 0;

  constructor(runs, key, index) {
    Object.assign(this, { runs, source: runs.source, key, colour: inkOf(index) });
  }

  /** Its name, with a number if another run on the board has the same. A public link numbers its runs by place. */
  get name() {
    const { name } = this.pulse;
    const hasTwin = this.runs.all.some((other) => other !== this && other.pulse?.name === name);
    return hasTwin ? `${name} (${this.source.nameOf?.(this.key) ?? this.runs.all.indexOf(this) + 1})` : name;
  }

  /** The server's time, carried forward by this browser's clock. */
  get now() {
    return this.pulse.now + (this.connection === "open" && !this.source.isFrozen ? (performance.now() - this.#received) / 1000 : 0);
  }

  beat(pulse) {
    [this.pulse, this.#received] = [pulse, performance.now()];
  }

  /** The cursor lets the server give every viewer one answer. */
  get(route, parameters = [], cursor = "metrics") {
    return this.source.get(this.key, route, [...parameters, ["v", this.pulse.cursors[cursor]]]);
  }
}

export class Runs extends EventTarget {
  problem = null;

  constructor(source, state, signal) {
    super();
    Object.assign(this, { source, state, signal });
    this.all = source.keys.map((key, index) => new Run(this, key, index));
    this.ready = Promise.all(this.all.map((run) => new Promise((resolve) => this.#follow(run, resolve))));
  }

  get shown() {
    return this.all.filter(({ key }) => !this.state.list("hide").includes(key));
  }

  /** The run of the panels that show one at a time. */
  get chosen() {
    return this.all.find(({ key }) => key === this.state.get("run")) ?? this.all[0];
  }

  get tags() {
    return [...new Set(this.all.flatMap((run) => [...run.tags.keys()]))];
  }

  definition(tag) {
    return this.all.find((run) => run.tags.has(tag))?.tags.get(tag) ?? { tag };
  }

  /** Calls `listener` now, and at each of these events. */
  on(events, listener) {
    for (const event of events) this.addEventListener(event, listener, { signal: this.signal });
    listener();
  }

  /** For loading something, with the board's own pace and its banner for failures. */
  loader(work, rest = REST_MS) {
    return oneAtATime(work, this.signal, { rest, onError: (error) => this.#report(error) });
  }

  #report(error) {
    if (!error && !this.problem) return;
    this.problem = error;
    this.#tell("connection");
  }

  #tell(event) {
    this.dispatchEvent(new Event(event));
  }

  #follow(run, onReady) {
    const loaded = {};
    const load = this.loader(async () => {
      const cursors = { ...run.pulse.cursors };
      const stale = ["overview", "tags"].filter((part) => loaded[part] !== cursors[part]);
      const replies = Object.fromEntries(await Promise.all(stale.map(async (part) => [part, await run.get(part, [], part)])));
      run.overview = replies.overview ?? run.overview;
      if (replies.tags) run.tags = new Map(replies.tags.results.map((entry) => [entry.tag, entry]));
      if (loaded.metrics !== cursors.metrics) stale.push("metrics");
      Object.assign(loaded, cursors);
      onReady();
      for (const part of stale) this.#tell(part);
    });
    this.source.follow(run.key, this.signal, (news, connected, isGone) => {
      run.connection = isGone ? "gone" : connected ? "open" : "lost";
      this.#tell("connection");
      if (!connected) return;
      run.beat(news.pulse);
      this.#tell("pulse");
      if (["overview", "tags", "metrics"].some((part) => loaded[part] !== news.pulse.cursors[part])) load();
    });
  }
}
