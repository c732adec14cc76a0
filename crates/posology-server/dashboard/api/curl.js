// A request as a shell command.

import { CHAT_PATH } from "./client.js";
import { apiKey } from "./key.js";

/** @param {string} text */
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** It names the key's variable, so that the key itself is never pasted. @param {import("./wire.js").ChatRequest} request */
export function asCurl(request) {
  // Telemetry changes no token, and would flood a terminal.
  const body = { ...request, steering: { ...request.steering, telemetry: undefined } };
  return [
    `curl ${quoted(new URL(CHAT_PATH, location.href).href)}`,
    ...(apiKey() ? ['-H "Authorization: Bearer $POSOLOGY_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${quoted(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}
