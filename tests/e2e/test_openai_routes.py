"""OpenAI's routes, through the `openai` package."""

import itertools
import unicodedata

import openai
import pytest
import tokenizers

from harness import SMOLLM2, Server, model_folder, pb, web, write_tiny_config

# The package calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

PROMPT = "The capital of France is"
QUESTION = [{"role": "user", "content": "Name three rivers."}]
GREEDY = {"model": "any", "temperature": 0, "max_tokens": 8}


def client_of(server):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key="unused",
        max_retries=0,
        _strict_response_validation=True,
    )


@pytest.fixture(scope="module")
def client(smollm2):
    with client_of(smollm2) as connected:
        yield connected


def test_one_request_gives_the_same_tokens_everywhere(smollm2, client):
    sampling = {"temperature": 0.9, "top_p": 0.95, "seed": 7, "frequency_penalty": 0.5}
    chat = pb.Chat(messages=QUESTION)
    text = smollm2.stub.Tokenize(pb.TokenizeRequest(chat=chat)).templated_text
    parameters = {"max_new_tokens": 12, **sampling}
    expected = smollm2.generate(text, **parameters)
    tokens = [(t.text, pytest.approx(t.logprob, rel=1e-6)) for t in expected.details.tokens]

    request = pb.GenerateRequest(chat=chat, parameters=parameters)
    assert smollm2.stub.Generate(request) == expected
    assert [m.token for m in smollm2.stub.GenerateStream(request)] == [*expected.details.tokens]

    fields = {"inputs": text, "parameters": parameters | {"details": True}}
    unary = web.post(smollm2, "/generate", **fields).json()["details"]["tokens"]
    streamed = [e["token"] for e in web.post(smollm2, "/generate_stream", **fields).events()]
    assert unary == streamed and [(t["text"], t["logprob"]) for t in unary] == tokens

    for stream in (False, True):
        options = {"model": "any", "max_tokens": 12, "stream": stream, **sampling}
        reply = client.chat.completions.create(messages=QUESTION, logprobs=True, **options)
        choices = [part.choices[0] for part in (reply if stream else [reply])]
        assert [(t.token, t.logprob) for c in choices for t in c.logprobs.content] == tokens
        said = "".join((c.delta if stream else c.message).content for c in choices)
        assert said == expected.generated_text

        events = web.post(smollm2, "/v1/completions", prompt=text, logprobs=0, **options)
        choices = [e["choices"][0] for e in (events.events()[:-1] if stream else [events.json()])]
        scored = [
            zip(c["logprobs"]["tokens"], c["logprobs"]["token_logprobs"], strict=True)
            for c in choices
        ]
        assert list(itertools.chain(*scored)) == tokens
        assert "".join(c["text"] for c in choices) == expected.generated_text


def test_a_chat_completion(smollm2, client):
    reply = client.chat.completions.create(
        messages=QUESTION, logprobs=True, top_logprobs=3, **GREEDY
    )
    prompt = smollm2.stub.Tokenize(pb.TokenizeRequest(chat={"messages": QUESTION})).tokens
    assert reply.id.startswith("chatcmpl-") and reply.model == SMOLLM2
    assert reply.usage.to_dict() == {
        "prompt_tokens": len(prompt),
        "completion_tokens": 8,
        "total_tokens": len(prompt) + 8,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    [choice] = reply.choices
    assert (choice.message.role, choice.finish_reason) == ("assistant", "length")
    assert (
        b"".join(bytes(t.bytes) for t in choice.logprobs.content).decode() == choice.message.content
    )
    for token in choice.logprobs.content:
        assert len(token.top_logprobs) == 3 and token.top_logprobs[0].token == token.token


def test_a_streamed_chat_accumulates_to_the_whole_one(client):
    options = {"messages": QUESTION, "model": "any", "max_completion_tokens": 6, "n": 3, "seed": -2}
    whole = client.chat.completions.create(**options)
    assert len({choice.message.content for choice in whole.choices}) > 1
    assert whole.usage.completion_tokens == 18
    with client.chat.completions.stream(
        **options, stream_options={"include_usage": True}
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        joined = stream.current_completion_snapshot
    assert len({chunk.id for chunk in chunks}) == 1
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)
    for ours, theirs in zip(joined.choices, whole.choices, strict=True):
        assert (ours.message.role, ours.message.content) == ("assistant", theirs.message.content)
        assert ours.finish_reason == theirs.finish_reason


def test_spellings_of_one_conversation(client):
    def said(messages, **options):
        return (
            client.chat.completions.create(messages=messages, **GREEDY | options).choices[0].message
        )

    question = {"role": "user", "content": "Name three\nrivers."}
    expected = said([{"role": "system", "content": "Be brief."}, question])
    parts = [{"type": "text", "text": "Name three"}, {"type": "text", "text": "rivers."}]
    assert expected == said(
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": parts, "name": "A"},
        ],
        top_p=1,
        stop=None,
        tools=[],
        tool_choice="none",
        response_format={"type": "text"},
        user="u",
    )


@pytest.mark.parametrize("as_list", [False, True])
def test_no_part_of_a_stop_string_is_sent(smollm2, as_list):
    fields = {"prompt": "1, 2, 3, 4,", **GREEDY, "max_tokens": 12}
    assert (
        web.post(smollm2, "/v1/completions", **fields)
        .json()["choices"][0]["text"]
        .startswith(" 5, 6, 7")
    )

    def streamed(stop, **changes):
        changes |= {"stop": ["", stop] if as_list else stop, "stream": True}
        *events, done = web.post(smollm2, "/v1/completions", **fields | changes).events()
        assert done == "[DONE]"
        choices = [event["choices"][0] for event in events]
        return "".join(c["text"] for c in choices), choices[-1]["finish_reason"]

    assert streamed(", 6, 7") == (" 5", "stop")
    assert streamed(", 6, 7", max_tokens=5) == (" 5, 6", "length")


def test_logit_bias_stop_token_ids_and_ignore_eos(smollm2, client):
    def complete(**options):
        reply = client.completions.create(prompt=PROMPT, **GREEDY | options)
        return reply.choices[0].text, reply.choices[0].finish_reason, reply.usage.completion_tokens

    [paris], [rome] = smollm2.tokenize(" Paris"), smollm2.tokenize(" Rome")
    eos = smollm2.info().eos_token_ids[0]
    assert complete(max_tokens=1) == (" Paris", "length", 1)
    assert complete(max_tokens=2, logit_bias={rome: 100}) == (" Rome Rome", "length", 2)
    assert "Paris" not in complete(logit_bias={paris: -100})[0]
    assert complete(extra_body={"stop_token_ids": [paris]}) == ("", "stop", 1)
    assert complete(logit_bias={eos: 100}) == ("", "stop", 1)
    assert complete(logit_bias={eos: 100}, extra_body={"ignore_eos": True}) == ("", "length", 8)


def test_prompts_as_texts_or_ids_with_several_choices_each(smollm2, client):
    prompts = [PROMPT, "One, two,"]
    options = {"model": "any", "seed": 3, "n": 2, "extra_body": {"ignore_eos": True}}
    alone = [client.completions.create(prompt=prompt, **options) for prompt in prompts]
    assert [reply.usage.completion_tokens for reply in alone] == [32, 32]
    for together in (prompts, [smollm2.tokenize(prompt) for prompt in prompts]):
        reply = client.completions.create(prompt=together, **options)
        assert [c.index for c in reply.choices] == [0, 1, 2, 3]
        assert [c.text for c in reply.choices] == [c.text for r in alone for c in r.choices]
        assert reply.usage.prompt_tokens == 5 + 4


def test_best_of_keeps_the_likeliest(client):
    options = {"model": "any", "prompt": PROMPT, "seed": 1, "max_tokens": 4, "logprobs": 0}
    every = client.completions.create(n=4, **options).choices
    every.sort(key=lambda choice: -sum(choice.logprobs.token_logprobs))
    best = client.completions.create(n=2, best_of=4, **options).choices
    assert [choice.text for choice in best] == [choice.text for choice in every[:2]]


@pytest.mark.parametrize("new_tokens", [0, 2])
def test_echo_scores_the_prompt(smollm2, new_tokens):
    prompt = "Café<|im_end|> au lait"
    ids = smollm2.tokenize(prompt)
    fields = {"prompt": prompt, **GREEDY, "max_tokens": new_tokens, "echo": True, "logprobs": 2}
    reply = web.post(smollm2, "/v1/completions", **fields).json()
    [choice] = reply["choices"]
    scores = choice["logprobs"]
    assert reply["usage"]["completion_tokens"] == new_tokens
    assert choice["text"].startswith(prompt) and choice["text"] == "".join(scores["tokens"])
    assert len(scores["tokens"]) == len(ids) + new_tokens
    assert scores["token_logprobs"][: len(ids)] == pytest.approx(
        [None, *smollm2.prompt_logprobs(ids)]
    )
    assert scores["text_offset"] == [0, *itertools.accumulate(map(len, scores["tokens"][:-1]))]
    assert scores["top_logprobs"][0] is None
    for token, logprob, top in list(
        zip(*(scores[k] for k in ("tokens", "token_logprobs", "top_logprobs")), strict=True)
    )[1:]:
        assert top[token] == logprob and len(top) in (2, 3)

    events = web.post(smollm2, "/v1/completions", **fields | {"prompt": ids}, stream=True).events()
    assert "".join(event["choices"][0]["text"] for event in events[:-1]) == choice["text"]


def scores_of(server, **fields):
    reply = web.post(server, "/v1/completions", **GREEDY | {"logprobs": 0} | fields)
    assert reply.status == 200, reply.body
    [choice] = reply.json()["choices"]
    return choice["text"], choice["logprobs"]


def test_alternatives_that_decode_alike_have_keys_of_their_own(smollm2):
    prompt = "대한민국의 수도는 서울입니다."
    _, scores = scores_of(smollm2, prompt=prompt, echo=True, logprobs=5, max_tokens=2)
    columns = (scores[key][1:] for key in ("tokens", "token_logprobs", "top_logprobs"))
    for token, logprob, top in zip(*columns, strict=True):
        fifth = sorted(top.values())[-5]
        assert top[token] == logprob and len(top) == (6 if logprob < fifth else 5)

    # After a part of a Korean letter, the likely tokens are further parts of it.
    ids = smollm2.tokenize(prompt)
    last_part = max(i for i, text in enumerate(scores["tokens"][: len(ids)]) if not text)
    ids = ids[: last_part + 1]
    details = smollm2.generate(ids, max_new_tokens=1, top_n_tokens=5).details
    vocabulary = tokenizers.Tokenizer.from_file(str(model_folder(SMOLLM2) / "tokenizer.json"))
    # A byte-level vocabulary spells the 68 bytes that do not print with the letters from U+0100 on.
    hidden = [*range(33), *range(127, 161), 173]
    byte_of = {chr(256 + i): byte for i, byte in enumerate(hidden)}
    expected = {
        "bytes:"
        + "".join(
            f"\\x{byte_of.get(c, ord(c)):02x}" for c in vocabulary.id_to_token(t.id)
        ): pytest.approx(t.logprob)
        for t in details.top_tokens[0].tokens[1:]
    }
    [top] = scores_of(smollm2, prompt=ids, logprobs=5, max_tokens=1)[1]["top_logprobs"]
    assert dict(list(top.items())[1:]) == expected and len(expected) == 4


@pytest.mark.parametrize("skips", [True, False])
def test_offsets_point_into_the_prompt_plus_the_output(smollm2, skips):
    prompt = "Café au lait"
    [start] = smollm2.tokenize("<|im_start|>")
    fields = {"max_tokens": 3, "logit_bias": {start: 100}, "skip_special_tokens": skips}
    step = 0 if skips else len("<|im_start|>")
    expected = [len(prompt) + i * step for i in range(3)]
    for more in ({}, {"prompt": smollm2.tokenize(prompt)}, {"truncate_prompt_tokens": 1}):
        text, scores = scores_of(smollm2, **{"prompt": prompt} | fields | more)
        assert (text, scores["text_offset"]) == ("" if skips else "<|im_start|>" * 3, expected)
    options = GREEDY | fields | {"prompt": prompt, "logprobs": 0, "stream": True}
    *events, _ = web.post(smollm2, "/v1/completions", **options).events()
    assert [e["choices"][0]["logprobs"]["text_offset"][0] for e in events] == expected


def test_offsets_survive_normalizing_and_truncating(tmp_path):
    write_tiny_config(tmp_path, bos_token_id=0)
    words = ["<s>", "</s>", "<unk>", "▁café", "▁au", "▁lait"]
    vocabulary = {word: index for index, word in enumerate(words)}
    pieces = sorted({word[:end] for word in words[3:] for end in range(2, len(word) + 1)})
    for piece in [*pieces, *"▁caféulit"]:
        vocabulary.setdefault(piece, len(vocabulary))
    merges = [(piece[:-1], piece[-1]) for piece in pieces]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>"))
    tokenizer.add_special_tokens(words[:3])
    tokenizer.normalizer = tokenizers.normalizers.NFC()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", None, [("<s>", 0)]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    prompt = unicodedata.normalize("NFD", "café au</s>lait " * 200 + "café au lait")
    starts = [start for start, _ in tokenizer.encode(prompt).offsets]

    with Server("--model-id", tmp_path, "--load-format", "dummy", "--threads", 1) as server:
        fields = {"prompt": prompt, "echo": True, "max_tokens": 1, "logit_bias": {4: 100}}
        text, scores = scores_of(server, **fields)
        assert (text, scores["text_offset"]) == (prompt + " au", [*starts, len(prompt)])
        text, scores = scores_of(server, **fields, add_special_tokens=False, truncate=2)
        assert (text, scores["text_offset"]) == (" au lait au", [*starts[-2:], len(prompt)])
        assert len(scores_of(server, **fields, add_special_tokens=False)[1]["tokens"]) == len(
            starts
        )


def test_an_empty_prompt_starts_from_bos(smollm2):
    bos = smollm2.tokenize("<|im_start|>")
    text, scores = scores_of(smollm2, prompt="")
    assert text == scores_of(smollm2, prompt=bos)[0] and scores["text_offset"][0] == 0


@pytest.mark.parametrize("logprobs", [False, True])
def test_answers_are_valid_under_openais_schemas(smollm2, logprobs):
    options = GREEDY | {"max_tokens": 3, "n": 2, "logit_bias": {smollm2.tokenize("한")[0]: 100}}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    chat = options | {"messages": QUESTION, "logprobs": logprobs, "top_logprobs": 2 * logprobs}
    whole = web.post(smollm2, "/v1/chat/completions", **chat).json()
    openai.types.chat.ChatCompletion.model_validate(whole, strict=True)
    for choice in whole["choices"]:
        # The specification requires these, though the package lets them be absent.
        assert choice["message"]["refusal"] is None and bool(choice["logprobs"]) == logprobs
        if logprobs:
            first = choice["logprobs"]["content"][0]
            assert (first["token"], first["bytes"]) == (r"bytes:\xed\x95", [*"한".encode()[:2]])
    for event in web.post(smollm2, "/v1/chat/completions", **chat, **streaming).events()[:-1]:
        openai.types.chat.ChatCompletionChunk.model_validate(event, strict=True)

    completion = options | {"prompt": PROMPT, "logprobs": 2 if logprobs else None}
    whole = web.post(smollm2, "/v1/completions", **completion).json()
    events = web.post(smollm2, "/v1/completions", **completion, **streaming).events()[:-1]
    # The package's type lacks the null `finish_reason` with which OpenAI streams.
    ended = [event for event in events if all(c["finish_reason"] for c in event["choices"])]
    assert len(ended) == 3
    for answer in (whole, *ended):
        openai.types.Completion.model_validate(answer, strict=True)


def test_a_chat_has_best_of(client):
    options = {"model": "any", "messages": QUESTION, "seed": 1, "max_tokens": 4, "logprobs": True}
    every = client.chat.completions.create(n=4, **options).choices
    best = max(every, key=lambda choice: sum(t.logprob for t in choice.logprobs.content))
    [choice] = client.chat.completions.create(extra_body={"best_of": 4}, **options).choices
    assert choice.message == best.message


def test_models(client):
    assert [model.id for model in client.models.list()] == [SMOLLM2]
    assert client.models.retrieve(SMOLLM2).id == SMOLLM2


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": "Hi"}, "messages"),
        ({"messages": ["Hi"]}, "messages[0]"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]"),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{}]}]},
            "messages[0].tool_calls[0].function",
        ),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"messages": [{"role": "user", "content": "", "images": ["a"]}]}, "messages[0].images"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"guided_regex": "("}, "guided_regex"),
        ({"temperature": 2.5}, "temperature"),
        ({"n": 0}, "n"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_completion_tokens": 9000}, "max_completion_tokens"),
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"logit_bias": {"a": 1}}, "logit_bias"),
        ({"logit_bias": {"1": 101}}, "logit_bias"),
        ({"chat_template_kwargs": []}, "chat_template_kwargs"),
        ({"prompt": []}, "prompt"),
        ({"prompt": ["a", 1]}, "prompt[1]"),
        ({"prompt": ["a", [10**6]]}, "prompt"),
        ({"prompt": ["a"] * 129}, "prompt"),
        ({"prompt": "a", "suffix": "b"}, "suffix"),
        ({"prompt": "a", "n": 2, "best_of": 1}, "best_of"),
        ({"prompt": "a", "logprobs": 21}, "logprobs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field_streamed_or_not(client, fields, param, stream):
    route = client.completions if "prompt" in fields else client.chat.completions
    required = {"prompt": ""} if "prompt" in fields else {"messages": QUESTION}
    with pytest.raises(openai.BadRequestError) as error:
        route.create(model="any", stream=stream, extra_body=fields, **required)
    assert (error.value.param, error.value.type) == (param, "invalid_request_error")


def test_a_prompt_that_is_too_long_has_openai_s_code(client):
    with pytest.raises(openai.BadRequestError) as error:
        client.chat.completions.create(
            messages=[{"role": "user", "content": "a " * 9000}], **GREEDY
        )
    assert (error.value.param, error.value.code) == ("messages", "context_length_exceeded")
    assert "prompt is too long" in error.value.message  # What LiteLLM and LangChain look for.


def test_with_a_llama_tokenizer_a_space_is_kept_and_bos_is_not_doubled(test_data, tmp_path):
    write_tiny_config(tmp_path, vocab_size=32064, bos_token_id=1)
    tokenizer = tokenizers.Tokenizer.from_file(str(test_data / "tokenizers/phi3/tokenizer.json"))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", None, [("<s>", 1)]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    flags = ("--load-format", "dummy", "--chat-template", "{{ bos_token + messages[0].content }}")
    with Server("--model-id", tmp_path, *flags) as server, client_of(server) as client:
        bos, hello, world = server.tokenize("Hello world")
        cut = web.post(server, "/tokenize", inputs="Hello world", parameters={"truncate": 2})
        assert [token["id"] for token in cut.json()] == [bos, world]
        options = GREEDY | {"max_tokens": 1, "logit_bias": {world: 100}}
        for prompt in ("Hello", [bos, hello]):
            assert client.completions.create(prompt=prompt, **options).choices[0].text == " world"
        messages = [{"role": "user", "content": "Hello"}]
        assert client.chat.completions.create(messages=messages, **options).usage.prompt_tokens == 2
