// Where a spoken turn stands, for the Voice view and the pad alike.

import { Changes } from "./changes.js";

/** @typedef {"ready" | "opening" | "listening" | "transcribing" | "speaking"} Phase */

export const talk = {
  /** @type {Phase} */
  phase: "ready",
  /** Whether the Voice view is the one on show. */
  isInView: false,
  changes: new Changes(),
  /** Of any Talk button. */
  presses: new Changes(),

  /** @param {{phase?: Phase, isInView?: boolean}} change */
  set(change) {
    Object.assign(this, change);
    this.changes.announce();
  },
};
