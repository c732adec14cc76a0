// The real program, on the 135M model.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

export const ROOT = join(import.meta.dirname, "../../..");
export const SCRATCH = join(ROOT, "target/tmp/dashboard");
/** It holds positivity, calibrated. It is kept between runs, and calibration then does only what is stale. */
export const CALIBRATED_STORE = join(SCRATCH, "store");

const PROGRAM = join(ROOT, "target/debug/posology");
const MODEL = ["--precision", "q8_0", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct"];

export function posology(args, store) {
  const env = { ...process.env, POSOLOGY_HOME: SCRATCH };
  return execFileSync(PROGRAM, [...args, ...MODEL, "--store", store], { env, stdio: "pipe", encoding: "utf8" });
}

export class Server {
  #home = mkdtempSync(join(tmpdir(), "posology-"));
  #store = join(this.#home, "store");
  #env;
  #process;
  url = "";

  constructor({ calibrated = true, env = {} } = {}) {
    if (calibrated) cpSync(CALIBRATED_STORE, this.#store, { recursive: true });
    this.#env = { ...process.env, POSOLOGY_HOME: this.#home, POSOLOGY_WHISPER_MODEL: "openai/whisper-tiny", ...env };
  }

  /** A second start takes the port of the first. */
  async start() {
    const port = this.url ? new URL(this.url).port : "0";
    this.#process = spawn(PROGRAM, ["serve", "--port", port, ...MODEL, "--store", this.#store], { env: this.#env });
    let log = "";
    this.#process.stderr.on("data", (text) => (log += text));
    this.url = await new Promise((resolve, reject) => {
      createInterface(this.#process.stdout).once("line", resolve);
      this.#process.once("error", reject).once("close", () => reject(new Error(`The server ended:\n${log}`)));
    });
    return this;
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async remove() {
    await this.kill();
    rmSync(this.#home, { recursive: true });
  }
}
