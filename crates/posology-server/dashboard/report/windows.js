// A sweep's windows: the alphas that are noticed, and keep the text whole.

import { fixed } from "../common/numbers.js";

/** @import { SteeringWindow, Sweep } from "../common/profile.js" */

/** A window needs P_eff above the first, and P_deg below the second. */
export const [EFFECTIVE, SAFE] = [0.75, 0.05];

/** @param {Sweep} sweep */
export const windowsOf = (sweep) => [sweep.negative, sweep.positive].filter((window) => window !== null);

/** Whether it ends only because the sweep did. @param {SteeringWindow} window @param {Sweep} sweep */
export const isOpen = ({ strongest }, { points }) => points.every(({ alpha }) => alpha / strongest <= 1);

/** @param {SteeringWindow | null} window @param {Sweep} sweep */
export const windowText = (window, sweep) =>
  window ? `${fixed(window.weakest)} to ${fixed(window.strongest)}${isOpen(window, sweep) ? ", open" : ""}` : "none";
