// From the microphone to text.

import { callJson, messageOf } from "../api/client.js";
import { sleep } from "../state/timing.js";
import { encodeWav } from "./wav.js";

/** Whisper's own rate. */
const RATE = 16_000;
const LONGEST_MS = 60_000;
const METER_MS = 50;
/** Nothing is played while it records, and these would only distort the speech. */
const UNPROCESSED = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };

async function openMicrophone() {
  if (!navigator.mediaDevices)
    throw new Error("A browser lends its microphone only to localhost or HTTPS. Use an SSH tunnel.");
  return navigator.mediaDevices.getUserMedia({ audio: UNPROCESSED }).catch((error) => {
    throw new Error(`The microphone could not be opened: ${messageOf(error)}`);
  });
}

/**
 * Records until `end`, or for a minute. Null if it ended before there was any sound to keep.
 * @param {AbortSignal} end @param {(level: number) => void} showLevel From 0 to 1.
 */
export async function record(end, showLevel) {
  const stream = await openMicrophone();
  const recorder = new MediaRecorder(stream);
  /** @type {Promise<Blob>} */
  const recorded = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
  // The meter is slower to start, and the first word must not wait for it.
  recorder.start();
  const context = new AudioContext();
  try {
    const meter = context.createAnalyser();
    context.createMediaStreamSource(stream).connect(meter);
    const [samples, deadline] = [new Float32Array(meter.fftSize), performance.now() + LONGEST_MS];
    while (!end.aborted && recorder.state === "recording" && performance.now() < deadline) {
      meter.getFloatTimeDomainData(samples);
      showLevel(Math.min(1, Math.max(...samples)));
      await sleep(METER_MS);
    }
    recorder.stop();
  } finally {
    for (const track of stream.getTracks()) track.stop();
    context.close();
  }
  // Decoding resamples to the context's rate.
  const bytes = await (await recorded).arrayBuffer();
  const audio = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(bytes).catch(() => null);
  return audio && encodeWav(audio.getChannelData(0), RATE);
}

/** @param {Blob} wav @param {AbortSignal} signal @returns {Promise<string>} */
export async function transcribe(wav, signal) {
  const form = new FormData();
  form.append("file", wav, "speech.wav");
  return (await callJson("v1/audio/transcriptions", form, signal)).text.trim();
}
