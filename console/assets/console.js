// @ts-check
// Conveniences only: every page works without this script.
"use strict";

const refreshMilliseconds = 3000;

/** @type {(selector: string) => HTMLInputElement[]} */
const all = (selector) => Array.from(document.querySelectorAll(selector));

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !document.activeElement?.matches("input:not([type=checkbox])")) {
    event.preventDefault();
    all("#find")[0].focus();
  }
});

/** @returns {void} */
function showSelection() {
  const boxes = all("input[name=handle]");
  for (const button of all("[data-needs-selection]")) button.disabled = !boxes.some((box) => box.checked);
  for (const box of all("[data-select-all]")) {
    box.hidden = false;
    box.checked = boxes.every((other) => other.checked);
  }
}

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.matches("[data-select-all]")) {
    for (const box of all("input[name=handle]")) box.checked = target.checked;
  }
  showSelection();
});

// A double click must not replay twice.
document.addEventListener("submit", () => all("form[method=post] button").forEach((button) => (button.disabled = true)));
window.addEventListener("pageshow", () => {
  all("form[method=post] button").forEach((button) => (button.disabled = false));
  showSelection();
});

// A notice is shown once, and is not part of an address to pass on.
const address = new URL(location.href);
if (address.searchParams.has("did")) {
  address.searchParams.delete("did");
  address.searchParams.delete("count");
  history.replaceState(null, "", address);
}

/**
 * Puts a fresh page in place of the one shown, and keeps the focus and the scrolling.
 * @param {Element} fresh
 * @returns {void}
 */
function replacePage(fresh) {
  const stops = () => all("#page :is(a, [tabindex])");
  /** @type {(element: Element | null) => HTMLElement[]} */
  const twins = (element) => stops().filter((stop) => stop.getAttribute("href") === element?.getAttribute("href"));
  const focused = document.activeElement;
  const place = twins(focused).findIndex((twin) => twin === focused);
  const scrolled = all("#page [tabindex]").map((box) => [box.scrollLeft, box.scrollTop]);
  all("#page")[0].replaceWith(fresh);
  all("#page [tabindex]").forEach((box, i) => box.scrollTo(scrolled[i]?.[0] ?? 0, scrolled[i]?.[1] ?? 0));
  twins(focused)[place]?.focus({ preventScroll: true });
}

/** @returns {Promise<void>} */
async function refresh() {
  const wanted = () => all("#live input")[0].checked && !document.hidden && !getSelection()?.toString() && !all("#page :active").length;
  const start = performance.now();
  if (wanted()) {
    const response = await fetch(location.href).catch(() => null);
    const html = response?.ok ? await response.text().catch(() => "") : "";
    const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("page");
    all("#stale")[0].hidden = fresh !== null;
    if (fresh && wanted()) replacePage(fresh);
  }
  // A database that is slow already gets a tenth of its time taken, at most.
  keepLive(Math.max(refreshMilliseconds, 10 * (performance.now() - start)));
}

/**
 * @param {number} delay
 * @returns {void}
 */
function keepLive(delay) {
  const live = all("#page[data-live]").length > 0;
  all("#live")[0].hidden = !live;
  if (live) setTimeout(refresh, delay);
}

keepLive(refreshMilliseconds);
