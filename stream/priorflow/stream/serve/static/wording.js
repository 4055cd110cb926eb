// Alerts and incidents in plain words.

import { name } from "./dom.js";
import { count, moment, percent } from "./format.js";

const MOST_MOVES = 3;

// `after` rests on the few events that raised the alarm.
const move = ({ before, after }) =>
  `${after > before ? "rose" : "fell"} from ${percent(before)} to roughly ${percent(after)}`;

function subject({ arm, category }, article = "The") {
  if (arm != null) return [`${article} rate of `, name(arm)];
  return category == null ? `${article} rate` : [`${article} share of `, name(category)];
}

const driftTitle = ({ direction }) => (direction === "up" ? "Drift up" : "Drift down");
const lineOf = ({ line }) => `its alert line${line == null ? "" : ` of ${percent(line)}`}`;
const worst = ({ peak }) => peak != null && ` At its worst it was ${percent(peak)}.`;
const from = ({ since }) => (since == null ? "" : ` since ${moment(since)}`);
const unwatched = (what) => ({
  title: "No longer watched",
  tone: "accent",
  text: [what, " is closed, as the key was removed or its settings changed."],
});

function resolved(alert) {
  const silence = alert.closes === "silence";
  if (alert.outcome === "unwatched") {
    return unwatched(silence ? "The silence" : ["The drift in ", subject(alert, "the")]);
  }
  if (silence) return { title: "Resolved", tone: "good", text: "Events are coming again." };
  const [title, tone, end] =
    alert.outcome === "new_level"
      ? ["New level", "accent", " has stayed at a new level, which is now expected."]
      : ["Resolved", "good", " is back to what is expected."];
  return { title, tone, text: [subject(alert), end, worst(alert)] };
}

function crossing(alert, verb) {
  const opening = alert.probability == null ? "The" : `At ${percent(alert.probability)}, the`;
  return [subject(alert, `${opening} recent`), ` is ${verb} ${lineOf(alert)}.`];
}

function recovered(alert) {
  if (alert.outcome === "unwatched") {
    return unwatched(["The incident of ", subject(alert, "the"), ` past ${lineOf(alert)}`]);
  }
  return { title: "Recovered", tone: "good", text: [crossing(alert, "back within"), worst(alert)] };
}

function drift(alert) {
  if (!alert.categories) {
    return { title: driftTitle(alert), tone: "warn", text: [subject(alert), ` ${move(alert)}.`] };
  }
  // An object does not keep the order of names that are numbers, such as status codes.
  const size = ([, { before, after }]) => Math.abs(after - before);
  const moves = Object.entries(alert.categories).sort((a, b) => size(b) - size(a));
  const text = moves
    .slice(0, MOST_MOVES)
    .map(([category, moved]) => [name(category), ` ${move(moved)}. `]);
  if (moves.length > MOST_MOVES) text.push(`${count(moves.length - MOST_MOVES)} more moved.`);
  return { title: "Mix changed", tone: "warn", text };
}

/** An open incident's title, sentence and tone. */
export function incidentWording(incident) {
  const has = (been) => [subject(incident), ` has been ${been}${from(incident)}.`, worst(incident)];
  switch (incident.type) {
    case "drift":
      return {
        title: incident.category == null ? driftTitle(incident) : "Mix changed",
        tone: "warn",
        text: has(`${incident.direction === "up" ? "higher" : "lower"} than expected`),
      };
    case "threshold":
      return { title: "Past the line", tone: "bad", text: has(`past ${lineOf(incident)}`) };
    default:
      return wording(incident);
  }
}

/** An alert's title, its sentence, and its tone, which names a colour. */
export function wording(alert) {
  switch (alert.type) {
    case "drift":
      return drift(alert);
    case "new_category":
      return {
        title: "New category",
        tone: "accent",
        text: [name(alert.category), " appeared for the first time."],
      };
    case "threshold":
      return { title: "Past the line", tone: "bad", text: crossing(alert, "past") };
    case "recovered":
      return recovered(alert);
    case "resolved":
      return resolved(alert);
    case "silence":
      return { title: "Silent", tone: "bad", text: `No event has come${from(alert)}.` };
    case "winner":
      return { title: "Winner", tone: "good", text: [name(alert.arm), " is the best arm."] };
    default:
      return { title: alert.type, tone: "accent", text: "" };
  }
}
