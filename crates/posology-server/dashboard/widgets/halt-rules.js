// The panel in which halt rules are edited.

import { fill, heading, hint, html, refill } from "../common/dom.js";
import { catalog } from "../state/catalog.js";
import { describeSignal, halts, isComplete, MOST_RULES, probedBy, signalNames } from "../state/halts.js";

/** @import { Draft } from "../state/halts.js" */

/** A row lasts as long as its rule, so that typing keeps the focus. @type {WeakMap<Draft, HTMLElement>} */
const rows = new WeakMap();

/** @param {string} signal */
const labelOf = (signal) => (probedBy(signal) ? `probe: ${probedBy(signal)}` : signal);

/** @param {Draft} draft */
function ruleRow(draft) {
  const label = labelOf(draft.signal);
  const side = html(
    "select",
    { "aria-label": "Side" },
    ["above", "below"].map((side) => html("option", { selected: side === draft.side }, side)),
  );
  const limit = html("input", {
    type: "number",
    step: "any",
    required: true,
    value: draft.limit,
    "aria-label": "Limit",
  });
  const tokens = html("input", {
    type: "number",
    min: 1,
    required: true,
    value: draft.tokens,
    "aria-label": "Tokens in a row",
  });
  const problem = html("p", { class: "error", role: "alert" });

  function oninput() {
    halts.edit(draft, {
      side: side.value === "above" ? "above" : "below",
      limit: limit.valueAsNumber,
      tokens: tokens.valueAsNumber,
    });
    fill(problem, !isComplete(draft) && "This rule is off until it has a limit, and a whole number of tokens from 1.");
  }

  function remove() {
    halts.remove(draft);
    adder.focus();
  }

  return html(
    "div",
    { class: "rule", role: "group", "aria-label": label, oninput },
    html(
      "div",
      { class: "row spread" },
      html("h3", {}, label),
      html("button", { class: "link", onclick: remove }, "Remove"),
    ),
    html("div", { class: "check" }, side, limit, "for", tokens, "tokens in a row"),
    hint(describeSignal(draft.signal).about),
    problem,
  );
}

const list = html("div", { class: "stack rules" });
const adder = html("select", { "aria-label": "Signal" });
const addButton = html("button", { class: "button", onclick: () => addRule(adder.value) }, "Add a rule");

export const haltPanel = html(
  "div",
  { id: "halts", class: "card stack dropdown halts", popover: true },
  heading("Halt rules", "A reply ends at the first token that meets any of them."),
  list,
  html("div", { class: "row spread" }, adder, addButton),
);
export const haltButton = html("button", { class: "button", popovertarget: haltPanel.id }, "Halt");

/** @param {Draft | undefined} draft */
const focusOn = (draft) => draft && rows.get(draft)?.querySelector("input")?.focus();

/** @param {string} signal */
function addRule(signal) {
  halts.add(signal);
  focusOn(halts.drafts.at(-1));
}

/** Opens the panel at a signal's rule, which is made if there is none. @param {string} signal */
export function editRule(signal) {
  haltPanel.showPopover();
  const draft = halts.drafts.find((draft) => draft.signal === signal);
  if (draft) focusOn(draft);
  else addRule(signal);
}

halts.changes.listen(() => {
  for (const draft of halts.drafts) if (!rows.has(draft)) rows.set(draft, ruleRow(draft));
  refill(
    list,
    halts.drafts.flatMap((draft) => rows.get(draft) ?? []),
  );
  const count = halts.rules().length;
  fill(haltButton, "Halt", count > 0 && [" ", html("span", { class: "badge bad" }, String(count))]);
  addButton.disabled = halts.drafts.length >= MOST_RULES;
});
catalog.changes.listen(() => {
  const { value } = adder;
  fill(
    adder,
    signalNames().map((signal) => html("option", { value: signal, selected: signal === value }, labelOf(signal))),
  );
});
