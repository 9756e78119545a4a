"""Gives each test its own token cache, and handles tests that need an outside tool."""

import os

import pytest

# The default precision is then fp32 on any processor.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"


@pytest.fixture(autouse=True)
def own_token_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPPE_CACHE", str(tmp_path / "cache"))


def pytest_runtest_setup(item):
    """A test whose outside tool is missing is skipped, except in CI, where that is a failure."""
    for mark in item.iter_markers("needs"):
        if not mark.kwargs["found"]:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"this needs {mark.args[0]}, which `scripts/test interop` installs")
