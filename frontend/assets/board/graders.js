// What graders scored, and what their judges were asked.

import { section } from "../dom.js";

const TAGS = [/^penalty\/[^/]+\/score$/, ...["calls", "failures", "retries", "unusable_rate", "input_tokens", "output_tokens", "cost", "seconds"].map((name) => new RegExp(`^judge/.+/${name}$`))];

export function graders({ runs, gallery }) {
  const grid = gallery.grid();
  const element = section("Judges and graders", "For each step, in any mode.", grid);
  element.hidden = true;
  runs.on(["tags"], () => {
    grid.show(TAGS.flatMap((pattern) => runs.tags.filter((tag) => pattern.test(tag))));
    element.hidden = !grid.childElementCount;
  });
  return element;
}
