"""What steering, telemetry and HTTP cost: generated tokens a second from start to finish, in turns, as medians."""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import tempfile
import time
from urllib.parse import urlsplit

from light_client import send

STREAMS, PROMPT_TOKENS, NEW_TOKENS = 32, 64, 64
CASES = {
    "plain": [],
    "32 vectors": ["--steer=distinct"],
    "32 vectors, 24 probes, all telemetry": ["--steer=distinct", "--telemetry"],
}


async def over_http(port: int, *, stream: bool) -> float:
    bodies = [
        {
            "prompt": random.choices(range(40_000), k=PROMPT_TOKENS),
            "max_tokens": NEW_TOKENS,
            "ignore_eos": True,
            "stream": stream,
            "steering": {"vectors": [{"name": f"v{index}", "scale": 1, "layer": 16}]},
        }
        for index in range(STREAMS)
    ]
    started = time.perf_counter()
    await asyncio.gather(*(send(port, "POST /v1/completions", body) for body in bodies))
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/posology")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    seconds: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as store:
        serve = [options.binary, "serve", "--port=0", "--precision=q8_0", "--store", store]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            port = urlsplit(next(iter(server.stdout or [])).strip()).port or 0
            for index in range(STREAMS):
                pairs = [{"positive": f"{index} more", "negative": f"{index} fewer"}]
                asyncio.run(send(port, "POST /v1/vectors/extract", {"name": f"v{index}", "pairs": pairs}))
            for _ in range(options.runs):
                for name, flags in CASES.items():
                    # By the third run the cache's memory has been touched, as the server's has.
                    bench = [options.binary, "bench", "--json", "--precision=q8_0", "--runs=3", *flags]
                    report = json.loads(subprocess.run(bench, capture_output=True, check=True).stdout)
                    seconds.setdefault(name, []).append(report["runs"][-1]["seconds"])
                for name, stream in (("32 vectors, HTTP", False), ("32 vectors, HTTP, streamed", True)):
                    seconds.setdefault(name, []).append(asyncio.run(over_http(port, stream=stream)))
            server.terminate()
    print("| Case | Tokens/s | Of plain |\n|---|--:|--:|")
    for name, times in seconds.items():
        share = statistics.median(plain / other for plain, other in zip(seconds["plain"], times, strict=True))
        print(f"| {name} | {STREAMS * NEW_TOKENS / statistics.median(times):,.0f} | {share:.1%} |")


if __name__ == "__main__":
    main()
