// What is shown of a key whose record has a shape that the dashboard does not know.

import { short } from "./format.js";

export function plain(record) {
  const numbers = Object.entries(record).filter(
    ([field, value]) => field !== "n" && [value].flat().every(Number.isFinite),
  );
  return { facts: numbers.map(([field, value]) => [field, [value].flat().map(short).join(" to ")]) };
}
