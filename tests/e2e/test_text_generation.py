"""TGI's own client, which needs the environment of old clients."""

import asyncio
import json
import subprocess
import sys

import pytest

from harness.programs import TIMEOUT_SECONDS, environment

text_generation = pytest.importorskip("text_generation")

PROMPT = "The capital of France is"
READER = """
import json, sys, text_generation
url, seed = sys.argv[1], int(sys.argv[2])
client = text_generation.Client(url, timeout=600)
print(flush=True)
input()
prompt = "Once " * seed + "upon a time"
stream = client.generate_stream(prompt, max_new_tokens=24, do_sample=True, seed=seed)
print(json.dumps([(event.token.id, event.token.text) for event in stream]))
"""


@pytest.fixture(scope="module")
def client(smollm2):
    return text_generation.Client(smollm2.url, timeout=TIMEOUT_SECONDS)


def test_generate_and_stream(smollm2, client):
    expected = smollm2.generate(PROMPT, max_new_tokens=20)
    response = client.generate(PROMPT, decoder_input_details=True, top_n_tokens=2)
    assert response.generated_text == expected.generated_text
    assert "".join(token.text for token in response.details.prefill) == PROMPT
    assert [top[0] for top in response.details.top_tokens] == response.details.tokens
    events = list(client.generate_stream(PROMPT, top_n_tokens=2))
    assert [event.token for event in events] == response.details.tokens
    assert events[-1].generated_text == expected.generated_text
    assert events[-1].details.finish_reason == response.details.finish_reason


def test_best_of_and_stop_sequences(client):
    details = client.generate(PROMPT, max_new_tokens=3, best_of=2, do_sample=True).details
    assert len(details.best_of_sequences) == 1
    response = client.generate(PROMPT, stop_sequences=["Paris"], return_full_text=True)
    assert response.generated_text == PROMPT + " Paris"


def test_the_asyncio_client(smollm2, client):
    async def read():
        other = text_generation.AsyncClient(smollm2.url, timeout=TIMEOUT_SECONDS)
        tokens = [event.token async for event in other.generate_stream(PROMPT, max_new_tokens=4)]
        return tokens, await other.generate(PROMPT, max_new_tokens=4)

    expected = client.generate(PROMPT, max_new_tokens=4)
    assert asyncio.run(read()) == (expected.details.tokens, expected)


def test_chat(client):
    reply = client.chat([{"role": "user", "content": "Hi"}], max_tokens=4)
    assert reply.choices[0].message.content and reply.usage["completion_tokens"] == 4


def test_errors_have_their_class_streamed_or_not(client):
    for call in (client.generate, lambda *a, **k: list(client.generate_stream(*a, **k))):
        with pytest.raises(text_generation.errors.ValidationError, match="max_new_tokens"):
            call(PROMPT, max_new_tokens=100_000)


def test_eight_processes_get_what_they_would_alone(smollm2):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment()}
    command = [sys.executable, "-c", READER, smollm2.url]
    readers = [subprocess.Popen([*command, str(seed)], **pipes) for seed in range(8)]
    for reader in readers:
        reader.stdout.readline()
    steps = smollm2.info().load.steps
    for reader in readers:
        reader.stdin.write(b"\n")
        reader.stdin.flush()
    outputs = [json.loads(reader.communicate()[0]) for reader in readers]
    assert smollm2.info().load.steps - steps < sum(map(len, outputs)), "they did not overlap"
    for seed, output in enumerate(outputs):
        alone = smollm2.generate(
            "Once " * seed + "upon a time", max_new_tokens=24, do_sample=True, seed=seed
        )
        assert output == [[token.id, token.text] for token in alone.details.tokens]
