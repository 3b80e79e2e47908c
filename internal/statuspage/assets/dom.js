// Elements are built from nodes and text, never from markup, so a name can be nothing but text.

/** @typedef {Node | string | false | undefined | Child[]} Child */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

const svgTags = new Set(["svg", "path", "line", "rect"]);

/**
 * Builds an element.
 * @param {string} selector its tag and classes, as in "p.note.dim"
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "", ...classes] = selector.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const name of classes) element.classList.add(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (!child) return [];
  return [typeof child === "string" ? document.createTextNode(child) : child];
}

/**
 * Gives an element new children by changing only what differs, which keeps the
 * focus, the selection and the scroll position through each second's update.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) {
      parent.appendChild(next);
    } else if (old.nodeName !== next.nodeName) {
      old.replaceWith(next);
    } else if (old instanceof Element && next instanceof Element) {
      patchAttributes(old, next);
      patch(old, ...next.childNodes);
    } else if (old.nodeValue !== next.nodeValue) {
      old.nodeValue = next.nodeValue;
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {Element} old
 * @param {Element} next
 */
function patchAttributes(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name); // "open" is the reader's choice
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

/**
 * Sets what launcherd's messages put in backticks as code.
 * @param {string} text
 * @returns {Child}
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", {}, part) : part));
}

/**
 * A state in a word and a colour, with a shape for those who do not see the colour.
 * @param {"good" | "busy" | "warn" | "bad" | "idle"} tone
 * @param {Child} text
 */
export function badge(tone, text) {
  return h(`span.badge.${tone}`, {}, text);
}

/**
 * A worker's name, which where it is too long loses the end of its model's and keeps its number.
 * @param {string} id
 */
export function workerName(id) {
  const slash = id.lastIndexOf("/");
  return h("span.worker", {}, h("span", {}, id.slice(0, slash)), id.slice(slash));
}

/**
 * The class that gives a model its colour.
 * @param {number} index the model's place in the list
 */
export function hue(index) {
  return `hue${index % 6}`;
}
