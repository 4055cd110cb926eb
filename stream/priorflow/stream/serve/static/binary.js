// What is shown of a key with one rate.

import { el } from "./dom.js";
import { estimate, short } from "./format.js";

export function binary(record) {
  const { mean, observed, interval } = estimate(record);
  return {
    headline: [el("b", {}, mean), el("span", {}, `95% interval ${interval}`)],
    facts: [
      ["Observed", observed],
      ["Posterior", `Beta(${short(record.alpha)}, ${short(record.beta)})`],
    ],
    densities: [record],
  };
}
