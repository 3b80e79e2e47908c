/** @import { Device, Group, View } from "./types.js" */
import { badge, h, hue, prose, workerName } from "./dom.js";
import { deviceNoun, gibibytes } from "./format.js";

/** @type {Record<string, string>} */
const paths = {
  PIX: "one PCIe switch",
  PXB: "PCIe switches",
  PHB: "PCIe, one host bridge",
  NODE: "PCIe, one NUMA node",
  SYS: "PCIe, across NUMA nodes",
};

const holds = /** @type {const} */ ({
  quarantine: ["bad", "quarantined"],
  cordon: ["warn", "cordoned"],
  lease: ["busy", "Slurm job"],
  held: ["idle", "held"],
});

/** @param {View} view */
export function allDevices(view) {
  return (view.hardware.groups ?? []).flatMap((g) => g.devices).sort((a, b) => a.index - b.index);
}

/** @param {View} view */
export function devices(view) {
  const { hardware } = view;
  const all = allDevices(view);
  const names = [...Map.groupBy(all, (d) => d.name ?? deviceNoun(hardware))].map(([name, l]) => `${l.length} × ${name}`);
  const about = [
    ...names,
    hardware.driver && `driver ${hardware.driver}`,
    hardware.cuda && `CUDA ${hardware.cuda}`,
    hardware.saved && "from a saved topology",
  ];
  const notes = all.flatMap((d) =>
    [...(d.reason ? [`is ${d.reason}`] : []), ...(d.warnings ?? [])].map((text) =>
      h("li", {}, prose(`${deviceNoun(hardware)} ${d.index} ${text}`)),
    ),
  );
  return h(
    "section.devices",
    { "aria-labelledby": "devices" },
    h("div.heading", {}, h("h2", { id: "devices" }, "Devices"), h("p", {}, about.filter(Boolean).join(" · "))),
    all.length === 0
      ? h("p.card.empty", {}, absence(view))
      : h(
          "div.card",
          {},
          h(
            "div.groups",
            {},
            hardware.groups?.map((g) => group(g, view)),
          ),
          h("ul.notes", {}, notes),
          all.some((d) => d.links && Object.keys(d.links).length > 0) && matrix(all),
        ),
  );
}

/** @param {View} view */
function absence({ hardware, limited }) {
  if (hardware.kind === "cpu") return "This node has no GPU or TPU to use, so workers run on the CPU.";
  if (hardware.kind && limited) return "This key's models are on no device.";
  return "The devices have not been read yet.";
}

/**
 * @param {Group} g
 * @param {View} view
 */
function group(g, view) {
  const links = g.links ?? [];
  const nvlinks = links.filter((link) => link.startsWith("NV"));
  const path = paths[links.at(-1) ?? ""];
  let label = path;
  if (nvlinks.length > 0) label = path ? "NVLink between some pairs" : "NVLink";
  return h(
    `div.group.of${Math.min(g.devices.length, 8)}`,
    {},
    h(
      "ul.tiles",
      { "aria-label": label },
      g.devices.map((d) => tile(d, view)),
    ),
    label && h(nvlinks.length > 0 ? "p.bus.nvlink" : "p.bus", {}, h("span", {}, [label, ...links].join(" · "))),
  );
}

/**
 * @param {Device} d
 * @param {View} view
 */
function tile(d, view) {
  const tenants = (view.models ?? []).flatMap((m, i) =>
    (m.workers ?? [])
      .filter((w) => w.devices?.includes(d.index))
      .map((w) => h(`span.tenant.${hue(i)}`, { title: `${w.id} is ${w.state}`, "data-state": w.state }, workerName(w.id))),
  );
  const [tone, word] = d.hold ? holds[d.hold] : d.warnings ? /** @type {const} */ (["warn", "warning"]) : [];
  const used = d.used === undefined ? "" : `${gibibytes(d.used)} / `;
  return h(
    "li.tile",
    { "data-tone": tone },
    h(
      "div.which",
      {},
      h("b", { title: d.name }, `${deviceNoun(view.hardware)} ${d.index}`),
      d.numa >= 0 && h("span", {}, `NUMA ${d.numa}`),
    ),
    d.memory !== undefined && h("span.memory", {}, `${used}${gibibytes(d.memory)} GiB`),
    d.memory !== undefined && d.used !== undefined && bar(d.used / d.memory),
    readings(d),
    tenants,
    tone ? badge(tone, word) : tenants.length === 0 && h("span.free", {}, "no worker"),
  );
}

/** @param {Device} d */
function readings({ busy, celsius, watts }) {
  const all = [
    busy !== undefined && h("span", { title: "Utilization" }, `${Math.round(100 * busy)}%`),
    celsius !== undefined && h("span", {}, `${Math.round(celsius)}°C`),
    watts !== undefined && h("span", {}, `${Math.round(watts)} W`),
  ];
  return all.some(Boolean) && h("div.readings", {}, all);
}

/** @param {number} share */
function bar(share) {
  return h("svg.bar", { "aria-hidden": "true" }, h("rect", { width: `${(100 * share).toFixed(1)}%`, height: "100%" }));
}

/** @param {Device[]} all */
function matrix(all) {
  /** @param {Device} d */
  const row = (d) =>
    all.map((peer) => {
      const link = d.links?.[peer.index];
      return h(link?.startsWith("NV") ? "td.nvlink" : "td", { title: paths[link ?? ""] }, link ?? "·");
    });
  const header = all.map((d) => h("th", { scope: "col" }, String(d.index)));
  const rows = all.map((d) => h("tr", {}, h("th", { scope: "row" }, String(d.index)), row(d)));
  return h(
    "details",
    {},
    h("summary", {}, "Every link"),
    h("div.scroll", { tabindex: 0 }, h("table.matrix", {}, h("thead", {}, h("tr", {}, h("td"), header)), h("tbody", {}, rows))),
  );
}
