// One row a concept.

import { html, table } from "../common/dom.js";
import { fixed, percent, wholeDoses } from "../common/numbers.js";
import { windowText } from "./windows.js";

/** @import { Calibration } from "../common/profile.js" */

const HEADER = [
  "Concept",
  "Grade",
  "d′",
  "Probe",
  "Judge",
  "Inject",
  "Window −",
  "Window +",
  "Doses",
  "Reached",
  "Error",
  "Noise",
];

/** @param {Calibration} calibration */
export const gradeBadge = ({ intrinsic: { grade } }) => html("span", { class: `badge ${grade}` }, grade);

/** Why a concept has no doses. @param {Calibration} calibration */
export function whyNoDoses({ judges, sweep, stage }) {
  if (judges[0] && !judges[0].passed) return "The judge cannot measure it on this model";
  if (!sweep) return "Not swept yet";
  return stage === "dose" ? "Too few strengths stay coherent for doses" : "No doses measured yet";
}

/** @param {Calibration} calibration */
function measurements(calibration) {
  const { intrinsic, judges, sweep, dose } = calibration;
  const peak = intrinsic.layers.find(({ layer }) => layer === intrinsic.probe_layer);
  return [
    gradeBadge(calibration),
    fixed(peak?.d_prime?.value, 1),
    String(intrinsic.probe_layer),
    judges[0] && html("span", { class: !judges[0].passed && "badge bad" }, percent(judges[0].accuracy.value)),
    ...(sweep ? [String(sweep.layer), windowText(sweep.negative, sweep), windowText(sweep.positive, sweep)] : []),
    ...(dose
      ? [
          wholeDoses(dose.reachable).join(" to "),
          `${dose.held_out.filter(({ alpha }) => alpha !== null).length} of ${dose.held_out.length}`,
          fixed(dose.mean_error, 1),
          fixed(dose.noise, 1),
        ]
      : [html("span", { class: "hint" }, whyNoDoses(calibration))]),
  ];
}

/** @param {[string, Calibration][]} concepts @param {(index: number) => void} show */
export function summaryTable(concepts, show) {
  const rows = concepts.map(([name, calibration], index) => [
    html("button", { class: "link", onclick: () => show(index) }, name),
    ...measurements(calibration),
  ]);
  return html("div", { class: "summary" }, table(HEADER, rows));
}
