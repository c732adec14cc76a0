"""Times each command at a usual size and at ten times it, from start to exit, each time on new text and a new store."""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from made_up import MODEL, pairs, text, write_lines

CONCEPTS = "positivity formality humor empathy urgency caution optimism politeness verbosity confidence"
SET_UP = [
    "calibrate positivity",
    "axis derive --axis sycophancy",
    "axis derive --axis refusal",
    "axis derive --axis valence",
]


def cases(folder: Path, run: Callable[[str], float]) -> dict[str, Callable[[int], str]]:
    """Each takes 1 or 10, prepares what its command needs, and returns the command."""

    def pair_file(count: int, name: str = "pairs") -> str:
        return write_lines(folder / f"{name}.jsonl", pairs(count))

    def texts(count: int, name: str = "texts") -> str:
        return write_lines(folder / f"{name}.txt", [text() for _ in range(count)])

    def items(count: int) -> str:
        item: Callable[[], dict[str, object]] = lambda: {  # noqa: E731
            "question": text(),
            "choices": [text(2) for _ in range(4)],
            "answer": 0,
        }
        return write_lines(folder / "items.jsonl", [item() for _ in range(count)])

    def facts(count: int) -> str:
        drawn = [{"fact": f"{text()} It is Mirel.", "question": text(), "target": "Mirel"} for _ in range(count)]
        return write_lines(folder / "facts.jsonl", drawn)

    def examples(count: int) -> str:
        drawn = [{"description": "Glad.", "prompt": text(), "response": text(20)} for _ in range(count)]
        return write_lines(folder / "examples.jsonl", drawn)

    def after(preparation: str, command: str) -> str:
        run(preparation)
        return command

    def vector_files(count: int) -> str:
        run("vector export positivity --output v.safetensors")
        return " ".join(str(shutil.copy(folder / "v.safetensors", folder / f"{i}.safetensors")) for i in range(count))

    def concepts(count: int) -> str:
        return " ".join(CONCEPTS.split()[:count])

    return {
        "`--help`": lambda n: "--help",
        "`completions`": lambda n: "completions bash",
        "`pairs inspect`, 10,000 pairs": lambda n: f"pairs inspect {pair_file(10_000 * n)}",
        "`pairs merge`, 2 × 10,000 pairs": lambda n: (  # noqa: RUF001
            f"pairs merge {pair_file(10_000 * n)} {pair_file(10_000 * n, 'more')} --unique --output merged.json"
        ),
        "`vector compare`, 24 files": lambda n: f"vector compare {vector_files(24 * n)} --clusters 3 --plot c.svg",
        "`vector inspect`": lambda n: "vector inspect positivity",
        "`vector export`": lambda n: "vector export positivity --output v.gguf",
        "`vector import`": lambda n: after("vector export positivity --output v.gguf", "vector import v.gguf --name v"),
        "`facts add`, 10,000 facts": lambda n: f"facts add --file {texts(10_000 * n)}",
        "`facts list --matching`, 10,000 facts": lambda n: after(
            f"facts add --file {texts(10_000 * n)}", "facts list --matching animal"
        ),
        "`report`": lambda n: "report",
        "`vector train`, 32 pairs": lambda n: f"vector train --pairs {pair_file(32 * n)} --name v",
        "`vector train --method logistic`, 32 pairs": lambda n: (
            f"vector train --pairs {pair_file(32 * n)} --name v --method logistic --potency off"
        ),
        "`vector optimize`, 32 pairs": lambda n: f"vector optimize --pairs {pair_file(32 * n)} --holdout 0.2 --name v",
        "`vector optimize --rank steering`, 16 pairs, 4 layers": lambda n: (
            f"vector optimize --pairs {pair_file(16 * n)} --holdout 0.2 --rank steering --layers 14..18 --name v"
        ),
        "`vector evaluate`, 16 pairs": lambda n: (
            f"vector evaluate positivity --pairs {pair_file(16 * n)} --strengths 1"
        ),
        "`vector project`, 16 pairs": lambda n: f"vector project positivity --pairs {pair_file(16 * n)} --plot p.svg",
        "`vector qualify`, 20 items": lambda n: f"vector qualify positivity --alpha 1 --items {items(20 * n)}",
        "`axis derive`, 24 pairs": lambda n: f"axis derive --axis own --pairs {pair_file(24 * n)}",
        "`axis calibrate`, 24 texts": lambda n: f"axis calibrate --axes valence --neutral {texts(24 * n)}",
        "`score tasks`, 20 items": lambda n: f"score tasks --steer positivity:1 --items {items(20 * n)}",
        "`score pairs`, 8 pairs": lambda n: f"score pairs {texts(8 * n)} {texts(8 * n, 'others')}",
        "`voice measure`, 4 prompts": lambda n: f"voice measure plain --prompts {texts(4 * n)}",
        "`facts probe`, 2 facts": lambda n: f"facts probe --facts {facts(2 * n)}",
        "`read`, 32 texts": lambda n: f"read --texts {texts(32 * n)} --probe positivity@all --json",
        "`replay`, 8 requests": lambda n: after(
            f"generate --prompts {texts(8 * n)} --steer positivity --max-tokens 32 --record r.jsonl", "replay r.jsonl"
        ),
        "`controller train`, 24 examples": lambda n: f"controller train --data {examples(24 * n)} --epochs 1",
        "`calibrate`, 1 concept": lambda n: f"calibrate {concepts(n)} --store empty",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/posology", type=Path)
    parser.add_argument("--only", default="", help="the cases that hold this text")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def run(line: str) -> float:
            command = [options.binary.resolve(), *line.split()]
            if not line.startswith(("pairs", "completions", "--help")):
                command += [f"--model={MODEL}", "--precision=q8_0", *([] if "--store" in line else ["--store=store"])]
            started = time.perf_counter()
            result = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            if result.returncode not in (0, 3):
                raise RuntimeError(result.stderr)
            return time.perf_counter() - started

        for line in SET_UP:
            run(f"{line} --store stocked")

        def seconds(case: Callable[[int], str], size: int) -> float:
            for store in ("store", "empty"):
                shutil.rmtree(folder / store, ignore_errors=True)
            shutil.copytree(folder / "stocked", folder / "store")
            return run(case(size))

        print("| Command | Seconds | At ten times the size |\n|---|--:|--:|")
        for name, case in cases(folder, run).items():
            if options.only in name:
                large = f"{seconds(case, 10):.2f}" if "," in name else ""
                print(f"| {name} | {seconds(case, 1):.2f} | {large} |", flush=True)


if __name__ == "__main__":
    main()
