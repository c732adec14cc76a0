// Where a reply's attention went, with a cell for each page of the KV cache.

import { html } from "../common/dom.js";
import { percent } from "../common/numbers.js";
import { batched } from "../state/timing.js";

/** @import { Page } from "../api/wire.js" */
/** @import { Reply } from "../state/reply.js" */

const REDRAW_MS = 250;

/** @param {Page | undefined} page Unknown until the reply ends. */
const kindOf = (page) => (page?.facts ? "facts" : page?.prompt ? "prompt" : page && "reply");

/** @param {number} index @param {number} mass @param {Page | undefined} page */
function describe(index, mass, page) {
  const place = page
    ? `positions ${page.start} to ${page.end - 1}, ${kindOf(page)}, ${page.residency}`
    : `page ${index}`;
  return `${place}: ${percent(mass)}`;
}

/** It shows the mean over the reply, or the token that is pointed at. @param {Reply} reply */
export function pageStrip(reply) {
  const [title, readout] = [html("span", {}, "Attention by page"), html("span")];
  const strip = html("div", { class: "pages", role: "img", "aria-label": "Attention by KV page" });
  /** @type {HTMLElement[]} */
  const cells = [];
  /** @type {number[]} */
  const sums = [];
  let counted = 0;

  const masses = () => reply.tokens[reply.inspected]?.pages ?? sums.map((sum) => sum / counted);

  function draw() {
    for (; counted < reply.tokens.length; counted++) {
      reply.tokens[counted].pages.forEach((mass, page) => (sums[page] = (sums[page] ?? 0) + mass));
    }
    while (cells.length < sums.length) cells.push(strip.appendChild(html("i")));
    const [shown, token] = [masses(), reply.tokens[reply.inspected]];
    title.textContent = token ? `Attention by page, for “${token.text.trim()}”` : "Attention by page";
    cells.forEach((cell, page) => {
      cell.dataset.kind = kindOf(reply.pages[page]) ?? "";
      // The first page has most of it, so the shade follows the square root.
      cell.style.setProperty("--shade", percent(Math.sqrt(shown[page] ?? 0)));
    });
  }

  strip.addEventListener("pointerleave", () => (readout.textContent = ""));
  strip.addEventListener("pointerover", ({ target }) => {
    const page = cells.indexOf(/** @type {HTMLElement} */ (target));
    readout.textContent = page < 0 ? "" : describe(page, masses()[page] ?? 0, reply.pages[page]);
  });
  reply.changes.listen(batched(draw, REDRAW_MS));
  reply.inspections.listen(draw);
  return html("figure", { class: "page-strip" }, html("figcaption", { class: "hint" }, title, readout), strip);
}
