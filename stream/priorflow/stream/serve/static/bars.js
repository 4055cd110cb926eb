// Posteriors as bars on a common scale from 0.

import { el } from "./dom.js";
import { estimate } from "./format.js";

/** A round rate that no interval passes. Round, so that the scale seldom moves. */
export function scaleOf(posteriors) {
  const most = Math.max(1e-12, ...posteriors.map(({ interval }) => interval[1]));
  const unit = 10 ** Math.floor(Math.log10(most));
  return unit * ([1, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= most) ?? 10);
}

export const scaleNote = (scale) => `Bars span 0–${Number((100 * scale).toPrecision(1))}%`;

/** The mean and its interval. `filled` also draws the way up to the mean, as a bar chart does. */
export function bar(posterior, scale, { filled = false } = {}) {
  const length = (rate) => `${((100 * rate) / scale).toFixed(2)}%`;
  const [lower, upper] = posterior.interval;
  const label = `95% interval ${estimate(posterior).interval}`;
  return el(
    filled ? "span.bar.filled" : "span.bar",
    { role: "img", "aria-label": label, title: label },
    filled && el("span.fill", { style: { width: length(posterior.probability) } }),
    el("span.interval", { style: { left: length(lower), width: length(upper - lower) } }),
    !filled && el("span.mean", { style: { left: length(posterior.probability) } }),
  );
}
