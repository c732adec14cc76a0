// Puts the page together, and starts it.

import { connection, pollHealth } from "./api/connection.js";
import { html } from "./common/dom.js";
import { padPanel } from "./pad/panel.js";
import { catalog, conceptNamed, refreshCatalog, STARTER } from "./state/catalog.js";
import { steering } from "./state/steering.js";
import { currentTab, showCurrentTab, tabs } from "./views/tabs.js";
import { haltButton, haltPanel } from "./widgets/halt-rules.js";
import { notices, showError } from "./widgets/notice.js";
import { rack } from "./widgets/rack.js";
import { settingsPanel } from "./widgets/settings.js";
import { themeButton } from "./widgets/theme.js";
import { tokenCard } from "./widgets/token-card.js";

/** Calibration runs in another process, so the catalog may have changed at any time. */
function refresh() {
  if (connection.status === "ready") refreshCatalog().catch(showError);
}

const modelName = html("span", { class: "hint grow model" });
const pad = padPanel();
document.body.append(
  html(
    "header",
    { class: "bar" },
    html("h1", {}, html("img", { src: "icon.svg", alt: "" }), "Posology"),
    html(
      "nav",
      {},
      tabs.map(({ link }) => link),
    ),
    modelName,
    haltButton,
    haltPanel,
    html("button", { class: "button", popovertarget: settingsPanel.id }, "Settings"),
    settingsPanel,
    pad.toggle,
    themeButton(),
  ),
  notices,
  html(
    "div",
    { class: "workspace" },
    html(
      "main",
      {},
      tabs.map(({ element }) => element),
    ),
    rack(),
    pad.element,
  ),
  tokenCard,
);

catalog.changes.listen(() => {
  const { id, precision, device } = catalog.model ?? {};
  modelName.textContent = `${id} · ${precision} · ${device}`;
});
connection.changes.listen(refresh);
addEventListener("focus", refresh);
addEventListener("hashchange", () => {
  showCurrentTab();
  refresh();
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !document.querySelector(":popover-open")) currentTab().composer?.stop();
});
showCurrentTab();
pollHealth();

await catalog.changes.until(() => catalog.model);
const starter = conceptNamed(STARTER);
if (starter) steering.nextPreset(starter);
// With an empty store there is nothing to look at yet, so the first comparison starts by itself.
if (currentTab() === tabs[0] && !catalog.concepts.some(({ extracted }) => extracted)) tabs[0].composer?.submit();
