// Alerts in plain words.

import { name } from "./dom.js";
import { count, percent } from "./format.js";

const MOST_MOVES = 3;

// `after` rests on the few events that raised the alarm.
const move = ({ before, after }) =>
  `${after > before ? "rose" : "fell"} from ${percent(before)} to roughly ${percent(after)}`;

function drift(alert) {
  if (!alert.categories) {
    const subject = alert.arm == null ? "The rate" : ["The rate of ", name(alert.arm)];
    const title = alert.direction === "up" ? "Drift up" : "Drift down";
    return { title, tone: "warn", text: [subject, ` ${move(alert)}.`] };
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
      return {
        title: "Past the line",
        tone: "bad",
        text: `At ${percent(alert.probability)}, the rate is almost surely past its alert line.`,
      };
    case "recovered":
      return {
        title: "Recovered",
        tone: "good",
        text: `At ${percent(alert.probability)}, the rate is back within its alert line.`,
      };
    case "winner":
      return { title: "Winner", tone: "good", text: [name(alert.arm), " is the best arm."] };
    default:
      return { title: alert.type, tone: "accent", text: "" };
  }
}
