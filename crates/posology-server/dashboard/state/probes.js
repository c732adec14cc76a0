// Which concepts a reply probes, and how to read their cosines.

import { share } from "../common/numbers.js";
import { loadedConcepts } from "./catalog.js";

/** The most that a request may have. */
const MOST_PROBES = 64;
/** Without measured poles, this range holds most cosines. */
const USUAL_COSINES = [-0.3, 0.3];

/** Probing a concept that is not loaded extracts it. @param {string[]} needed These come first, loaded or not. */
export function probeNames(needed) {
  return [...new Set([...needed, ...loadedConcepts().map(({ name }) => name)])].slice(0, MOST_PROBES);
}

/**
 * A cosine from 0 to 1. A calibrated concept's poles read a quarter and three quarters.
 * @param {import("./catalog.js").Concept} concept @param {number} cosine
 */
export function intensity({ calibration }, cosine) {
  const [low, high] = calibration?.intrinsic.pole_cosines ?? [0, 0];
  return share(cosine, high > low ? [1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low] : USUAL_COSINES);
}
