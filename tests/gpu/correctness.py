"""The kernel harness, compute-sanitizer, and small models against the CPU back end."""

import contextlib
import math
import re
import secrets
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from host import BUNDLE, Host, Row, free_port, shape

PROMPT = "".join(chr(32 + i * i % 89) for i in range(300))  # A byte is a token.

# Between them, these run every kernel, and are quick even under a sanitizer.
SANITIZED_TESTS = (
    "*Awkward*:*Embedding*:*PrefillAndDecode*:*EarlierSequence*:*Windows*:RowOps*:*LargeVocabulary*"
)


def kernels(host: Host) -> Iterator[Row]:
    only = "--gtest_filter=" + ("*SelectRows*" if host.rehearsing else "*")
    commands: dict[str, tuple[str, ...]] = {
        "kernels against the reference": ("gpu_kernels_test", only),
        "Turing's kernels against the reference": ("turing_gpu_kernels_test", only),
    }
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    for tool in ("memcheck", "racecheck"):
        if sanitizer is None or host.rehearsing:
            yield Row(f"compute-sanitizer {tool}", "not installed", "no error", "not run")
            continue
        test = str(BUNDLE / "bin/gpu_kernels_test")
        flags = ("--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=nybble")
        only_quick = f"--gtest_filter={SANITIZED_TESTS}"
        commands[f"compute-sanitizer {tool}"] = (sanitizer, *flags, test, only_quick)

    with ThreadPoolExecutor() as pool:
        runs = {name: pool.submit(host.run, *command) for name, command in commands.items()}
    for name, run in runs.items():
        if error := run.exception():
            print(error)
            verdict = "not run" if "Device not supported" in str(error) else "FAILED"
            yield Row(name, type(error).__name__, "all pass", verdict)
            continue
        passed = re.search(r"PASSED  \] ([1-9]\d*) test", run.result())
        yield Row(
            name, f"{passed[1] if passed else 0} tests", "all pass", "ok" if passed else "FAILED"
        )


def model_flags(host: Host) -> tuple[object, ...]:
    folder = shape("tiny" if host.rehearsing else "small")
    limits = ("--max-batch-prefill-tokens", 130, "--max-concurrent-requests", 4)
    return ("--model-id", folder, "--load-format", "dummy", "--kv-cache-memory", "64MiB", *limits)


def errors_of(actual: Any, expected: Any) -> Iterator[float]:
    """In the log-probabilities of the prompt, and of the output until a near tie parts the two."""
    for ours, theirs in list(zip(actual["prefill"], expected["prefill"], strict=True))[1:]:
        yield abs(ours["logprob"] - theirs["logprob"])
    steps = zip(actual["tokens"], expected["tokens"], expected["top_tokens"], strict=True)
    for ours, theirs, alternatives in steps:
        same = [token["logprob"] for token in alternatives if token["id"] == ours["id"]]
        yield abs(ours["logprob"] - same[0]) if same else math.inf
        if ours["id"] != theirs["id"]:
            return


def against_the_cpu(
    host: Host, check: str, address: str, flags: tuple[object, ...], note: str = ""
) -> Row:
    """Three requests at once, so that their batch is padded."""
    prompts = (PROMPT, PROMPT[100:], PROMPT[170:])
    tokens = 8 if host.rehearsing else 30

    def answers(server: str) -> list[Any]:
        details = ("--decoder-input-details", "--top-n-tokens", 5)
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda p: host.generate(server, p, tokens, *details), prompts))

    actual = answers(address)
    with host.serve("nybble", "serve", *flags, "--device", "cpu") as cpu:
        errors = [e for pair in zip(actual, answers(cpu), strict=True) for e in errors_of(*pair)]
    decoded = len(errors) - sum(map(len, prompts))
    # The CPU rounds activations to int8. Unrelated logits would differ by about 0.5.
    verdict = "ok" if max(errors) <= 0.05 and decoded >= 5 else "FAILED"
    return Row(check, f"{max(errors):.4f}, {decoded} decode steps{note}", "<= 0.05", verdict)


def model(host: Host) -> Iterator[Row]:
    for weights, cache in (("16-bit", "fp16"), ("int8", "int8"), ("int4", "int4")):
        quantize = () if weights == "16-bit" else ("--quantize", weights)
        flags = (*model_flags(host), *quantize, "--kv-cache-dtype", cache)
        with host.serve("nybble", "serve", *flags, "--device", "cuda", "--num-shard", 1) as address:
            yield against_the_cpu(host, f"{weights} model against the CPU", address, flags)


def nccl(host: Host) -> Iterator[Row]:
    check = "two NCCL ranks against the CPU"
    flags = (*model_flags(host), "--quantize", "nf4", "--kv-cache-dtype", "int4")
    on_gpus = (*flags, "--device", "cuda", "--step-timeout", 40)
    if host.gpus["count"] > 1:
        with host.serve("nybble", "serve", *on_gpus, "--num-shard", 2) as address:
            yield against_the_cpu(host, check, address, flags)
        return

    # NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
    on_gpus += ("--shard-addresses", f"127.0.0.1:{free_port()},localhost:{free_port()}")
    on_gpus += ("--shard-secret", secrets.token_hex())
    with contextlib.ExitStack() as processes:
        for rank in range(2):
            env = {
                "NCCL_HOSTID": f"host-{rank}",
                "NCCL_SOCKET_IFNAME": "=lo",
                "NCCL_IB_DISABLE": "1",
            }
            processes.enter_context(host.start("nybble-shard", "--rank", rank, *on_gpus, env=env))
        address = processes.enter_context(host.serve("nybble-router", *on_gpus))
        yield against_the_cpu(host, check, address, flags, ", on one GPU")
