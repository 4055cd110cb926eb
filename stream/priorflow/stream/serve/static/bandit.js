// What is shown of a key with arms.

import { SLOTS } from "./density-chart.js";
import { el, name } from "./dom.js";
import { chance, count, estimate, short } from "./format.js";
import { rankedArms } from "./ranking.js";

const MOST_ROWS = 20;

/** The arm that holds each colour. An arm keeps its own for as long as it is drawn. */
let holders = Array(SLOTS).fill(undefined);

function assignColours(arms) {
  const newcomers = arms.filter((arm) => !holders.includes(arm));
  holders = holders.map((arm) => (arms.includes(arm) ? arm : newcomers.shift()));
}

function row([arm, posterior], winner) {
  const { mean, interval } = estimate(posterior);
  const slot = holders.indexOf(arm);
  const cell = (label, ...content) => el("td", { "data-label": label }, content);
  return el(
    slot < 0 ? "tr" : `tr.series-${slot}`,
    { "data-id": arm },
    el(
      "th",
      { scope: "row" },
      el(
        "div",
        {},
        el("span.swatch"),
        name(arm),
        arm === winner && el("span.badge.good", {}, "Winner"),
      ),
      el("span.hint", {}, `${mean} (${interval})`),
    ),
    cell(
      "Share",
      posterior.share ? chance(posterior.share) : "None",
      el("span.share", {}, el("span", { style: { width: `${100 * posterior.share}%` } })),
    ),
    cell("P(best)", chance(posterior.p_best)),
    cell("Trials", short(posterior.n)),
    cell("Pending", short(posterior.pending)),
  );
}

function verdict({ winner }, [leader]) {
  if (winner != null) return [el("span.badge.good", {}, "Winner"), el("strong", {}, name(winner))];
  if (!leader) return el("span", {}, "No arms yet.");
  const [arm, { p_best }] = leader;
  return el(
    "span",
    {},
    "No winner yet. ",
    name(arm),
    ` leads, with a ${chance(p_best)} chance of being best.`,
  );
}

export function bandit(record) {
  const ranked = rankedArms(record);
  const top = ranked.slice(0, MOST_ROWS);
  assignColours(top.slice(0, SLOTS).map(([arm]) => arm));
  const headings = ["Arm and rate (95% interval)", "Share", "P(best)", "Trials", "Pending"];
  const listed = ranked.length > top.length ? `, and the table the top ${top.length}` : "";
  return {
    headline: verdict(record, ranked),
    facts: [
      ["Arms", count(ranked.length)],
      ["Pending", count(ranked.reduce((sum, [, { pending }]) => sum + (pending ?? 0), 0))],
    ],
    densities: holders.map((arm) => arm !== undefined && record.arms[arm]),
    parts: ranked.length > 0 && [
      el(
        "table.arms",
        {},
        el(
          "thead",
          {},
          el(
            "tr",
            {},
            headings.map((heading) => el("th", { scope: "col" }, heading)),
          ),
        ),
        el(
          "tbody",
          {},
          top.map((arm) => row(arm, record.winner)),
        ),
      ),
      ranked.length > SLOTS &&
        el(
          "p.hint",
          {},
          `Of ${count(ranked.length)} arms, the chart shows the top ${SLOTS}${listed}.`,
        ),
    ],
  };
}
