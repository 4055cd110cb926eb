// The model and key in the URL's hash. A key is held as the list of its parts, empty for null.

import { el, name } from "./dom.js";

export const partsOf = (key) => [key ?? []].flat();

/** The same parameters name a key in the hash and in the API. */
export const keyParams = (key) => partsOf(key).map((part) => ["key", part]);

export const link = (model, key) =>
  `#${new URLSearchParams([["model", model], ...keyParams(key)])}`;

export function current() {
  const params = new URLSearchParams(location.hash.slice(1));
  return { model: params.get("model"), key: params.getAll("key") };
}

/** Write a default choice into the URL, with no step for Back to undo. */
export function pin(model, key) {
  if (location.hash !== link(model, key)) history.replaceState(null, "", link(model, key));
}

export function keyName(key) {
  const parts = partsOf(key).map((part, index) => [index > 0 && el("i", {}, " / "), name(part)]);
  return el("span.key", {}, parts.length ? parts : "All events");
}
