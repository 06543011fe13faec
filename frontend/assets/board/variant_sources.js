// Where a board of variants gets its data. Each variant takes the place of a run, and its curves are its bands.
// One request answers for all of them. Beside what any source has, these have `open`, `differences` and `addressOf`.

import { getJson, pause } from "../api.js";
import { within } from "./sources.js";

const POLL_MS = 3000;

class VariantSource extends EventTarget {
  hasVariants = true;
  keys = [];
  /** The newest reply of `overview/`. */
  overview = null;
  #isConnected = true;
  #isGone = false;
  #underWay = new Map();

  /** `options` has `load(route, parameters)`, and `addressOf(place)` if a run has a page of its own. */
  constructor(options) {
    super();
    Object.assign(this, options);
  }

  /** Resolves once the variants are known, and goes on asking for news until `signal` aborts. */
  async open(signal, onProblem) {
    while (!this.overview && !signal.aborted) {
      try {
        await this.#refresh();
      } catch (problem) {
        onProblem(problem);
        await pause(POLL_MS);
      }
    }
    this.keys = [...(this.overview?.variants.keys() ?? [])].map(String);
    if (!this.isFrozen) this.#poll(signal);
  }

  follow(key, signal, listener) {
    const tell = () => {
      const { variants, cursors } = this.overview;
      const pulse = { name: variants[key].name, cursors: { ...cursors, overview: cursors.metrics } };
      listener({ pulse }, this.#isConnected, this.#isGone);
    };
    this.addEventListener("change", tell, { signal });
    tell();
  }

  async get(key, route, parameters) {
    if (route === "series") {
      const { runs, series } = (await this.#shared("bands", parameters)).variants[key];
      const byTag = (each) => Object.fromEntries(Object.entries(series).map(([tag, band]) => [tag, each(band)]));
      return { series: byTag((band) => ({ ...band, values: band.means, runs })), abandoned: byTag(() => []) };
    }
    const { cursors, shows } = this.overview;
    if (this.tags?.cursor !== cursors.tags)
      this.tags = { ...(await this.#shared("tags", [["v", cursors.tags]])), cursor: cursors.tags };
    return route === "tags" ? this.tags : { shows, pins: this.tags.pins, marks: [] };
  }

  async differences(parameters) {
    return (await this.load("differences", [...parameters, ["v", this.overview.cursors.metrics]])).results;
  }

  /** Every variant asks for the same thing at the same moment, so they share one request. */
  #shared(route, parameters) {
    const request = JSON.stringify([route, parameters]);
    if (!this.#underWay.has(request))
      this.#underWay.set(
        request,
        this.load(route, parameters).finally(() => this.#underWay.delete(request)),
      );
    return this.#underWay.get(request);
  }

  async #refresh() {
    // All who ask within one period send the same `v`, so a public link gives them one answer.
    const overview = await this.load("overview", [["v", Math.floor(Date.now() / POLL_MS)]]);
    const shape = ({ variants }) => JSON.stringify(variants.map(({ name, runs }) => [name, runs.length]));
    if (this.overview && shape(overview) !== shape(this.overview)) return location.reload();
    this.overview = overview;
  }

  async #poll(signal) {
    for (await pause(POLL_MS); !signal.aborted; await pause(POLL_MS)) {
      const problem = await this.#refresh().catch((error) => error);
      // On the private page, one of the runs has been deleted, and the page is drawn again without it.
      if (problem?.status === 404 && !this.isPublic && !signal.aborted) return location.reload();
      [this.#isConnected, this.#isGone] = [!problem, problem?.status === 404];
      this.dispatchEvent(new Event("change"));
    }
  }
}

/** `ids` are those of the runs, in rising order. */
export function privateVariants(ids) {
  const load = (route, parameters) =>
    getJson(`/api/v1/variants/${route}/`, [...ids.map((id) => ["runs", id]), ...parameters]);
  const comparisonOf = (places) => `/compare?runs=${places.map((place) => ids[place])}&by=run`;
  return new VariantSource({ load, addressOf: (place) => `/runs/${ids[place]}`, comparisonOf });
}

export function publicVariants(base) {
  const load = (route, parameters) => getJson(`${base}api/variants/${route}/`, parameters);
  return new VariantSource({ load, isPublic: true, addressOf: (place) => `${base}?run=${place}` });
}

/** `saved` holds the reply to each route, as frontend/export.py saved it. */
export function embeddedVariants(saved) {
  const cut = (series, asked) =>
    Object.fromEntries(asked.getAll("tag").map((tag) => [tag, within(series[tag], asked)]));
  const routes = {
    bands: (asked) => ({
      variants: saved.bands.variants.map((variant) => ({ ...variant, series: cut(variant.series, asked) })),
    }),
    differences: (asked) => ({ results: saved.differences[asked.get("tag")] }),
  };
  const load = async (route, parameters) => routes[route]?.(new URLSearchParams(parameters)) ?? saved[route];
  return new VariantSource({ load, isFrozen: true, comparedTags: Object.keys(saved.differences) });
}
