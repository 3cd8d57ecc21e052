"""Each form of a tokenizer's files, and each setting beside them, gives transformers' ids."""

import base64
import json
import shutil

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import Regex, Tokenizer, pre_tokenizers, processors
from transformers import AutoTokenizer, Qwen2Tokenizer, Qwen3_5Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter, bytes_to_unicode
from transformers.integrations.mistral.tokenizer import MistralConverter

import test_sentencepiece
from harness import Server, web, write_tiny_config
from test_sentencepiece import decode, encode, load_error
from test_tokenizer import PATTERNS, SAMPLES, ask, assert_same, random_texts, train_byte_level

END = "<|endoftext|>"
TEXTS = SAMPLES + random_texts(200, [END, "<s>", "</s>", "[INST]", "<a>", "<b>", "<SPECIAL_21>"])


def write(folder, **json_files):
    for name, document in json_files.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return folder


def write_tokenizer(folder, adds_bos=False):
    tokenizer = Tokenizer.from_str(train_byte_level())
    tokenizer.add_special_tokens([END, "<s>", "</s>"])
    if adds_bos:
        bos = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def write_vocab_and_merges(folder):
    model = json.loads(train_byte_level())["model"]
    lines = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
    (folder / "merges.txt").write_text("\n".join(lines), encoding="utf-8")
    return write(folder, vocab=model["vocab"] | {END: len(model["vocab"])})


def ranked_tokens():
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    vocab = json.loads(train_byte_level())["model"]["vocab"]
    return [bytes(map(byte_of.get, spelling)) for spelling in sorted(vocab, key=vocab.get)]


def assert_equals_transformers(folder):
    reference = AutoTokenizer.from_pretrained(folder)
    expected = [reference.encode(text) for text in TEXTS]
    assert encode(folder, TEXTS) == expected
    assert decode(folder, expected) == reference.decode(expected, skip_special_tokens=True)


def listed(*tokens):
    return {"added_tokens_decoder": {1203 + i: token for i, token in enumerate(tokens)}}


@pytest.mark.parametrize(
    "files",
    [
        {
            "tokenizer_config": listed(
                {"content": "<a>", "special": True, "rstrip": True},
                {"content": "<b>", "special": False},
            )
        },
        {"tokenizer_config": {"additional_special_tokens": ["<b>", "<a>"]}},
        {"tokenizer_config": {"extra_special_tokens": {"image_token": "<a>"}, "pad_token": "<b>"}},
        {"tokenizer_config": {"image_token": "<a>"}},
        {"tokenizer_config": {"split_special_tokens": True} | listed({"content": "<b>"})},
        {"special_tokens_map": {"pad_token": "<a>"}, "added_tokens": {"<a>": 1204, "<b>": 1203}},
        {"special_tokens_map": {"pad_token": "<a>"}, "tokenizer_config": listed()},
    ],
    ids=["listed", "additional", "extra", "own-name", "split", "older", "older-ignored"],
)
def test_tokens_beside_a_tokenizer_json(tmp_path, files):
    write_tokenizer(tmp_path)
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | files.get("tokenizer_config", {})
    assert_equals_transformers(write(tmp_path, **files | {"tokenizer_config": config}))


@pytest.mark.parametrize(
    ("adds_bos", "config", "frame"),
    [
        (False, {}, "{}"),
        (False, {"add_bos_token": True}, "<s>{}"),
        (True, {"add_bos_token": True}, "<s>{}"),
        (True, {}, "<s>{}"),
        (True, {"add_bos_token": False}, "{}"),
        (True, {"add_bos_token": False, "tokenizer_class": "PreTrainedTokenizerFast"}, "<s>{}"),
        (True, {"add_eos_token": True}, "<s>{}</s>"),
        (False, {"add_bos_token": True, "bos_token": None, "tokenizer_class": None}, "{}"),
    ],
)
def test_bos_and_eos_beside_a_tokenizer_json(tmp_path, adds_bos, config, frame):
    """As transformers 4 has them, which TGI uses. transformers 5 drops both keys."""
    reference = write_tokenizer(tmp_path, adds_bos)
    names = {"bos_token": {"content": "<s>"}, "eos_token": "</s>"}
    write(tmp_path, tokenizer_config=names | {"tokenizer_class": "LlamaTokenizerFast"} | config)
    expected = reference.encode(frame.format("Hello"), add_special_tokens=False).ids
    assert encode(tmp_path, ["Hello"]) == [expected]


def test_phi3_follows_its_tokenizer_json_unless_it_is_told_to_add_no_space(test_data, tmp_path):
    source = test_data / "tokenizers/phi3"
    assert_same(source)  # Beside `legacy: false`.
    shutil.copyfile(source / "tokenizer.json", tmp_path / "tokenizer.json")
    config = json.loads((source / "tokenizer_config.json").read_bytes())
    write(tmp_path, tokenizer_config=config | {"add_prefix_space": False})
    assert_equals_transformers(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("gpt2", {}),
        ("qwen2", {}),
        ("qwen3", {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<a>"}),
        ("llama", {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}),
        ("falcon", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
        ("llama", {"tokenizer_class": "GPTNeoXTokenizer", "pad_token": None}),
    ],
)
def test_vocab_and_merges(tmp_path, model_type, config):
    write(tmp_path, config={"model_type": model_type}, tokenizer_config=config)
    assert_equals_transformers(write_vocab_and_merges(tmp_path))


def test_add_prefix_space_beside_a_tokenizer_json(tmp_path):
    AutoTokenizer.from_pretrained(
        write(write_vocab_and_merges(tmp_path), config={"model_type": "gpt2"})
    ).save_pretrained(tmp_path)
    config = {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}
    assert_equals_transformers(write(tmp_path, tokenizer_config=config))


def test_the_newest_versioned_file_replaces_tokenizer_json(tmp_path):
    write_tokenizer(tmp_path, adds_bos=True)
    (tmp_path / "tokenizer.json").rename(tmp_path / "tokenizer.4.1.0.json")
    write_tokenizer(tmp_path)
    names = [f"tokenizer.{version}.json" for version in ["4.0.0", "4.1.0", "99.0.0"]]
    for name in names[::2]:
        shutil.copyfile(tmp_path / "tokenizer.json", tmp_path / name)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "fast_tokenizer_files": names}
    assert_equals_transformers(write(tmp_path, tokenizer_config=config))
    assert encode(tmp_path, [""]) == [[1201]]


@pytest.mark.parametrize(("model_type", "fixed"), [("mistral3", True), ("llama", False)])
def test_fix_mistral_regex(tmp_path, model_type, fixed):
    tokenizer = Tokenizer.from_str(train_byte_level())
    words = pre_tokenizers.Split(Regex(PATTERNS["llama3"]), "isolated")
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, spell])
    document = json.loads(tokenizer.to_str())
    # transformers corrects only a large vocabulary.
    document["model"]["vocab"] |= {f"unused{i}": i for i in range(1200, 100_001)}
    write(tmp_path, tokenizer=document)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "fix_mistral_regex": True}
    model = {"model_type": model_type, "transformers_version": "4.50.0"}
    assert_equals_transformers(write(tmp_path, config=model, tokenizer_config=config))
    assert (encode(tmp_path, TEXTS) != [tokenizer.encode(text).ids for text in TEXTS]) == fixed


def test_a_qwen35_that_was_saved_as_qwen2_keeps_marks_within_words(tmp_path):
    text = "हिन्दी विकिपीडिया, naïve"
    original = Qwen3_5Tokenizer().train_new_from_iterator([text] * 9, vocab_size=330)
    model = json.loads(original.backend_tokenizer.to_str())["model"]
    saved = Qwen2Tokenizer(model["vocab"], [tuple(pair) for pair in model["merges"]])
    saved.save_pretrained(tmp_path)
    assert saved.encode(text) != original.encode(text)
    for model_type, expected in [("qwen3", saved), ("qwen3_5_moe", original)]:
        write(tmp_path, config={"model_type": model_type})
        assert encode(tmp_path, [text]) == [expected.encode(text)]


def test_merges_as_an_editor_saves_them(tmp_path):
    expected = encode(write_vocab_and_merges(tmp_path), TEXTS)
    merges = tmp_path / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert encode(tmp_path, TEXTS) == expected
    merges.write_bytes(merges.read_bytes().replace(b"\r\n", b"\r"))
    assert encode(tmp_path, TEXTS) == expected
    merges.write_text("")
    assert "merges.txt is empty" in load_error(tmp_path)
    merges.write_text("#version: 0.2\na b c\n")
    assert "merges.txt: line 2 must be two tokens" in load_error(tmp_path)


def test_tekken(tmp_path):
    names = ["<unk>", "<s>", "</s>", "[INST]"]
    tekken = {
        "config": {
            "pattern": PATTERNS["llama3"],
            "default_vocab_size": 1100,
            "default_num_special_tokens": 30,
        },
        "vocab": [{"token_bytes": base64.b64encode(token).decode()} for token in ranked_tokens()],
    }
    specials = [{"rank": rank, "token_str": name} for rank, name in enumerate(names)]
    write(tmp_path, tekken=tekken | {"special_tokens": specials})
    reference = MistralConverter(str(tmp_path / "tekken.json")).converted()
    expected = [[1, *reference.encode(text).ids] for text in TEXTS]  # Mistral's library adds BOS.
    assert encode(tmp_path, TEXTS) == expected
    assert decode(tmp_path, expected) == reference.decode_batch(expected)

    write(tmp_path, tekken=tekken)  # The first releases list no special tokens.
    assert encode(tmp_path, ["[INST][/INST]<pad><SPECIAL_20>"]) == [[1, 3, 4, 11, 20]]
    with Server(
        "--model-id", write_tiny_config(tmp_path, vocab_size=1100), "--load-format", "dummy"
    ) as server:
        assert server.generate("[INST]", max_new_tokens=1).details.input_length == 2
        assert server.info().eos_token_ids == [2]
        reply = web.post(
            server, "/v1/chat/completions", messages=[{"role": "user", "content": "a"}]
        )
        assert "no chat template, as tekken.json" in reply.json()["error"]["message"]


def test_tiktoken(tmp_path, monkeypatch):
    ranks = {token: rank for rank, token in enumerate(ranked_tokens())}
    lines = [b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()]
    (tmp_path / "tokenizer.model").write_bytes(b"".join(lines))
    # Only reading the file needs the tiktoken package.
    monkeypatch.setattr(TikTokenConverter, "load_tiktoken_bpe", staticmethod(lambda _: ranks))
    config = listed({"content": "<a>", "special": True})
    write(tmp_path, tokenizer_config=config | {"tokenizer_class": "PreTrainedTokenizerFast"})
    assert_equals_transformers(tmp_path)


def test_a_long_word_is_cut_only_where_that_changes_nothing(tmp_path):
    text = "".join(random_texts(1500)).replace(" ", "")
    write_tokenizer(tmp_path)
    assert_same(tmp_path, [text, "a" * 20_001], random_count=0)

    (tmp_path / "tokenizer.json").unlink()
    model = test_sentencepiece.train(**test_sentencepiece.LLAMA)
    test_sentencepiece.write(tmp_path, model)
    texts = [text, "a" * 20_001, "🦙" * 300_000]
    assert encode(tmp_path, texts) == SentencePieceProcessor(model_proto=model).encode(
        texts, add_bos=True
    )
    assert "limit of 1 MiB" in ask(tmp_path, [{"text": "a" * (2 << 20)}])[0]["error"]


def test_an_empty_prompt_starts_from_the_configs_bos_token_id(tmp_path):
    """As in transformers' generate, where the tokenizer has none. The model lacks the id -1."""
    write_tiny_config(tmp_path, bos_token_id=ord("a"))
    for generation_id, expected in [(ord("b"), "b"), (-1, "a")]:
        write(tmp_path, generation_config={"bos_token_id": generation_id})
        with Server("--model-id", tmp_path, "--load-format", "dummy") as server:
            options = {"max_tokens": 1, "echo": True, "logprobs": 0}
            choice = web.post(server, "/v1/completions", prompt="", **options).json()["choices"][0]
            assert choice["logprobs"]["tokens"][0] == expected


def test_the_tokenizers_eos_token_ends_generation_too(tmp_path):
    end = write_tokenizer(tmp_path).token_to_id("</s>")
    flags = ("--model-id", tmp_path, "--load-format", "dummy")
    write_tiny_config(tmp_path, vocab_size=1203)
    with Server(*flags) as server:
        server.wait_for_log("WARN .* no end token")

    write_tiny_config(tmp_path, vocab_size=1203, eos_token_id=0)
    write(tmp_path, tokenizer_config={"eos_token": "</s>"})
    with Server(*flags) as server:
        server.wait_for_log(f"End tokens: 0, {end}")
        answer = server.generate("a", max_new_tokens=5, allowed_token_ids=[end])
        assert answer.details.generated_tokens == 1

    (tmp_path / "chat.json").write_text(json.dumps({"eos_token": END, "chat_template": "a"}))
    with Server(*flags, "--tokenizer-config-path", tmp_path / "chat.json") as server:
        assert server.info().eos_token_ids == [0, end, end - 2]
