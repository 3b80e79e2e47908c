const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const small = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} n */
export function count(n) {
  if (n >= 10_000) return compact.format(n).replace("K", "k");
  return (n < 10 ? small : whole).format(n);
}

/** @param {number} s */
export function seconds(s) {
  return s < 0.9995 ? `${count(s * 1000)} ms` : `${count(s)} s`;
}

/** @param {number} bytes */
export function gibibytes(bytes) {
  return whole.format(bytes / 2 ** 30);
}

/**
 * A length of time, in the one unit that suits it.
 * @param {number} ms
 */
export function age(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 120) return `${s} s`;
  if (s < 7200) return `${Math.floor(s / 60)} min`;
  if (s < 172_800) return `${Math.floor(s / 3600)} h`;
  return `${Math.floor(s / 86_400)} days`;
}

/**
 * A time of day in the reader's zone, with its date unless that is today's.
 * @param {number} at
 * @param {number} now
 */
export function clock(at, now) {
  const date = new Date(at);
  const time = date.toLocaleTimeString("en", { hourCycle: "h23" });
  if (date.toDateString() === new Date(now).toDateString()) return time;
  return `${date.toLocaleDateString("en", { month: "short", day: "numeric" })}, ${time}`;
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function plural(n, noun) {
  return `${n} ${noun}${n === 1 ? "" : "s"}`;
}

/**
 * What one of the node's devices is called.
 * @param {import("./types.js").Hardware} hardware
 */
export function deviceNoun(hardware) {
  return hardware.kind === "tpu" ? "chip" : "GPU";
}
