// The strengths that a concept offers: doses once it has a curve, and alphas otherwise.

import { clamp, extent, interpolate, signed, wholeDoses } from "../common/numbers.js";

/** @import { VectorSpec } from "../api/wire.js" */
/** @import { Concept } from "./catalog.js" */

/**
 * @typedef {object} Scale
 * @property {"dose" | "alpha"} unit
 * @property {number[]} range The ends of the slider.
 * @property {number[]} reachable
 * @property {number} step
 * @property {number} rest Where an unsteered reply lies.
 * @property {number[][]} windows
 * @property {number[]} presets Toward the positive pole and then the negative: usual, and then strong.
 * @property {number[]} columns The pad's eight weights: four on each side of rest.
 * @property {(value: number) => number} toAlpha
 * @property {(alpha: number) => number} fromAlpha
 */

const [USUAL_ALPHA, STRONG_ALPHA, WIDEST_ALPHA] = [1, 2, 3];
const QUARTERS = [0.25, 0.5, 0.75, 1];

/** @param {{dose?: number, alpha?: number}} strength */
export const strengthText = ({ dose, alpha = 0 }) => (dose === undefined ? `α ${signed(alpha)}` : `dose ${dose}`);

/** What was measured of a concept in one mode. @param {Concept} concept @param {VectorSpec["mode"]} mode */
function measured({ calibration, reachable, windows, flowCurve, flow_reachable }, mode) {
  if (mode === "flow") return { curve: flowCurve, reach: flow_reachable };
  // A dose holds only for constant steering.
  return mode === "adaptive" ? { windows } : { curve: calibration?.dose, reach: reachable, windows };
}

/** @param {Concept} concept @param {VectorSpec["mode"]} mode @returns {Scale} */
export function scaleOf(concept, mode) {
  const { curve, reach, windows } = measured(concept, mode);
  const doses = reach && wholeDoses(reach);
  const points = curve && doses && doses[0] < doses[1] && curve.points.map(({ alpha, fitted }) => [alpha, fitted]);
  const reachable = points ? doses : [-WIDEST_ALPHA, WIDEST_ALPHA];
  /** @param {number} value */
  const nearest = (value) => clamp(Number(value.toFixed(points ? 0 : 2)), reachable[0], reachable[1]);
  /** @param {number} alpha */
  const fromAlpha = (alpha) => nearest(points ? interpolate(points, alpha) : alpha);

  const rest = fromAlpha(0);
  const sides = [windows?.positive, windows?.negative];
  const presets = [1, -1].flatMap((sign, side) => sides[side]?.slice(1) ?? [sign * USUAL_ALPHA, sign * STRONG_ALPHA]);
  const [below, above] = (points ? reachable : [-STRONG_ALPHA, STRONG_ALPHA]).map((end) =>
    QUARTERS.map((part) => nearest(rest + part * (end - rest))),
  );
  return {
    unit: points ? "dose" : "alpha",
    range: points ? [0, 100] : reachable,
    reachable,
    step: points ? 1 : 0.05,
    rest,
    windows: sides.flatMap((window) => (window ? [extent(window.map(fromAlpha))] : [])),
    presets: [...new Set(presets.map(fromAlpha))].filter((value) => value !== rest),
    columns: [...below.reverse(), ...above],
    toAlpha: (value) =>
      points
        ? interpolate(
            points.map(([alpha, dose]) => [dose, alpha]),
            value,
          )
        : value,
    fromAlpha,
  };
}
