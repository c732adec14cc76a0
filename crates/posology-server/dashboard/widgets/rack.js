// The column of concepts, beside every view.

import { html, refill } from "../common/dom.js";
import { catalog } from "../state/catalog.js";
import { halts } from "../state/halts.js";
import { monitor } from "../state/monitor.js";
import { steering } from "../state/steering.js";
import { batched } from "../state/timing.js";
import { conceptRow } from "./concept-row.js";

export function rack() {
  /** @type {Map<string, ReturnType<typeof conceptRow>>} */
  const rows = new Map();
  const list = html("ul");
  const adaptive = html("input", { type: "checkbox" });
  adaptive.addEventListener("change", () => steering.setAdaptive(adaptive.checked));

  function update() {
    const elements = catalog.concepts.map((concept) => {
      const row = rows.get(concept.name) ?? conceptRow(concept);
      rows.set(concept.name, row);
      row.update(concept);
      return row.element;
    });
    refill(list, elements);
  }

  for (const changes of [catalog.changes, catalog.loadingChanges, steering.changes, halts.changes])
    changes.listen(update);
  monitor.changes.listen(batched(() => rows.forEach((row) => row.draw())));
  return html(
    "aside",
    { class: "rack", "aria-label": "Steering" },
    html(
      "header",
      { class: "row" },
      html("h2", { class: "grow" }, "Steering"),
      html(
        "label",
        { class: "check", title: "Ease off as the trait shows. Vectors' sliders are then in alphas." },
        adaptive,
        "Adaptive",
      ),
      html("button", { class: "link", onclick: () => steering.clear() }, "All off"),
    ),
    list,
  );
}
