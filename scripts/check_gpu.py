"""Checks and times the CUDA backend against its targets, and prints a row for each.

It needs PyTorch, transformers, compute-sanitizer and the binaries from pack_gpu_check.sh, and no network or models.
Each part stands alone, and stops at its time limit. `--device cpu --tiny` tries the script itself without a GPU.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import random_safetensors
import torch
import torch_peer
from random_safetensors import QWEN_1_5B, QWEN_7B, TINY, Shape

ROOT = Path(__file__).resolve().parent.parent
PROMPT_TOKENS = 64
# These use every kernel that has shared memory, and none of cuBLASLt's.
OWN_KERNEL_TESTS = ["cuda::row_operations", "cuda::experts", "cuda::long_prompts", "cuda::steps", "cuda::sampling"]


class Check:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.device = options, folder, options.device
        self.new_tokens = 64 if options.tiny else 192
        self.deadline, self.failures = 0.0, 0
        self.environment = os.environ | {"POSOLOGY_HOME": str(folder / "home")}
        if self.device == "cuda":
            self.environment["POSOLOGY_TEST_CUDA"] = "gpu"

    def report(self, item: str, result: str, is_met: bool | None = None) -> None:
        verdict = {None: "", True: "met", False: "NOT MET"}[is_met]
        self.failures += is_met is False
        row = f"| {item} | {result} | {verdict} |"
        print(row, flush=True)
        self.log("report.md", row)

    def report_ratio(self, item: str, rate: float, base: float, target: float) -> None:
        result = f"{rate:,.0f} / {base:,.0f} tokens/s = {rate / base:.2f}, for a target of {target}"
        self.report(item, result, rate / base >= target)

    def log(self, file: str, text: str) -> None:
        with (self.options.out / file).open("a") as log:
            print(text, file=log)

    def run(self, command: list[str], cwd: Path = ROOT, disable: str = "") -> subprocess.CompletedProcess[str]:
        if self.device == "cuda":
            torch.cuda.empty_cache()
        environment = self.environment | ({"POSOLOGY_CUDA_DISABLE": disable} if disable else {})
        # `timeout` ends a sanitizer's children too, and leaves what was printed.
        limited = ["timeout", "--kill-after=5", f"{max(self.deadline - time.monotonic(), 1):.0f}", *command]
        done = subprocess.run(limited, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
        self.log("log.txt", f"$ {disable} {' '.join(command)}\n{done.stdout[-200_000:]}{done.stderr[-200_000:]}")
        return done

    def test(self, item: str, binary: str, arguments: list[str], tool: list[str], disable: str = "") -> bool:
        crate = ROOT / "crates" / {"kernels": "posology-compute", "engine": "posology-engine"}[binary]
        done = self.run([*tool, str(self.folder / binary), "--show-output", *arguments], crate, disable)
        lines = [line for line in done.stdout.splitlines() if line.startswith("test result") or "SUMMARY" in line]
        has_passed = done.returncode == 0 and "ok. 0 passed" not in done.stdout
        self.report(item, " ".join(lines) or f"exit code {done.returncode}", has_passed)
        return has_passed

    def model(self, name: str, shape: Shape, *, is_awq: bool = False) -> tuple[Path, Shape]:
        shape, folder = TINY if self.options.tiny else shape, self.folder / name
        return folder if folder.exists() else random_safetensors.write(folder, shape, self.device, is_awq=is_awq), shape

    def bench_command(self, model: Path, **flags: object) -> list[str]:
        usual = {"model": model, "device": self.device, "prompt_tokens": PROMPT_TOKENS, "new_tokens": self.new_tokens}
        given = (
            f"--{flag.replace('_', '-')}" + ("" if value is True else f"={value}")
            for flag, value in (usual | flags).items()
        )
        return [str(self.folder / "posology"), "bench", "--json", *given]

    def bench(self, model: Path, disable: str = "", **flags: object) -> dict[str, Any]:
        done = self.run(self.bench_command(model, **flags), disable=disable)
        if done.returncode:
            raise RuntimeError(f"bench ended with {done.returncode}: {done.stderr.strip()[-300:]}")
        result: dict[str, Any] = json.loads(done.stdout)
        return result

    def decode(self, item: str, model: Path, shape: Shape, batch: int, target: float) -> float:
        """Against the rate at which the weights, and the keys and values of the mean step, can be read."""
        bandwidth = torch_peer.bytes_per_second(self.device, 1 << (24 if self.options.tiny else 32))
        result = self.bench(model, batch=batch, steer="distinct")
        cached = batch * (PROMPT_TOKENS + self.new_tokens / 2) * result["kv_bytes_per_token"]
        ceiling = batch * bandwidth / (result["weight_bytes"] - shape.lookup_bytes() + cached)
        rate: float = result["decode_tokens_per_second"]
        self.report_ratio(f"{item}, over the ceiling at {bandwidth / 1e9:,.0f} GB/s", rate, ceiling, target)
        return rate


def correctness(check: Check) -> None:
    suites = [("Kernels against the reference", "kernels"), ("Families against transformers", "engine")]
    for item, binary in suites:
        if not check.test(item, binary, ["cuda::", "--skip", "nvrtc"], []):
            check.test(f"{item}, with no graphs or overlap", binary, ["cuda::"], [], disable="graphs,overlap")


def sanitizer(check: Check) -> None:
    if check.device != "cuda":
        return check.report("compute-sanitizer", "not run: it needs a GPU")
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    for tool, binary, tests in [
        ("memcheck", "kernels", ["cuda::", "--skip", "nvrtc", "--skip", "real_models"]),
        ("racecheck", "kernels", OWN_KERNEL_TESTS),
        ("synccheck", "kernels", OWN_KERNEL_TESTS),
        ("memcheck", "engine", ["cuda::rounded"]),
    ]:
        # One test asks for too much memory on purpose.
        command = [program, f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no"]
        check.test(f"compute-sanitizer's {tool}, on {binary}", binary, [*tests, "--test-threads=1"], command)
    return None


def report_prefill(check: Check, model: Path, shape: Shape) -> None:
    """Against the rate of the layers' matmuls at the measured ceiling, as if attention cost nothing."""
    flops = torch_peer.flops_per_second(check.device, 256 if check.options.tiny else 8192)
    for batch, prompt_tokens, target in [(4, 2048, 0.65), (1, 16_000, 0.5)]:
        rate = check.bench(model, batch=batch, prompt_tokens=prompt_tokens, new_tokens=2)["prefill_tokens_per_second"]
        item = (
            f"7B bf16, prefill of {batch} x {prompt_tokens:,} tokens, over the ceiling at {flops / 1e12:,.1f} TFLOP/s"
        )
        check.report_ratio(item, rate, flops / shape.flops_per_token(), target)


def dense(check: Check) -> None:
    model, shape = check.model("7b", QWEN_7B)
    targets = {1: 0.8, 64: 0.7}
    rates = {batch: check.decode(f"7B bf16, {batch} streams", model, shape, batch, targets[batch]) for batch in targets}
    report_prefill(check, model, shape)
    for batch, rate in rates.items():
        theirs = torch_peer.hooked_decode_rate(model, check.device, batch, PROMPT_TOKENS, check.new_tokens)
        check.report_ratio(f"7B bf16, {batch} streams, over transformers with a hook", rate, theirs, 3)


def quantised(check: Check) -> None:
    model, shape = check.model("7b-awq", QWEN_7B, is_awq=True)
    check.decode("7B AWQ, 1 stream", model, shape, 1, 0.6)
    for batch in (16, 64, 256):
        rate = check.bench(model, batch=batch, steer="distinct")["decode_tokens_per_second"]
        check.report(f"7B AWQ, {batch} streams", f"{rate:,.0f} tokens/s")


def steering(check: Check) -> None:
    model, _ = check.model("1.5b", QWEN_1_5B)

    def measure_rate(**flags: Any) -> float:
        result = check.bench(model, batch=256, runs=1 if check.options.tiny else 5, **flags)
        return float(result["decode_tokens_per_second"])

    unsteered, item = measure_rate(steer="none"), "1.5B bf16, 256 streams with 256 vectors"
    check.report_ratio(f"{item}, over unsteered", measure_rate(steer="distinct"), unsteered, 0.95)
    observed = measure_rate(steer="distinct", telemetry=True)
    check.report_ratio(f"{item}, 24 probes and all telemetry, over unsteered", observed, unsteered, 0.9)


def invariance(check: Check) -> None:
    """The cost of kernels that give a request the same bits in any batch."""
    model, _ = check.model("7b", QWEN_7B)
    for batch, prompt_tokens, phases in [(1, 2048, ["prefill", "decode"]), (64, PROMPT_TOKENS, ["decode"])]:
        tuned, invariant = (
            check.bench(model, disable, batch=batch, prompt_tokens=prompt_tokens, steer="distinct")
            for disable in ("", "batch-tuning")
        )
        for phase in phases:
            rate, base = (result[f"{phase}_tokens_per_second"] for result in (invariant, tuned))
            item = f"7B bf16, {phase} of {batch} x {prompt_tokens:,} tokens, batch-invariant over the default"
            check.report(item, f"{rate:,.0f} / {base:,.0f} tokens/s = {rate / base:.2f}")


def memory(check: Check) -> None:
    if check.device != "cuda":
        return check.report("Running out of memory", "not run: it needs a GPU")
    model, _ = check.model("1.5b", QWEN_1_5B)
    # With 8 GB, the cache has room for about half of these prompts at once.
    command = check.bench_command(model, batch=64, prompt_tokens=1024, new_tokens=32, runs=1)
    for item, left, code in [("Too little for the model", 5e9, 1), ("Too little for all requests", 8e9, 0)]:
        torch.cuda.empty_cache()
        taken = torch.empty(int(torch.cuda.mem_get_info()[0] - left), dtype=torch.uint8, device="cuda")
        done = check.run(command)
        del taken
        is_clear = done.returncode == code and (code == 0 or "not enough memory" in done.stderr)
        check.report(item, f"exit code {done.returncode} {done.stderr.strip()[-200:]}", is_clear)
    return None


PARTS: dict[str, Callable[[Check], None]] = {
    part.__name__: part for part in (correctness, dense, quantised, steering, invariance, memory, sanitizer)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="tiny shapes, whose figures mean nothing")
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/gpu-check.tar.gz")
    parser.add_argument("--out", type=Path, default=ROOT / "target/gpu-report", help="for report.md and log.txt")
    parser.add_argument("--seconds", type=int, default=270, help="the limit of each part")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu --tiny tries the script without one")
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xzf", options.binaries, "-C", folder], check=True)
        check = Check(options, Path(folder))
        device = torch.cuda.get_device_name() if options.device == "cuda" else "no GPU"
        check.report("Device", device + (", with a tiny model in place of each" if options.tiny else ""))
        for name in options.parts:
            started = time.monotonic()
            check.deadline = started + options.seconds
            try:
                PARTS[name](check)
            except Exception as error:  # The other parts must still get their turn.
                check.report(name, repr(error), is_met=False)
            check.report(f"Time for {name}", f"{time.monotonic() - started:.0f} s")
    sys.exit(check.failures > 0)


if __name__ == "__main__":
    main()
