// A concept's doses by the controller, and by prompting as a control.

import { card, hint, html } from "../common/dom.js";
import { dosePlot } from "./curves.js";
import { heldOutTable } from "./tables.js";

/** @import { Profile } from "../common/profile.js" */

/** @param {Profile} profile */
export function meansSections({ flows, prompts }) {
  const means = [
    { label: "the controller", strength: "flow time", known: flows },
    { label: "prompting", strength: "rung", known: prompts },
  ];
  return means.flatMap(({ label, strength, known }) =>
    Object.entries(known).map(([name, { dose, effort, precision, reply_tokens }]) =>
      card(
        `${name}, by ${label}`,
        `Measured with ${effort} effort at ${precision}, on replies of up to ${reply_tokens} tokens.`,
        dose
          ? html("div", { class: "parts" }, dosePlot(dose, strength), heldOutTable(dose, strength))
          : hint("The judge cannot measure it, or too few replies stay coherent."),
      ),
    ),
  );
}
