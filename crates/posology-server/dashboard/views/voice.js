// Voice: a conversation that is spoken both ways.

import { messageOf } from "../api/client.js";
import { fill, html } from "../common/dom.js";
import { talk } from "../state/talk.js";
import { record, transcribe } from "../voice/listener.js";
import { speak } from "../voice/speaker.js";
import { Composer } from "../widgets/composer.js";
import { Transcript } from "../widgets/transcript.js";

const STATUS_TEXT = {
  ready: "",
  opening: "Opening the microphone…",
  listening: "Listening. Press Talk again when you are done.",
  transcribing: "Transcribing…",
  speaking: "Speaking…",
};

export function voiceView() {
  const invitation = "Press Talk, speak, and press it again. The reply is spoken while it is still being written.";
  const transcript = new Transcript(invitation, () => composer.stop());
  const status = html("span", { class: "hint grow", role: "status" });
  const problem = html("p", { class: "error", role: "alert" });
  const voice = html("input", { placeholder: "default", size: 10 });
  const button = html(
    "button",
    { class: "button talk", "aria-pressed": "false", onclick: () => talk.presses.announce() },
    "Talk",
  );
  /** Ends the latest recording. */
  let recording = new AbortController();

  /** @param {string} question @param {AbortSignal} signal */
  async function answer(question, signal) {
    const reply = transcript.ask(question);
    talk.set({ phase: "speaking" });
    // Without a voice the reply is still worth reading, so it goes on.
    const spoken = speak(reply, voice.value.trim() || undefined, signal).catch((error) => report(error, signal));
    await Promise.all([reply.write(signal), spoken]);
  }

  /** @param {AbortSignal} signal */
  async function listen(signal) {
    recording = new AbortController();
    talk.set({ phase: "opening" });
    const wav = await record(AbortSignal.any([recording.signal, signal]), (level) => {
      if (talk.phase === "opening") talk.set({ phase: "listening" });
      button.style.setProperty("--level", level.toFixed(2));
    });
    signal.throwIfAborted();
    talk.set({ phase: "transcribing" });
    const question = wav && (await transcribe(wav, signal));
    if (!question) throw new Error("Nothing was heard. Check the microphone, and try again.");
    await answer(question, signal);
  }

  /** @param {unknown} error @param {AbortSignal} signal */
  function report(error, signal) {
    if (signal.aborted) return;
    talk.set({ phase: "ready" });
    fill(problem, messageOf(error));
  }

  /** @param {AbortSignal} signal @param {Promise<void>} work */
  function turn(signal, work) {
    fill(problem);
    signal.addEventListener("abort", () => talk.set({ phase: "ready" }));
    return work.catch((error) => report(error, signal));
  }

  /** @type {Composer} */
  const composer = new Composer(
    { label: "Message", verb: "Send", placeholder: "Or type, and hear the reply" },
    (text, signal) => {
      composer.input.value = "";
      return turn(signal, answer(text, signal));
    },
  );
  talk.presses.listen(() => {
    // The microphone opens only where the page shows that it is open.
    if (!talk.isInView) location.hash = "voice";
    else if (talk.phase === "opening" || talk.phase === "listening") recording.abort();
    else composer.run((signal) => turn(signal, listen(signal)));
  });
  talk.changes.listen(() => {
    status.textContent = STATUS_TEXT[talk.phase];
    button.ariaPressed = String(talk.phase === "listening");
  });
  const controls = html("div", { class: "row" }, button, status, html("label", { class: "check" }, "Voice", voice));
  return {
    composer,
    /** @param {boolean} isInView */
    onSwitch: (isInView) => talk.set({ isInView }),
    content: [...transcript.elements, problem, controls, composer.element],
  };
}
