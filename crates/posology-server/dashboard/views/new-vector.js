// The form that makes a vector from pasted pairs.

import { ApiError, callJson, messageOf } from "../api/client.js";
import { fill, heading, hint, html } from "../common/dom.js";
import { conceptNamed, refreshCatalog } from "../state/catalog.js";
import { steering } from "../state/steering.js";
import { parsePairs } from "./pairs.js";

const EXAMPLE =
  "Arr, the sea be calm today, matey! | The sea is calm today.\nHand over yer gold, ye dog! | Please pay at the desk.";
const METHODS = { caa: "Mean difference", pca: "First component", logistic: "Logistic regression" };

export function newVectorForm() {
  const name = html("input", { required: true, placeholder: "pirate", autocomplete: "off" });
  const pasted = html("textarea", { required: true, rows: 4, placeholder: EXAMPLE });
  const method = html(
    "select",
    {},
    Object.entries(METHODS).map(([value, label]) => html("option", { value }, label)),
  );
  const replace = html("input", { type: "checkbox" });
  const button = html("button", { class: "button primary" }, "Make the vector");
  const outcome = html("div", { role: "status" });

  async function make() {
    const request = {
      name: name.value.trim(),
      pairs: parsePairs(pasted.value),
      method: method.value,
      force: replace.checked,
    };
    fill(outcome, hint(`Reading ${request.pairs.length} pairs…`));
    await callJson("v1/vectors/extract", request);
    await refreshCatalog();
    const concept = conceptNamed(request.name);
    if (concept) steering.set(concept, steering.scale(concept).presets[0]);
    fill(
      outcome,
      `${request.name} is ready, and its slider is on. `,
      html("a", { href: "#compare" }, "Try it in Compare"),
    );
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    await make().catch((error) => {
      const isTaken = error instanceof ApiError && error.code === "name_taken";
      fill(
        outcome,
        html(
          "p",
          { class: "error" },
          isTaken ? "That name is taken. Choose another, or tick Replace." : messageOf(error),
        ),
      );
    });
    button.disabled = false;
  }

  return html(
    "form",
    { class: "card stack", onsubmit },
    heading(
      "Make a vector",
      "A pair a line: a text with the trait, a tab or |, and the like text without it. JSON and JSON Lines work too.",
    ),
    html("label", { class: "field" }, "Pairs", pasted),
    html(
      "div",
      { class: "row" },
      html("label", { class: "check" }, "Name", name),
      html("label", { class: "check" }, "Method", method),
      html("label", { class: "check grow" }, replace, "Replace"),
      button,
    ),
    outcome,
  );
}
