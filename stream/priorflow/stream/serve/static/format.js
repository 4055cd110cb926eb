// Numbers and times as people read them.

const NONE = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value) => (value == null ? NONE : Math.round(value).toLocaleString("en"));
export const short = (value) => (value == null ? NONE : compact.format(value));
export const plural = (value, one, many = `${one}s`) =>
  `${count(value)} ${value === 1 ? one : many}`;

/** A rate, with the decimals that give `scale` two digits: 1e-6 and 1 − 1e-6 stay readable. */
export function percent(rate, scale = Math.min(rate, 1 - rate)) {
  if (rate == null) return NONE;
  const decimals = scale > 0 ? 1 - Math.floor(Math.log10(100 * scale)) : 1;
  return `${(100 * rate).toFixed(Math.min(Math.max(decimals, 1), 12))}%`;
}

/** A posterior's mean, observed rate and interval, as precise as the interval's width warrants. */
export function estimate({ probability, ml, interval: [lower, upper] }) {
  const scale = Math.min(upper - lower, probability, 1 - probability);
  return {
    mean: percent(probability, scale),
    observed: percent(ml, scale),
    interval: `${percent(lower, scale)} – ${percent(upper, scale)}`,
  };
}

/** A probability whose far digits mean nothing. */
export function chance(value) {
  if (value < 0.001) return "<0.1%";
  if (value > 0.999) return ">99.9%";
  return percent(value, 1);
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export const clock = (date) => date.toLocaleTimeString("en-GB");
export const day = (date) => date.toLocaleDateString("en-GB", { dateStyle: "medium" });

/** In the browser's time zone, with the date unless that is today. */
export function moment(time) {
  if (time == null) return NONE;
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? clock(date) : `${day(date)}, ${clock(date)}`;
}
