// A reply, with what was done to it and how it stands.

import { messageOf } from "../api/client.js";
import { fill, hint, html } from "../common/dom.js";
import { fixed, signed, tokenCount } from "../common/numbers.js";
import { conceptNamed } from "../state/catalog.js";
import { probedBy } from "../state/halts.js";
import { cssColor } from "../state/palette.js";
import { strengthText } from "../state/scale.js";
import { curlButton } from "./curl-button.js";
import { tokenText } from "./token-text.js";

/** @import { Applied, Halted, VectorSpec } from "../api/wire.js" */
/** @import { Reply } from "../state/reply.js" */

/** @type {Record<string, string>} */
const ENDINGS = { length: " · cut at the limit", stopped: " · stopped", content_filter: " · halted" };

/** @param {VectorSpec | Applied} vector What was asked for, until the server says what it did. */
function chip(vector) {
  const { name, mode, alpha = 0 } = vector;
  const applied = "layers" in vector ? vector : null;
  const text = [
    `${name} ${strengthText(vector)}`,
    mode !== "add" && mode,
    applied?.in_window === false && "outside the window",
  ];
  const style = { "--color": cssColor(conceptNamed(name)?.color ?? [128, 128, 128]) };
  const title =
    applied && `${mode === "flow" ? "flow time" : "alpha"} ${signed(alpha)} at layer ${applied.layers.join(", ")}`;
  return html("span", { class: "chip", style, title }, text.filter(Boolean).join(" · "));
}

/** @param {Reply} reply */
function progress({ waitingFor, tokens, ending, request }) {
  if (waitingFor) return `Extracting ${waitingFor}. This is done once, and takes some seconds…`;
  if (!tokens.length && !ending) return "Reading the prompt…";
  return `${tokenCount(tokens.length)} · seed ${request.seed}${ENDINGS[ending ?? ""] ?? ""}`;
}

/** @param {Halted} halted */
function haltRemark({ signal, above, below, for_tokens, value }) {
  const name = probedBy(signal);
  const limit = (above === undefined ? `below ${below}` : `above ${above}`).replace(" -", " −");
  const run = for_tokens > 1 ? ` for ${for_tokens} tokens in a row` : "";
  const text = `Halted: ${name ? `the ${name} probe` : signal} was ${limit}${run}, and read ${fixed(value, 3)} at the last token.`;
  return html("p", { class: "halted", role: "status" }, text);
}

/** @param {Reply} reply */
export function replyView(reply) {
  const { vectors } = reply.request.steering;
  const chips = html(
    "div",
    { class: "row chips" },
    vectors.length ? vectors.map(chip) : html("span", { class: "chip" }, "no steering"),
  );
  let isConfirmed = false;
  const status = html("span", { class: "hint grow progress" }, progress(reply));
  const remarks = html("div", { class: "remarks" });
  const element = html(
    "article",
    { class: "reply", "aria-busy": "true" },
    chips,
    tokenText(reply),
    remarks,
    html("footer", { class: "row" }, status, curlButton(reply.request)),
  );
  reply.changes.listen(() => {
    status.textContent = progress(reply);
    element.ariaBusy = String(reply.isLive);
    if (reply.applied.length && !isConfirmed) {
      isConfirmed = true;
      fill(chips, reply.applied.map(chip));
    }
    if (!reply.ending || remarks.hasChildNodes()) return;
    const notes = reply.applied.flatMap(({ name, notes = [] }) => notes.map((note) => hint(`${name}: ${note}`)));
    fill(
      remarks,
      reply.halted && haltRemark(reply.halted),
      notes,
      reply.error !== null && html("p", { class: "error", role: "alert" }, messageOf(reply.error)),
    );
  });
  return element;
}
