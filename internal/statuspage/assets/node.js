/** @import { Frame, NodeEvent, View } from "./types.js" */
import { present, series } from "./chart.js";
import { allDevices, devices } from "./devices.js";
import { h, prose } from "./dom.js";
import { clock, count, deviceNoun, plural } from "./format.js";
import { models } from "./models.js";

/**
 * All of the page below its header.
 * @param {View} view
 * @param {Frame} frame
 */
export function node(view, frame) {
  const notices = view.notices?.map((text) => h("li", {}, prose(text)));
  return [h("div.primary", {}, h("ul.notices", {}, notices), totals(view), devices(view), models(view, frame)), events(view)];
}

/**
 * The node in a phrase, the worst first.
 * @param {View} view
 * @returns {{tone: "good" | "busy" | "warn" | "bad" | "idle", text: string}}
 */
export function verdict(view) {
  const all = view.models ?? [];
  /** @param {string} state */
  const are = (state) => all.filter((m) => m.state === state).length;
  /** @type {[number, string, string, "bad" | "warn" | "busy"][]} */
  const findings = [
    [are("failed"), "model", "failed", "bad"],
    [allDevices(view).filter((d) => d.hold === "quarantine").length, deviceNoun(view.hardware), "quarantined", "bad"],
    [are("degraded"), "model", "degraded", "warn"],
    [are("waiting"), "model", "waiting", "warn"],
    [are("starting"), "model", "starting", "busy"],
    [are("tuning"), "model", "being tuned", "busy"],
  ];
  const found = findings.filter(([n]) => n > 0);
  if (found[0]) {
    return { tone: found[0][3], text: found.map(([n, noun, what]) => `${plural(n, noun)} ${what}`).join(", ") };
  }
  if (all.length === 0) return { tone: "idle", text: "No models" };
  const ready = are("ready");
  const text = ready === all.length ? `${plural(ready, "model")} ready` : `${ready} of ${plural(all.length, "model")} ready`;
  return { tone: ready > 0 ? "good" : "idle", text };
}

/** @param {View} view */
function totals(view) {
  const all = view.models ?? [];
  const workers = all.flatMap((m) => m.workers ?? []);
  /** @param {import("./chart.js").Series} s */
  const sum = (s) => count(all.reduce((total, m) => total + (present(s, m) ?? 0), 0));
  const figures = [
    ["Workers ready", `${workers.filter((w) => w.state === "ready").length} of ${workers.length}`],
    ["Requests a second", sum(series.admitted)],
    ["In flight", sum(series.inFlight)],
    ["Queued", sum(series.queued)],
    ["Generated tokens/s", sum(series.generated)],
    ["Prompt tokens/s", sum(series.read)],
  ];
  return h(
    "dl.card.totals",
    { hidden: all.length === 0 && "" },
    figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {View} view */
function events(view) {
  /** @param {NodeEvent} e */
  const entry = (e) =>
    h(
      e.trouble ? "li.trouble" : "li",
      {},
      h("time", { datetime: new Date(e.at).toISOString() }, clock(e.at, view.now)),
      h("span.kind", {}, e.kind),
      h("p", {}, prose(e.text)),
    );
  return h(
    "section.events",
    { "aria-labelledby": "events" },
    h("div.heading", {}, h("h2", { id: "events" }, "Recent events")),
    view.events
      ? h("ol.card", { tabindex: 0, "aria-labelledby": "events" }, view.events.map(entry))
      : h("p.card.empty", {}, "Nothing has happened yet."),
  );
}
