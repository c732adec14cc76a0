// The views, of which the address's fragment names the one on show.

import { html } from "../common/dom.js";
import { hideToken } from "../widgets/token-card.js";
import { compareView } from "./compare.js";
import { conceptsView } from "./concepts.js";
import { conversationView } from "./conversation.js";
import { loopView } from "./loop.js";
import { voiceView } from "./voice.js";

/** @import { Composer } from "../widgets/composer.js" */

/** @type {Record<string, {content: HTMLElement[], composer?: Composer, onSwitch?: (isShown: boolean) => void}>} */
const views = {
  Compare: compareView(),
  Conversation: conversationView(),
  Loop: loopView(),
  Voice: voiceView(),
  Concepts: conceptsView(),
};
export const tabs = Object.entries(views).map(([title, view]) => ({
  ...view,
  link: html("a", { href: `#${title.toLowerCase()}` }, title),
  element: html("section", { class: "view", "aria-label": title }, view.content),
}));
export const currentTab = () => tabs.find(({ link }) => link.hash === location.hash) ?? tabs[0];

export function showCurrentTab() {
  const current = currentTab();
  for (const tab of tabs) {
    tab.element.hidden = tab !== current;
    tab.link.ariaCurrent = tab === current ? "page" : null;
    if (tab !== current) tab.composer?.stop();
    tab.onSwitch?.(tab === current);
  }
  hideToken();
}
