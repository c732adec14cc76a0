// The on-screen pad.

import { hint, html } from "../common/dom.js";
import { cssColor } from "../state/palette.js";
import { strengthText } from "../state/scale.js";
import { steering } from "../state/steering.js";
import { hardwareControls } from "./connect.js";
import * as grid from "./grid.js";

/** @type {Record<string, number>} */
const MOVES = { ArrowUp: 10, ArrowDown: -10, ArrowLeft: -1, ArrowRight: 1 };

export function padPanel() {
  /** @type {Map<number, HTMLButtonElement>} */
  const keys = new Map();
  /** @param {number} button @param {string} kind */
  function key(button, kind, label = "", text = "") {
    const element = html(
      "button",
      { class: kind, "aria-label": label, title: label, onclick: () => grid.press(button) },
      text,
    );
    keys.set(button, element);
    return element;
  }

  const pageLabel = html("span", { class: "hint grow" });
  const controls = [
    key(grid.PREVIOUS_PAGE, "button", "Previous page", "▲"),
    key(grid.NEXT_PAGE, "button", "Next page", "▼"),
    pageLabel,
    key(grid.TALK, "button lit", "Talk, in the Voice view", "Talk"),
    key(grid.ALL_OFF, "button", "Turn all off", "All off"),
  ];
  const rows = Array.from({ length: grid.SIZE }, (_, row) => ({
    name: html("span", { class: "name" }),
    keys: Array.from({ length: grid.SIZE + 1 }, (_, column) =>
      key(grid.buttonAt(row, column), column === grid.SCENE_COLUMN ? "key scene" : "key"),
    ),
  }));
  const surface = html(
    "div",
    { class: "surface" },
    rows.flatMap((row) => [row.name, ...row.keys]),
  );

  // The grid is one stop for Tab, and the arrow keys move within it.
  /** @param {EventTarget | null} stop */
  const setTabStop = (stop) => rows.forEach((row) => row.keys.forEach((key) => (key.tabIndex = key === stop ? 0 : -1)));
  setTabStop(rows[0].keys[0]);
  surface.addEventListener("focusin", ({ target }) => setTabStop(target));
  surface.addEventListener("keydown", (event) => {
    const from = [...keys].find(([, key]) => key === event.target);
    if (!from || !(event.key in MOVES)) return;
    event.preventDefault();
    keys.get(from[0] + MOVES[event.key])?.focus();
  });

  const element = html(
    "aside",
    { class: "pad stack", id: "pad", "aria-label": "Pad", hidden: true },
    html("div", { class: "row" }, controls),
    surface,
    hint(
      "A row is a concept. A square sets its weight, and the round button steps through its presets. During a reply, the rows show the probes.",
    ),
    hardwareControls(),
  );

  function draw() {
    if (element.hidden) return;
    const concepts = grid.conceptsOnPage();
    pageLabel.textContent = `Page ${grid.page() + 1} of ${grid.pageCount()}`;
    rows.forEach((row, index) => {
      const concept = concepts.at(index);
      row.name.textContent = concept?.name ?? "";
      row.keys.forEach((key) => (key.disabled = !concept));
      if (!concept) return row.keys.forEach((key) => (key.ariaLabel = key.title = "unused"));
      const [{ columns, unit }, chosen] = [steering.scale(concept), grid.weightColumn(concept)];
      row.keys.forEach((key, column) => {
        const isScene = column === grid.SCENE_COLUMN;
        const does = isScene ? "next preset" : strengthText({ [unit]: columns[column] });
        key.ariaLabel = key.title = `${concept.name}: ${does}`;
        key.ariaPressed = isScene ? null : String(column === chosen);
      });
    });
    for (const [button, { color, brightness }] of grid.lights()) {
      // An LED looks brighter than its drive, as a screen does not.
      keys.get(button)?.style.setProperty("--light", cssColor(color, brightness ** 0.7));
    }
  }

  grid.gridChanges.listen(draw);
  const toggle = html("button", { class: "button", "aria-controls": "pad", "aria-expanded": "false" }, "Pad");
  toggle.addEventListener("click", () => {
    element.hidden = !element.hidden;
    toggle.ariaExpanded = String(!element.hidden);
    draw();
  });
  return { element, toggle };
}
