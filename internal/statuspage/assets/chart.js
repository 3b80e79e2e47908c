/** @import { Frame, Model, Point } from "./types.js" */
import { h } from "./dom.js";
import { age, clock, count, seconds } from "./format.js";

/**
 * One figure of a model's load.
 * @typedef {object} Series
 * @property {string} label
 * @property {(points: Point[]) => number | undefined} of its value over some points, if it has one
 * @property {(value: number) => string} format
 * @property {boolean} [gauge] its value is that of a moment, where a rate's is the mean of a few seconds
 */

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {Series} main
 * @property {Series} beside
 * @property {boolean} [both] the second is drawn too, on the same scale
 * @property {number} least the lowest top that the scale may have
 * @property {string} [absent] what to say while there is no value to draw
 */

const second = 1000;
const buckets = 120; // at most, across a chart
const recent = 5 * second; // that a rate is the mean of, which is no less than a slice

/**
 * @param {(p: Point) => number | undefined} value
 * @param {(p: Point) => number} weight
 * @returns {Series["of"]}
 */
function mean(value, weight = () => 1) {
  return (points) => {
    const total = points.reduce((sum, p) => sum + weight(p), 0);
    return total ? points.reduce((sum, p) => sum + weight(p) * (value(p) ?? 0), 0) / total : undefined;
  };
}

/** @param {Point} p */
const seen = (p) => (p.blind ? 0 : 1);
/** @param {Point} p */
const streams = (p) => p.streams ?? 0;
/** @param {number} n */
const rounded = (n) => count(Math.round(n));

/** @satisfies {Record<string, Series>} */
export const series = {
  inFlight: { label: "requests", of: mean((p) => p.in_flight), format: rounded, gauge: true },
  window: { label: "window", of: mean((p) => p.window), format: rounded, gauge: true },
  queued: { label: "waiting", of: mean((p) => p.queued), format: rounded, gauge: true },
  admitted: { label: "requests/s", of: mean((p) => p.admitted), format: count },
  refused: { label: "refused/s", of: mean((p) => p.refused), format: count },
  generated: { label: "generated", of: mean((p) => p.generated, seen), format: count },
  read: { label: "prompt", of: mean((p) => p.read, seen), format: count },
  firstToken: { label: "mean", of: mean((p) => p.first_token, streams), format: seconds },
  inEngine: { label: "engine", of: mean((p) => p.in_engine, streams), format: seconds },
};

/**
 * @param {Series} s
 * @param {Model} m
 */
export function present(s, { gauges, points = [] }) {
  return s.of(s.gauge ? [gauges] : points.filter((p) => p.at > gauges.at - recent));
}

/**
 * A model's four charts.
 * @param {Model} m
 * @param {Frame} frame
 */
export function charts(m, frame) {
  const points = m.points ?? [];
  const { inFlight, window, queued, refused, generated, read, firstToken, inEngine } = series;
  const onlyReads = points.some((p) => p.read) && !points.some((p) => p.generated); // as an embedding model does
  const [main, beside] = onlyReads ? [read, generated] : [generated, read];
  /** @type {Chart[]} */
  const all = [
    { title: "In flight", main: inFlight, beside: window, both: true, least: 4 },
    { title: "Queue", main: queued, beside: refused, least: 4 },
    { title: "Tokens a second", main, beside, least: 10, absent: "The engines give no metrics" },
    { title: "First token", main: firstToken, beside: inEngine, both: true, least: 0.01, absent: "No streamed requests" },
  ];
  const slices = slice(points, frame);
  return h(
    "div.charts",
    {},
    all.map((c) => chart(c, m, slices, frame)),
  );
}

/**
 * One step across a chart.
 * @typedef {object} Slice
 * @property {number} x from 0 to 100
 * @property {number} at
 * @property {Point[]} points
 * @property {Point[]} lately those and a few before, which steady a rate
 */

/**
 * @param {Series} s
 * @param {Slice} slice
 */
function valueAt(s, slice) {
  return s.of(s.gauge ? slice.points : slice.lately);
}

/**
 * Slices keep to the clock and not to the chart, so that a line only slides as time goes on.
 * @param {Point[]} points
 * @param {Frame} frame
 * @returns {Slice[]}
 */
function slice(points, { now, span }) {
  const shown = points.filter((p) => p.at >= now - span);
  const width = Math.max(span / buckets, 1);
  const end = Math.max(shown.at(-1)?.at ?? 0, now - 2 * second); // the last point is up to a second old
  return [...Map.groupBy(shown, (p) => Math.floor(p.at / width)).values()].map((members) => {
    const at = members.at(-1)?.at ?? now;
    return { x: 100 - (100 * (end - at)) / span, at, points: members, lately: points.filter((p) => p.at <= at && p.at > at - recent) };
  });
}

/**
 * @param {Chart} c
 * @param {Model} m
 * @param {Slice[]} slices
 * @param {Frame} frame
 */
function chart(c, m, slices, frame) {
  const drawn = c.both ? [c.main, c.beside] : [c.main];
  const values = drawn.flatMap((s) => slices.flatMap((slice) => valueAt(s, slice) ?? []));
  const top = ceiling(Math.max(c.least, ...values));
  const [main = [], beside = []] = drawn.map((s) => runs(s, slices, top, frame.span));

  const pointer = frame.cursor === undefined ? undefined : 100 * frame.cursor;
  const under = pointer === undefined ? undefined : nearest(slices, pointer);
  /** @param {Series} s */
  const figure = (s) => {
    const value = under ? valueAt(s, under) : present(s, m);
    return value === undefined ? "–" : s.format(value);
  };
  const label = `${c.title} over the last ${age(frame.span)}: at most ${c.main.format(Math.max(0, ...values))}`;
  return h(
    "figure.chart",
    {},
    h(
      "figcaption",
      {},
      h("span.title", {}, c.title),
      h("span.now", {}, h("b", {}, figure(c.main)), " ", c.main.label),
      h(c.both ? "span.beside.keyed" : "span.beside", {}, c.beside.label, " ", h("b", {}, figure(c.beside))),
    ),
    h(
      "div.plot",
      {},
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
        h("path.grid", { d: "M0,0H100M0,50H100M0,100H100" }),
        h("path.area", { d: main.map(area).join("") }),
        h("path.second", { d: beside.map(line).join("") }),
        h("path.line", { d: main.map(line).join("") }),
        under && h("path.cursor", { d: `M${under.x},0V100` }),
      ),
      slices.length > 0 && values.length === 0 && h("span.absent", {}, c.absent),
    ),
    h(
      "div.axis",
      { "aria-hidden": "true" },
      h("span", {}, values.length > 0 && `0 – ${c.main.format(top)}`),
      h("span", {}, under && clock(under.at, frame.now)),
    ),
  );
}

/**
 * @param {Slice[]} slices
 * @param {number} x
 */
function nearest(slices, x) {
  return slices.filter((s) => Math.abs(s.x - x) < 5).sort((a, b) => Math.abs(a.x - x) - Math.abs(b.x - x))[0];
}

/**
 * The next round number up.
 * @param {number} n
 */
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= n) ?? 10);
}

/** @typedef {[x: string, y: string][]} Run */

/**
 * Where a series is drawn. A gap stays a gap, so that what was not measured does not pass for zero.
 * @param {Series} s
 * @param {Slice[]} slices
 * @param {number} top
 * @param {number} span
 */
function runs(s, slices, top, span) {
  /** @type {Run[]} */
  const all = [];
  let last = -Infinity;
  for (const slice of slices) {
    const { x, at } = slice;
    const value = valueAt(s, slice);
    if (value === undefined) continue;
    if (at - last > span / buckets + 3 * second) all.push([]);
    all.at(-1)?.push([x.toFixed(2), (100 - (100 * value) / top).toFixed(1)]);
    last = at;
  }
  return all;
}

/**
 * Its last step has no length, which makes a lone point a dot.
 * @param {Run} run
 */
function line(run) {
  return `M${run.join("L")}h0`;
}

/** @param {Run} run */
function area(run) {
  return `${line(run)}V100H${run[0]?.[0]}Z`;
}
