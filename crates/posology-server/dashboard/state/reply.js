// One reply: its request, and its tokens as they stream in.

import { streamChat } from "../api/client.js";
import { conceptNamed, loadConcept } from "./catalog.js";
import { Changes } from "./changes.js";
import { probedBy } from "./halts.js";
import { probeNames } from "./probes.js";
import { sentenceEnd, textOf } from "./sentences.js";
import { batched } from "./timing.js";

/** @import { Applied, ChatRequest, Halted, HaltRule, Message, Page, Sampling, Token, VectorSpec } from "../api/wire.js" */

const TELEMETRY = ["logprob", "entropy", "top_k", "norms", "attention_entropy", "pages"];
/** The share of a probe's trace that each token keeps. Single tokens are too noisy to watch. */
const SMOOTHING = 0.8;

export class Reply {
  /** @type {Token[]} */
  tokens = [];
  /** Each probe's smoothed cosine, token by token. @type {Map<string, number[]>} */
  traces = new Map();
  /** @type {Applied[]} */
  applied = [];
  /** The KV pages, which are described when the reply ends. @type {Page[]} */
  pages = [];
  /** The token that is being pointed at, or -1. */
  inspected = -1;
  /** The concept that must be extracted before it can start. @type {string | null} */
  waitingFor = null;
  /** OpenAI's finish reason, "stopped" or "failed". @type {string | null} */
  ending = null;
  /** The rule that ended it. @type {Halted | null} */
  halted = null;
  /** @type {unknown} */
  error = null;
  /** While it is spoken, how many tokens have been heard. @type {number | null} */
  heard = null;
  changes = new Changes();
  inspections = new Changes();
  #announce = batched(() => this.changes.announce());

  /**
   * @param {Sampling & {messages: Message[], facts?: string[], halt?: HaltRule[]}} prompt
   * @param {VectorSpec[]} vectors
   * @param {VectorSpec[]} watched Probed, even if they are not loaded yet.
   */
  constructor({ facts, halt, ...prompt }, vectors, watched = vectors) {
    const probes = probeNames([
      ...watched.map(({ name }) => name),
      ...(halt ?? []).flatMap(({ signal }) => probedBy(signal) ?? []),
    ]);
    /** @type {ChatRequest} */
    this.request = { ...prompt, steering: { vectors, probes, telemetry: TELEMETRY, facts, halt } };
  }

  get text() {
    return textOf(this.tokens);
  }

  /** How many tokens the sparklines and the pad show. */
  get position() {
    return this.heard ?? this.tokens.length;
  }

  get isLive() {
    return this.ending === null || this.heard !== null;
  }

  /** @param {number | null} tokens */
  hear(tokens) {
    this.heard = tokens;
    this.#announce();
  }

  /** @param {number} token */
  inspect(token) {
    this.inspected = token;
    this.inspections.announce();
  }

  /** It never rejects: a failure is kept in `error`. @param {AbortSignal} signal */
  async write(signal, { oneSentence = false } = {}) {
    try {
      await this.#loadConcepts(signal);
      this.ending = await this.#stream(signal, oneSentence);
    } catch (error) {
      this.ending = signal.aborted ? "stopped" : "failed";
      if (!signal.aborted) this.error = error;
    }
    this.waitingFor = null;
    this.changes.announce();
  }

  /** @param {AbortSignal} signal */
  async #loadConcepts(signal) {
    // An extraction is worth keeping, so a stop only ends the wait for it.
    const stopped = new Promise((resolve) => signal.addEventListener("abort", resolve, { once: true }));
    for (const name of this.request.steering.probes.filter((name) => !conceptNamed(name)?.extracted)) {
      this.waitingFor = name;
      this.changes.announce();
      await Promise.race([loadConcept(name), stopped]);
      signal.throwIfAborted();
    }
    this.waitingFor = null;
  }

  /** @param {AbortSignal} signal @param {boolean} oneSentence */
  async #stream(signal, oneSentence) {
    let ending = "stop";
    for await (const { choices, steering } of streamChat(this.request, signal)) {
      this.applied = steering.applied;
      this.pages = steering.pages ?? this.pages;
      ending = choices[0]?.finish_reason ?? ending;
      for (const token of steering.tokens) {
        if (oneSentence && sentenceEnd([...this.tokens, token], 0) !== null) return "stop";
        this.#add(token);
      }
      this.halted ??= steering.halted;
      this.#announce();
    }
    return ending;
  }

  /** @param {Token} token */
  #add(token) {
    this.tokens.push(token);
    for (const [name, cosine] of Object.entries(token.probes ?? {})) {
      const trace = this.traces.get(name) ?? [];
      trace.push(SMOOTHING * (trace.at(-1) ?? cosine) + (1 - SMOOTHING) * cosine);
      this.traces.set(name, trace);
    }
  }
}
