// The tables of a calibrated concept.

import { folded, hint, html, table } from "../common/dom.js";
import { extent, fixed, interpolate, percent, signed, withInterval } from "../common/numbers.js";
import { isOpen, windowsOf, windowText } from "./windows.js";

/** @import { Calibration, DoseCurve, SteeringWindow, Sweep } from "../common/profile.js" */
/** @import { Child } from "../common/dom.js" */

/** @param {string} title @param {Child[]} content */
const part = (title, ...content) => html("div", { class: "part" }, html("h3", {}, title), content);

/** @param {Calibration["judges"]} judges */
export function judgeTable(judges) {
  const rows = judges.map(({ judge, accuracy, passed, agreement }, index) => [
    judge,
    `${percent(accuracy.value)} of ${accuracy.n}`,
    html("span", { class: passed ? "badge strong" : "badge bad" }, passed ? "passes" : "fails"),
    index === 0 ? "it decides" : agreement ? `${percent(agreement.value)} of ${agreement.n}` : "no definite verdicts",
  ]);
  return part("Judges", table(["Judge", "Poles in order", "Check", "Agreement"], rows));
}

/** @param {number[]} values */
const rangeOf = (values) => (values.length ? [...new Set(extent(values).map((end) => fixed(end)))].join(" to ") : "–");

/** @param {Sweep} sweep @param {string[]} poles */
export function controlTable(sweep, poles) {
  const windows = windowsOf(sweep);
  if (!windows.length) return part("Controls", hint("No strength is both noticed and safe, so there is no window."));
  const effects = sweep.points.map((point) => [point.alpha, point.fitted_eff]);
  const rows = windows.map((window) => [
    poles[Number(window.recommended > 0)],
    windowText(window, sweep),
    fixed(window.recommended),
    fixed(interpolate(effects, window.recommended)),
    rangeOf(window.random.map(({ value }) => value)),
    fixed(window.prompting?.value),
  ]);
  const openEdges = windows.filter((window) => isOpen(window, sweep)).map(({ strongest }) => signed(strongest));
  return part(
    "P_eff beside its controls",
    table(["Toward", "Window", "Alpha", "Steered", "Random", "Prompted"], rows),
    openEdges.length > 0 &&
      hint(`Open: the text still held at ${openEdges.join(" and ")}, and the sweep tried nothing stronger.`),
  );
}

/** @param {Sweep} sweep @param {string[]} poles */
export function firmnessTable(sweep, poles) {
  const rows = windowsOf(sweep).flatMap(({ recommended, firmness }) =>
    firmness
      ? [
          [
            poles[Number(recommended > 0)],
            percent(firmness.found),
            rangeOf(firmness.weakest),
            rangeOf(firmness.strongest),
          ],
        ]
      : [],
  );
  return (
    rows.length > 0 &&
    part(
      "How firm the windows are",
      table(["Toward", "Found again", "Weak edge", "Strong edge"], rows),
      hint("With the questions drawn again at random: how often there is a window, and the 95% interval of each edge."),
    )
  );
}

/** @param {DoseCurve} curve @param {string} strength */
export function heldOutTable({ held_out }, strength) {
  const rows = held_out.map(({ dose, alpha, score, replies, coherence }) =>
    alpha === null
      ? [String(dose), html("span", { class: "hint" }, "unreachable")]
      : [String(dose), fixed(alpha), withInterval(score, 1), fixed(coherence, 0), fixed(replies, 0)],
  );
  return part("Doses on held-out questions", table(["Asked", `At ${strength}`, "Got", "Coherence", "Replies"], rows));
}

/** @param {Sweep} sweep */
export function layerTable({ layer: chosen, layers_tried }) {
  const rows = layers_tried.map(({ layer, effect }) => [
    layer === chosen ? `${layer}, chosen` : String(layer),
    withInterval(effect, 1),
  ]);
  return part("Layers tried", table(["Layer", "Points moved by an alpha of ±1"], rows));
}

/** @param {SteeringWindow} window */
export function sideEffects({ recommended, side_effects, judged_side_effects }) {
  const moved = Object.entries(side_effects).sort(([, a], [, b]) => Math.abs(b.value) - Math.abs(a.value));
  const chips = moved.map(([name, effect]) => {
    const isSure = effect.interval[0] * effect.interval[1] > 0;
    const style = { "--tone": isSure ? `var(--${effect.value > 0 ? "warm" : "cool"})` : "var(--muted)" };
    return html(
      "span",
      { class: "badge", style, title: withInterval(effect, 0) },
      `${name} ${signed(effect.value, 0)}`,
    );
  });
  const judged = Object.entries(judged_side_effects).map(([name, more]) => [name, withInterval(more), String(more.n)]);
  return (
    chips.length > 0 &&
    folded(
      `Side effects at alpha ${signed(recommended)}`,
      hint("How far other probes moved, in points of the distance between their poles. Grey may be noise."),
      html("div", { class: "row chips" }, chips),
      judged.length > 0 &&
        table(["Moved most", "Share judged to show more of it than a plain reply", "Trials"], judged),
    )
  );
}

/** @param {Sweep} sweep */
export function sampleTable(sweep) {
  const questions = [...new Set(sweep.points.flatMap(({ samples }) => samples.map(({ question }) => question)))];
  const rows = sweep.points.map(({ alpha, samples }) => {
    const isInside = windowsOf(sweep).some(({ weakest, strongest }) => (alpha - weakest) * (alpha - strongest) <= 0);
    const replies = questions.map((question) => {
      const sample = samples.find((other) => other.question === question);
      return (
        sample && html("span", {}, sample.broken && [html("span", { class: "badge bad" }, "broken"), " "], sample.reply)
      );
    });
    return [html("span", { class: isInside ? "badge strong" : "badge" }, signed(alpha)), ...replies];
  });
  return folded(
    "Sample replies at each strength",
    hint("A green alpha lies in a window."),
    html("div", { class: "samples" }, table(["Alpha", ...questions], rows)),
  );
}
