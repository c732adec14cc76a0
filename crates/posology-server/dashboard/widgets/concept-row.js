// One concept's row in the rack: its slider, and its sparkline.

import { fill, html } from "../common/dom.js";
import { extent, share } from "../common/numbers.js";
import { catalog, loadConcept } from "../state/catalog.js";
import { halts, probeSignal } from "../state/halts.js";
import { cssColor } from "../state/palette.js";
import { strengthText } from "../state/scale.js";
import { canFlow, steering } from "../state/steering.js";
import { editRule } from "./halt-rules.js";
import { showError } from "./notice.js";
import { sparkline } from "./sparkline.js";

/** @import { Concept } from "../state/catalog.js" */
/** @import { Scale } from "../state/scale.js" */

/** @param {Scale} scale @param {number | null} weight */
function trackMarks({ range, reachable, windows, rest }, weight) {
  /** @param {string} kind @param {number[]} ends */
  const mark = (kind, ends) => {
    const [left, right] = extent(ends.map((end) => 100 * share(end, range)));
    return html("span", { class: kind, style: { left: `${left}%`, width: `${right - left}%` } });
  };
  return [
    reachable[0] > range[0] && mark("unreachable", [range[0], reachable[0]]),
    reachable[1] < range[1] && mark("unreachable", [reachable[1], range[1]]),
    ...windows.map((ends) => mark("window", ends)),
    weight !== null && mark("pushed", [rest, weight]),
    mark("rest", [rest, rest]),
  ];
}

/** A row lasts as long as its name, so that it keeps the focus when the catalog changes. @param {Concept} concept */
export function conceptRow(concept) {
  const { name } = concept;
  const trace = sparkline(name);
  const track = html("div", { class: "track" });
  const slider = html("input", { type: "range", "aria-label": name });
  const value = html("button", {
    class: "value",
    tabindex: -1,
    title: "Turn off",
    onclick: () => steering.set(concept, null),
  });
  const poles = html("div", { class: "poles" });
  const flow = html(
    "button",
    {
      class: "flow",
      "aria-label": `Steer ${name} by the flow controller`,
      title: "Steer by the flow controller, in place of the vector",
      onclick: () => steering.toggleFlow(concept),
    },
    "flow",
  );
  // The panel serves the keyboard, so this is no stop for Tab.
  const halt = html(
    "button",
    { class: "link halt", tabindex: -1, "aria-label": `Halt on ${name}`, onclick: () => editRule(probeSignal(name)) },
    "halt",
  );
  const load = html("button", {
    class: "link",
    "aria-label": `Load ${name}`,
    onclick: () => loadConcept(name).catch(showError),
  });
  const element = html(
    "li",
    { class: "concept" },
    html("div", { class: "title" }, html("span", { class: "name" }, name), flow, value),
    html("div", { class: "slider" }, track, slider),
    poles,
    html("div", { class: "probe" }, trace.element, halt, load),
  );
  slider.addEventListener("input", () => steering.set(concept, slider.valueAsNumber));
  slider.addEventListener("keydown", ({ key }) => {
    if (["0", "Delete", "Backspace"].includes(key)) steering.set(concept, null);
  });

  /** @param {Concept} current */
  function update(current) {
    concept = current;
    const [scale, weight] = [steering.scale(concept), steering.weight(concept)];
    const label = weight === null ? "off" : strengthText({ [scale.unit]: weight });
    Object.assign(slider, { min: scale.range[0], max: scale.range[1], step: scale.step, disabled: !!concept.error });
    slider.valueAsNumber = weight ?? scale.rest;
    slider.ariaValueText = value.textContent = label;
    element.title = concept.error ?? concept.description ?? "";
    element.classList.toggle("on", weight !== null);
    element.style.setProperty("--color", cssColor(concept.color));
    fill(track, trackMarks(scale, weight));
    fill(
      poles,
      (concept.error ? ["cannot be used"] : concept.poles).map((pole) => html("span", {}, pole)),
    );
    flow.hidden = !canFlow(concept) || !!concept.error;
    flow.ariaPressed = String(steering.mode(concept) === "flow");
    halt.hidden = !concept.extracted || !!concept.error;
    halt.classList.toggle(
      "set",
      halts.rules().some(({ signal }) => signal === probeSignal(name)),
    );
    const isLoading = catalog.loading.has(name);
    Object.assign(load, {
      hidden: concept.extracted,
      disabled: isLoading,
      textContent: isLoading ? "extracting…" : "load",
    });
    trace.element.hidden = !concept.extracted;
  }

  return { element, update, draw: trace.draw };
}
