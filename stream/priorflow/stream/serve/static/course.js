// A key's recent course: the server's points, extended with each record that is polled.

import { get } from "./api.js";
import { keyParams, link } from "./route.js";

const MOST_POINTS = 2000;
const LONGEST_GAP_MS = 5000;

let held = { id: null, points: [], at: 0 };

export async function courseOf(record, signal) {
  const id = link(record.model, record.key);
  const continues =
    held.id === id &&
    Date.now() - held.at < LONGEST_GAP_MS &&
    record.n >= (held.points.at(-1)?.n ?? 0);
  const { points } = continues
    ? held
    : await get(["models", record.model, "course"], keyParams(record.key), signal);
  // The record supersedes any point of its own time, and the server's that came after it.
  const earlier = points.filter(({ time }) => Date.parse(time) < Date.parse(record.time));
  held = {
    id,
    points: record.time ? [...earlier, record].slice(-MOST_POINTS) : [],
    at: Date.now(),
  };
  return held.points;
}
