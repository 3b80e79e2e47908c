// Asks the daemon for its view each second, and draws it. This file has all of the page's state.

/** @import { View } from "./types.js" */
import { badge, patch } from "./dom.js";
import { clock } from "./format.js";
import { spans } from "./models.js";
import { node, verdict } from "./node.js";

const every = 1000;
const everyHidden = 15_000; // which keeps the tab's title true
const patience = 8000;
const overlap = 3000; // of points that are asked for again, since one may be stored a moment after its time
const keyItem = `launcherd key for ${location.pathname}`; // one proxy may have several nodes behind it

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const keyInput = /** @type {HTMLInputElement} */ (element("key"));

/** @type {View | undefined} */
let view;
/** @type {string | undefined} why the last request failed */
let outage;
/** @type {number | undefined} */
let chosenSpan;
/** @type {number | undefined} */
let cursor;
let locked = false;
let key = storage()?.getItem(keyItem) ?? "";
let polling = new AbortController();

/** A browser that blocks cookies refuses storage too, and then the key lasts until a reload. */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}

/** Polls from now on, in place of any polling before. */
async function poll() {
  polling.abort();
  polling = new AbortController();
  const { signal } = polling;
  while (!signal.aborted && !locked) {
    const rest = new Promise((resolve) => setTimeout(resolve, document.hidden ? everyHidden : every));
    try {
      await refresh(AbortSignal.any([signal, AbortSignal.timeout(patience)]));
      outage = undefined;
    } catch (error) {
      if (signal.aborted) return;
      outage = error instanceof RangeError ? error.message : "it does not answer";
    }
    draw();
    await rest;
  }
}

/** @param {AbortSignal} signal */
async function refresh(signal) {
  const after = view ? view.now - overlap : 0;
  // Not Authorization, which a reverse proxy may need for a login of its own.
  const reply = await fetch(`data.json?after=${after}`, { signal, headers: key ? { "X-Api-Key": key } : {} });
  if (reply.status === 401) return lock(key ? "This node does not know that key." : "");
  if (!reply.ok) throw new RangeError(`the answer is a ${reply.status}`);

  const next = /** @type {View} */ (await reply.json());
  if (view && view.version !== next.version) location.reload(); // for the new version's scripts
  const oldest = next.now - Math.max(...spans);
  for (const m of next.models ?? []) {
    const had = view?.models?.find((old) => old.name === m.name)?.points ?? [];
    const fresh = m.points ?? [];
    const until = fresh[0]?.at ?? Infinity;
    m.points = [...had.filter((p) => p.at < until), ...fresh].filter((p) => p.at >= oldest && p.at <= next.now + every);
  }
  view = next;
  if (key) storage()?.setItem(keyItem, key);
}

/**
 * Forgets the key and all that it has shown, and asks for another.
 * @param {string} refusal
 */
function lock(refusal) {
  polling.abort();
  [locked, key, view, outage] = [true, "", undefined, undefined];
  storage()?.removeItem(keyItem);
  patch(element("refusal"), refusal);
  draw();
  keyInput.focus();
}

function draw() {
  element("lock").hidden = !locked;
  element("forget").hidden = !key || !view;
  element("outage").hidden = !outage;
  element("node").classList.toggle("stale", Boolean(outage));
  const since = view ? ` What is below is from ${clock(view.now, Date.now())}.` : "";
  patch(element("outage"), outage && `launcherd cannot be reached: ${outage}.${since} This page goes on trying.`);

  const state = outage ? { tone: /** @type {const} */ ("bad"), text: "Unreachable" } : view && verdict(view);
  patch(element("verdict"), state && badge(state.tone, state.text));
  document.title = [state?.text, `launcherd on ${location.hostname}`].filter(Boolean).join(" · ");
  const about = view && [view.limited && "only this key's models", location.host, `version ${view.version}`];
  patch(element("about"), about?.filter(Boolean).join(" · "));
  patch(element("node"), view && node(view, { now: view.now, span: chosenSpan ?? fittingSpan(view), cursor }));
}

/**
 * The longest span that the points half fill, so that a daemon that has just started has a line to show.
 * @param {View} v
 */
function fittingSpan(v) {
  const known = v.now - Math.min(v.now, ...(v.models ?? []).map((m) => m.points?.[0]?.at ?? v.now));
  return spans.findLast((span) => known >= span / 2) ?? spans[0];
}

element("lock").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = keyInput.value.trim();
  keyInput.value = "";
  if (!/^[ -~]+$/.test(typed)) return lock("That is not a key: it is empty, or has a character that no header can carry.");
  [locked, key] = [false, typed];
  poll();
});

element("forget").addEventListener("click", () => lock(""));

element("node").addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.span) {
    chosenSpan = Number(target.dataset.span);
    draw();
  }
});

for (const type of /** @type {const} */ (["pointermove", "pointerleave"])) {
  element("node").addEventListener(type, ({ target, clientX }) => {
    const box = target instanceof Element ? target.closest(".plot")?.getBoundingClientRect() : undefined;
    const next = box && (clientX - box.left) / box.width;
    if (next !== cursor) {
      cursor = next;
      draw();
    }
  });
}

document.addEventListener("visibilitychange", poll);
poll();
