"""Starts Nybble's programs and talks to them, for the end-to-end tests and the benchmarks.

with Server("--model-id", DISTILGPT2, "--num-shard", 2) as server:
    print(server.generate("Once upon a time", max_new_tokens=8).generated_text)
"""

from harness.api import pb, pb_grpc
from harness.marks import only_in_full
from harness.models import (
    DISTILGPT2,
    GRANITE_MOE,
    SMOLLM2,
    TINY_CONFIG,
    model_folder,
    write_tiny_config,
)
from harness.programs import (
    BIN_DIR,
    BUILD_DIR,
    EMULATED_BIN_DIR,
    PTX_BIN_DIR,
    ROOT,
    error_line,
    run_nybble,
)
from harness.server import Server, emulated_server, freeze, output_bits, serve_error, wait_until

__all__ = [
    "BIN_DIR",
    "BUILD_DIR",
    "DISTILGPT2",
    "EMULATED_BIN_DIR",
    "GRANITE_MOE",
    "PTX_BIN_DIR",
    "ROOT",
    "SMOLLM2",
    "TINY_CONFIG",
    "Server",
    "emulated_server",
    "error_line",
    "freeze",
    "model_folder",
    "only_in_full",
    "output_bits",
    "pb",
    "pb_grpc",
    "run_nybble",
    "serve_error",
    "wait_until",
    "write_tiny_config",
]
