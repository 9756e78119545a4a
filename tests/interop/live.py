"""Starts a live run of a tiny model, for the tests of the metrics and the dashboard."""

import contextlib
import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from reference import GRAPPE, TINY, Settings, grappe, learnable_ids, write_run_file

WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(look: Callable[[], Any]) -> Any:  # noqa: ANN401
    """Polls `look`, and returns its first result that is true."""
    deadline = time.monotonic() + 120
    while not (result := look()):
        assert time.monotonic() < deadline, "what the test waited for did not happen"
        time.sleep(0.05)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def fetch(url: str | urllib.request.Request) -> str:
    with WITHOUT_PROXY.open(url, timeout=60) as reply:
        return str(reply.read().decode())


def json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def write_tiny_run(folder: Path, settings: Settings) -> Path:
    np.save(folder / "ids.npy", learnable_ids(20_000))
    usual = {
        "model.config.vocab_size": 211,
        "run.threads": 1,
        "data.train": "ids.npy",
        "data.held_out": 0.01,
        "data.seq_len": 32,
        "train.steps": 10**7,
        "train.batch": 8,
        "optimizer.lr": 0.003,
        "optimizer.warmup_steps": 0,
        "observe.listen": "127.0.0.1:0",
    }
    return write_run_file(folder, {**TINY, **usual, **settings})


class Live:
    def __init__(self, file: Path) -> None:
        self.file = file

    def status(self) -> dict[str, Any]:
        result = subprocess.run([GRAPPE, "status", self.file, "--json"], capture_output=True)
        return json.loads(result.stdout) if result.returncode == 0 else {"state": None}

    def training(self, after_step: int = 0) -> dict[str, Any]:
        """Waits until each worker has reported, and returns the status."""

        def look() -> dict[str, Any] | None:
            status = self.status()
            trains = status["state"] == "training" and status["step"] > after_step
            return status if trains and status["workers"][0]["device"] else None

        return dict(eventually(look))

    def page(self) -> str:
        return str(self.training()["machines"][0]["page"])

    def stop(self) -> None:
        grappe("stop", self.file)


@contextlib.contextmanager
def running(command: list[Any]) -> Iterator[None]:
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def live_run(file: Path, workers: int = 2) -> Iterator[Live]:
    with running([GRAPPE, "train", file, "--workers", str(workers)]):
        yield Live(file)
