// The densities of a rate or of a bandit's arms, each with its 95% interval shaded.

import { density, grid, peak } from "./beta.js";
import { axis, chart, colour, labelWidth, percentTicks } from "./chart.js";
import { byId } from "./dom.js";
import { percent } from "./format.js";

/** How many curves there are colours for. */
export const SLOTS = 6;

const TOP = 1.08;
// Tails below this are left out, or the last arm's would paint over the whole axis.
const FAINTEST = 0.001;
const figure = byId("density");
const slots = [...Array(SLOTS).keys()];
let shown = [];

function caption(plot, index) {
  const [rates] = plot.data;
  if (rates[index] === undefined) {
    return shown.length > 1 ? "Drawn to one height; 95% intervals shaded" : "95% interval shaded";
  }
  const rate = percent(rates[index], (rates.at(-1) - rates[0]) / 10);
  if (shown.length > 1) return rate;
  return `Density ${Number(density(shown[0])(rates[index]).toPrecision(3))} at ${rate}`;
}

const draw = chart(
  figure,
  {
    padding: [6, 24, 0, 24],
    scales: { x: { time: false }, y: { range: [0, TOP] } },
    axes: [
      axis({
        values: percentTicks,
        border: { show: true, stroke: colour("line"), width: 1 },
        space: (_plot, _axis, from, to) => 16 + labelWidth(percent(to, to - from).length),
      }),
      { show: false },
    ],
    series: [
      {},
      ...slots.flatMap((slot) => [
        { fill: colour(`series-${slot}`, "30"), width: 0 },
        { stroke: colour(`series-${slot}`), width: 2 },
      ]),
    ],
  },
  caption,
);

/** Draw each posterior in the colour of its place in the list, which may have gaps. */
export function showDensities(posteriors) {
  shown = posteriors.filter(Boolean);
  figure.hidden = !shown.length;
  if (figure.hidden) return;
  // Each curve brings its own points, or a narrow one would fall between those of a wide one.
  const points = shown.flatMap((posterior) => [...grid(posterior), ...posterior.interval]);
  const rates = [...new Set(points)].sort((a, b) => a - b);
  const curves = slots.flatMap((slot) => {
    const posterior = posteriors[slot];
    if (!posterior) return [rates.map(() => null), rates.map(() => null)];
    const [at, height, [lower, upper]] = [density(posterior), peak(posterior), posterior.interval];
    const curve = rates.map((rate) => Math.min(at(rate) / height, 2 * TOP));
    return [
      curve.map((value, i) => (rates[i] >= lower && rates[i] <= upper ? value : null)),
      curve.map((value) => (value < FAINTEST ? null : value)),
    ];
  });
  draw([rates, ...curves]);
}
