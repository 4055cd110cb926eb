// The density of a Beta distribution, and where to sample it for a chart.

const STEPS = 160;

/** What Stirling's formula leaves out of log Γ(z). */
function remainder(z) {
  if (z < 15) return remainder(z + 1) + (z + 0.5) * Math.log1p(1 / z) - 1;
  const s = 1 / (z * z);
  return (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680))) / z;
}

/** log(value / centre), from `gap` = value − centre where that is the more precise. */
const logRatio = (value, centre, gap) =>
  Math.abs(gap) < centre / 2 ? Math.log1p(gap / centre) : Math.log(value / centre);

/**
 * The density as a function. It is taken in logs and about the mean, since with large counts the
 * textbook's log Γ terms are huge and all but cancel.
 */
export function density({ alpha, beta }) {
  const total = alpha + beta;
  const [mean, rest] = [alpha / total, beta / total];
  const scale =
    0.5 * Math.log((alpha * rest) / (2 * Math.PI)) +
    remainder(total) -
    remainder(alpha) -
    remainder(beta);
  const edge = (near, far) => (near < 1 ? Infinity : near > 1 ? 0 : far);
  return (x) => {
    if (x <= 0) return edge(alpha, beta);
    if (x >= 1) return edge(beta, alpha);
    const shape = alpha * logRatio(x, mean, x - mean) + beta * logRatio(1 - x, rest, mean - x);
    return Math.exp(scale + shape - Math.log(x) - Math.log1p(-x));
  };
}

/** Evenly spaced rates that cover a posterior's interval, its mean and its tails. */
export function grid({ probability, interval }) {
  const [lower, upper] = [Math.min(interval[0], probability), Math.max(interval[1], probability)];
  const margin = Math.max((upper - lower) / 2, 1e-12);
  const [from, to] = [Math.max(lower - margin, 0), Math.min(upper + margin, 1)];
  return Array.from({ length: STEPS + 1 }, (_, step) => from + (to - from) * (step / STEPS));
}

/** The height to draw a density to. One with a pole at 0 or 1 is cut off just short of it. */
export function peak(posterior) {
  const inner = grid(posterior).slice(
    posterior.alpha < 1 ? 2 : 0,
    posterior.beta < 1 ? -2 : undefined,
  );
  return Math.max(...inner.map(density(posterior)));
}
