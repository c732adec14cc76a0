// The button that connects a real pad.

import { messageOf } from "../api/client.js";
import { html } from "../common/dom.js";
import { driveLaunchpad } from "./launchpad.js";

export function hardwareControls() {
  const labels = ["Connect a Launchpad", "Disconnect"];
  const status = html("p", { class: "hint", role: "status" });
  const button = html("button", { class: "button" }, labels[0]);
  /** @type {(() => void) | null} */
  let disconnect = null;
  /** @param {string | null} name */
  const showPad = (name) =>
    (status.textContent = name ? `${name} is connected.` : "Plug in a Launchpad X or Mini Mk3.");

  button.addEventListener("click", async () => {
    status.textContent = "";
    button.disabled = true;
    try {
      disconnect?.();
      disconnect = disconnect ? null : await driveLaunchpad(showPad);
    } catch (error) {
      status.textContent = `MIDI could not start: ${messageOf(error)}`;
    }
    Object.assign(button, { disabled: false, textContent: labels[disconnect ? 1 : 0] });
  });
  return [button, status];
}
