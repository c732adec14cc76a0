// The installed Chromium, and what tests and the benchmark both do with a page.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

export function launchOptions(...args) {
  const candidates = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
  if (!executablePath) throw new Error("Put chromium on PATH, or name a browser in CHROMIUM.");
  return { executablePath, args };
}

export const CHAT = "**/v1/chat/completions";

/** Adds fields that the page has no control for to its requests. The real server still answers. */
export const amendChats = (page, fields) =>
  page.route(CHAT, (route) => route.continue({ postData: { ...route.request().postDataJSON(), ...fields } }));

/** Alters what the server answers to a GET. */
export const amendAnswer = (page, path, amend) =>
  page.route(`**/${path}`, async (route) => route.fulfill({ json: amend(await (await route.fetch()).json()) }));

export async function changeSettings(page, settings) {
  const button = page.getByRole("button", { name: "Settings" });
  await button.click();
  for (const [label, value] of Object.entries(settings)) await page.getByLabel(label).fill(String(value));
  await button.click();
}
