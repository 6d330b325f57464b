// Small pieces of a page. Strings only ever become text nodes.

import { percent } from "./format.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is the class.
 * @param {(Child | Child[])[]} children
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...present(children.flat()));
  return element;
}

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Replaces only the children that differ, so that a refresh leaves the selection and the keyboard's place alone.
 * @param {Element} parent @param {Child[]} children
 */
export function fill(parent, children) {
  const controls = () => [...parent.querySelectorAll("a, button")];
  const owner = (/** @type {Element | null} */ control) => control?.closest("[data-key]")?.getAttribute("data-key");
  const focused = document.activeElement;
  const [key, place] = [
    owner(focused),
    controls()
      .filter((it) => owner(it) === owner(focused))
      .findIndex((it) => it === focused),
  ];

  const nodes = present(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild?.remove();

  const successor = controls().filter((it) => owner(it) === key)[place];
  if (successor instanceof HTMLElement && !focused?.isConnected) successor.focus({ preventScroll: true });
}

/** @typedef {{title: string, about?: string, full?: boolean, tools?: Child[]}} Heading */

/** @param {Heading} heading @param {Child[]} body */
export function card({ title, about, full, tools = [] }, ...body) {
  const header = el("header", {}, el("div", {}, el("h2", {}, title), about && el("p", {}, about)), tools);
  return el("section", { className: full ? "card full" : "card", ariaLabel: title }, header, body);
}

/** @param {string} label @param {() => unknown} onclick */
export const button = (label, onclick) => el("button", { type: "button", onclick }, label);

/** @param {string} text @param {string} tone `good`, `warn`, `bad` or none. */
export const badge = (text, tone = "") => el("span", `badge ${tone}`, text);

/** @param {string} text */
export const muted = (text) => el("span", "muted", text);

/** @param {string} color @param {number} [part] Of its parent's width; without it, a swatch. */
export function paint(color, part) {
  const element = el("i", part === undefined ? "swatch" : "");
  element.style.background = `var(--${color})`;
  if (part !== undefined) element.style.width = `${Math.round(Math.min(part, 1) * 100)}%`;
  return element;
}

/** @param {number} part @param {string} color By default it warns of a limit that is nearly full. */
export const meter = (part, color = part >= 0.9 ? "amber" : "teal") =>
  el("span", "meter", el("span", "bar", paint(color, part)), el("span", {}, percent(part)));

/** A row of large figures. @param {string[]} titles */
export function tiles(titles) {
  const element = el("dl", "tiles full");
  /** @param {{figure: string, note: string, tone?: string}[]} values */
  const show = (values) =>
    fill(
      element,
      values.map(({ figure, note, tone = "" }, index) =>
        el("div", "card", el("dt", {}, titles[index]), el("dd", `figure ${tone}`, figure), el("dd", "note", note)),
      ),
    );
  show(titles.map(() => ({ figure: "–", note: "Loading…" })));
  return { element, show };
}
