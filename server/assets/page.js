// What both pages use. Text from the server only ever goes into text nodes.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {Node} node */
function hasSelection(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

/**
 * Replaces the descendants that differ. One with selected text stays as it is until it is deselected.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function setChildren(parent, children) {
  const old = [...parent.childNodes];
  // In a list that shifts, a kept child would be shown twice.
  if (parent.matches("tbody, ol, ul") && hasSelection(parent)) return;
  for (const [index, child] of children.entries()) {
    const current = old[index];
    if (!current) parent.append(child);
    else if (current instanceof Element && current.cloneNode().isEqualNode(child.cloneNode()))
      setChildren(current, [...child.childNodes]);
    else if (!current.isEqualNode(child) && !hasSelection(current)) current.replaceWith(child);
  }
  for (const child of old.slice(children.length)) if (!hasSelection(child)) child.remove();
}

/** @type {(element: Element, text: string) => void} */
export const setText = (element, text) => setChildren(element, [new Text(text)]);

/**
 * A line through values, with a gap for each that is unknown.
 * @param {(number | undefined)[]} values
 */
export function sparkline(values) {
  const known = values.filter((value) => value !== undefined);
  const high = Math.max(1, ...known);
  // Small wobbles should look small.
  const low = Math.min(high * 0.8, ...known);
  const steps = values.map((value, at) => {
    if (value === undefined) return "";
    const [x, y] = [(100 * at) / Math.max(1, values.length - 1), 26 - (24 * (value - low)) / (high - low)];
    return `${values[at - 1] === undefined ? "M" : "L"}${x.toFixed(1)} ${y.toFixed(1)}h0`;
  });
  const box = { class: "spark", viewBox: "0 0 100 28", preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", box, svg("path", { d: steps.join("") }));
}

/** @param {number} number */
export const count = (number) => Math.round(number).toLocaleString();

/** @param {number} number */
export const signed = (number) => (number < 0 ? "−" : "+") + count(Math.abs(number));

/** @param {number} number */
export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return `${(number / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/**
 * Shows how things stand, in the header and, if there is something to explain, in a banner.
 * @param {string} state
 */
export function showState(state, notice = "") {
  // A screen reader would say it again each time.
  if (byId("state").textContent !== state) byId("state").textContent = state;
  setText(byId("notice"), notice);
  document.body.dataset.state = state;
  byId("notice").hidden = !notice;
}

const TOKEN = "tidewheel-token";

/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

/** @param {string} path */
export function call(path, method = "GET", timeoutMillis = 5000) {
  const token = path.startsWith("admin/") && sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` } : undefined;
  return fetch(path, { method, headers, cache: "no-store", signal: AbortSignal.timeout(timeoutMillis) });
}

/**
 * Does something now, and a second after each time that it is done.
 * @param {() => Promise<void>} work
 */
export async function poll(work) {
  for (;;) {
    await work();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
