// A reply's text, a token at a time, which the pointer and the arrow keys can inspect.

import { html } from "../common/dom.js";
import { clamp } from "../common/numbers.js";
import { tint, tintOf } from "../state/tint.js";
import { hideToken, showToken } from "./token-card.js";

/** @import { Reply } from "../state/reply.js" */

/** Kept by element, so that a reply that leaves the page is forgotten. @type {WeakMap<Element, () => void>} */
const retinters = new WeakMap();
tint.changes.listen(() => document.querySelectorAll(".tokens").forEach((element) => retinters.get(element)?.()));

/** @param {Reply} reply */
export function tokenText(reply) {
  // A new reply takes or moves the place of the token that the card is about.
  hideToken();
  /** @type {HTMLElement[]} */
  const spans = [];
  const element = html("div", {
    class: "tokens",
    tabindex: 0,
    role: "group",
    "aria-label": "Reply. Arrow keys inspect its tokens.",
  });
  let paragraph = element.appendChild(html("div"));
  let dimmedFrom = 0;

  /** @param {number} index -1 for none. */
  function inspect(index) {
    spans[reply.inspected]?.classList.remove("inspected");
    reply.inspect(index);
    if (!spans[index]) return hideToken();
    spans[index].classList.add("inspected");
    showToken(reply.tokens[index], spans[index]);
  }

  element.addEventListener("pointerover", ({ target }) => inspect(spans.indexOf(/** @type {HTMLElement} */ (target))));
  element.addEventListener("pointerleave", () => inspect(-1));
  element.addEventListener("blur", () => inspect(-1));
  element.addEventListener("keydown", (event) => {
    if (event.key === "Escape") return inspect(-1);
    const wanted = { ArrowLeft: reply.inspected - 1, ArrowRight: reply.inspected + 1, Home: 0, End: Infinity }[
      event.key
    ];
    if (wanted === undefined) return;
    event.preventDefault();
    const index = clamp(wanted, 0, spans.length - 1);
    spans[index]?.scrollIntoView({ block: "nearest" });
    inspect(index);
  });
  retinters.set(element, () => spans.forEach((span, at) => (span.style.backgroundColor = tintOf(reply.tokens[at]))));

  reply.changes.listen(() => {
    for (const token of reply.tokens.slice(spans.length)) {
      const span = html("span", { class: "unheard", style: { "background-color": tintOf(token) } }, token.text);
      spans.push(paragraph.appendChild(span));
      // With a block for each line, a new token makes the browser lay out only the last.
      if (token.text.endsWith("\n")) paragraph = element.appendChild(html("div"));
    }
    for (; dimmedFrom < reply.position; dimmedFrom++) spans[dimmedFrom].classList.remove("unheard");
    if (!reply.halted) return;
    const { token, for_tokens } = reply.halted;
    for (const span of spans.slice(token + 1 - for_tokens, token + 1)) span.classList.add("past-limit");
    spans[token].classList.add("halting");
  });
  return element;
}
