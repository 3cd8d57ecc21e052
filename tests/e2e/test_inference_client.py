"""huggingface_hub's InferenceClient, in its current version and in the last before 1.0."""

import huggingface_hub
import pytest
from huggingface_hub.errors import ValidationError

from harness import SMOLLM2, pb

PROMPT = "The capital of France is"
QUESTION = [{"role": "user", "content": "Name three rivers."}]


@pytest.fixture(scope="module")
def client(smollm2):
    return huggingface_hub.InferenceClient(smollm2.url, token="unused")


def test_text_generation(smollm2, client):
    expected = smollm2.generate(PROMPT, max_new_tokens=6)
    options = {"max_new_tokens": 6, "return_full_text": False}
    assert client.text_generation(PROMPT, **options) == expected.generated_text
    assert (
        "".join(client.text_generation(PROMPT, stream=True, **options)) == expected.generated_text
    )
    ids = [token.id for token in expected.details.tokens]
    assert [
        t.id for t in client.text_generation(PROMPT, details=True, **options).details.tokens
    ] == ids
    events = client.text_generation(PROMPT, details=True, stream=True, **options)
    assert [event.token.id for event in events] == ids


def test_chat_completion(smollm2, client):
    request = pb.GenerateRequest(chat={"messages": QUESTION}, parameters={"max_new_tokens": 6})
    expected = smollm2.stub.Generate(request).generated_text
    options = {"max_tokens": 6, "temperature": 0, "top_p": 1}
    assert client.chat_completion(QUESTION, **options).choices[0].message.content == expected
    chunks = client.chat_completion(QUESTION, stream=True, **options)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected


def test_info_and_health(smollm2):
    client = huggingface_hub.InferenceClient(smollm2.url, provider="hf-inference", token="unused")
    assert client.get_endpoint_info()["model_id"] == SMOLLM2
    assert client.health_check()


@pytest.mark.parametrize("stream", [False, True])
def test_an_oversized_request_fails_before_any_stream(client, stream):
    with pytest.raises(ValidationError, match="max_new_tokens"):
        client.text_generation(PROMPT, max_new_tokens=100_000, stream=stream)
