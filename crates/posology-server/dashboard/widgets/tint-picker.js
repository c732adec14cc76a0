// The choice of what tints the tokens, with its legend.

import { fill, html } from "../common/dom.js";
import { shade, tint, tintSignals } from "../state/tint.js";

export function tintPicker() {
  const select = html("select");
  const legend = html("span", { class: "tint-legend hint" });
  select.addEventListener("change", () => tint.choose(select.value));
  tint.changes.listen(() => {
    fill(
      select,
      tintSignals().map(({ label }) => html("option", { selected: label === tint.signal.label }, label)),
    );
    const background = `linear-gradient(to right, ${(tint.signal.isSigned ? [-1, 0, 1] : [0, 1]).map(shade)})`;
    const [low, high] = tint.signal.ends;
    fill(legend, low ? [low, html("i", { style: { background } }), high] : []);
  });
  return html("div", { class: "row" }, html("label", { class: "check" }, "Tint by", select), legend);
}
