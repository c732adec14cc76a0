// What the server has: its model, its concepts and their calibration.

import { callJson, CHAT_PATH } from "../api/client.js";
import { Changes } from "./changes.js";
import { conceptColor } from "./palette.js";

/** @import { Model, VectorEntry } from "../api/wire.js" */
/** @import { Calibration, DoseCurve, Profile } from "../common/profile.js" */
/** @import { Rgb } from "./palette.js" */
/** @typedef {VectorEntry & {poles: string[], color: Rgb, calibration?: Calibration, flowCurve?: DoseCurve | null}} Concept */

/** The concept that a visit starts with. Even the smallest models show it. */
export const STARTER = "positivity";

export const catalog = {
  /** @type {Model | null} */
  model: null,
  /** @type {Profile | null} */
  profile: null,
  /** @type {Concept[]} */
  concepts: [],
  /** The built-in concepts that are being extracted. @type {Map<string, Promise<void>>} */
  loading: new Map(),
  changes: new Changes(),
  loadingChanges: new Changes(),
};

/** @param {string} name */
export const conceptNamed = (name) => catalog.concepts.find((concept) => concept.name === name);

export const loadedConcepts = () => catalog.concepts.filter(({ extracted, error }) => extracted && !error);

/** @param {Concept} concept */
const usefulness = (concept) =>
  concept.name === STARTER ? 3 : concept.reachable || concept.flow_reachable ? 2 : Number(concept.extracted);

let lastAnswers = "";
let [refreshesBegun, newestAnswered] = [0, 0];

export async function refreshCatalog() {
  const turn = ++refreshesBegun;
  const answers = await Promise.all(["v1/models", "v1/vectors", "v1/calibration"].map((path) => callJson(path)));
  // A slow answer must not undo a later one.
  if (turn < newestAnswered) return;
  newestAnswered = turn;
  const text = JSON.stringify(answers);
  if (text === lastAnswers) return;
  lastAnswers = text;

  /** @type {[{data: Model[]}, {data: VectorEntry[]}, Profile]} */
  const [models, vectors, profile] = /** @type {any} */ (answers);
  const calibrations = new Map(Object.entries(profile.concepts));
  const flows = new Map(Object.entries(profile.flows));
  const known = catalog.concepts.map(({ name }) => name);
  /** @param {Concept} concept */
  const place = ({ name }) => (known.includes(name) ? known.indexOf(name) : known.length);
  // A user's vectors take their colours last, and known rows keep their places, so that nothing moves under a finger.
  catalog.concepts = vectors.data
    .toSorted((a, b) => Number(a.origin === "user") - Number(b.origin === "user"))
    .map((entry, index) => ({
      ...entry,
      poles: entry.poles ?? ["less", "more"],
      color: conceptColor(index),
      calibration: calibrations.get(entry.name),
      flowCurve: flows.get(entry.name)?.dose,
    }))
    .sort((a, b) => place(a) - place(b) || usefulness(b) - usefulness(a));
  catalog.model = models.data[0];
  catalog.profile = profile;
  catalog.changes.announce();
}

/** Extracts a built-in concept, if that is still to do, by probing it for one token. @param {string} name */
export async function loadConcept(name) {
  if (conceptNamed(name)?.extracted) return;
  if (!catalog.loading.has(name)) {
    const request = { messages: [{ role: "user", content: "Hello" }], max_tokens: 1, steering: { probes: [name] } };
    const loaded = callJson(CHAT_PATH, request)
      .then(refreshCatalog)
      .finally(() => {
        catalog.loading.delete(name);
        catalog.loadingChanges.announce();
      });
    catalog.loading.set(name, loaded);
    catalog.loadingChanges.announce();
  }
  await catalog.loading.get(name);
}
