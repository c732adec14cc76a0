// Building elements. Strings become text nodes, so nothing that a model or a user wrote is read as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {string | number | boolean | null | undefined} Attribute */
/** @typedef {Record<string, Attribute | ((event: any) => unknown) | Record<string, string>>} Properties */

/** @param {(Child | Child[])[]} children */
const present = (children) => children.flat().flatMap((child) => (child ? [child] : []));

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {Properties} properties Attributes, `onevent` listeners, and `style` as an object.
 * @param {(Child | Child[])[]} children
 */
function build(element, properties, children) {
  for (const [key, value] of Object.entries(properties)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") element.addEventListener(key.slice(2), value);
    // The Content-Security-Policy forbids a style attribute, but not this.
    else if (typeof value === "object") Object.entries(value).forEach((entry) => element.style.setProperty(...entry));
    else element.setAttribute(key, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Properties} properties
 * @param {(Child | Child[])[]} children
 */
export const html = (tag, properties = {}, ...children) => build(document.createElement(tag), properties, children);

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Properties} properties
 * @param {(Child | Child[])[]} children
 */
export const svg = (tag, properties = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

/** @param {Element} element @param {(Child | Child[])[]} children */
export const fill = (element, ...children) => element.replaceChildren(...present(children));

/** As `fill`, but the same children are left alone, and so keep the focus. @param {Element} element @param {Element[]} children */
export function refill(element, children) {
  const isSame =
    children.length === element.children.length && children.every((child, at) => child === element.children[at]);
  if (!isSame) fill(element, children);
}

/** @param {(Child | Child[])[]} children */
export const hint = (...children) => html("p", { class: "hint" }, ...children);

/** @param {string[]} header @param {Child[][]} rows A short row's last cell spans the rest. */
export function table(header, rows) {
  const head = html(
    "tr",
    {},
    header.map((title) => html("th", { scope: "col" }, title)),
  );
  const body = rows.map((cells) => {
    const colspan = header.length - cells.length + 1;
    return html(
      "tr",
      {},
      cells.map((cell, at) => html("td", at === cells.length - 1 && colspan > 1 ? { colspan } : {}, cell)),
    );
  });
  return html("div", { class: "table" }, html("table", {}, html("thead", {}, head), html("tbody", {}, body)));
}

/** @param {string} title @param {(Child | Child[])[]} content */
export const folded = (title, ...content) => html("details", {}, html("summary", {}, title), ...content);

/** @param {string} title @param {string} about */
export const heading = (title, about) => html("header", {}, html("h2", {}, title), hint(about));

/** @param {string} title @param {string} about @param {(Child | Child[])[]} content */
export const card = (title, about, ...content) =>
  html("section", { class: "card stack", "aria-label": title }, heading(title, about), ...content);
