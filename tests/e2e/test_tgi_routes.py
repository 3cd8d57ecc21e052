"""The shapes and rules of TGI's and SageMaker's routes."""

import math

import pytest
import tokenizers

from harness import SMOLLM2, Server, model_folder, web

PROMPT = "The capital of France is"
QUESTION = [{"role": "user", "content": "Name a river."}]


@pytest.fixture(scope="module")
def tiny(tiny_model):
    with Server(
        *tiny_model, "--threads", 1, "--max-best-of", 4, "--max-stop-sequences", 2
    ) as server:
        yield server


def generate(server, inputs=PROMPT, path="/generate", **parameters):
    return web.post(server, path, inputs=inputs, parameters={"max_new_tokens": 8} | parameters)


def as_json(token):
    logprob = pytest.approx(token.logprob, rel=1e-6)
    return {"id": token.id, "text": token.text, "logprob": logprob, "special": token.special}


def test_details_are_those_of_grpc(smollm2):
    options = {"top_n_tokens": 2, "decoder_input_details": True, "seed": 2**64 - 1, "top_k": 5}
    expected = smollm2.generate(PROMPT, max_new_tokens=8, **options)
    reply = generate(smollm2, **options)
    prefill = [
        {"id": t.id, "text": t.text, "logprob": pytest.approx(t.logprob) if i else None}
        for i, t in enumerate(expected.details.prefill)
    ]
    assert reply.json() == {
        "generated_text": expected.generated_text,
        "details": {
            "finish_reason": "length",
            "generated_tokens": 8,
            "seed": 2**64 - 1,
            "prefill": prefill,
            "tokens": [as_json(token) for token in expected.details.tokens],
            "top_tokens": [[*map(as_json, top.tokens)] for top in expected.details.top_tokens],
        },
    }

    headers = reply.headers
    assert headers["x-compute-type"] == "1-cpu"
    assert (headers["x-prompt-tokens"], headers["x-generated-tokens"]) == ("5", "8")
    assert int(headers["x-compute-characters"]) == len(PROMPT)
    parts = sum(int(headers[f"x-{part}-time"]) for part in ("validation", "queue", "inference"))
    assert 0 <= int(headers["x-total-time"]) - parts <= 2
    assert int(headers["x-time-per-token"]) == int(headers["x-inference-time"]) // 8
    assert float(headers["x-compute-time"]) == pytest.approx(parts / 1000, abs=0.004)


def test_a_stream_has_one_event_for_each_token(smollm2):
    whole = generate(smollm2, details=True).json()
    reply = generate(smollm2, path="/generate_stream", details=True)
    events = [
        {"index": index, "token": token, "generated_text": None, "details": None}
        for index, token in enumerate(whole["details"]["tokens"], 1)
    ]
    events[-1] |= {
        "generated_text": whole["generated_text"],
        "details": {
            "finish_reason": "length",
            "generated_tokens": 8,
            "seed": None,
            "input_length": 5,
            "cached_tokens": 0,
        },
    }
    assert reply.events() == events
    assert reply.headers["x-accel-buffering"] == "no"


@pytest.mark.parametrize("path", ["/", "/invocations"])
def test_the_root_returns_a_list_with_the_full_text(smollm2, path):
    text = generate(smollm2).json()["generated_text"]
    assert text.startswith(" Paris")
    assert generate(smollm2, path=path).json() == [{"generated_text": PROMPT + text}]
    assert generate(smollm2, path=path, return_full_text=False).json() == [{"generated_text": text}]
    events = web.post(
        smollm2, path, inputs=PROMPT, parameters={"max_new_tokens": 8}, stream=True
    ).events()
    assert events[-1]["generated_text"] == PROMPT + text


def test_invocations_takes_openai_bodies_too(smollm2):
    def invoke(**fields):
        return web.post(smollm2, "/invocations", max_tokens=2, **fields)

    assert invoke(messages=QUESTION).json()["object"] == "chat.completion"
    assert invoke(prompt=PROMPT).json()["object"] == "text_completion"
    assert invoke(messages=QUESTION, stream=True).events()[-1] == "[DONE]"
    assert "`inputs` is required" in invoke().json()["error"]


def test_a_request_without_parameters_samples(tiny):
    def answers(**fields):
        return {web.post(tiny, "/generate", inputs="a" * 2030, **fields).body for _ in range(2)}

    assert len(answers()) == 2 and len(answers(parameters={})) == 1


def test_the_stop_string_stays_and_ends_the_text_even_inside_a_token(smollm2):
    options = {"stop": ["nowhere", " Par"], "details": True}
    whole = generate(smollm2, **options).json()
    assert (whole["generated_text"], whole["details"]["finish_reason"]) == (" Par", "stop_sequence")
    events = generate(smollm2, path="/generate_stream", **options).events()
    assert [event["token"]["text"] for event in events] == [" Par"]


def test_min_new_tokens_holds_off_the_end(smollm2):
    eos = str(smollm2.info().eos_token_ids[0])
    options = {"logit_bias": {eos: 100}, "details": True}
    for least in (0, 3):
        details = generate(smollm2, min_new_tokens=least, **options).json()["details"]
        assert (details["finish_reason"], details["generated_tokens"]) == ("eos_token", least + 1)
        assert details["tokens"][-1]["special"]


def test_best_of_returns_the_likeliest_and_seeds_that_repeat_each(tiny):
    whole = generate(tiny, best_of=4, do_sample=True, details=True).json()
    best = whole["details"] | {"generated_text": whole["generated_text"]}
    others = best.pop("best_of_sequences")
    scores = [math.fsum(t["logprob"] for t in one["tokens"]) for one in (best, *others)]
    assert len(set(scores)) == 4 and scores[0] == max(scores)
    for one in (best, *others):
        again = generate(tiny, seed=one["seed"], do_sample=True, details=True).json()
        assert again["details"] | {"generated_text": again["generated_text"]} == one


def test_any_character_keeps_an_event_on_one_line(tiny):
    text = '\x00\x0b\x0c\x1c\r\n\x7f\x85\u2028\u2029"\\é🙂'
    events = generate(tiny, text, "/generate_stream", return_full_text=True).events()
    assert events[-1]["generated_text"].startswith(text)


@pytest.mark.parametrize(
    "parameters",
    [
        {"top_p": 1},
        {"typical_p": 1.0},
        {"temperature": 0},
        {"top_k": 0},
        {"best_of": 1},
        {"stop": []},
        {"watermark": False, "grammar": None, "adapter_id": None},
    ],
)
def test_values_that_mean_off(tiny, parameters):
    assert generate(tiny, **parameters).json() == generate(tiny).json()


@pytest.mark.parametrize("path", ["/generate", "/generate_stream"])
@pytest.mark.parametrize(
    ("inputs", "parameters", "cause"),
    [
        (None, {}, "`inputs` is required"),
        (["a"], {}, "`inputs` must be a string, but is a list"),
        ("", {}, "`inputs` must not be empty"),
        ("a" * 3000, {}, "`inputs` may have at most 2047 tokens"),
        ("a", {"max_new_tokens": 2048}, "`max_new_tokens` may be at most 2047"),
        ("a", {"max_new_tokens": 0}, "`max_new_tokens` must be at least 1"),
        ("a", {"max_new_tokens": 1.5}, "`parameters.max_new_tokens` must be a whole number"),
        ("a", {"max_new_tokens": 2**32 + 1}, "`parameters.max_new_tokens` is out of range"),
        ("a", {"seed": 2**64}, "`parameters.seed` must fit in 64 bits"),
        ("a", {"temperature": "hot"}, "`parameters.temperature` must be a number"),
        ("a", {"temperature": -1}, "`temperature`"),
        ("a", {"top_p": 1.5}, "`top_p`"),
        ("a", {"details": 1}, "`parameters.details` must be true or false"),
        ("a", {"stop": ["a", 1]}, "`parameters.stop[1]` must be a string"),
        ("a", {"stop": ["a", "b", "c"]}, "`stop` may have at most 2"),
        ("a", {"top_n_tokens": 21}, "`top_n_tokens`"),
        ("a", {"best_of": 2}, "`parameters.best_of` must be 1"),
        ("a", {"best_of": 2, "do_sample": True, "seed": 1}, "`parameters.best_of` must be 1"),
        ("a", {"best_of": 5, "do_sample": True}, "best_of`"),
        ("a", {"logit_bias": {"256": 1}}, "`logit_bias` has token id 256"),
        ("a", {"logit_bias": {"1": 1, "01": 2}}, "`logit_bias` has token id 1 twice"),
        (
            "a",
            {"grammar": {"type": "regex", "value": "("}},
            "`parameters.grammar.value` has a group",
        ),
        ("a", {"response_format": {"value": "a"}}, "`parameters.response_format.type` is required"),
        ("a", {"tools": [{}]}, "`parameters.tools` is not supported"),
        ("![](data:image/png;base64,AA)", {}, "`inputs` has an image"),
        ("a", {"adapter_id": "x"}, '`adapter_id` is "x", but the server has no adapters'),
        ("a", {"watermark": True}, "`parameters.watermark` is not supported"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals_name_the_field_streamed_or_not(tiny, path, inputs, parameters, cause):
    reply = generate(tiny, inputs, path, **parameters)
    assert (reply.status, reply.json()["error_type"]) == (422, "validation")
    assert reply.json()["error"].startswith("Input validation error: ")
    assert cause in reply.json()["error"]


def test_tokenize_gives_byte_offsets(smollm2):
    text = "Héllo 世界<|im_end|>!"
    encoding = tokenizers.Tokenizer.from_file(str(model_folder(SMOLLM2) / "tokenizer.json")).encode(
        text
    )
    expected = [
        {
            "id": id,
            "text": text[a:b],
            "start": len(text[:a].encode()),
            "stop": len(text[:b].encode()),
        }
        for id, (a, b) in zip(encoding.ids, encoding.offsets, strict=True)
    ]
    assert web.post(smollm2, "/tokenize", inputs=text).json() == expected
    assert generate(smollm2, text, "/tokenize", truncate=2).json() == expected[-2:]

    chat = web.post(smollm2, "/chat_tokenize", messages=QUESTION).json()
    assert chat["templated_text"].endswith("Name a river.<|im_end|>\n<|im_start|>assistant\n")
    assert [t["id"] for t in chat["tokenize_response"]] == smollm2.tokenize(chat["templated_text"])


def test_info_and_health(tiny, tiny_model):
    assert (
        web.request(tiny, "GET", "/info").json().items()
        >= {
            "model_id": tiny_model[1],
            "model_sha": None,
            "model_pipeline_tag": "text-generation",
            "max_concurrent_requests": 128,
            "max_best_of": 4,
            "max_stop_sequences": 2,
            "max_input_tokens": 2047,
            "max_total_tokens": 2048,
            "version": tiny.info().version,
        }.items()
    )
    for path in ("/", "/health", "/ping"):
        reply = web.request(tiny, "GET", path)
        assert (reply.status, reply.body) == (200, b"")
