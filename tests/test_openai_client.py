"""The official client, unchanged, against the real server."""

import json
import math
import os
import subprocess

import openai
import pydantic
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = {"model": MODEL, "messages": [{"role": "user", "content": "What is the capital of France?"}]}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"POSOLOGY_HOME": str(tmp_path_factory.mktemp("home")), "POSOLOGY_API_KEY": "sesame"}
    command = ["target/debug/posology", "serve", "--port", "0", "--model", MODEL, "--precision", "q8_0"]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True) as server:
        # The client checks each reply against OpenAI's own types only when asked to.
        yield openai.OpenAI(
            base_url=server.stdout.readline().strip() + "/v1", api_key="sesame", _strict_response_validation=True
        )
        server.terminate()


def test_models(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    assert client.models.retrieve(MODEL).id == MODEL


def test_a_chat_is_the_same_streamed_or_not(client):
    whole = client.chat.completions.create(**QUESTION, temperature=0, max_completion_tokens=30, stop=".")
    assert "Paris" in whole.choices[0].message.content
    with client.chat.completions.stream(
        **QUESTION, temperature=0, max_tokens=30, stop=".", stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == whole.choices[0].message.content
    assert streamed.choices[0].finish_reason == whole.choices[0].finish_reason == "stop"
    assert streamed.usage.total_tokens == whole.usage.prompt_tokens + whole.usage.completion_tokens


def test_the_developer_role_and_content_parts(client):
    def reply(role, content):
        messages = [{"role": role, "content": content}, *QUESTION["messages"]]
        return client.chat.completions.create(model=MODEL, messages=messages, seed=-3, max_tokens=9, logprobs=True)

    parts = [{"type": "text", "text": "Be brief."}]
    assert reply("developer", parts).choices == reply("system", "Be brief.").choices != reply("user", parts).choices


def test_logprobs_stop_and_bias(client):
    reply = client.chat.completions.create(**QUESTION, temperature=0, logprobs=True, top_logprobs=3, stop=["l of"])
    first = reply.choices[0].logprobs.content[0]
    assert reply.choices[0].message.content == "The capita"
    assert (first.token, bytes(first.bytes), first.logprob) == ("The", b"The", first.top_logprobs[0].logprob)
    assert len(first.top_logprobs) == 3
    assert sum(math.exp(other.logprob) for other in first.top_logprobs) <= 1
    banned = {str(reply.steering["tokens"][0]["id"]): -100}
    other = client.chat.completions.create(**QUESTION, temperature=0, max_tokens=1, logit_bias=banned)
    assert other.choices[0].message.content == first.top_logprobs[1].token


def test_formats(client):
    class Answer(pydantic.BaseModel):
        city: str = pydantic.Field(max_length=12)
        is_capital: bool

    parsed = client.chat.completions.parse(**QUESTION, seed=1, response_format=Answer)
    assert isinstance(parsed.choices[0].message.parsed, Answer)
    anything = client.chat.completions.create(**QUESTION, temperature=0, response_format={"type": "json_object"})
    assert isinstance(json.loads(anything.choices[0].message.content), dict)


def test_completions(client):
    request = {"model": MODEL, "prompt": ["One, two,", "A, B,"], "temperature": 0, "max_tokens": 1, "n": 2}
    assert [choice.text for choice in client.completions.create(**request).choices] == [" three"] * 2 + [" C"] * 2
    # OpenAI's own chunks have a null finish_reason too, which its type for completions does not allow.
    lenient = openai.OpenAI(base_url=client.base_url, api_key=client.api_key)
    chunks = [chunk.choices[0] for chunk in lenient.completions.create(**request, stream=True)]
    assert "".join(choice.text for choice in chunks if choice.index == 3) == " C"


def test_steering_is_one_added_field(client):
    steering = {"vectors": [{"name": "formality", "alpha": -1}], "probes": ["formality"]}
    request = {**QUESTION, "seed": 1, "max_tokens": 12, "extra_body": {"steering": steering}}
    whole = client.chat.completions.create(**request).steering
    chunks = [chunk.steering for chunk in client.chat.completions.create(**request, stream=True)]
    assert whole["applied"][0]["alpha"] == -1
    assert all(chunk["applied"] == whole["applied"] for chunk in chunks)
    assert [token for chunk in chunks for token in chunk["tokens"]] == whole["tokens"]
    assert all(-1 < token["probes"]["formality"] < 1 for token in whole["tokens"])


def test_errors(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(**QUESTION, reasoning_effort="high")
    assert refusal.value.param == "reasoning_effort"
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
