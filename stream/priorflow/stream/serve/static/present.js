// How a key is doing now: its open incidents, and its latest events against what is expected.

import { el, name } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { incidentWording } from "./wording.js";

const MOST_INCIDENTS = 5;

export function openIncidents({ open_incidents: open = [] }) {
  const entry = (incident) => {
    const { title, tone, text } = incidentWording(incident);
    return el("li", {}, el(`span.badge.${tone}`, {}, title), " ", text);
  };
  const more = open.length - MOST_INCIDENTS;
  return (
    open.length > 0 &&
    el(
      "ul.incidents",
      { "data-id": "incidents", "aria-label": "Open incidents" },
      open.slice(0, MOST_INCIDENTS).map(entry),
      more > 0 && el("li.hint", {}, `And ${count(more)} more.`),
    )
  );
}

/** Of a mix, the category that is furthest from its expected share. */
function furthest({ probabilities, expected }) {
  const gap = (category) => Math.abs(probabilities[category] - expected[category]);
  const [category] = Object.keys(probabilities).sort((a, b) => gap(b) - gap(a));
  return { category, probability: probabilities[category], expected: expected[category] };
}

export function recentRate({ recent, arms }) {
  if (!recent) return null;
  const { category, probability, expected } = recent.probabilities ? furthest(recent) : recent;
  return el(
    "p.recent",
    { "data-id": "recent" },
    category == null ? "Recent rate" : ["Recent share of ", name(category)],
    arms ? " of all arms: " : ": ",
    el("b", {}, percent(probability)),
    ` in the latest ${plural(recent.n, "trial")}, against ${percent(expected)} expected.`,
  );
}
