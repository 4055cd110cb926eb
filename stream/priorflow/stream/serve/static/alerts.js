// The feed of alerts.

import { byId, el, name, render, say } from "./dom.js";
import { moment } from "./format.js";
import { keyName, link } from "./route.js";
import { wording } from "./wording.js";

const BACKFILL = "Raised from old events, over an hour after it happened";

export const ownOnly = byId("own-alerts");

function entry(alert) {
  const { title, tone, text } = wording(alert);
  return el(
    "li",
    { "data-id": JSON.stringify(alert) },
    el(
      "a.alert",
      { href: link(alert.model, alert.key) },
      el(`span.badge.${tone}`, {}, title),
      el("time.hint", { datetime: alert.time }, moment(alert.time)),
      el("strong", {}, name(alert.model), el("i", {}, " · "), keyName(alert.key)),
      el("p", {}, alert.backfill === true && el("em", { title: BACKFILL }, "Backfill: "), text),
    ),
  );
}

export function showAlerts(alerts) {
  render(byId("feed"), alerts.map(entry));
  const none = ownOnly.checked
    ? "No alerts for this key. Clear “This key only” to see the others."
    : "No alerts yet. Drift, new categories, crossed lines, silence and winners appear here as they happen.";
  say(byId("no-alerts"), !alerts.length && none);
}
