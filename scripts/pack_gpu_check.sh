#!/usr/bin/env bash
# Builds what scripts/check_gpu.py runs, into target/gpu-check.tar.gz, so that the GPU's machine needs no Rust.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p target/gpu-check
cargo build --release --workspace --bin posology --test kernels --test engine --message-format json-render-diagnostics |
  python3 -c '
import json, subprocess, sys
for message in map(json.loads, sys.stdin):
    if executable := message.get("executable"):
        subprocess.run(["strip", "-o", "target/gpu-check/" + message["target"]["name"], executable], check=True)
'
tar -czf target/gpu-check.tar.gz -C target/gpu-check .
du -h target/gpu-check.tar.gz
