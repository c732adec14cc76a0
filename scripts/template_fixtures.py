"""Renders chat templates with transformers, as the expected values of tests/engine/templates.rs.

python scripts/template_fixtures.py              writes the fixture of Jinja expressions
python scripts/template_fixtures.py DIRECTORY    renders each DIRECTORY/*.jinja, and writes DIRECTORY/expected.json
"""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

from transformers.utils import chat_template_utils

FIXTURE = Path(__file__).parent.parent / "crates/posology-engine/tests/fixtures/jinja.json"
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
# The engine's default for `strftime_now`.
TEMPLATE_TIME = datetime(2024, 7, 26, 12)

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'A city\'s name, such as "Zürich" or <Oslo>'},
        "unit": {"type": "string", "description": "The scale", "enum": ["°C", "°F"], "default": "°C"},
        "days": {"type": "array", "description": "Offsets", "items": {"type": "integer", "minimum": 0}},
        "step": {"type": ["number", "null"], "description": "Resolution", "minimum": 0.25, "default": None},
        "options": {"type": "object", "description": "Flags", "properties": {"wind": {"type": "boolean"}}},
    },
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "get_weather", "description": "Rain & sun.\nBy day.", "parameters": PARAMETERS},
    },
    {
        "type": "function",
        "function": {"name": "get_time", "description": "The time", "parameters": {"type": "object", "properties": {}}},
    },
]
ARGUMENTS = {"city": 'Zürich\'s "old" town', "days": [1, 2], "step": 0.5, "options": {"wind": True, "unit": None}}
CALL = {"id": "call12345", "type": "function", "function": {"name": "get_weather", "arguments": ARGUMENTS}}
STEP = {"type": "object", "properties": {"step": {"type": "number", "description": "Resolution", "minimum": 1e-05}}}
STEP_TOOL = {"type": "function", "function": {"name": "set_step", "description": "Sets it", "parameters": STEP}}
SYSTEM = {"role": "system", "content": "Be brief.\nBe kind."}
QUESTION = {"role": "user", "content": " Is it <b>warm</b> in Zürich? 🌞\n"}
ANSWER = {"role": "assistant", "content": "Yes, it's 21 °C. "}
FOLLOW_UP = {"role": "user", "content": "And tomorrow?"}
TOOL_TURNS = [
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": '{"degrees": 21}', "tool_call_id": "call12345", "name": "get_weather"},
]
SCENARIOS: dict[str, dict[str, Any]] = {
    "user": {"messages": [QUESTION]},
    "system": {"messages": [SYSTEM, QUESTION]},
    "history": {"messages": [QUESTION, ANSWER, FOLLOW_UP]},
    "later_system": {"messages": [SYSTEM, QUESTION, ANSWER, SYSTEM, FOLLOW_UP]},
    "no_generation_prompt": {"messages": [QUESTION, ANSWER], "add_generation_prompt": False},
    "thinking_on": {"messages": [QUESTION], "enable_thinking": True},
    "thinking_off": {"messages": [QUESTION], "enable_thinking": False},
    "think_tags": {"messages": [QUESTION, {**ANSWER, "content": "<think>\nLook.\n</think>\n\nYes."}, FOLLOW_UP]},
    "reasoning": {"messages": [QUESTION, {**ANSWER, "reasoning_content": "Look."}, FOLLOW_UP]},
    "variables": {
        "messages": [QUESTION],
        "functions": "[]",
        "datetime": "today",
        "documents": [{"title": "a", "text": "b"}],
    },
    "tools": {"messages": [SYSTEM, QUESTION], "tools": TOOLS},
    "small_float": {"messages": [QUESTION], "tools": [STEP_TOOL]},
    "tool_result": {"messages": [QUESTION, *TOOL_TURNS], "tools": TOOLS},
    "tool_history": {"messages": [QUESTION, *TOOL_TURNS, ANSWER, FOLLOW_UP], "tools": TOOLS},
}

EXPRESSIONS = [
    "{{ [none, undefined_name, 'a', 1, true, [], {}] | map('default', 0) | select('iterable') | list }}",
    "{{ undefined_name is iterable }} {{ documents is none }} {{ documents is defined }}",
    "{{ 'a' is sequence }} {{ {} is sequence }} {{ [] is sequence }} {{ none is sequence }} {{ 1 is sequence }}",
    "{{ true is number }} {{ true is integer }} {{ 1.0 is integer }} {{ 1 is float }} {{ '1' is number }}",
    "{{ none }} {{ true }} {{ [none, false, 1.0, 'a', \"it's\", 'é\\n'] }} {{ {'a': (1, 2)} }}",
    "{{ 0.00001 }} {{ 1e16 }} {{ 1e15 }} {{ 0.0001 }} {{ 2.5e-7 | string }} {{ 1e-5 | tojson }}",
    "{{ 'é😀' | tojson(ensure_ascii=true) }} {{ 'é' | tojson(true) }} {{ 'é\\x7f' | tojson }}",
    "{{ {'b': 1, 'a': {'d': [], 'c': {}}} | tojson(sort_keys=true, separators=(',', ':')) }}",
    "{{ {'b': [1, [2]], 'a': {}} | tojson(indent=2) }}{{ [1] | tojson(indent=0) }}{{ [1] | tojson(indent='\\t') }}",
    "{{ [1, 2] | tojson(indent=1, separators=(' ;', '=')) }} {{ {1: 2} | tojson(indent=none) }}",
    "{{ [1] | tojson(unknown_option=1) }}",
    "{{ 'a\\n' | indent(2, true) }}|{{ 'a\\n\\nb' | indent }}|{{ 'a\\n\\nb\\n' | indent(width=1, blank=true) }}",
    "{{ 'a\\r\\nb' | indent('> ', first=true) }}|{{ '' | indent(2, true) }}|{{ 'a\\n \\nb' | indent(1) }}",
    "{{ undefined_name | length }} {{ undefined_name | list }} {{ undefined_name | items | list }}",
    "{{ none | trim }} {{ none | string }} {{ 1 | trim }} {{ undefined_name | trim }} {{ none ~ true }}",
    "{{ ' a  b '.split() }} {{ 'a b c'.split(' ', 1) }} {{ 'a b c'.rsplit(' ', 1) }}",
    "{{ 'a=b=c'.partition('=') | list }} {{ 'a=b=c'.rpartition('=')[0] }} {{ 'a'.rpartition('=') | list }}",
    "{{ 'abc'.removeprefix('a') }} {{ 'abc'.removesuffix('x') }} {{ 'éa'.find('a') }} {{ 'éa'.rfind('a') }}",
    "{{ 'éab'.index('b') }} {{ ['a', 'b'].index('b') }} {{ 'éab'[1:] }} {{ 'é' | length }}",
    "{{ '{} {name}'.format(1, name='a') }} {{ '%s-%d' | format('a', 1) }}",
    "{{ 'aB' | capitalize }} {{ '1x' | int }} {{ '1.5' | int }} {{ 'x' | float }} {{ 'x' | int(3) }}",
    "{{ 2.5 | round }} {{ 7 // 2 }} {{ 4 / 2 }} {{ -7 % 3 }}",
    "{{ [none, true, 1.0] | join(',') }} {{ messages | join(',', attribute='role') }}",
    "{{ {'b': 1, 'A': 2} | dictsort }} {{ {'a': 1} | items | list }} {{ {'a': 1}.get('b') }} {{ {'a': 1}.copy() }}",
    "{{ [] | first }}|{{ [] | last }}|{{ none | default('a') }}|{{ '' | default('a', true) }}",
    "{{ strftime_now('%d %b %Y|%B %-d, %Y|%A %H:%M:%S') }}",
    "{% set a = [] %}{% set _ = a.append(1) %}{{ a }}",
    "a\r\n{% if true %}\r\nb\r\n{% endif %}\r\n",
    "{{ 'a' 'b' }} {{ 'a' if false }} {{ 1 == true }} {{ 'a' * 2 }} {{ '\\d' }}",
    "{{ 'a' in none }}",
]


def render(source: str, scenario: dict[str, Any]) -> str | None:
    """Returns None if transformers raises an exception."""
    variables = {**SPECIAL_TOKENS, "add_generation_prompt": True, **scenario}
    conversations = [variables.pop("messages")]
    with patch.object(chat_template_utils, "datetime") as clock:
        clock.now.return_value = TEMPLATE_TIME
        try:
            prompts, _ = chat_template_utils.render_jinja_template(conversations, chat_template=source, **variables)
        except Exception:
            return None
    return str(prompts[0])


def write_fixture(path: Path, sources: dict[str, str], scenarios: dict[str, dict[str, Any]]) -> None:
    templates = {
        name: {"source": source, "expected": {key: render(source, scenario) for key, scenario in scenarios.items()}}
        for name, source in sources.items()
    }
    fixture = {"special_tokens": SPECIAL_TOKENS, "scenarios": scenarios, "templates": templates}
    path.write_text(json.dumps(fixture, ensure_ascii=False) + "\n", encoding="utf-8")


def main() -> None:
    if len(sys.argv) > 1:
        directory = Path(sys.argv[1])
        sources = {path.stem: path.read_text(encoding="utf-8") for path in sorted(directory.glob("*.jinja"))}
        write_fixture(directory / "expected.json", sources, SCENARIOS)
    else:
        write_fixture(FIXTURE, {source: source for source in EXPRESSIONS}, {"tool_result": SCENARIOS["tool_result"]})


if __name__ == "__main__":
    main()
