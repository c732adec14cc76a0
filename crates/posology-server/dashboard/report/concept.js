// All that was measured about one concept.

import { hint, html } from "../common/dom.js";
import { fixed } from "../common/numbers.js";
import { dosePlot, separationPlot, sweepPlot } from "./curves.js";
import { gradeBadge, whyNoDoses } from "./summary.js";
import {
  controlTable,
  firmnessTable,
  heldOutTable,
  judgeTable,
  layerTable,
  sampleTable,
  sideEffects,
} from "./tables.js";
import { windowsOf } from "./windows.js";

/** @param {string} name @param {import("../common/profile.js").Calibration} calibration */
export function conceptSection(name, calibration) {
  const { description, poles, precision, effort, sampling, reply_tokens, judges, sweep, dose } = calibration;
  const settings = `${effort} effort at ${precision}, temperature ${fixed(sampling.temperature, 1)}, on replies of up to ${reply_tokens} tokens`;
  const missing =
    !dose &&
    html(
      "div",
      { class: "missing" },
      hint(`${whyNoDoses(calibration)}. It can be steered by alpha.`),
      !sweep && judgeTable(judges),
    );
  return html(
    "section",
    { class: "card stack measured", "aria-label": name, tabindex: -1 },
    html(
      "header",
      {},
      html("div", { class: "row" }, html("h2", {}, name), gradeBadge(calibration), hint(poles.join(" ↔ "))),
      hint(`${description} Measured with ${settings}.`),
    ),
    html(
      "div",
      { class: "plots" },
      separationPlot(calibration),
      sweep && sweepPlot(sweep),
      sweep && dose && dosePlot(dose, "alpha", sweep),
      missing,
    ),
    sweep && [
      html(
        "div",
        { class: "parts" },
        controlTable(sweep, poles),
        dose && heldOutTable(dose, "alpha"),
        firmnessTable(sweep, poles),
        judgeTable(judges),
        layerTable(sweep),
      ),
      ...windowsOf(sweep).map(sideEffects),
      sampleTable(sweep),
    ],
  );
}
