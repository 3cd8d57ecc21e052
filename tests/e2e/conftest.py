"""Fixtures for every end-to-end test."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import write_tiny_config  # noqa: E402


@pytest.fixture(scope="session")
def test_data() -> Path:
    """The folder of outside data. A test that asks for it is skipped if there is none."""
    folder = os.environ.get("NYBBLE_TEST_DATA")
    if not folder:
        pytest.skip("NYBBLE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> tuple[str, ...]:
    """The flags that serve a tiny random Llama, for which a byte is a token."""
    folder = write_tiny_config(tmp_path_factory.mktemp("tiny"))
    return ("--model-id", str(folder), "--load-format", "dummy")
