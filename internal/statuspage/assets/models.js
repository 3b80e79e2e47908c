/** @import { Frame, Model, Replica, View } from "./types.js" */
import { charts, present, series } from "./chart.js";
import { badge, h, hue, prose, workerName } from "./dom.js";
import { age, count, deviceNoun } from "./format.js";

/** The spans that the charts can show. The longest is all that the daemon keeps. */
export const spans = /** @type {const} */ ([60_000, 180_000, 600_000]);

/** @type {Record<string, Parameters<typeof badge>[0]>} */
const tones = {
  ready: "good",
  starting: "busy",
  tuning: "busy",
  draining: "busy",
  stopping: "busy",
  degraded: "warn",
  waiting: "warn",
  failed: "bad",
};

/** @param {string} state a model's or a worker's */
function stateBadge(state) {
  return badge(tones[state] ?? "idle", state);
}

/**
 * @param {View} view
 * @param {Frame} frame
 */
export function models(view, frame) {
  const picker = spans.map((span) =>
    h("button", { type: "button", "data-span": span, "aria-pressed": String(span === frame.span) }, `${span / 60_000} min`),
  );
  return h(
    "section.models",
    { "aria-labelledby": "models" },
    h(
      "div.heading",
      {},
      h("h2", { id: "models" }, "Models"),
      view.models && h("div.spans", { role: "group", "aria-label": "Time that the charts show" }, picker),
    ),
    view.models?.map((m, i) => model(m, hue(i), view, frame)) ?? h("p.card.empty", {}, prose(absence(view))),
  );
}

/** @param {View} view */
function absence(view) {
  if (view.limited) return "None of the models that this key may use is configured.";
  return "No model is configured. Add one with `launcherctl add NAME -- vllm serve MODEL`, and then run `launcherctl apply`.";
}

/**
 * @param {Model} m
 * @param {string} colour
 * @param {View} view
 * @param {Frame} frame
 */
function model(m, colour, view, frame) {
  const served = [m.gauges, ...(m.points ?? [])].some((p) => p.window || p.queued);
  const about = [m.source, m.aliases && `also ${m.aliases.join(", ")}`].filter(Boolean).join(" · ");
  return h(
    `article.card.model.${colour}`,
    {},
    h(
      "header",
      {},
      h("h3", {}, m.name),
      stateBadge(m.state),
      h("p.source", {}, about),
      served && h("p.rate", {}, h("b", {}, count(present(series.admitted, m) ?? 0)), " requests/s"),
    ),
    served && charts(m, frame),
    m.workers ? workers(m.workers, view) : h("p.resting", {}, prose(resting(m))),
    h(
      "ul.notes",
      {},
      m.warnings?.map((text) => h("li", {}, prose(text))),
    ),
  );
}

/** @param {Model} m one with no worker */
function resting(m) {
  if (m.state === "unloaded") return "It loads when a request asks for it.";
  return m.state === "stopped" ? "It is stopped until `launcherctl start`." : "It has no worker yet.";
}

/**
 * @param {Replica[]} list
 * @param {View} view
 */
function workers(list, view) {
  const cpu = view.hardware.kind === "cpu";
  const columns = [
    h("th", { scope: "col" }, "Worker"),
    h("th", { scope: "col" }, "State"),
    h("th.number.minor", { scope: "col" }, "For"),
    h("th.number", { scope: "col" }, cpu ? "On" : `${deviceNoun(view.hardware)}s`),
    h("th.number", { scope: "col" }, "In flight"),
    h("th.number.minor", { scope: "col" }, "Restarts"),
  ];
  /** @param {Replica} w */
  const rows = (w) => [
    h(
      "tr",
      {},
      h("th", { scope: "row", title: w.id }, workerName(w.id), w.pool && ` (${w.pool})`),
      h("td", {}, stateBadge(w.state)),
      h("td.number.minor", {}, w.since ? age(view.now - w.since) : "–"),
      h("td.number", {}, w.devices?.join(", ") ?? (cpu ? "CPU" : "–")),
      h("td.number", {}, count(w.in_flight)),
      h("td.number.minor", {}, String(w.restarts)),
    ),
    (w.detail || w.failure) && h("tr.why", {}, h("td", { colspan: columns.length }, why(w, view.now))),
  ];
  return h("table.workers", {}, h("thead", {}, h("tr", {}, columns)), h("tbody", {}, list.map(rows)));
}

/**
 * @param {Replica} w
 * @param {number} now
 */
function why(w, now) {
  let next = "";
  if (w.state === "failed") {
    next = w.retry_at ? ` The next try is in ${age(w.retry_at - now + 999)}.` : " It will not be tried again unasked.";
  }
  const lead = w.state === "failed" ? "Cause: " : "The last attempt failed: ";
  return [
    w.detail && h(w.blocked ? "p.blocked" : "p", {}, prose(w.detail)),
    w.failure && h("p.failure", {}, prose(`${lead}${w.failure}.${next}`)),
  ];
}
