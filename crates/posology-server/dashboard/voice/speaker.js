// Speaking a reply sentence by sentence, while it is still being written.

import { call } from "../api/client.js";
import { hasWords, sentenceEnd, textOf } from "../state/sentences.js";
import { sleep } from "../state/timing.js";

/** @import { Reply } from "../state/reply.js" */
/** @typedef {{start: number, end: number, audio: AudioBuffer | null}} Sentence Its tokens, and their sound. */

const FOLLOW_MS = 50;

/**
 * Waits for the sentence that starts at a token, and synthesises it. Null after the last.
 * @param {Reply} reply @param {number} start @param {(text: string) => Promise<AudioBuffer>} synthesise
 * @returns {Promise<Sentence | null>}
 */
async function prepare(reply, start, synthesise) {
  await reply.changes.until(() => reply.ending || sentenceEnd(reply.tokens, start));
  const end = sentenceEnd(reply.tokens, start) ?? reply.tokens.length;
  if (end === start) return null;
  // A voice would read Markdown's marks aloud.
  const text = textOf(reply.tokens.slice(start, end)).replace(/[*#`]/g, "").trim();
  return { start, end, audio: hasWords(text) ? await synthesise(text) : null };
}

/**
 * The voice gives no times, so each token gets a share of the sound by its length.
 * @param {Reply} reply @param {Sentence} sentence @param {AudioContext} context @param {AbortSignal} signal
 */
async function play(reply, { start, end, audio }, context, signal) {
  if (audio) {
    const source = new AudioBufferSourceNode(context, { buffer: audio });
    source.connect(context.destination);
    source.start();
    const [began, length] = [context.currentTime, textOf(reply.tokens.slice(start, end)).length];
    let [heard, characters] = [start, 0];
    while (context.currentTime < began + audio.duration) {
      const due = (length * (context.currentTime - began)) / audio.duration;
      while (heard < end && characters <= due) characters += reply.tokens[heard++].text.length;
      reply.hear(heard);
      await sleep(FOLLOW_MS);
      signal.throwIfAborted();
    }
  }
  reply.hear(end);
}

/** @param {Reply} reply @param {string | undefined} voice @param {AbortSignal} signal */
export async function speak(reply, voice, signal) {
  const context = new AudioContext();
  /** @param {string} input */
  const synthesise = async (input) => {
    const response = await call("v1/audio/speech", { input, voice, response_format: "wav" }, signal);
    return context.decodeAudioData(await response.arrayBuffer());
  };
  reply.hear(0);
  try {
    let sentence = await prepare(reply, 0, synthesise);
    while (sentence) {
      // The next sentence is made while this one plays. Should that fail, this one is still heard out.
      const next = prepare(reply, sentence.end, synthesise);
      next.catch(() => {});
      await play(reply, sentence, context, signal);
      sentence = await next;
    }
  } finally {
    reply.hear(null);
    context.close();
  }
}
