// The turns of a conversation, typed or spoken.

import { fill, html } from "../common/dom.js";
import { follow } from "../state/monitor.js";
import { Reply } from "../state/reply.js";
import { steering } from "../state/steering.js";
import { replyView } from "./reply-view.js";
import { scroller } from "./scroller.js";
import { promptOf } from "./settings.js";
import { tintPicker } from "./tint-picker.js";

/** @import { Message } from "../api/wire.js" */

export class Transcript {
  /** @type {{question: string, reply: Reply}[]} */
  #turns = [];
  #list;

  /** @param {string} invitation Shown while it is empty. @param {() => void} stop */
  constructor(invitation, stop) {
    this.#list = html("div", { class: "stack turns", "data-empty": invitation });
    const startOver = () => {
      stop();
      this.#turns = [];
      fill(this.#list);
    };
    this.elements = [
      html(
        "div",
        { class: "row spread" },
        tintPicker(),
        html("button", { class: "link", onclick: startOver }, "New conversation"),
      ),
      html("div", { class: "card pane" }, scroller(this.#list)),
    ];
  }

  /** Adds a turn under the steering of this moment. Its reply is yet to be written. @param {string} question */
  ask(question) {
    /** @type {Message[]} */
    const history = this.#turns
      .filter(({ reply }) => reply.text)
      .flatMap(({ question, reply }) => [
        { role: "user", content: question },
        { role: "assistant", content: reply.text },
      ]);
    const reply = new Reply(promptOf([...history, { role: "user", content: question }]), steering.vectors());
    this.#turns.push({ question, reply });
    this.#list.append(html("p", { class: "question" }, question), replyView(reply));
    this.#list.lastElementChild?.scrollIntoView({ block: "nearest" });
    follow(reply);
    return reply;
  }
}
