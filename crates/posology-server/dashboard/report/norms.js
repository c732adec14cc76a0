// The model's own scale, which every alpha is measured against.

import { card, html, table } from "../common/dom.js";
import { fixed } from "../common/numbers.js";
import { Chart } from "./chart.js";

/** @import { ModelScale, Profile } from "../common/profile.js" */

/** @param {number[]} norms @param {number[]} injected */
function normPlot(norms, injected) {
  // Room above the peak, and enough layers for whole ticks.
  const chart = new Chart(
    "Median residual norm",
    "layer",
    [0, Math.max(4, norms.length - 1)],
    [0, 1.05 * Math.max(...norms)],
  );
  for (const layer of injected) chart.upright("warm", layer);
  if (injected.length) chart.key("warm", "inject layers");
  chart.line("main", [...norms.entries()]);
  norms.forEach((norm, layer) => chart.point("main", layer, norm, `layer ${layer}: ${fixed(norm, 1)}`));
  return chart.element;
}

/** @param {ModelScale} scale @param {Profile} profile */
export function normSection({ median_norms: norms, tokens, precision }, { concepts, norm_scale_steer: share }) {
  /** @param {number} layer */
  const injectedAt = (layer) => Object.keys(concepts).filter((name) => concepts[name].sweep?.layer === layer);
  const injected = [...norms.keys()].filter((layer) => injectedAt(layer).length);
  const rows = injected.map((layer) => [
    String(layer),
    fixed(norms[layer], 1),
    fixed(share * norms[layer], 1),
    injectedAt(layer).join(", "),
  ]);
  return card(
    "The model's scale",
    `An alpha of 1 adds ${share} of its layer's median norm. Measured on ${tokens} tokens of neutral replies, at ${precision}.`,
    html(
      "div",
      { class: "parts" },
      normPlot(norms, injected),
      rows.length > 0 && table(["Layer", "Norm", "Added", "Injected here"], rows),
    ),
  );
}
