// Compare: one prompt and one seed, plain beside steered.

import { fill, hint, html } from "../common/dom.js";
import { follow } from "../state/monitor.js";
import { Reply } from "../state/reply.js";
import { steering } from "../state/steering.js";
import { Composer } from "../widgets/composer.js";
import { layerMaps } from "../widgets/layer-map.js";
import { pageStrip } from "../widgets/page-strip.js";
import { replyView } from "../widgets/reply-view.js";
import { scroller } from "../widgets/scroller.js";
import { promptOf } from "../widgets/settings.js";
import { tintPicker } from "../widgets/tint-picker.js";

/** @param {string} title @param {string} invitation */
function pane(title, invitation) {
  const [text, maps] = [html("div", { "data-empty": invitation }), html("div", { class: "maps" })];
  const element = html(
    "section",
    { class: "card pane", "aria-label": title },
    html("h2", {}, title),
    scroller(text),
    maps,
  );
  return { element, text, maps };
}

export function compareView() {
  const panes = [
    pane("Plain", "The model as it is."),
    pane("Steered", "The same prompt and seed, under the sliders. Press Compare."),
  ];
  const words = { label: "Prompt", verb: "Compare", text: "Describe a Monday at the office." };
  const composer = new Composer(words, (content, signal) => {
    const [prompt, vectors] = [promptOf([{ role: "user", content }]), steering.vectors()];
    const replies = [new Reply(prompt, [], vectors), new Reply(prompt, vectors)];
    layerMaps(replies).forEach((maps, side) => {
      fill(panes[side].text, replyView(replies[side]));
      fill(panes[side].maps, maps, pageStrip(replies[side]));
    });
    follow(replies[1], replies[0]);
    return Promise.all(replies.map((reply) => reply.write(signal)));
  });
  return {
    composer,
    content: [
      composer.element,
      html("div", { class: "row spread" }, tintPicker(), hint("Point at a token to see what else it could have been.")),
      html(
        "div",
        { class: "panes" },
        panes.map(({ element }) => element),
      ),
    ],
  };
}
