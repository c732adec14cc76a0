// Writing a WAV file.

import { clamp } from "../common/numbers.js";

const HEADER_BYTES = 44;

/** Mono, 16-bit PCM. @param {Float32Array} samples From -1 to 1. @param {number} rate */
export function encodeWav(samples, rate) {
  const file = new DataView(new ArrayBuffer(HEADER_BYTES + 2 * samples.length));
  new TextEncoder().encodeInto("RIFF....WAVEfmt ....................data", new Uint8Array(file.buffer));
  file.setUint32(4, file.byteLength - 8, true);
  file.setUint32(16, 16, true); // the length of the format chunk
  file.setUint16(20, 1, true); // PCM
  file.setUint16(22, 1, true); // channels
  file.setUint32(24, rate, true);
  file.setUint32(28, 2 * rate, true); // bytes a second
  file.setUint16(32, 2, true); // bytes a sample
  file.setUint16(34, 16, true); // bits a sample
  file.setUint32(40, 2 * samples.length, true);
  samples.forEach((sample, at) => file.setInt16(HEADER_BYTES + 2 * at, 0x7fff * clamp(sample, -1, 1), true));
  return new Blob([file], { type: "audio/wav" });
}
