// The rules that end the next reply early, and the signals that they can watch.

import { signed } from "../common/numbers.js";
import { conceptNamed, loadedConcepts } from "./catalog.js";
import { Changes } from "./changes.js";
import { steering } from "./steering.js";

/** @import { HaltRule } from "../api/wire.js" */
/** @typedef {{signal: string, side: "above" | "below", limit: number, tokens: number}} Draft A rule as it is edited. */
/** @typedef {{about: string, usual: Omit<Draft, "signal">}} Signal */

/** The most that a request may have. */
export const MOST_RULES = 64;
const PROBE = "probe:";
/** Single tokens are too noisy to halt on. */
const USUAL_RUN = 3;
const UNCALIBRATED_POLES = [-0.15, 0.15];

/** @type {Record<string, Signal>} */
const TEXT_SIGNALS = {
  repetition: {
    about: "The share of repeated trigrams in the last 48 tokens.",
    usual: { side: "above", limit: 0.2, tokens: 1 },
  },
  entropy: { about: "How unsure the model is, in nats.", usual: { side: "above", limit: 4, tokens: USUAL_RUN } },
  logprob: { about: "The chosen token's log-probability, in nats.", usual: { side: "below", limit: -6, tokens: 1 } },
};

/** @param {string} name */
export const probeSignal = (name) => PROBE + name;

/** The concept whose probe a signal is, if any. @param {string} signal */
export const probedBy = (signal) => (signal.startsWith(PROBE) ? signal.slice(PROBE.length) : null);

export const signalNames = () => [
  ...Object.keys(TEXT_SIGNALS),
  ...loadedConcepts().map(({ name }) => probeSignal(name)),
];

/** A probe's rule starts at the pole that it is steered toward. @param {string} signal @returns {Signal} */
export function describeSignal(signal) {
  const name = probedBy(signal);
  if (name === null) return TEXT_SIGNALS[signal];
  const concept = conceptNamed(name);
  const cosines = concept?.calibration?.intrinsic.pole_cosines;
  const isLowered = concept && (steering.weight(concept) ?? Infinity) < steering.scale(concept).rest;
  const limit = Number((cosines ?? UNCALIBRATED_POLES)[isLowered ? 0 : 1].toFixed(2));
  const poles = cosines?.map((cosine, pole) => `${signed(cosine)} when ${concept?.poles[pole]}`).join(", and ");
  return {
    about: poles ? `A cosine. Replies average ${poles}.` : "A cosine, from −1 to 1.",
    usual: { side: isLowered ? "below" : "above", limit, tokens: USUAL_RUN },
  };
}

/** @param {Draft} draft */
export const isComplete = ({ limit, tokens }) => Number.isFinite(limit) && Number.isSafeInteger(tokens) && tokens >= 1;

export const halts = {
  /** @type {Draft[]} */
  drafts: [],
  changes: new Changes(),

  /** @param {string} signal */
  add(signal) {
    if (this.drafts.length < MOST_RULES) this.drafts.push({ signal, ...describeSignal(signal).usual });
    this.changes.announce();
  },

  /** @param {Draft} draft @param {Partial<Draft>} change */
  edit(draft, change) {
    Object.assign(draft, change);
    this.changes.announce();
  },

  /** @param {Draft} draft */
  remove(draft) {
    this.drafts = this.drafts.filter((other) => other !== draft);
    this.changes.announce();
  },

  /** @returns {HaltRule[]} */
  rules() {
    return this.drafts
      .filter(isComplete)
      .map(({ signal, side, limit, tokens }) => ({ signal, [side]: limit, for_tokens: tokens }));
  },
};
