// The runs behind a board of variants, each with its status and a link to its own page.

import { div, el, link, muted, redraw, span, table } from "../dom.js";
import { swatch } from "./chart.js";

// Compare draws no more runs than this one by one.
const MOST_LINES = 9;

export function variantRuns({ runs }) {
  const { source } = runs;
  const card = div("card");

  function nameOf({ name, place }) {
    if (!source.addressOf) return name;
    return source.isPublic ? el("a", { href: source.addressOf(place) }, name) : link(name, source.addressOf(place));
  }

  function rowsOf({ name, settings, runs: own }, index) {
    const given = Object.entries(settings ?? {}).map(([path, value]) =>
      el("p", { className: "code wrap muted verbatim" }, `${path}: ${JSON.stringify(value).slice(0, 300)}`),
    );
    const heading = [swatch(runs.all[index]), el("b", {}, name)];
    if (source.comparisonOf && own.length > 1 && own.length <= MOST_LINES) {
      const places = own.map(({ place }) => place);
      heading.push(" · ", link("each run", source.comparisonOf(places)));
    }
    const progress = ({ step, steps }) => span("nowrap", String(step), steps && muted(` of ${steps}`));
    return own.map((run, row) => [
      row ? "" : heading,
      nameOf(run),
      span(`badge ${run.status}`, run.status),
      progress(run),
      row ? "" : given,
    ]);
  }

  runs.on(["pulse"], () =>
    redraw(card, source.overview.variants, (variants) =>
      table(["Variant", "Run", "Status", "Step", ""], variants.flatMap(rowsOf), 5),
    ),
  );
  return card;
}
