// The button that copies a request as a shell command.

import { asCurl } from "../api/curl.js";
import { html } from "../common/dom.js";

const COPIED_MS = 1500;

/** @param {import("../api/wire.js").ChatRequest} request */
export function curlButton(request) {
  const label = "Copy as curl";
  const button = html("button", { class: "link" }, label);
  button.addEventListener("click", async () => {
    const command = asCurl(request);
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = label), COPIED_MS);
    } catch {
      // Only localhost and HTTPS have a clipboard.
      const box = html("textarea", { readonly: true, rows: 4, "aria-label": "curl command" }, command);
      button.replaceWith(box);
      box.select();
    }
  });
  return button;
}
