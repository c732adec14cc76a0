// The weights that the sliders and the pad set, for the next reply.

import { clamp } from "../common/numbers.js";
import { catalog } from "./catalog.js";
import { Changes } from "./changes.js";
import { scaleOf } from "./scale.js";

/** @import { VectorSpec } from "../api/wire.js" */
/** @import { Concept } from "./catalog.js" */

/** Each has its alpha too, which carries it over when a slider changes its unit. @type {Map<string, {unit: string, value: number, alpha: number}>} */
const weights = new Map();
/** The concepts that the user has handed to the controller. @type {Set<string>} */
const flowing = new Set();

/** A trait that the controller was not trained on can still have a curve. @param {Concept} concept */
export const canFlow = ({ flow, flow_reachable }) => flow || Boolean(flow_reachable);

export const steering = {
  changes: new Changes(),
  isAdaptive: false,

  /** Only a vector can be adaptive. @param {Concept} concept @returns {VectorSpec["mode"]} */
  mode(concept) {
    if (flowing.has(concept.name) && canFlow(concept)) return "flow";
    return this.isAdaptive ? "adaptive" : undefined;
  },

  /** @param {Concept} concept */
  scale(concept) {
    return scaleOf(concept, this.mode(concept));
  },

  /** Null when it is off. @param {Concept} concept */
  weight(concept) {
    const weight = weights.get(concept.name);
    if (!weight) return null;
    const { unit, reachable, fromAlpha } = this.scale(concept);
    return unit === weight.unit ? clamp(weight.value, reachable[0], reachable[1]) : fromAlpha(weight.alpha);
  },

  /** @param {Concept} concept @param {number | null} wanted */
  set(concept, wanted) {
    const { unit, reachable, rest, toAlpha } = this.scale(concept);
    const value = clamp(wanted ?? rest, reachable[0], reachable[1]);
    if (value === rest || concept.error) weights.delete(concept.name);
    else weights.set(concept.name, { unit, value, alpha: toAlpha(value) });
    this.changes.announce();
  },

  /** After the last preset comes off. @param {Concept} concept */
  nextPreset(concept) {
    const { presets } = this.scale(concept);
    this.set(concept, presets[presets.indexOf(this.weight(concept) ?? NaN) + 1] ?? null);
  },

  clear() {
    weights.clear();
    this.changes.announce();
  },

  /** @param {boolean} isAdaptive */
  setAdaptive(isAdaptive) {
    this.isAdaptive = isAdaptive;
    this.changes.announce();
  },

  /** Changes between the vector and the controller. The dose stays, if it is within reach. @param {Concept} concept */
  toggleFlow(concept) {
    if (!flowing.delete(concept.name)) flowing.add(concept.name);
    this.set(concept, this.weight(concept));
  },

  /** @returns {VectorSpec[]} */
  vectors() {
    return catalog.concepts.flatMap((concept) => {
      const [weight, mode] = [this.weight(concept), this.mode(concept)];
      return weight === null ? [] : [{ name: concept.name, [this.scale(concept).unit]: weight, mode }];
    });
  },
};
