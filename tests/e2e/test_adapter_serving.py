"""How adapters are found, refused and chosen. test_adapters.py checks their arithmetic."""

import json
import re

import grpc
import numpy
import openai
import pytest
import safetensors.numpy

import nybble
from harness import Server, error_line, run_nybble, serve_error, web, write_tiny_config
from harness.mock_hub import MockHub
from harness.server import lone_router, lone_shard
from mock_downloads import MODEL

pytest_plugins = ["mock_downloads"]

LAYER = "base_model.model.model.layers.1."
UP = LAYER + "mlp.up_proj"
CONFIG = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["up_proj"]}
TEMPLATE = "{{ messages[0].content }}"


def pair(module=UP, inputs=128, outputs=256, seed=0):
    """For TINY_CONFIG."""
    normal = numpy.random.default_rng(seed).standard_normal
    return {
        f"{module}.lora_A.weight": normal((4, inputs), numpy.float32),
        f"{module}.lora_B.weight": normal((outputs, 4), numpy.float32),
    }


def files(tensors=None, **changes):
    return {
        "adapter_config.json": json.dumps(CONFIG | changes).encode(),
        "adapter_model.safetensors": safetensors.numpy.save(tensors or pair()),
    }


def write(folder, contents):
    folder.mkdir(exist_ok=True)
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture(scope="module")
def unnamed(tmp_path_factory):
    return str(write(tmp_path_factory.mktemp("unnamed"), files(pair(seed=1))))


@pytest.fixture(scope="module")
def server(tiny_model, unnamed, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("sql"), files())
    flags = (*tiny_model, "--served-model-name", "base", "--chat-template", TEMPLATE)
    with Server(*flags, env={"LORA_ADAPTERS": f"acme/sql={folder}, {unnamed}"}) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0) as client:
        yield client


def text(server, adapter_id=""):
    return server.generate("Hi", max_new_tokens=12, adapter_id=adapter_id).generated_text


def test_every_client_chooses_the_same_adapter(server, client, unnamed):
    assert len({text(server, name) for name in ("", "acme/sql", unnamed)}) == 3
    wanted = text(server, "acme/sql")
    for fields in ({"adapter_id": "acme/sql"}, {"lora_path": "acme/sql"}, {"model": "acme/sql"}):
        parameters = {"max_new_tokens": 12} | fields
        reply = web.post(server, "/generate", inputs="Hi", parameters=parameters)
        assert reply.json()["generated_text"] == wanted
    greedy = {"max_tokens": 12, "temperature": 0}
    for choice in (
        {"model": "acme/sql"},
        {"model": "base", "extra_body": {"adapter_id": "acme/sql"}},
    ):
        completion = client.completions.create(prompt=["Hi", "Hi"], **greedy, **choice)
        assert [each.text for each in completion.choices] == [wanted] * 2
        assert completion.model == "acme/sql"
    messages = [{"role": "user", "content": "Hi"}]
    chunks = list(
        client.chat.completions.create(model="acme/sql", messages=messages, stream=True, **greedy)
    )
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == wanted
    assert {chunk.model for chunk in chunks} == {"acme/sql"}
    with nybble.Client(server.address) as sdk:
        assert sdk.generate("Hi", max_new_tokens=12, adapter_id="acme/sql").text == wanted
    flags = ("--address", server.address, "--max-new-tokens", 12, "--adapter-id", "acme/sql")
    assert (
        json.loads(run_nybble("generate", "Hi", *flags, "--json").stdout)["generated_text"]
        == wanted
    )
    server.wait_for_log("outcome=length adapter_id=acme/sql prompt_tokens=")


def test_the_routes_of_agents_choose_by_model(server, client):
    messages = [{"role": "user", "content": "Hi"}]
    for name, adapter_id in (("acme/sql", "acme/sql"), ("base", "")):
        wanted = (name, text(server, adapter_id))
        greedy = {"model": name, "temperature": 0}
        response = client.responses.create(input="Hi", max_output_tokens=12, **greedy)
        assert (response.model, response.output_text) == wanted
        answer = web.post(server, "/v1/messages", messages=messages, max_tokens=12, **greedy).json()
        assert (answer["model"], answer["content"][0]["text"]) == wanted
    reply = web.post(server, "/v1/messages", model="secret", messages=messages, max_tokens=1)
    assert (reply.status, reply.json()["error"]["type"]) == (404, "not_found_error")


@pytest.mark.parametrize("name", ["base", "tgi", "", None])
def test_the_names_of_the_model_itself(server, name):
    reply = web.post(
        server, "/v1/completions", model=name, prompt="Hi", max_tokens=12, temperature=0
    )
    assert (reply.json()["model"], reply.json()["choices"][0]["text"]) == ("base", text(server))


def test_the_server_lists_its_adapters(server, client, unnamed):
    names = ["acme/sql", unnamed]
    assert list(server.info().adapter_ids) == names
    assert web.request(server, "GET", "/info").json()["adapter_ids"] == names
    with nybble.Client(server.address) as sdk:
        assert sdk.info().adapter_ids == names
    assert f"Adapters: acme/sql, {unnamed}" in server.log
    listed = client.models.list().data
    assert [model.id for model in listed] == ["base", *names]
    assert [model.model_extra.get("parent") for model in listed] == [None, "base", "base"]
    for model in listed:
        assert client.models.retrieve(model.id) == model
        assert web.request(server, "GET", f"/v1/models/{model.id}").json()["id"] == model.id


def test_an_unknown_name_is_refused_and_stays_out_of_the_log(server, client, unnamed):
    for call in (
        lambda: client.completions.create(model="secret", prompt="Hi"),
        lambda: client.chat.completions.create(
            model="secret", messages=[{"role": "user", "content": "Hi"}], stream=True
        ),
        lambda: client.responses.create(model="secret", input="Hi"),
        lambda: client.embeddings.create(model="secret", input="Hi"),
        lambda: client.models.retrieve("secret"),
    ):
        with pytest.raises(openai.NotFoundError, match='`model` is "secret"') as error:
            call()
        assert (error.value.code, error.value.param) == ("model_not_found", "model")
    reply = web.post(server, "/generate", inputs="Hi", parameters={"adapter_id": "secret"})
    assert reply.status == 422 and '`adapter_id` is "secret"' in reply.json()["error"]
    with pytest.raises(grpc.RpcError, match="has no such adapter") as error:
        text(server, "secret")
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    with pytest.raises(openai.BadRequestError, match="another adapter than `adapter_id`"):
        client.completions.create(model=unnamed, prompt="Hi", extra_body={"adapter_id": "acme/sql"})
    assert text(server, unnamed)
    server.wait_for_log("no such adapter")
    assert "secret" not in server.log


def only(ending):
    return {name: tensor for name, tensor in pair().items() if name.endswith(ending)}


def beside(name, *shape):
    return pair() | {name: numpy.ones(shape, numpy.float32)}


REFUSED_BY_HEADER = {
    "use_dora is true": files(use_dora=True),
    "modules_to_save": files(modules_to_save=["lm_head"]),
    "target_parameters": files(target_parameters=["mlp.experts.down_proj"]),
    "lora_bias": files(lora_bias=True),
    'bias is "all"': files(bias="all"),
    "layer_replication": files(layer_replication=[[0, 2], [1, 2]]),
    "alora_invocation_tokens": files(alora_invocation_tokens=[5]),
    'peft_type is "IA3"': files(peft_type="IA3"),
    'init_lora_weights is "pissa_niter_4"': files(init_lora_weights="pissa_niter_4"),
    "r is 0": files(r=0),
    "no regular expression": files(alpha_pattern={"up_proj(": 3}),
    "check r and rank_pattern": files(rank_pattern={"up_proj": 5}),
    "[4, 96] in place of [4, 128]; the adapter is for another model": files(pair(inputs=96)),
    "that this llama model lacks": files(pair(UP.replace(".1.", ".2."))),
    "has no lora_B": files(only("A.weight")),
    "is of an expert": files(pair(LAYER + "mlp.experts.0.up_proj")),
    "is of the embedding": files(beside("base_model.model.model.embed_tokens.lora_embedding_A", 4)),
    "lora_magnitude_vector is neither": files(beside(UP + ".lora_magnitude_vector", 256)),
    "none of its tensors": files(pair("base_model.model.vision_tower.layers.0.fc1")),
    "has no adapter_model.safetensors": {"adapter_config.json": b"{}"},
    "no folder with an adapter_config.json": {"config.json": b"{}"},
    "adapter_config.json": files() | {"adapter_config.json": b'{"r": '},
}
REFUSED_BY_SHARDS = {
    "holds NaN": files({name: tensor * numpy.nan for name, tensor in pair().items()}),
    "beyond fp16": files(lora_alpha=1e9),
    "has the type I32": files({name: each.astype(numpy.int32) for name, each in pair().items()}),
    "is truncated": files() | {"adapter_model.safetensors": safetensors.numpy.save(pair())[:-9]},
    "Git LFS pointer": files() | {"adapter_model.safetensors": b"version https://git-lfs.github"},
    "differs from the model's head": files(
        pair("base_model.model.lm_head")
        | {"base_model.model.lm_head.base_layer.weight": numpy.ones((256, 128), numpy.float16)}
    ),
}


@pytest.mark.parametrize("cause", REFUSED_BY_HEADER)
def test_an_unfit_adapter_is_refused_before_the_models_weights_come(hub, env, tmp_path, cause):
    folder = write(tmp_path / "a", REFUSED_BY_HEADER[cause])
    error = serve_error("--model-id", MODEL, "--lora-adapters", f"sql={folder}", env=env)
    assert "the adapter sql: " in error and cause in error
    assert "model.safetensors" not in hub.downloads()


@pytest.mark.parametrize("cause", REFUSED_BY_SHARDS)
def test_damaged_weights_are_refused(tiny_model, tmp_path, cause):
    folder = write(tmp_path, REFUSED_BY_SHARDS[cause])
    error = serve_error(*tiny_model, "--lora-adapters", f"sql={folder}")
    assert "the adapter sql: " in error and cause in error


def test_the_log_warns_of_a_base_model_with_another_name(tmp_path):
    model = write_tiny_config(write(tmp_path / "tiny-1b-awq", {}))
    bases = {"same": "acme/Tiny-1B", "local": "/runs/tiny-1b/", "none": None, "other": "acme/Big"}
    adapters = ",".join(
        f"{name}={write(tmp_path / name, files(base_model_name_or_path=base))}"
        for name, base in bases.items()
    )
    with Server("--model-id", model, "--load-format", "dummy", "--lora-adapters", adapters) as own:
        assert re.findall(r'adapter (\w+) was trained on "(.*)"', own.log) == [
            ("other", "acme/Big")
        ]


def test_an_adapter_given_as_the_model_is_explained(unnamed):
    assert "give it to --lora-adapters" in serve_error("--model-id", unnamed)


def test_files_as_other_tools_save_them_give_the_same_text(server, tiny_model, tmp_path):
    def renamed(old, new):
        return files({name.replace(old, new): tensor for name, tensor in pair().items()})

    edited = b"\xef\xbb\xbf" + json.dumps(CONFIG, indent=2).replace("\n", "\r\n").encode()
    variants = {
        "edited": files() | {"adapter_config.json": edited},
        "off": files(
            peft_type="lora", modules_to_save=[], rank_pattern=None, bias="none", new_key=1
        ),
        "bare": renamed("base_model.model.", ""),
        "headless": renamed("model.model.", "model."),
        "wrapped": renamed("layers.", "language_model.layers."),
        "state": renamed(".weight", ".default.weight"),
    }
    adapters = ",".join(f"{name}={write(tmp_path / name, each)}" for name, each in variants.items())
    with Server(*tiny_model, "--lora-adapters", adapters) as own:
        assert {text(own, name) for name in variants} == {text(server, "acme/sql")}


def test_adapters_come_from_the_hub_and_then_from_the_cache(server, unnamed, tiny_model, env):
    flags = (*tiny_model, "--lora-adapters", "acme/sql,old=acme/sql@v1")
    with MockHub("acme/sql") as hub:
        env = env | {"HF_ENDPOINT": hub.url}
        hub.publish(files() | {"README.md": b"# SQL", "adapter_model.bin": b"old"})
        hub.publish(files(pair(seed=1)), "v1")
        hub.publish(files(pair(seed=2), use_dora=True), "dora")
        for _ in range(2):
            hub.requests.clear()
            with Server(*flags, env=env) as own:
                assert text(own, "acme/sql") == text(server, "acme/sql")
                assert text(own, "old") == text(server, unnamed)
            assert set(hub.downloads()) <= files().keys()
        assert hub.requests == []
        assert "use_dora" in serve_error(*tiny_model, "--lora-adapters", "acme/sql@dora", env=env)
        assert hub.downloads() == ["adapter_config.json"]
        for entry, cause in [("acme/sql@v9", 'no revision "v9"'), ("acme/typo", "no such model")]:
            error = serve_error(*tiny_model, "--lora-adapters", f"x={entry}", env=env)
            assert "the adapter x: " in error and cause in error

        hub.publish(files(pair(seed=1)))
        assert run_nybble("download", tiny_model[1], *flags[-2:], env=env).returncode == 0
    with Server(*flags, env=env | {"HF_HUB_OFFLINE": 1}) as own:
        assert text(own, "acme/sql") == text(server, unnamed)


@pytest.mark.parametrize("change", [files(pair(seed=1)), files(lora_alpha=9)], ids=["A", "alpha"])
def test_a_shard_that_returns_with_another_adapter_is_noticed(tiny_model, tmp_path, change):
    folder = write(tmp_path / "sql", files())
    flags = (*tiny_model, "--shard-uds-path", tmp_path / "s")
    with (
        lone_shard(*flags, "--lora-adapters", f"sql={folder}") as first,
        lone_router(*flags, "--lora-adapters", "sql=/only/the/shards/have/it") as router,
    ):
        assert text(router, "sql") != text(router)
        first.process.kill()
        write(folder, change)
        with lone_shard(*flags, "--lora-adapters", f"sql={folder}"):
            router.wait_for_log("The shards now have other weights")


def test_a_router_and_its_shards_must_list_the_same_adapters(tiny_model, unnamed, tmp_path):
    flags = (*tiny_model, "--shard-uds-path", tmp_path / "s", "--lora-adapters")
    with lone_shard(*flags, f"a={unnamed},b={unnamed}"):
        flags += (f"b={unnamed},a={unnamed}", "--port=0", "--grpc-port=0")
        assert "with the adapters a,b" in error_line(run_nybble(*flags, program="nybble-router"))
