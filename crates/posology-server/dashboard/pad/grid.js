// What each button of the pad does and shows, for the hardware and the screen alike.
// Buttons have their numbers of programmer mode: ten times the row from the bottom, plus the column, both from 1.

import { clamp } from "../common/numbers.js";
import { catalog } from "../state/catalog.js";
import { Changes } from "../state/changes.js";
import { monitor } from "../state/monitor.js";
import { intensity } from "../state/probes.js";
import { steering } from "../state/steering.js";
import { talk } from "../state/talk.js";

/** @import { Concept } from "../state/catalog.js" */
/** @import { Rgb } from "../state/palette.js" */
/** @typedef {{color: Rgb, brightness: number}} Light */

export const SIZE = 8;
export const SCENE_COLUMN = SIZE;
export const [PREVIOUS_PAGE, NEXT_PAGE, TALK, ALL_OFF] = [91, 92, 95, 98];

const WHITE = [255, 255, 255];
const [FULL, HALF, GLOW, DARK] = [1, 0.4, 0.08, 0];
const [RED, AMBER, GREEN] = [
  [255, 0, 0],
  [255, 150, 0],
  [0, 255, 0],
];
const TALK_COLORS = { opening: AMBER, listening: RED, transcribing: AMBER, speaking: GREEN };

/** @param {number} row From the top. @param {number} column From the left. Both start at 0. */
export const buttonAt = (row, column) => 10 * (SIZE - row) + column + 1;

let wantedPage = 0;

export const gridChanges = new Changes();
for (const { changes } of [catalog, steering, monitor, talk]) changes.listen(() => gridChanges.announce());

export const pageCount = () => Math.max(1, Math.ceil(catalog.concepts.length / SIZE));
export const page = () => clamp(wantedPage, 0, pageCount() - 1);
export const conceptsOnPage = () => catalog.concepts.slice(page() * SIZE, (page() + 1) * SIZE);

/** The column nearest to a concept's weight, on its side of rest. Null when it is off. @param {Concept} concept */
export function weightColumn(concept) {
  const weight = steering.weight(concept);
  if (weight === null) return null;
  const { columns, rest } = steering.scale(concept);
  const distances = columns.map((value, column) =>
    column < SIZE / 2 === weight < rest ? Math.abs(value - weight) : Infinity,
  );
  return distances.indexOf(Math.min(...distances));
}

/** @param {number} button */
export function press(button) {
  const [concept, column] = [conceptsOnPage()[SIZE - Math.floor(button / 10)], (button % 10) - 1];
  if (button === PREVIOUS_PAGE || button === NEXT_PAGE) {
    wantedPage = page() + (button === NEXT_PAGE ? 1 : -1);
    gridChanges.announce();
  } else if (button === TALK) {
    talk.presses.announce();
  } else if (button === ALL_OFF) {
    steering.clear();
  } else if (concept && column === SCENE_COLUMN) {
    steering.nextPreset(concept);
  } else if (concept && column >= 0) {
    const weight = steering.scale(concept).columns[column];
    steering.set(concept, weight === steering.weight(concept) ? null : weight);
  }
}

/** Its eight columns, and then its scene button. @param {Concept} concept @returns {Light[]} */
function rowLights(concept) {
  const { color } = concept;
  const [chosen, reply] = [weightColumn(concept), monitor.steered];
  const cosine = reply?.isLive ? reply.traces.get(concept.name)?.[reply.position - 1] : undefined;
  const columns = Array.from({ length: SIZE }, (_, column) => {
    if (cosine !== undefined) {
      const isLit = column < Math.round(SIZE * intensity(concept, cosine));
      return column === chosen
        ? { color: WHITE, brightness: isLit ? FULL : HALF }
        : { color, brightness: isLit ? FULL : DARK };
    }
    const isOnTheWay = chosen !== null && (column - chosen) * (column - (SIZE - 1) / 2) < 0;
    return { color, brightness: column === chosen ? FULL : isOnTheWay ? HALF : GLOW };
  });
  return [...columns, { color, brightness: chosen === null ? GLOW : FULL }];
}

/** Every button's light. @returns {Map<number, Light>} */
export function lights() {
  /** @param {boolean} isUseful */
  const control = (isUseful) => ({ color: WHITE, brightness: isUseful ? HALF : DARK });
  const all = new Map([
    [PREVIOUS_PAGE, control(page() > 0)],
    [NEXT_PAGE, control(page() < pageCount() - 1)],
    [TALK, talk.phase === "ready" ? control(talk.isInView) : { color: TALK_COLORS[talk.phase], brightness: FULL }],
    [ALL_OFF, control(steering.vectors().length > 0)],
  ]);
  const concepts = conceptsOnPage();
  for (let row = 0; row < SIZE; row++) {
    const own = concepts[row] ? rowLights(concepts[row]) : Array(SIZE + 1).fill(control(false));
    own.forEach((light, column) => all.set(buttonAt(row, column), light));
  }
  return all;
}
