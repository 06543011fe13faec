// Where a board's data comes from. The private page, a public link and an exported file differ only in this.
// A source has the `keys` of its runs, `get(key, route, parameters)`, `follow(key, signal, listener)`, `csv(key, tags)` and `mediaAt(key, name)`.

import { getJson, send } from "../api.js";
import { navigate } from "../dom.js";
import { follow } from "../feed.js";

const query = (tags) => new URLSearchParams(tags.map((tag) => ["tag", tag]));

export function privateSource(keys, { canEdit, hasRollouts }) {
  const api = (key) => `/api/v1/runs/${key}/`;
  return {
    keys,
    get: (key, route, parameters) => getJson(`${api(key)}${route}/`, parameters),
    follow: (key, signal, listener) => follow(`/ws/runs/${key}/`, signal, listener),
    csv: (key, tags) => `${api(key)}csv/?${query(tags)}`,
    mediaAt: (key, name) => `${api(key)}media/${name}/`,
    edit: canEdit ? (method, route, body) => send(method, `${api(keys[0])}${route}`, body) : undefined,
    nameOf: (key) => `run ${key}`,
    reviewAt: (key) => `/runs/${key}/hacks`,
    // Of two runs, the later one is compared with the earlier.
    changesAt: (query) => (hasRollouts ? `/runs/${keys.at(-1)}/changes?${query}${keys.length > 1 ? `&against=${keys[0]}` : ""}` : null),
    openStep: hasRollouts && keys.length === 1 ? (step) => navigate(`/runs/${keys[0]}/trajectories?step=${step}`) : undefined,
  };
}

export function publicSource(base, keys) {
  return {
    keys,
    get: (key, route, parameters = []) => getJson(`${base}api/${route}/`, [["run", key], ...parameters]),
    follow: (key, signal, listener) => follow(`${base}live/${key}/`, signal, listener),
    csv: (key, tags) => `${base}api/csv/?run=${key}&${query(tags)}`,
    mediaAt: (key, name) => `${base}api/media/${name}/?run=${key}`,
  };
}

/** `runs` holds the reply to each route, as frontend/export.py saved it. */
export function embeddedSource(runs) {
  const routes = {
    experts: (loads, asked) => loads.findLast(({ step }) => step <= Number(asked.get("step") ?? Infinity)) ?? loads[0],
    series(saved, asked) {
      const pick = (byTag, missing, each) => Object.fromEntries(asked.getAll("tag").map((tag) => [tag, each(byTag[tag] ?? missing)]));
      const cut = (points) => within(points, asked);
      return { series: pick(saved.series, { steps: [], values: [], times: [] }, cut), abandoned: pick(saved.abandoned, [], (tails) => tails.map(cut)) };
    },
  };
  return {
    keys: [...runs.keys()].map(String),
    isFrozen: true,
    get: async (key, route, parameters) => routes[route]?.(runs[key][route], new URLSearchParams(parameters)) ?? runs[key][route],
    follow: (key, _, listener) => listener({ pulse: runs[key].overview.pulse }, true),
    mediaAt: (key, name) => runs[key].media[name],
  };
}

/** The points that lie in the window which a request asks for, and one beyond each edge. */
export function within(points, asked) {
  const places = asked.get("axis") === "time" ? points.times : points.steps;
  const first = Math.max(places.findLastIndex((place) => place < Number(asked.get("start") ?? -Infinity)), 0);
  const end = places.findIndex((place) => place > Number(asked.get("end") ?? Infinity)) + 1 || places.length;
  return Object.fromEntries(Object.entries(points).map(([name, part]) => [name, Array.isArray(part) ? part.slice(first, end) : part]));
}
