"""Gives each test its own token cache, and handles tests that need an outside tool."""

import os

import pytest

# The default precision is then fp32 on any processor.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"
# No test may reach a real bucket.
os.environ["AWS_ENDPOINT_URL_S3"] = "http://127.0.0.1:1"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
os.environ.pop("AWS_PROFILE", None)


@pytest.fixture(autouse=True)
def own_token_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPPE_CACHE", str(tmp_path / "cache"))


def pytest_runtest_setup(item):
    """A test whose outside tool is missing is skipped, except in CI, where that is a failure."""
    for mark in item.iter_markers("needs"):
        if not mark.kwargs["found"]:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"this needs {mark.args[0]}, which `scripts/test interop` installs")
