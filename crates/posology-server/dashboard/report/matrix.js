// The cosines between the calibrated vectors.

import { card, html } from "../common/dom.js";
import { fixed } from "../common/numbers.js";

/** @import { Orthogonality } from "../common/profile.js" */

/** @param {Orthogonality} orthogonality */
export function orthogonalityMatrix({ layer, names, cosines }) {
  const rows = cosines.map((values, row) => {
    const cells = values.map((cosine, column) => {
      if (row === column) return html("td", { class: "diagonal" });
      const background = `color-mix(in srgb, var(--${cosine > 0 ? "warm" : "cool"}) ${Math.abs(65 * cosine)}%, transparent)`;
      const title = `${names[row]} and ${names[column]}: ${fixed(cosine)}`;
      return html("td", { title, style: { background } }, fixed(cosine).replace("0.", "."));
    });
    return html("tr", {}, html("th", { scope: "row" }, names[row]), cells);
  });
  const head = html(
    "tr",
    {},
    html("th"),
    names.map((name) => html("th", { scope: "col" }, html("span", {}, name))),
  );
  return card(
    "Orthogonality",
    `The cosine between each two vectors, at layer ${layer}. Steering one moves those that it overlaps.`,
    html("div", { class: "table" }, html("table", { class: "matrix" }, head, rows)),
  );
}
