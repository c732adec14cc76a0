// Maps of a reply, with a row for each layer and a column for each token.

import { html } from "../common/dom.js";
import { clamp, fixed } from "../common/numbers.js";
import { batched } from "../state/timing.js";

/** @import { Reply } from "../state/reply.js" */
/** @typedef {"norms" | "attention_entropy"} Measure */

/** @type {[Measure, string, number[]][]} */
const MEASURES = [
  ["norms", "Residual norm", [222, 125, 30]],
  ["attention_entropy", "Attention entropy", [60, 125, 225]],
];
const LEAST_COLUMNS = 32;
const REDRAW_MS = 250;

/** Each layer's least and greatest value, since the layers differ far more than the tokens do. */
class LayerRanges {
  /** @type {number[]} */
  lows = [];
  /** @type {number[]} */
  highs = [];

  /** @param {number[]} values */
  widen(values) {
    values.forEach((value, layer) => {
      this.lows[layer] = Math.min(this.lows[layer] ?? value, value);
      this.highs[layer] = Math.max(this.highs[layer] ?? value, value);
    });
  }
}

/** @param {Reply} reply @param {typeof MEASURES[number]} measure @param {LayerRanges} ranges */
function layerMap(reply, [measure, title, color], ranges) {
  const canvas = html("canvas", { role: "img", "aria-label": `${title} by layer and token` });
  const readout = html("span");
  let counted = 0;

  canvas.addEventListener("pointerleave", () => (readout.textContent = ""));
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const token = reply.tokens[Math.floor((offsetX / canvas.clientWidth) * canvas.width)];
    const layer = clamp(Math.floor((1 - offsetY / canvas.clientHeight) * canvas.height), 0, canvas.height - 1);
    readout.textContent = token ? `“${token.text.trim()}” at layer ${layer}: ${fixed(token[measure][layer])}` : "";
  });

  function count() {
    for (; counted < reply.tokens.length; counted++) ranges.widen(reply.tokens[counted][measure]);
  }

  /** @param {number} columns */
  function draw(columns) {
    const { lows, highs } = ranges;
    if (!lows.length) return;
    const image = new ImageData(columns, lows.length);
    const pixels = image.data;
    reply.tokens.forEach((token, column) => {
      token[measure].forEach((value, layer) => {
        const at = 4 * ((lows.length - 1 - layer) * columns + column);
        for (let channel = 0; channel < 3; channel++) pixels[at + channel] = color[channel];
        pixels[at + 3] = 12 + (243 * (value - lows[layer])) / (highs[layer] - lows[layer] || 1);
      });
    });
    Object.assign(canvas, { width: columns, height: lows.length });
    canvas.getContext("2d")?.putImageData(image, 0, 0);
  }

  const caption = html("figcaption", { class: "hint" }, html("span", {}, title), readout);
  return { element: html("figure", { class: "layer-map" }, caption, canvas), count, draw };
}

/** The maps of each of some replies, on shared scales. @param {Reply[]} replies */
export function layerMaps(replies) {
  const ranges = MEASURES.map(() => new LayerRanges());
  const maps = replies.map((reply) => MEASURES.map((measure, index) => layerMap(reply, measure, ranges[index])));
  const redraw = batched(() => {
    const columns = Math.max(LEAST_COLUMNS, ...replies.map(({ tokens }) => tokens.length));
    for (const map of maps.flat()) map.count();
    for (const map of maps.flat()) map.draw(columns);
  }, REDRAW_MS);
  for (const reply of replies) reply.changes.listen(redraw);
  return maps.map((own) => own.map(({ element }) => element));
}
