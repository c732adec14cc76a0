"""Inputs that nothing was tuned to: sentences of words drawn at random, and files of them."""

import json
import random
import re
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = sorted(set(re.findall(r"\b[a-z]{3,}\b", Path("crates/posology-lab/sets/tasks.tsv").read_text("utf-8"))))


def text(words: int = 10) -> str:
    return " ".join(random.choices(WORDS, k=words)).capitalize() + "."


def pairs(count: int) -> list[dict[str, str]]:
    return [{"positive": f"Gladly! {text()}", "negative": f"Alas. {text()}"} for _ in range(count)]


def write_lines(path: Path, lines: list[str] | list[dict[str, str]] | list[dict[str, object]]) -> str:
    """Text stays as it is, and anything else becomes JSON Lines."""
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines), "utf-8")
    return str(path)
