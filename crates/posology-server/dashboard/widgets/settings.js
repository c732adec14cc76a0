// The sampling settings, which all views share.

import { html } from "../common/dom.js";
import { catalog } from "../state/catalog.js";
import { halts } from "../state/halts.js";

/** @import { Message } from "../api/wire.js" */

const DEFAULT_TOKENS = 128;
const DRAWN_SEEDS = 1_000_000;

const seed = html("input", { type: "number", min: 0, placeholder: "random" });
const temperature = html("input", { type: "number", min: 0, max: 2, step: "any" });
const length = html("input", { type: "number", min: 1, placeholder: DEFAULT_TOKENS });
const system = html("textarea", { rows: 3, placeholder: "The model's own" });
const facts = html("textarea", { rows: 3, placeholder: "One on each line. They are never steered" });

catalog.changes.listen(() => (temperature.placeholder = catalog.model?.sampling_defaults.temperature.toFixed(2) ?? ""));

export const settingsPanel = html(
  "div",
  { id: "settings", class: "card stack dropdown", popover: true },
  Object.entries({
    Seed: seed,
    Temperature: temperature,
    "Most tokens": length,
    "System message": system,
    Facts: facts,
  }).map(([label, input]) => html("label", { class: "field" }, label, input)),
);

/** @param {HTMLInputElement} input */
const given = (input) => (input.value === "" ? undefined : input.valueAsNumber);

/** Messages with the settings and the halt rules. A seed is drawn here, so that two replies can share it. @param {Message[]} messages */
export function promptOf(messages) {
  /** @type {Message[]} */
  const opening = system.value.trim() ? [{ role: "system", content: system.value }] : [];
  const lines = facts.value.split("\n").filter((line) => line.trim());
  const rules = halts.rules();
  return {
    facts: lines.length ? lines : undefined,
    halt: rules.length ? rules : undefined,
    messages: [...opening, ...messages],
    seed: given(seed) ?? Math.floor(Math.random() * DRAWN_SEEDS),
    max_tokens: given(length) ?? DEFAULT_TOKENS,
    temperature: given(temperature),
  };
}
