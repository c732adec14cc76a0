"""Times each kind of request through the command line, HTTP, stdio and the library, at a usual size and ten times it.

Every run has new text, so that no cache helps. The command line's times include loading the model.
"""

import argparse
import asyncio
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from light_client import send
from made_up import MODEL, pairs, text, write_lines

Json = dict[str, Any]
STORED_VECTORS = 300
ALL_TELEMETRY = ["logprob", "entropy", "top_k", "norms", "attention_entropy", "pages"]
ROUTES = {"chat": "POST /v1/chat/completions", "extract": "POST /v1/vectors/extract", "vectors": "GET /v1/vectors"}


@dataclass
class Work:
    method: str
    bodies: list[Json]
    # The same work on the command line, if it has that.
    command: list[str] = field(default_factory=list)


def flags(steering: Json) -> list[str]:
    def settings(fields: Json) -> str:
        return ",".join(f"{key}={str(value).lower()}" for key, value in list(fields.items())[1:])

    words = [f"--steer={vector['name']}:{settings(vector)}" for vector in steering.get("vectors", [])]
    words += [f"--halt={rule['signal']},{settings(rule)}" for rule in steering.get("halt", [])]
    words += [f"--fact={fact}" for fact in steering.get("facts", [])]
    words += [f"--probe={probe}" for probe in steering.get("probes", [])]
    words += [f"--telemetry={kind}" for kind in steering.get("telemetry", [])]
    words += [f"--{key.replace('_', '-')}={steering[key]}" for key in ("voice", "budget_nats") if key in steering]
    return words + ["--recall"] * steering.get("recall", False)


def cases(folder: Path) -> dict[str, Callable[[int], Work]]:
    """Each takes 1 or 10."""

    def chat(*, tokens: int = 32, words: int = 10, prompts: int = 1, **steering: Any) -> Work:
        texts = [text(words) for _ in range(prompts)]
        settings = {"max_tokens": tokens, "ignore_eos": True, "steering": steering}
        command = ["generate", "--json", "--ignore-eos", f"--max-tokens={tokens}", *flags(steering)]
        command += ["--prompts", write_lines(folder / "prompts.txt", texts)]
        return Work("chat", [{"messages": [{"role": "user", "content": each}], **settings} for each in texts], command)

    def steered(count: int = 1, **keys: Any) -> list[Json]:
        return [{"name": f"v{index}", "alpha": 0.1, **keys} for index in range(count)]

    def formatted(fields: int) -> Work:
        properties = {f"{text(1)[:-1]}{index}": {"enum": [text(1), text(1)]} for index in range(fields)}
        schema = {"properties": properties, "required": list(properties), "additionalProperties": False}
        form = {"type": "json_schema", "json_schema": {"name": "form", "schema": {"type": "object", **schema}}}
        return Work("chat", [{"messages": [{"role": "user", "content": text()}], "response_format": form}])

    def extract(count: int) -> Work:
        drawn = pairs(count)
        command = ["vector", "train", "--name=new", "--force", "--potency=off"]
        command += ["--pairs", write_lines(folder / "pairs.jsonl", drawn)]
        return Work("extract", [{"name": "new", "force": True, "pairs": drawn}], command)

    halts = [{"signal": f"probe:v{index}", "above": 1} for index in range(60)]
    return {
        "A reply of 32 tokens": lambda n: chat(tokens=32 * n),
        "A prompt of 400 words": lambda n: chat(words=400 * n),
        "16 requests at once": lambda n: chat(prompts=16 * n, vectors=steered()),
        "3 vectors": lambda n: chat(vectors=steered(3 * n)),
        "3 adaptive vectors": lambda n: chat(vectors=steered(3 * n, mode="adaptive")),
        "3 caps": lambda n: chat(vectors=steered(3 * n, mode="cap")),
        "A flow, 32 tokens": lambda n: chat(tokens=32 * n, vectors=[{"name": "own", "description": text()}]),
        "A budget and a voice, 32 tokens": lambda n: chat(
            tokens=32 * n, vectors=steered(2), budget_nats=0.001, voice="plain"
        ),
        "6 probes at all layers": lambda n: chat(probes=[f"v{index}@all" for index in range(6 * n)]),
        "All telemetry, 32 tokens": lambda n: chat(tokens=32 * n, telemetry=ALL_TELEMETRY),
        "6 halt rules": lambda n: chat(halt=halts[: 6 * n]),
        "10 facts, eased": lambda n: chat(facts=[text() for _ in range(10 * n)], vectors=steered(ease=True)),
        "2 recalls among 20,000 facts": lambda n: chat(prompts=2 * n, recall=True),
        "A schema of 4 fields": lambda n: formatted(4 * n),
        "Extracting from 16 pairs": lambda n: extract(16 * n),
        "Listing 300 vectors, once": lambda n: Work("vectors", [{}], ["vector", "list"]),
    }


async def over_http(port: int, work: Work) -> None:
    await asyncio.gather(*(send(port, ROUTES[work.method], body) for body in work.bodies))


def exchange(process: subprocess.Popen[str], messages: list[Any]) -> list[str]:
    """Sends each as a line, and reads a line for each."""
    assert process.stdin
    assert process.stdout
    process.stdin.writelines(json.dumps(message) + "\n" for message in messages)
    process.stdin.flush()
    answers = [process.stdout.readline() for _ in messages]
    if any(not answer or '"error"' in answer[:30] for answer in answers):
        raise RuntimeError(answers)
    return answers


def stock(posology: list[str], folder: Path) -> None:
    """Fills the store. Vectors beyond the first 60 are further names for one of those."""
    requests = [{"id": i, "method": "extract", "params": {"name": f"v{i}", "pairs": pairs(2)}} for i in range(60)]
    examples = [{"description": "Glad.", "prompt": text(), "response": text()} for _ in range(2)]
    for command in (
        ["facts", "add", "--file", write_lines(folder / "facts.txt", [text() for _ in range(20_000)])],
        ["controller", "train", "--epochs=1", "--data", write_lines(folder / "examples.jsonl", examples)],
    ):
        subprocess.run([posology[0], *command, *posology[1:]], check=True, capture_output=True)
    serve = [posology[0], "serve", "--stdio", *posology[1:]]
    with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for request in requests:
            exchange(server, [request])
    names = folder / "store/names/vectors"
    for index in range(len(requests), STORED_VECTORS):
        shutil.copy(names / f"v{index % len(requests)}.json", names / f"v{index}.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="target/release", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="the quickest counts")
    parser.add_argument("--only", default="", help="the cases that hold this text")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder, program = Path(temporary), str(options.target / "posology")
        model = [f"--model={MODEL}", "--precision=q8_0", f"--store={folder / 'store'}"]
        stock([program, *model], folder)

        def start(*command: str) -> subprocess.Popen[str]:
            pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
            process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet, text=True))
            stack.callback(process.terminate)
            return process

        port = urlsplit(next(iter(start(program, "serve", "--port=0", *model).stdout or [])).strip()).port or 0
        stdio = start(program, "serve", "--stdio", *model)
        library = start(str(options.target / "examples/timed"), MODEL, str(folder / "store"))
        interfaces: dict[str, Callable[[Work], object]] = {
            "Library": lambda work: exchange(library, [[work.method, work.bodies]]),
            "HTTP": lambda work: asyncio.run(over_http(port, work)),
            "stdio": lambda work: exchange(
                stdio, [{"id": index, "method": work.method, "params": body} for index, body in enumerate(work.bodies)]
            ),
            "Command": lambda work: subprocess.run([program, *work.command, *model], check=True, capture_output=True),
        }

        def seconds(interface: str, work: Work) -> float:
            started = time.perf_counter()
            interfaces[interface](work)
            return time.perf_counter() - started

        print(f"| Request | {' | '.join(interfaces)} |\n|---|{'--:|' * len(interfaces)}")
        for name, case in ((name, case) for name, case in cases(folder).items() if options.only in name):
            # What a store measures once, on first use, is not counted.
            seconds("Library", case(10 if "3 " in name else 1))
            cells = [
                ", ".join(f"{min(seconds(interface, case(n)) for _ in range(options.runs)):.2f}" for n in (1, 10))
                if interface != "Command" or case(1).command
                else ""
                for interface in interfaces
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
