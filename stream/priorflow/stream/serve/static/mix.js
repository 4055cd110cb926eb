// What is shown of a key with a mix of categories.

import { bar, scaleNote, scaleOf } from "./bars.js";
import { el, name } from "./dom.js";
import { count, estimate, percent } from "./format.js";
import { rankedCategories } from "./ranking.js";

const MOST_ROWS = 20;

function row(id, label, posterior, scale) {
  const { mean, interval } = estimate(posterior);
  return el(
    "li",
    { "data-id": id },
    label,
    el("span.hint", {}, interval),
    el("b", {}, mean),
    bar(posterior, scale, { filled: true }),
  );
}

export function mix(record) {
  const ranked = rankedCategories(record);
  const top = ranked.slice(0, MOST_ROWS);
  const { unseen } = record;
  const scale = scaleOf([...top.map(([, posterior]) => posterior), unseen].filter(Boolean));
  const rest = ranked.slice(MOST_ROWS).reduce((sum, [, { probability }]) => sum + probability, 0);
  return {
    facts: [["Categories", count(ranked.length)]],
    parts: [
      el(
        "header",
        {},
        el("h3", {}, "Chance of each category"),
        el("span.hint", {}, `${scaleNote(scale)}, with 95% intervals`),
      ),
      el(
        "ul.mix",
        {},
        top.map(([category, posterior]) =>
          row(`category ${category}`, el("span", {}, name(category)), posterior, scale),
        ),
        unseen &&
          row(
            "unseen",
            el("em", { title: "Any value that is not listed" }, "Unseen values"),
            unseen,
            scale,
          ),
      ),
      ranked.length > top.length &&
        el(
          "p.hint",
          {},
          `The top ${top.length} of ${count(ranked.length)} categories. The rest hold ${percent(rest)}.`,
        ),
    ],
  };
}
