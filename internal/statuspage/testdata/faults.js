// Evaluated in the status page, this lists what makes it hard to read: overflow, and less contrast than WCAG's 4.5.
(() => {
  const faults = new Set();
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.add(`the page is ${root.scrollWidth} pixels wide`);

  // A canvas resolves any notation of a colour, and lays translucent ones over each other.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  /** @param {string[]} colours from the back to the front */
  const luminance = (...colours) => {
    if (!canvas) throw new Error("there is no canvas");
    for (const colour of colours) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [r = 0, g = 0, b = 0] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) =>
      v <= 10 ? v / 255 / 12.92 : ((v / 255 + 0.055) / 1.055) ** 2.4,
    );
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const dark = luminance(getComputedStyle(document.body).backgroundColor) < 0.5;
  if (dark !== matchMedia("(prefers-color-scheme: dark)").matches) faults.add("the page ignores the colour scheme");

  for (const element of document.body.querySelectorAll("*")) {
    const hasText = [...element.childNodes].some((n) => n instanceof Text && n.data.trim());
    if (!hasText || !element.checkVisibility({ visibilityProperty: true })) continue;
    const name = `${element.localName}.${element.className}`;
    const card = element.closest(".tile, .chart, .card") ?? root;
    if (!element.closest(".scroll") && element.getBoundingClientRect().right > card.getBoundingClientRect().right + 1) {
      faults.add(`${name} sticks out`);
    }
    const behind = [];
    for (let e = /** @type {Element | null} */ (element); e; e = e.parentElement) {
      behind.unshift(getComputedStyle(e).backgroundColor);
    }
    const [a, b] = [luminance(...behind) + 0.05, luminance(...behind, getComputedStyle(element).color) + 0.05];
    const contrast = Math.max(a / b, b / a);
    if (contrast < 4.5) faults.add(`${name} has a contrast of ${contrast.toFixed(1)}`);
  }
  return [...faults];
})();
