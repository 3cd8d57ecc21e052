"""Nybble's tokenizer gives the ids, offsets and decoded text of the `tokenizers` package."""

import functools
import itertools
import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

SPACES = " \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"
SAMPLES = [
    "",
    "Hello, world! It's 2024; they'RE here, we'll see, I'd've, it'ſ... (x-y) 3.14159 1234567",
    "def f(x):\n\tif x >= 10_000:\r\n        return {'a': [1, 2]}  # done\n\n\n",
    "日本語のテキスト、中文文本。한국어 텍스트 ไทย हिन्दी العربية ٣٤٥ ²½Ⅷ",
    "😀 👩‍👩‍👧‍👦 🇯🇵 ❤️ 1️⃣",
    "▁marks▁▁ in ▁ the text▁ <0x41> <s> </s>",
    "e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u1112\u1161\u11ab \u0958 \u0344 \u1e0b\u0323",
    "\u0301\u0323 \uac00\u11a7 \u0f73\u0f71 \u0b47\u0b3e \U00011935\U00011930",
    "".join(map(chr, range(0x180))),
    *(f"{space * n}a{space * n}1{space * n}.{space * n}" for space in SPACES for n in (1, 2, 5)),
    *(letter * 1001 for letter in "a 7.\n語"),
]
FRAGMENTS = [
    *SPACES,
    *"    aesS019'-.,!_é語、😀\0\x04\u0301\u0323\u200d²",
    "the",
    "'ll",
    "'T",
    "\r\n",
]

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {
    "llama3": LLAMA3,
    "qwen2": LLAMA3.replace("{1,3}", ""),
    "letter-case": r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|\d{2}",
    "nested-class": r" ?[^(\s|[.,!?…。，、])]+",
    "anchors": r"\s+$|^.",
    "escapes": r"[\u4e00-\u9fa5]+|\v|\x2e|\x{e9}|\p{^L}\P{N}",
    "script": r"\p{Han}+",
    "empty-matches": r"[a-z]*|(?=1)",
}
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def random_texts(count, extra_fragments=()):
    rng = random.Random(1)
    fragments = FRAGMENTS + list(extra_fragments)

    def fragment():
        if rng.random() < 0.85:
            return rng.choice(fragments)
        code = rng.randrange(rng.choice([0x500, 0x3400, 0x20000, 0x110000]))
        return "" if 0xD800 <= code < 0xE000 else chr(code)

    return ["".join(fragment() for _ in range(rng.randrange(1, 30))) for _ in range(count)]


def ask(folder, requests):
    program = Path(os.environ["NYBBLE_BUILD_DIR"], "tests/bin/tokenize_lines")
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    output = subprocess.run([program, folder], input=lines, stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def encoded(reference, text, add_special_tokens):
    encoding = reference.encode(text, add_special_tokens=add_special_tokens)
    byte_offsets = [0, *itertools.accumulate(len(character.encode()) for character in text)]
    spans = [[byte_offsets[start], byte_offsets[stop]] for start, stop in encoding.offsets]
    return {"ids": encoding.ids, "spans": spans}


def with_broken_bytes_replaced(reference, ids):
    """Spells U+FFFD for each fallback byte that is part of no character.

    Given such a byte, `tokenizers` replaces the whole characters beside it too, which a stream has
    sent by then.
    """
    byte_ids = [reference.token_to_id(f"<0x{byte:02X}>") for byte in range(256)]
    result = []
    for is_byte, run in itertools.groupby(ids, set(byte_ids).__contains__):
        if is_byte:
            text = bytes(map(byte_ids.index, run)).decode(errors="surrogateescape")
            result += [
                byte_ids[byte] for byte in re.sub("[\udc80-\udcff]", "\ufffd", text).encode()
            ]
        else:
            result += run
    return result


def assert_same(folder, texts=None, random_count=200):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    added = reference.get_added_tokens_decoder()
    if texts is None:
        texts = SAMPLES + random_texts(random_count, [token.content for token in added.values()])

    # `tokenizers` fails to skip a special token that its normalizer changes, such as Llama 2's BOS.
    special = {index for index, token in added.items() if token.special}

    def shown(ids):
        return [i for i in ids if i not in special and reference.id_to_token(i)]

    cases = []
    for index, text in enumerate(texts):
        add = index % 3 != 2
        expected = encoded(reference, text, add)
        cases.append(({"text": text, "add_special_tokens": add}, expected))
        decoded = reference.decode(shown(expected["ids"]))
        cases.append(({"ids": expected["ids"]}, {"text": decoded}))

    # Low ids are mostly single bytes, which make broken characters.
    rng = random.Random(2)
    pools = [range(300), range(300), range(reference.get_vocab_size() + 9), [0, *added]]
    for _ in range(random_count):
        ids = [rng.choice(rng.choice(pools)) for _ in range(12)]
        whole = shown(ids)
        if reference.model.byte_fallback:
            whole = with_broken_bytes_replaced(reference, whole)
        cases.append(({"ids": ids}, {"text": reference.decode(whole)}))

    answers = ask(folder, [request for request, _ in cases])
    for (request, expected), answer in zip(cases, answers, strict=True):
        assert answer == expected, ascii(request)


@pytest.fixture(scope="module")
def llama2(test_data, tmp_path_factory):
    """Llama 2's stages and added tokens, around the copy of its vocabulary that Phi-3 has.

    The test data's own copy has lost its no-break spaces, and `tokenizers` refuses it.
    """
    document, phi3 = (
        json.loads((test_data / "tokenizers" / name / "tokenizer.json").read_bytes())
        for name in ("llama2", "phi3")
    )
    folder = tmp_path_factory.mktemp("llama2")
    (folder / "tokenizer.json").write_text(json.dumps(document | {"model": phi3["model"]}))
    return folder


@pytest.fixture(
    params=[
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "distilbert/distilgpt2",
        "falcon",
        "llama2",
        "phi3",
    ]
)
def published(request):
    if request.param == "llama2":
        return request.getfixturevalue("llama2")
    if "/" not in request.param:
        return request.getfixturevalue("test_data") / "tokenizers" / request.param
    return Path(hf_hub_download(request.param, "tokenizer.json")).parent


def test_published_tokenizer(published):
    assert_same(published, random_count=2000)


def test_published_tokenizer_on_wikitext(published, test_data):
    text = (test_data / "wikitext2-test.txt").read_text(encoding="utf-8")
    assert_same(published, [text[:200_000]], random_count=0)


def test_completion_continues_its_prompt(llama2):
    reference = Tokenizer.from_file(str(llama2 / "tokenizer.json"))
    text = "Once upon  a 🦙🦙\n 똠 time"
    ids = reference.encode(text).ids
    cuts = range(len(ids) + 1)
    prompts = ask(llama2, [{"ids": ids[:cut]} for cut in cuts])
    completions = ask(llama2, [{"context": ids[:cut], "ids": ids[cut:]} for cut in cuts])
    for prompt, completion in zip(prompts, completions, strict=True):
        assert prompt["text"].rstrip("\ufffd") + completion["text"] == text


@functools.cache
def train_byte_level():
    """A small vocabulary whose merges cross word boundaries, so a wrong boundary changes ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1200, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(SAMPLES + random_texts(500), trainer)
    return tokenizer.to_str()


@pytest.fixture
def trained():
    return train_byte_level()


@pytest.fixture
def variant(trained, tmp_path):
    def save(added=(), **stages):
        tokenizer = Tokenizer.from_str(trained)
        for name, stage in stages.items():
            setattr(tokenizer, name, stage)
        tokenizer.add_tokens(list(added))
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        return tmp_path

    return save


def marking_words(splitter):
    """Starts every word with a space, which shows each boundary in the ids."""
    return pre.Sequence([splitter, pre.ByteLevel(add_prefix_space=True, use_regex=False)])


@pytest.mark.parametrize("name", PATTERNS)
def test_split_pattern(variant, name):
    assert_same(variant(pre_tokenizer=marking_words(pre.Split(Regex(PATTERNS[name]), "isolated"))))


@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_delimiter_behavior(variant, behavior):
    for splitter in [
        pre.Punctuation(behavior),
        pre.Split(".", behavior),
        pre.Split(Regex(r"\s|\d+"), behavior, invert=True),
        pre.Split(Regex(r"\s*"), behavior),
    ]:
        assert_same(variant(pre_tokenizer=marking_words(splitter)), random_count=50)


@pytest.mark.parametrize("individual", [False, True])
def test_digits(variant, individual):
    assert_same(variant(pre_tokenizer=marking_words(pre.Digits(individual))))


def every_character():
    """The scripts and symbols of Unicode, without the uniform blocks of CJK and private use."""
    blocks = [(0, 0x3400), (0xA000, 0xAC80), (0xF900, 0x13000), (0x16000, 0x17000)]
    return [chr(code) for block in [*blocks, (0x1BC00, 0x1FC00)] for code in range(*block)]


def in_texts(fragments):
    return ["".join(batch) for batch in itertools.batched(fragments, 64)]


@pytest.mark.parametrize(
    "splitter",
    [
        pre.Punctuation("removed"),
        pre.Digits(individual_digits=True),
        pre.Split(Regex(r"\p{L}|\s"), "removed"),
        pre.Split(Regex(r"\p{N}|\p{M}"), "removed", invert=True),
    ],
    ids=["punctuation", "digits", "letters", "numbers"],
)
def test_class_of_every_character(variant, splitter):
    folder = variant(pre_tokenizer=marking_words(splitter))
    assert_same(folder, in_texts(every_character()), random_count=0)


def test_nfc(variant):
    folder = variant(normalizer=normalizers.Sequence([normalizers.NFC()]))
    assert_same(folder, random_count=1000)


def test_nfc_of_every_character(variant):
    folder = variant(normalizer=normalizers.NFC())
    texts = in_texts(f"{character}\u0334" for character in every_character())
    texts += [normalizers.NFD().normalize_str(text) for text in in_texts(every_character())]
    answers = ask(folder, [{"text": text} for text in texts])
    decoded = ask(folder, [{"ids": answer["ids"]} for answer in answers])
    for text, answer in zip(texts, decoded, strict=True):
        assert answer["text"] == normalizers.NFC().normalize_str(text)


@pytest.mark.parametrize("option", ["special", "lstrip", "rstrip", "single_word", "normalized"])
def test_added_tokens(variant, option):
    plain = [AddedToken(content, normalized=False) for content in ["<a>", "<a><b>", "he", "語 x"]]
    options = {"normalized": False, option: True}
    tested = [AddedToken(content, **options) for content in ["<b>", "><", "the", "e\u0301", "é!"]]
    folder = variant(
        plain + tested,
        normalizer=normalizers.NFC(),
        pre_tokenizer=pre.ByteLevel(add_prefix_space=True),
        post_processor=post.ByteLevel(trim_offsets=True),
    )
    assert_same(folder, random_count=500)


@pytest.mark.parametrize("trim_offsets", [False, True])
@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_post_processors(variant, trim_offsets, add_prefix_space):
    added = [AddedToken(content, special=True) for content in ["<s>", "</s>"]]
    ids = Tokenizer.from_file(str(variant(added) / "tokenizer.json")).get_vocab()
    template = post.TemplateProcessing(
        single="<s> $A </s> <s>", special_tokens=[(name, ids[name]) for name in ["<s>", "</s>"]]
    )
    byte_level = post.ByteLevel(trim_offsets=trim_offsets, add_prefix_space=add_prefix_space)
    folder = variant(
        added,
        pre_tokenizer=pre.ByteLevel(add_prefix_space=add_prefix_space),
        post_processor=post.Sequence([byte_level, template]),
    )
    assert_same(folder)


@pytest.mark.parametrize(
    "options",
    [{}, {"ignore_merges": True}, {"unk_token": "?"}, {"unk_token": "?", "fuse_unk": True}],
    ids=["dropping", "ignore_merges", "unk_token", "fuse_unk"],
)
def test_model_with_gaps(variant, options):
    path = variant(pre_tokenizer=pre.ByteLevel(add_prefix_space=False)) / "tokenizer.json"
    document = json.loads(path.read_bytes())
    model = document["model"]
    merges = [" ".join(pair) for pair in model["merges"][::2]]
    model |= {**options, "merges": [merge for merge in merges if not set(merge) & set("eÃ©")]}
    for letter in "eÃ©":
        del model["vocab"][letter]
    path.write_text(json.dumps(document))
    assert_same(path.parent)


@pytest.fixture(scope="module")
def trained_with_marks():
    """The same with "▁" for a space, and byte fallback for all but a few characters."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    alphabet = sorted({*"".join(SAMPLES[:4]), *"▁éあ"} - {" ", "\n"})
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        special_tokens=["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))],
        show_progress=False,
    )
    texts = [text.replace(" ", "▁") for text in SAMPLES + random_texts(500)]
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    return json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []})


class TestMarkedSpaces:
    ADDED = (
        AddedToken("<s>", special=True),
        AddedToken("</s>", normalized=False, rstrip=True),
        AddedToken("the", normalized=True),
    )

    @pytest.fixture
    def trained(self, trained_with_marks):
        return trained_with_marks

    @pytest.mark.parametrize("split", [False, True])
    @pytest.mark.parametrize("scheme", ["always", "first", "never"])
    def test_metaspace(self, variant, scheme, split):
        options = {"prepend_scheme": scheme, "split": split}
        assert_same(variant(self.ADDED, pre_tokenizer=pre.Metaspace(**options)))
        decoder = decoders.Sequence([decoders.Metaspace(**options), decoders.ByteFallback()])
        assert_same(variant(self.ADDED, pre_tokenizer=pre.Metaspace(**options), decoder=decoder))

    @pytest.mark.parametrize(
        "stages",
        [
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")],
            [normalizers.Replace("a", ""), normalizers.NFC(), normalizers.Prepend("1 ")],
            [normalizers.Replace("\r\n", "\n"), normalizers.Replace("e", "1.1")],
        ],
        ids=["llama", "removing", "replacing"],
    )
    def test_normalizers(self, variant, stages):
        first_word = pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme="first")])
        for splitter in [None, first_word]:
            normalizer = normalizers.Sequence(stages)
            assert_same(variant(self.ADDED, normalizer=normalizer, pre_tokenizer=splitter))

    @pytest.mark.parametrize("fuse_unk", [False, True])
    def test_missing_fallback_bytes(self, variant, fuse_unk):
        path = variant(pre_tokenizer=pre.Metaspace()) / "tokenizer.json"
        document = json.loads(path.read_bytes())
        document["model"]["fuse_unk"] = fuse_unk
        for byte in ["<0xE3>", "<0x9F>"]:
            del document["model"]["vocab"][byte]
        path.write_text(json.dumps(document))
        assert_same(path.parent, SAMPLES + random_texts(200), random_count=0)
