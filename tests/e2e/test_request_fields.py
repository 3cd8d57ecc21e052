"""Each field of other servers works, is refused by name, or cannot change the output."""

import typing

import huggingface_hub
import openai.types
import openai.types.chat
import pytest

from harness import Server, web, write_tiny_config

TEMPLATE = (
    "{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}"
    "{{ reasoning_effort }}{{ enable_thinking }}"
)
CHAT, COMPLETIONS, GENERATE, BESIDE = ROUTES = ("chat", "completions", "generate", "beside")
A, B, C = b"abc"  # A byte is a token.


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_tiny_config(tmp_path_factory.mktemp("model"), max_position_embeddings=512)
    flags = ("--load-format", "dummy", "--threads", 1, "--chat-template", TEMPLATE)
    with Server("--model-id", folder, *flags) as running:
        yield running


def send(server, route, prompt="Hello", **fields):
    """BESIDE is /generate with the fields beside `parameters`, and not in it."""
    if route == CHAT:
        messages = [{"role": "user", "content": prompt}]
        return web.request(server, "POST", "/v1/chat/completions", {"messages": messages} | fields)
    if route == COMPLETIONS:
        return web.request(server, "POST", "/v1/completions", {"prompt": prompt} | fields)
    rest = {"parameters": fields} if route == GENERATE else {"parameters": {}} | fields
    return web.request(server, "POST", "/generate", {"inputs": prompt} | rest)


def text_of(reply):
    assert reply.status == 200, reply.body
    if "generated_text" in reply.json():
        return reply.json()["generated_text"]
    [choice] = reply.json()["choices"]
    return choice["message"]["content"] if "message" in choice else choice["text"]


def refusal_of(reply):
    assert reply.status in (400, 422), reply.body
    error = reply.json()["error"]
    return error if isinstance(error, str) else error["message"]


LETTERS = {"allowed_token_ids": list(b"abcdefghijklmnopqrstuvwxyz")}
GREEDY = LETTERS | {"temperature": 0, "max_tokens": 12}
FAVOURING_A = {"temperature": 0, "logit_bias": {A: 100, B: 70, C: 40}}


@pytest.mark.parametrize("route", ROUTES)
def test_fields_work_under_each_name_on_each_route(server, route):
    def said(**fields):
        return text_of(send(server, route, **fields))

    for name in ("max_new_tokens", "max_tokens", "max_completion_tokens", "n_predict"):
        assert said(**FAVOURING_A, **{name: 3}) == "aaa"
    assert said(**FAVOURING_A, max_tokens=9, max_completion_tokens=2) == "aa"
    assert said(**FAVOURING_A, max_tokens=2, n_predict=-1) == "aa"
    assert said(prompt="x" * 490, **FAVOURING_A, n_predict=-1) == "a" * 22

    short = FAVOURING_A | {"max_tokens": 3}
    for name in ("min_new_tokens", "min_tokens"):
        assert said(**short, stop_token_ids=[A], **{name: 2}) == "bb"
    for name in ("include_stop_sequence", "include_stop_str_in_output", "no_stop_trim"):
        assert said(**short, stop="aa", **{name: True}) == "aa"
        assert said(**short, stop=[], stop_sequences=["aa"], **{name: False}) == ""
    assert said(**short, allowed_token_ids=[B, C]) == "bbb"
    assert said(**short, bad_words=["aa"]) == "aba"
    assert said(**short, bad_words_ids=[[A], [B, B]]) == "bcb"
    assert said(**short | {"logit_bias": [[A, 100], [B, 70], [A, False]]}) == "bbb"
    assert said(**short | {"logit_bias": {A: False}, "allowed_token_ids": [A, C]}) == "ccc"

    def by_grpc(prompt="Hello", **fields):
        return server.generate(prompt, max_new_tokens=12, **LETTERS, **fields).generated_text

    plain, penalized = by_grpc(), by_grpc(repetition_penalty=50)
    assert said(**GREEDY) == plain != penalized
    assert said(**GREEDY, repeat_penalty=50) == penalized
    assert said(**GREEDY, repeat_penalty=50, repeat_last_n=512) == penalized
    assert said(**GREEDY, repeat_penalty=50, repeat_last_n=0) == plain
    assert said(**GREEDY, repeat_penalty=50, repetition_penalty=50, repeat_last_n=0) == penalized
    assert said(**GREEDY | {"temperature": 1.8, "min_p": 1.0}) == plain
    assert said(**LETTERS, max_tokens=12, do_sample=False) == plain
    sampling = LETTERS | {"max_tokens": 12, "do_sample": True}
    for name in ("seed", "sampling_seed"):
        assert said(**sampling, **{name: 5}) == by_grpc(do_sample=True, seed=5) != plain
    assert said(**sampling, seed=-1) != said(**sampling, seed=-1)
    if route != CHAT:
        for name in ("truncate", "truncate_prompt_tokens"):
            assert said(**GREEDY, **{name: 2}) == by_grpc("lo")
        for name in ("echo", "return_full_text"):
            assert said(**GREEDY, **{name: True}) == "Hello" + plain


# For each field, a value that asks for it, and one with which its server leaves it off.
LACKING = {
    # TGI
    "watermark": (True, False),
    # OpenAI
    "functions": ([{"name": "f"}], []),
    "function_call": ({"name": "f"}, "none"),
    "modalities": (["text", "audio"], ["text"]),
    "audio": ({"voice": "alloy"}, None),
    "web_search_options": ({}, None),
    "verbosity": ("low", "medium"),
    "moderation": ({"model": "a"}, None),
    "suffix": ("a", ""),
    "extra_body": ({"top_k": 1}, {}),
    # vLLM
    "use_beam_search": (True, False),
    "guided_whitespace_pattern": (" ?", None),
    "prompt_logprobs": (0, None),
    "logprob_token_ids": ([1], None),
    "truncation_side": ("right", "left"),
    "prompt_embeds": ("AA==", None),
    "documents": ([{"text": "a"}], []),
    "chat_template": ("a", ""),
    "return_token_ids": (True, False),
    "return_tokens_as_token_ids": (True, False),
    "logits_processors": (["a.b"], []),
    "vllm_xargs": ({"a": 1}, {}),
    "repetition_detection": ({"min_count": 2}, None),
    # SGLang
    "structural_tag": ("{}", None),
    "stop_regex": ("a", []),
    "custom_logit_processor": ("a", None),
    "session_params": ({"id": "a"}, None),
    "sampling_params": ({"top_k": 1}, {}),
    "input_ids": ([1], None),
    "image_data": ("a", None),
    "return_hidden_states": (True, False),
    # llama.cpp
    "grammar_lazy": (True, False),
    "mirostat": (2, 0),
    "dry_multiplier": (0.8, 0.0),
    "xtc_probability": (0.5, 0),
    "dynatemp_range": (0.5, 0),
    "top_n_sigma": (1, -1),
    "adaptive_target": (0, -1),
    "min_keep": (2, 0),
    "samplers": (["min_p", "temperature"], "edskypmxt"),
    "lora": ([{"id": 0, "scale": 0.5}], [{"id": 0, "scale": 0.0}]),
    "n_indent": (4, 0),
    "t_max_predict_ms": (100, -1),
    "post_sampling_probs": (True, False),
    "response_fields": (["content"], []),
    "input_suffix": ("a", ""),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_missing_feature_is_refused_by_name_unless_it_is_off(server, route):
    place = "parameters." if route == GENERATE else ""
    for name, (on, _) in LACKING.items():
        reply = send(server, route, **GREEDY, **{name: on})
        here = " here" if name == "truncation_side" else ""  # Embeddings have it.
        assert f"`{place}{name}` is not supported{here}: " in refusal_of(reply)
    all_off = {name: off for name, (_, off) in LACKING.items()}
    expected = text_of(send(server, route, **GREEDY))
    assert text_of(send(server, route, **GREEDY, **all_off)) == expected


def in_message(**fields):
    return {"messages": [{"role": "user", "content": "a"} | fields]}


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        (GENERATE, {"n": 2}, "`parameters.n` is not supported here"),
        (GENERATE, {"logprobs": True}, "`parameters.logprobs` is not supported here"),
        (GENERATE, {"parameters": {"top_k": 1}}, "`parameters.parameters` is not supported here"),
        (BESIDE, {"stream": True}, "`stream` is not supported here"),
        (BESIDE, in_message(), "`messages` is not supported here"),
        (BESIDE, {"top_k": 1, "parameters": {"top_k": 2}}, "`parameters.top_k` differs from"),
        (COMPLETIONS, {"parameters": {"top_k": 1}}, "`parameters` is not supported here"),
        (COMPLETIONS, {"details": True}, "`details` is not supported here"),
        (COMPLETIONS, {"reasoning_effort": "low"}, "`reasoning_effort` is not supported here"),
        (COMPLETIONS, {"tools": [{"type": "function"}]}, "`tools` is not supported here"),
        (GENERATE, {"thinking_token_budget": 0}, "`parameters.thinking_token_budget` is not"),
        (COMPLETIONS, {"n_predict": 2}, "`n_predict` differs from `max_tokens`"),
        (COMPLETIONS, {"max_tokens": None, "n_predict": 600}, "`n_predict` may be at most"),
        (COMPLETIONS, {"n_probs": 21}, "`n_probs` must be from 0 to 20"),
        (COMPLETIONS, {"repeat_penalty": 1.1, "repeat_last_n": 64}, "`repeat_last_n` is not"),
        (COMPLETIONS, {"logit_bias": [["Hello", 1]]}, "`logit_bias[0]` must be a token id and"),
        (COMPLETIONS, {"logit_bias": [0.5]}, "`logit_bias[0]` must be a token id and"),
        (COMPLETIONS, {"logit_bias": [[1, True]]}, "`logit_bias[0][1]` must be a number"),
        (CHAT, {"echo": True}, "`echo` is not supported here"),
        (CHAT, {"include_usage": True}, "`include_usage` is not supported here"),
        (CHAT, {"stream_options": {"seed": 1}}, "`stream_options.seed` is not supported here"),
        (CHAT, {"reasoning": {"effort": "low"}}, "`reasoning` is not supported here"),
        (CHAT, in_message(temperature=0), "`messages[0].temperature` is not supported here"),
        (CHAT, in_message(prefix=True), "`messages[0].prefix` is not supported"),
        (CHAT, in_message(audio={"id": "a"}), "`messages[0].audio` is not supported"),
        (CHAT, in_message(content=[{"image_url": "a"}]), "`messages[0].content[0].image_url` is"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_field_that_cannot_work_where_it_is_sent_is_refused(server, route, fields, cause):
    assert cause in refusal_of(send(server, route, **{"max_tokens": 1} | fields))


def test_blank_values_are_off(server):
    blank = {
        "samplers": [],
        "lora": False,
        "verbosity": "",
        "truncation_side": "",
        "truncate": False,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning_format": "auto",
    }
    for route in (CHAT, COMPLETIONS):
        expected = text_of(send(server, route, **GREEDY))
        assert (
            text_of(send(server, route, **GREEDY, **blank, thinking_token_budget=False)) == expected
        )
    assert len(send(server, CHAT, max_tokens=1, n=2, best_of=1).json()["choices"]) == 2
    reply = web.post(server, "/tokenize", inputs="a", parse_special=False)
    assert "`parse_special` is not supported" in refusal_of(reply)


def test_llama_cpps_usual_window_passes_beside_the_models_own_penalty(tiny_model):
    with Server(*tiny_model, "--override-generation-config", '{"repetition_penalty": 1.1}') as own:
        assert send(own, COMPLETIONS, repeat_last_n=64).status == 200


def test_the_neutral_values_of_a_front_end_pass(server):
    """The kinds of value that SillyTavern sends with its samplers off."""
    samplers = "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature adaptive_p"
    neutral = {
        **dict.fromkeys(("max_new_tokens", "n_predict", "num_predict"), 12),
        **dict.fromkeys(("top_p", "typical_p", "repetition_penalty", "repeat_penalty"), 1),
        **dict.fromkeys(("tfs", "n", "length_penalty", "guidance_scale"), 1),
        **dict.fromkeys(("top_k", "min_p", "min_tokens", "repeat_last_n", "mirostat"), 0),
        **dict.fromkeys(("dry_multiplier", "xtc_probability", "top_n_sigma", "min_keep"), 0),
        **dict.fromkeys(("stop", "stopping_strings", "logit_bias", "banned_strings"), ()),
        **dict.fromkeys(("skip_special_tokens", "include_reasoning", "cache_prompt"), True),
        **dict.fromkeys(("spaces_between_special_tokens", "add_bos_token"), True),
        **dict.fromkeys(("ignore_eos", "early_stopping", "stream"), False),
        "dry_base": 1.75,
        "dry_sequence_breakers": ["\n"],
        "mirostat_tau": 5,
        "grammar": "",
        "xtc_threshold": 0.1,
        "adaptive_target": -0.01,
        "samplers": samplers.split(),
    }
    for route in ROUTES:
        expected = text_of(send(server, route, **GREEDY))
        assert text_of(send(server, route, **GREEDY, **neutral)) == expected
        assert text_of(send(server, route, **GREEDY, repeat_last_n=64)) == expected


def test_every_field_of_the_client_packages_is_known(server):
    chat = openai.types.chat
    kinds = (
        chat.completion_create_params.CompletionCreateParamsStreaming,
        openai.types.completion_create_params.CompletionCreateParamsStreaming,
        chat.ChatCompletionStreamOptionsParam,
        chat.ChatCompletionContentPartTextParam,
        chat.ChatCompletionMessage,
        *typing.get_args(chat.ChatCompletionMessageParam),
        huggingface_hub.ChatCompletionInput,
        huggingface_hub.TextGenerationInput,
        huggingface_hub.TextGenerationInputGenerateParameters,
    )
    names = {name for kind in kinds for name in kind.__annotations__}
    assert {"max_completion_tokens", "refusal", "typical_p", "include_usage"} <= names
    send(server, COMPLETIONS, **dict.fromkeys([*names, "the_last_name"], "a"))
    server.wait_for_log('"the_last_name"')
    assert [name for name in names if f'request field "{name}"' in server.log] == []


def test_an_unknown_field_is_logged_once_without_its_value(tiny_model):
    with Server(*tiny_model, "--threads", 1, "--chat-template", TEMPLATE) as server:
        part = {"type": "text", "text": "a", "in_part": "secret"}
        nested = in_message(content=[part], in_message="secret")
        odd = {"x\n\x1b[2Jy": "secret", "z" * 5000: "secret", "unset": None}
        for _ in range(2):
            for route in ROUTES:
                assert send(server, route, max_tokens=1, temprature="secret", **odd).status == 200
            options = {"in_options": "secret"}
            assert send(server, CHAT, max_tokens=1, stream_options=options, **nested).status == 200
        many = {f"name{i}": 1 for i in range(5000)}
        assert send(server, COMPLETIONS, max_tokens=1, **many).status == 200
        server.wait_for_log("no more such names")
        server.stop()
    names = [line.split('"')[1] for line in server.log.splitlines() if "unknown request" in line]
    expected = ["temprature", r"x\n\x1b[2Jy", "z" * 64, "in_message", "in_part", "in_options"]
    assert names[:6] == expected and len(names) == len(set(names)) == 256
    assert "secret" not in server.log


def test_what_reaches_the_template(server):
    def templated(**fields):
        reply = web.post(server, "/chat_tokenize", **in_message() | fields)
        assert reply.status == 200, reply.body
        return reply.json()["templated_text"]

    parts = [{"type": "text", "text": text} for text in ("total: 12", "34 items")]
    assert templated(**in_message(content=parts)) == "total: 12\n34 items"
    marked = {"type": "input_text", "text": "b", "cache_control": {"type": "ephemeral"}}
    refusal = {"type": "refusal", "refusal": "c"}
    assert templated(**in_message(content=["a", marked, refusal], type="message")) == "a\nb\nc"
    assert templated(**in_message(role="assistant", content=None, refusal="No.")) == "No."
    assert templated(**in_message(reasoning="Hm. ")) == "Hm. a"
    assert templated(reasoning_effort="low", temperature=0.5) == "alowTrue"
    assert templated(reasoning_effort="none") == "anoneFalse"
    variables = {"enable_thinking": False}
    assert templated(reasoning_effort="low", chat_template_kwargs=variables) == "alowFalse"
    reply = web.post(server, "/chat_tokenize", **in_message(), truncate_prompt_tokens=1)
    assert "`truncate_prompt_tokens` is not supported here" in refusal_of(reply)


def test_tokenize_takes_truncate_beside_parameters(server):
    reply = web.post(server, "/tokenize", inputs="abc", truncate=2, parameters={"top_k": 1})
    assert [token["id"] for token in reply.json()] == [B, C]


def test_each_declared_user_has_a_cache_of_their_own(server):
    def cached(**fields):
        reply = send(server, CHAT, "A memo. " * 40, max_tokens=1, **fields)
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    callers = [
        {},
        {"user": "a"},
        {"user": 7},
        {"safety_identifier": "b"},
        {"user": "a", "safety_identifier": "b"},
        {"user": "ab"},
        {"extra_key": "a"},
    ]
    assert [cached(**caller) for caller in callers] == [0] * len(callers)
    assert [cached(**caller) for caller in callers] == [256] * len(callers)


def test_each_event_can_have_the_usage_so_far(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    for route in (CHAT, COMPLETIONS):
        reply = send(
            server, route, **FAVOURING_A, max_tokens=3, stream=True, stream_options=options
        )
        *events, last, _ = reply.events()
        assert [event["usage"] for event in events] == [
            {"prompt_tokens": 5, "completion_tokens": count, "total_tokens": 5 + count}
            for count in (1, 2, 3)
        ]
        assert last["usage"]["total_tokens"] == 8 and b"Hello" not in reply.body


def test_truncating_to_fit(server):
    for route in (COMPLETIONS, GENERATE):
        reply = send(server, route, "ab" * 400, **GREEDY, truncate_prompt_tokens=-1)
        assert text_of(reply) == text_of(send(server, route, "ab" * 250, **GREEDY))
