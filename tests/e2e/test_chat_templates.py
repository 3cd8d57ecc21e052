"""Chat templates against transformers, and the Jinja beneath them against its jinja2."""

import itertools
import json
import shutil
import subprocess

import grpc
import pytest
import transformers
from transformers.utils.chat_template_utils import _compile_jinja_template

from harness import (
    BUILD_DIR,
    SMOLLM2,
    Server,
    model_folder,
    pb,
    serve_error,
    web,
    write_tiny_config,
)
from harness.jinja_cases import FAILING, RENDERING, VARIABLES


def turns(*texts, system=None):
    roles = itertools.cycle(["user", "assistant"])
    opening = [] if system is None else [{"role": "system", "content": system}]
    return opening + [{"role": next(roles), "content": text} for text in texts]


CONVERSATIONS = [
    turns("Hi"),
    turns("  Héllo\r\n世界 🙂 ", system=" Be brief.\n"),
    turns("a", "<think>\nhmm\n</think>\n\nb ", "c", system=""),
    turns("a", "<think>\nhmm\n</think>\n\nThe answer is "),
    turns(
        "{{ 7 * 7 }} {% for x in range(9) %} {# <|im_end </s \\n '\"",
        "",
        "<tool_response>x</tool_response>",
    ),
]
OPTIONS = [
    {},
    {"add_generation_prompt": False},
    {"continue_final_message": True},
    {"chat_template_kwargs": {"enable_thinking": False}},
]


@pytest.fixture(scope="module")
def render():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BUILD_DIR / "tests/bin/render_lines"], **pipes) as process:

        def ask(template):
            process.stdin.write(json.dumps({"template": template, "variables": VARIABLES}).encode())
            process.stdin.write(b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask


@pytest.mark.parametrize("template", RENDERING)
def test_renders_as_jinja2_does(render, template):
    assert render(template) == {"text": _compile_jinja_template(template).render(**VARIABLES)}


@pytest.mark.parametrize("template", FAILING)
def test_fails_where_jinja2_does(render, template):
    with pytest.raises(Exception, match=r"."):
        _compile_jinja_template(template).render(**VARIABLES)
    assert render("\n\n" + template)["error"].startswith("line 3: ")


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 'x' * 10**12 }}",
        "{{ [0] * 10**12 }}",
        "{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s*2 %}{% endfor %}",
        "{% set n = namespace(s=[]) %}{% for a in range(99999) %}{% set n.s = [n.s] %}{% endfor %}",
        "{% set n = namespace(s=[]) %}{% for a in range(99) %}{% set n.s = [n.s, n.s] %}"
        "{% endfor %}{{ n.s }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{{ " + "(" * 99999 + " }}",
        "{{ 1" + " + 1" * 99999 + " }}",
        "{% if x %}" * 99999,
    ],
    ids=range(10),
)
def test_work_output_and_nesting_are_bounded(render, template):
    assert "limit" in render(template)["error"]


def templated(server, messages, **options):
    reply = web.post(server, "/chat_tokenize", messages=messages, **options)
    assert reply.status == 200, reply.body
    return reply.json()["templated_text"], [t["id"] for t in reply.json()["tokenize_response"]]


def assert_matches_transformers(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    write_tiny_config(folder, vocab_size=len(tokenizer))
    with Server("--model-id", folder, "--load-format", "dummy") as server:
        for messages, options in itertools.product(CONVERSATIONS, OPTIONS):
            theirs = {"add_generation_prompt": "continue_final_message" not in options} | options
            theirs |= theirs.pop("chat_template_kwargs", {})
            text, ids = templated(server, messages, **options)
            assert text == tokenizer.apply_chat_template(messages, tokenize=False, **theirs)
            assert ids == server.tokenize(text, add_special_tokens=False)
            kwargs = json.dumps(options.get("chat_template_kwargs", {}))
            chat = pb.Chat(messages=messages, **options | {"chat_template_kwargs": kwargs})
            assert server.stub.Tokenize(pb.TokenizeRequest(chat=chat)).templated_text == text


def test_the_default_model(tmp_path):
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(model_folder(SMOLLM2) / name, tmp_path)
    assert_matches_transformers(tmp_path)


@pytest.mark.parametrize("family", ["phi3", "qwen2.5", "qwen3"])
def test_published_templates(test_data, tmp_path, family):
    shutil.copy(model_folder(SMOLLM2) / "tokenizer.json", tmp_path)  # For those that have none.
    for file in (test_data / "tokenizers" / family).iterdir():
        shutil.copyfile(file, tmp_path / file.name)
    assert_matches_transformers(tmp_path)


def test_where_the_template_comes_from(tmp_path):
    folder = write_tiny_config(tmp_path / "model", eos_token_id=ord("!"))

    def text(*flags):
        with Server("--model-id", folder, "--load-format", "dummy", *flags) as server:
            return templated(server, turns("a"))[0]

    named = [
        {"name": "tool_use", "template": "x"},
        {"name": "default", "template": "{{ bos_token }}{{ eos_token }}"},
    ]
    config = {"bos_token": {"content": "<s>"}, "chat_template": named}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    assert text() == "<s>!"
    (tmp_path / "tokens.json").write_text('{"bos_token": "B"}')
    assert text("--tokenizer-config-path", tmp_path / "tokens.json") == "B!"
    assert (
        text(
            "--chat-template", shutil.copy(folder / "tokenizer_config.json", tmp_path / "copy.txt")
        )
        == "<s>!"
    )
    (folder / "chat_template.jinja").write_text("own {{ bos_token }}\n")
    assert text() == "own <s>"
    (tmp_path / "other.json").write_text('{"chat_template": "other"}')
    assert text("--tokenizer-config-path", tmp_path / "other.json") == "other"
    assert text("--chat-template", tmp_path / "other.json") == "other"
    (tmp_path / "saved.jinja").write_bytes(
        b"\xef\xbb\xbf{% if true %}\r\na\r\nb\r\n{% endif %}\r\n"
    )
    assert text("--chat-template", tmp_path / "saved.jinja") == "a\nb\n"
    assert text("--chat-template", "{{ messages[0].role }}") == "user"


def test_a_faulty_flag_stops_the_start(tiny_model, tmp_path):
    (tmp_path / "empty.json").write_text("{}")
    (tmp_path / "utf16.jinja").write_text("{{ x }}", "utf-16")
    causes = {
        "{% if %}": "line 1",
        "/dev/null": "it is empty",
        tmp_path / "missing": "cannot read",
        tmp_path / "empty.json": '"chat_template"',
        tmp_path / "utf16.jinja": "not UTF-8",
    }
    for value, cause in causes.items():
        line = serve_error(*tiny_model, "--chat-template", value)
        assert "--chat-template" in line and cause in line
    (tmp_path / "bad.json").write_text('{"chat_template": "{% if %}"}')
    assert "bad.json" in serve_error(*tiny_model, "--tokenizer-config-path", tmp_path / "bad.json")


@pytest.mark.parametrize("template", [None, "{% if %}", " ", [{"name": "rag", "template": "x"}]])
def test_without_a_usable_template_only_chat_is_refused(tmp_path, template):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    with Server("--model-id", write_tiny_config(tmp_path), "--load-format", "dummy") as server:
        assert server.generate("a", max_new_tokens=1).details.generated_tokens == 1
        assert not server.info().has_chat_template
        assert ("Chat is off" in server.log) == bool(template)
        reply = web.post(server, "/v1/chat/completions", messages=turns("a"))
        assert reply.status == 400 and "--chat-template" in reply.json()["error"]["message"]
        with pytest.raises(grpc.RpcError, match="--chat-template"):
            server.stub.Generate(pb.GenerateRequest(chat={"messages": turns("a")}))


def test_what_a_template_raises_reaches_the_client_and_not_the_log(tiny_model):
    template = "{{ raise_exception('No ' ~ messages[0].content) }}"
    with Server(*tiny_model, "--chat-template", template) as server:
        reply = web.post(server, "/v1/chat/completions", messages=turns("secret"))
        assert reply.json()["error_type"] == "template_error"
        assert "No secret" in reply.json()["error"]["message"]
        server.wait_for_log("chat template error")
        assert "secret" not in server.log
