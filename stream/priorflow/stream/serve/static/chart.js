// What the charts share: a uPlot that follows its box and the colour scheme.
// uPlot is given no user's text; legends and readouts are the page's own.

import { render } from "./dom.js";

const FONT = "12px Inter, system-ui, sans-serif";
const DIGIT_PX = 7.5;

/** A colour of the stylesheet, read at each draw. `opacity` is two hex digits. */
export const colour =
  (name, opacity = "") =>
  () =>
    getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim() + opacity;

export const axis = (options) => ({
  font: FONT,
  stroke: colour("muted"),
  grid: { stroke: colour("grid"), width: 1 },
  ticks: { show: false },
  size: 28,
  ...options,
});

/** Tick labels with just the decimals that tell them apart. */
export function percentTicks(_plot, ticks, _axis, _space, step) {
  const whole = (value) => Math.abs(value / Math.round(value) - 1) < 1e-6;
  let decimals = 0;
  while (decimals < 16 && !whole(100 * step * 10 ** decimals)) decimals++;
  return ticks.map((tick) => `${(100 * tick).toFixed(decimals)}%`);
}

export const labelWidth = (characters) => 14 + DIGIT_PX * characters;

/**
 * A chart in `figure`, and the function that gives it data. `caption(plot, index)` gives the words
 * beside its title, for the point under the cursor or for null.
 */
export function chart(figure, options, caption) {
  const box = figure.querySelector(".plot");
  const size = () => ({ width: box.clientWidth, height: box.clientHeight });
  const describe = (plot) =>
    render(figure.querySelector(".hint"), caption(plot, plot.cursor.idx ?? null));
  let plot;

  new ResizeObserver(() => box.clientWidth && plot?.setSize(size())).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot?.redraw());

  return (data) => {
    if (plot) return plot.setData(data);
    const settings = {
      ...options,
      ...size(),
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
      series: options.series.map((series) => ({ points: { show: false }, pxAlign: 0, ...series })),
      hooks: { draw: [describe, ...(options.hooks?.draw ?? [])], setCursor: [describe] },
    };
    plot = new uPlot(settings, data, box);
  };
}
