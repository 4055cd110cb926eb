// A rate over event time, with its credible band and a mark for each alert.

import { axis, chart, colour, labelWidth, percentTicks } from "./chart.js";
import { byId } from "./dom.js";
import { clock, day, estimate, moment, plural } from "./format.js";
import { wording } from "./wording.js";

const DAY = 86_400;
const NEAR_PX = 6;
const figure = byId("course");
const seconds = ({ time }) => Date.parse(time) / 1000;
let points = [];
let marks = [];

function timeTicks(_plot, ticks, _axis, _space, step) {
  return ticks.map((tick) => {
    const date = new Date(1000 * tick);
    if (step >= DAY) return day(date);
    if (step < 1) return date.getMilliseconds() ? "" : clock(date);
    return step < 60 ? clock(date) : clock(date).slice(0, 5);
  });
}

/** A young key's band spans nearly everything, so its first trials may run off the chart. */
function rateRange() {
  const settled = points.filter(({ n }) => n >= points.at(-1).n / 20);
  const ends = settled.flatMap(({ probability, interval }) => [probability, ...interval]);
  const [lower, upper] = [Math.min(...ends), Math.max(...ends)];
  const margin = Math.max((upper - lower) / 10, 1e-12);
  return [Math.max(lower - margin, 0), Math.min(upper + margin, 1)];
}

function drawMarks(plot) {
  const { ctx, bbox } = plot;
  const px = devicePixelRatio;
  ctx.save();
  ctx.lineWidth = px;
  ctx.setLineDash([4 * px, 3 * px]);
  for (const alert of marks) {
    const x = plot.valToPos(seconds(alert), "x", true);
    ctx.strokeStyle = ctx.fillStyle = colour(wording(alert).tone)();
    ctx.stroke(new Path2D(`M${x} ${bbox.top} v${bbox.height}`));
    ctx.fill(new Path2D(`M${x} ${bbox.top} l${-5 * px} ${-8 * px} h${10 * px} z`));
  }
  ctx.restore();
}

function caption(plot, index) {
  const point = points[index];
  if (!point)
    return `Mean and 95% band${marks.length ? `; ▼ ${plural(marks.length, "alert")}` : ""}`;
  const alert = marks.find(
    (mark) => Math.abs(plot.valToPos(seconds(mark), "x") - plot.cursor.left) < NEAR_PX,
  );
  if (alert) return `${moment(alert.time)} · ${wording(alert).title}`;
  const { mean, interval } = estimate(point);
  return `${moment(point.time)} · ${mean} (${interval})`;
}

const draw = chart(
  figure,
  {
    padding: [12, 26, 0, 0],
    scales: { y: { range: rateRange } },
    axes: [
      axis({ values: timeTicks, space: 90, grid: { show: false } }),
      axis({
        values: percentTicks,
        space: 36,
        size: (_plot, labels) => labelWidth(labels?.at(-1)?.length ?? 4),
      }),
    ],
    series: [{}, { width: 0 }, { width: 0 }, { stroke: colour("series-0"), width: 2 }],
    bands: [{ series: [1, 2], fill: colour("series-0", "30") }],
    hooks: { draw: [drawMarks] },
  },
  caption,
);

/** With no course the figure is hidden. */
export function showCourse(course, alerts) {
  figure.hidden = !course;
  const drawable = course?.length > 1;
  figure.classList.toggle("waiting", !drawable);
  if (!drawable) return;
  points = course;
  const times = points.map(seconds);
  marks = alerts.filter((alert) => seconds(alert) >= times[0] && seconds(alert) <= times.at(-1));
  draw([
    times,
    points.map(({ interval }) => interval[1]),
    points.map(({ interval }) => interval[0]),
    points.map(({ probability }) => probability),
  ]);
}
