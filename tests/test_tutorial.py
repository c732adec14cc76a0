"""The tutorial, block by block, on the small model."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

BUILT = Path("target/debug").resolve()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", Path("docs/tutorial.md").read_text("utf-8"), re.MULTILINE | re.DOTALL)


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BUILT}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("POSOLOGY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("POSOLOGY_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
    monkeypatch.delenv("POSOLOGY_API_KEY", raising=False)
    names, printed, url = {}, {}, None
    with ExitStack() as stack:
        for language, code in BLOCKS:
            if language == "toml":
                Path("lyricism.toml").write_text(code, "utf-8")
            elif language == "python":
                exec(code.replace("http://127.0.0.1:8080", url), names)
            for words in map(shlex.split, code.splitlines() if language == "sh" else []):
                if words[:2] == ["posology", "serve"]:
                    server = stack.enter_context(subprocess.Popen([*words, "--port=0"], stdout=subprocess.PIPE))
                    stack.callback(server.terminate)
                    url = server.stdout.readline().decode().strip()
                elif words[0] == "export":
                    monkeypatch.setenv(*words[1].split("="))
                elif words[0] == "cargo":
                    printed["example"] = subprocess.check_output([BUILT / "examples" / words[-1]], text=True)
                # scripts/check_control_vector.py sets exported vectors against llama.cpp itself.
                elif words[0] != "llama-cli":
                    printed[words[1]] = subprocess.check_output(words, text=True)

    shown = next(code for language, code in BLOCKS if language == "text")
    assert printed["report"].splitlines()[0].split() == shown.splitlines()[0].split()
    assert "lyricism" in Path("report.html").read_text("utf-8")
    assert names["dosed"].steering["applied"][0]["dose"] == 60
    assert len(names["frame"].groupby(["dose", "reply"])) == 24
    assert names["means"]["probes.lyricism"].is_monotonic_increasing
    assert names["halted"][0] > names["halted"][1]
    assert Path("lyricism.gguf").read_bytes().startswith(b"GGUF")
    cosines = [float(line.split()[1]) for line in printed["example"].splitlines()]
    assert cosines[0] < cosines[1] < cosines[2]
