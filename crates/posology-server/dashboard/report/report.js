// A whole profile, as both `posology report` and the Concepts view show it.

import { card, folded, html } from "../common/dom.js";
import { conceptSection } from "./concept.js";
import { orthogonalityMatrix } from "./matrix.js";
import { meansSections } from "./means.js";
import { normSection } from "./norms.js";
import { summaryTable } from "./summary.js";
import { EFFECTIVE, SAFE, windowsOf } from "./windows.js";

/** @import { Profile } from "../common/profile.js" */

const TERMS = {
  "d′": "How far apart the probe reads the two poles, on held-out replies, in standard deviations.",
  Judge: "The share of pole replies that the judge put in the right order.",
  P_eff: "How often the judge finds more of the trait in a steered reply than in the plain one. Chance is 0.5.",
  P_deg: "The share of steered replies that are broken.",
  Window: `The alphas at which P_eff is above ${EFFECTIVE} and P_deg is below ${SAFE}.`,
  Open: "The text still held at the last alpha that was tried, so the window's true edge is not known.",
  Dose: "A mean intensity from 0 to 100, as the judge scores it.",
  Error: "How far held-out replies fell from the doses asked for. Noise is what sampling alone would give.",
  Whiskers: "95% intervals. Point at a mark for its numbers.",
};

/** @param {Profile} profile */
export function report(profile) {
  const { concepts, orthogonality, scale } = profile;
  const entries = Object.entries(concepts);
  const sections = entries.map(([name, calibration]) => conceptSection(name, calibration));
  const windowed = entries.filter(([, { sweep }]) => sweep && windowsOf(sweep).length);
  const dosed = entries.filter(([, { dose }]) => dose);
  const terms = Object.entries(TERMS).flatMap(([term, meaning]) => [html("dt", {}, term), html("dd", {}, meaning)]);
  /** @param {number} index */
  const show = (index) => {
    sections[index].focus({ preventScroll: true });
    sections[index].scrollIntoView();
  };
  return html(
    "div",
    { class: "stack" },
    card(
      "Summary",
      `${entries.length} calibrated, ${windowed.length} with a window, ${dosed.length} with doses.`,
      summaryTable(entries, show),
      folded("How to read this", html("dl", { class: "terms" }, terms)),
    ),
    scale && normSection(scale, profile),
    orthogonality && orthogonality.names.length > 1 && orthogonalityMatrix(orthogonality),
    sections,
    meansSections(profile),
  );
}
