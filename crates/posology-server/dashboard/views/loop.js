// Loop: one sentence after another on a fixed prompt, while the operator adjusts.

import { ConnectionLost } from "../api/client.js";
import { connection } from "../api/connection.js";
import { html } from "../common/dom.js";
import { follow } from "../state/monitor.js";
import { Reply } from "../state/reply.js";
import { steering } from "../state/steering.js";
import { sleep } from "../state/timing.js";
import { Composer } from "../widgets/composer.js";
import { replyView } from "../widgets/reply-view.js";
import { promptOf } from "../widgets/settings.js";
import { tintPicker } from "../widgets/tint-picker.js";

const KEPT_SENTENCES = 30;

export function loopView() {
  const invitation =
    "The model answers with one sentence, again and again. Move a slider, and the next one follows it.";
  const sentences = html("div", { class: "stack sentences", "data-empty": invitation });
  const pause = html("input", { type: "number", min: 0, max: 60, step: 0.5, value: 2 });
  const words = { label: "Prompt", verb: "Start", text: "Describe the weather today in one sentence." };
  const composer = new Composer(words, async (content, signal) => {
    while (!signal.aborted) {
      const reply = new Reply(promptOf([{ role: "user", content }]), steering.vectors());
      sentences.prepend(replyView(reply));
      sentences.children[KEPT_SENTENCES]?.remove();
      follow(reply);
      await reply.write(signal, { oneSentence: true });
      // Any other failure would only come again.
      if (reply.error && !(reply.error instanceof ConnectionLost)) return;
      await sleep(1000 * (pause.valueAsNumber || 0));
      await connection.changes.until(() => connection.status === "ready");
    }
  });
  return {
    composer,
    content: [
      composer.element,
      html("div", { class: "row spread" }, tintPicker(), html("label", { class: "check" }, "Pause, in seconds", pause)),
      html("div", { class: "card pane" }, html("div", { class: "scroller" }, sentences)),
    ],
  };
}
