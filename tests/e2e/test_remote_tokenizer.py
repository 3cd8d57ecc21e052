"""The tokenizer's routes, called as lm-evaluation-harness's RemoteTokenizer calls them."""

import pytest
import transformers

from harness import SMOLLM2, Server, model_folder, web, write_tiny_config

TEXTS = ["test", " two  spaces\n", "東京 🙂", ""]


def get_info(server):
    return web.request(server, "GET", "/tokenizer_info").json()


def check_round_trips(server, reference):
    for text in [*TEXTS, reference.eos_token]:
        for special in (False, True):
            ids = reference.encode(text, add_special_tokens=special)
            answer = web.post(server, "/tokenize", prompt=text, add_special_tokens=special).json()
            assert (answer["tokens"], answer["count"]) == (ids, len(ids))
            assert web.post(server, "/detokenize", tokens=ids).json() == {
                "prompt": reference.decode(ids)
            }
            skipped = web.post(server, "/detokenize", tokens=ids, skip_special_tokens=True).json()
            assert skipped["prompt"] == reference.decode(ids, skip_special_tokens=True)


def test_a_model_that_chats(smollm2):
    reference = transformers.AutoTokenizer.from_pretrained(model_folder(SMOLLM2))
    info = get_info(smollm2)
    for key in ("bos_token", "eos_token", "pad_token", "chat_template"):
        assert info[key] == getattr(reference, key)
    check_round_trips(smollm2, reference)
    broken = reference.encode("🙂")[:1]
    assert web.post(smollm2, "/detokenize", tokens=broken).json()["prompt"] == "\ufffd"

    messages = [{"role": "user", "content": "Hello"}]
    answer = web.post(smollm2, "/tokenize", messages=messages, return_token_strs=True).json()
    rendered = reference.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert answer["tokens"] == reference.encode(rendered)
    assert "".join(answer["token_strs"]) == rendered
    assert answer["max_model_len"] == smollm2.info().max_total_tokens


def test_a_tokenizer_that_adds_bos_and_a_space(test_data, tmp_path):
    file = str(test_data / "tokenizers/phi-3-vision/tokenizer.json")
    reference = transformers.PreTrainedTokenizerFast(tokenizer_file=file, eos_token="<|endoftext|>")
    reference.save_pretrained(write_tiny_config(tmp_path, vocab_size=len(reference)))
    with Server("--model-id", tmp_path, "--load-format", "dummy") as server:
        assert len(reference.encode("")) == 1
        check_round_trips(server, reference)


def test_what_a_model_lacks_is_null(tiny_model):
    with Server(*tiny_model) as server:
        info = get_info(server)
    assert [info[key] for key in ("bos_token", "pad_token", "chat_template")] == [None] * 3


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "`tokens` is required"),
        ({"tokens": "a"}, "`tokens` must be a list"),
        ({"tokens": [1, -1]}, "`tokens` has token id -1"),
        ({"tokens": [49152]}, "`tokens` has token id 49152"),
        ({"tokens": [1] * (2**20 + 1)}, "`tokens` may have at most 1048576"),
    ],
)
def test_detokenize_refuses_by_name(smollm2, body, cause):
    reply = web.post(smollm2, "/detokenize", **body)
    assert reply.status == 422 and cause in reply.json()["error"]
