// The panel of the selected key. The fields of its record decide what goes in it.

import { bandit } from "./bandit.js";
import { binary } from "./binary.js";
import { showCourse } from "./course-chart.js";
import { showDensities } from "./density-chart.js";
import { byId, el, facts, name, render, say } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { mix } from "./mix.js";
import { plain } from "./plain.js";
import { openIncidents, recentRate } from "./present.js";
import { keyName } from "./route.js";

function viewOf(record) {
  if (record.arms) return bandit(record);
  if (record.categories) return mix(record);
  return "probability" in record ? binary(record) : plain(record);
}

function scoreOf({ score, half_life: halfLife }) {
  const [loss, baseline] = [score.log_loss, score.baseline].map((each) => each.toPrecision(3));
  const fading = halfLife ? `Its half-life is ${duration(halfLife)}.` : "Nothing fades.";
  return `The model's log loss is ${loss}, against ${baseline} with no keys. ${fading}`;
}

/** Says which events the posterior rests on, so that nobody takes it for the present rate. */
function spanOf({ half_life: halfLife, resets }) {
  if (halfLife) return `Estimate with a half-life of ${duration(halfLife)}`;
  return resets ? "Estimate since the last change" : "All-time estimate";
}

function fill({ summary, densities = [], course, alerts, parts }) {
  render(byId("summary"), summary);
  showDensities(densities);
  showCourse(course, alerts);
  say(byId("parts"), parts);
}

export function showDetail(model, { record, course, alerts }) {
  const view = viewOf(record);
  const topics = [model.topic, model.rewards].filter(Boolean);
  const summary = [
    el(
      "p.hint",
      {},
      name(model.name),
      " · from ",
      topics.map((topic, i) => [i > 0 && " and ", name(topic)]),
    ),
    el("h2", {}, keyName(record.key)),
    openIncidents(record),
    recentRate(record),
    el("p.hint.span", { "data-id": "span" }, spanOf(model)),
    view.headline && el("p.headline", { "data-id": "headline" }, view.headline),
    facts([["Trials", count(record.n)], ...view.facts, ["Last event", moment(record.time)]]),
    model.score && el("p.hint", {}, scoreOf(model)),
    !record.n &&
      el("p.prior", {}, "No outcome has been counted for this key, so this is the prior."),
  ];
  fill({ ...view, summary, course, alerts });
}

/** An explanation in place of a key. */
export function showNoDetail(title, ...advice) {
  fill({ summary: el("div.empty", {}, el("h2", {}, title), el("p", {}, advice)) });
}
