// The signal that tokens are tinted by.

import { clamp } from "../common/numbers.js";
import { catalog, loadedConcepts } from "./catalog.js";
import { Changes } from "./changes.js";
import { cssColor } from "./palette.js";
import { intensity } from "./probes.js";

/** @import { Token } from "../api/wire.js" */

/**
 * Scales are fixed, so that two replies can be compared, and a token never changes its tint.
 * @typedef {object} Signal
 * @property {string} label
 * @property {string[]} ends
 * @property {boolean} [isSigned]
 * @property {(token: Token) => number} read Up to 1; from -1 if it is signed, and else from 0.
 */

const [WARM, COOL] = [
  [240, 150, 40],
  [70, 140, 240],
];
const STRONGEST_TINT = 0.42;

/** @param {number[]} values */
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / (values.length || 1);

/** @returns {Signal[]} */
export function tintSignals() {
  const medians = catalog.profile?.scale?.median_norms;
  /** @type {Signal[]} */
  const norm = medians
    ? [
        {
          label: "residual norm",
          ends: ["−20%", "+20%"],
          isSigned: true,
          read: ({ norms }) => 5 * (mean(norms.map((norm, layer) => norm / medians[layer])) - 1),
        },
      ]
    : [];
  return [
    ...loadedConcepts().map((concept) => ({
      label: `probe: ${concept.name}`,
      ends: concept.poles,
      isSigned: true,
      /** @param {Token} token */
      read: ({ probes }) =>
        probes && Object.hasOwn(probes, concept.name) ? 2 * intensity(concept, probes[concept.name]) - 1 : 0,
    })),
    { label: "entropy", ends: ["0", "5 nats"], read: ({ entropy }) => entropy / 5 },
    { label: "surprise", ends: ["0", "6 nats"], read: ({ logprob }) => -logprob / 6 },
    { label: "attention entropy", ends: ["0", "4 nats"], read: (token) => mean(token.attention_entropy) / 4 },
    ...norm,
    { label: "modulation", ends: ["0", "1"], read: ({ modulation }) => mean(Object.values(modulation ?? {})) },
    { label: "nothing", ends: [], read: () => 0 },
  ];
}

/** Until the user chooses, the first signal is taken, whichever that is by then. @type {string | null} */
let chosen = null;

export const tint = {
  signal: tintSignals()[0],
  changes: new Changes(),

  choose(label = chosen) {
    chosen = label;
    const all = tintSignals();
    this.signal = all.find(({ label }) => label === chosen) ?? all[0];
    this.changes.announce();
  },
};
catalog.changes.listen(() => tint.choose());

/** @param {number} level */
export const shade = (level) => cssColor(level < 0 ? COOL : WARM, STRONGEST_TINT * Math.abs(clamp(level, -1, 1)));

/** @param {Token} token */
export const tintOf = (token) => shade(tint.signal.read(token));
