"""Starts and observes a live run of Grappe, for the benchmarks that disturb one."""

import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from contenders import GRAPPE
from shapes import Shape

HANG_SECONDS = 60


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"a hang: no {what} within {HANG_SECONDS} s")
        time.sleep(0.02)


def whole_lines(path: Path, last_bytes: int | None = None) -> list[dict[str, Any]]:
    if not path.exists():
        return []
    with path.open("rb") as file:
        skipped = file.seek(max(0, path.stat().st_size - last_bytes)) if last_bytes else 0
        lines = file.read().split(b"\n")[1 if skipped else 0 : -1]
    return [json.loads(line) for line in lines]


def share_between_steps(lines: list[dict[str, Any]]) -> float:
    """Returns the fraction of these metrics lines' wall time that lies between steps."""
    wall_s = lines[-1]["time"] - lines[0]["time"]
    return float(1 - sum(line["step_s"] for line in lines[1:]) / wall_s)


class LiveRun:
    def __init__(self, folder: Path, shape: Shape, settings: Mapping[str, object]) -> None:
        self.file = folder / "run.toml"
        self.directory = folder / "run"
        ids = np.random.default_rng(0).integers(shape.vocabulary, size=1_000_000, dtype=np.int32)
        np.save(folder / "tokens.npy", ids)
        values = {
            **{f"model.config.{key}": value for key, value in shape.config().items()},
            "run.dir": "run",
            "run.device": "cpu",
            "run.threads": 1,
            "data.train": ["tokens.npy"],
            "data.seq_len": shape.length,
            "train.steps": 10**9,
            "train.micro_batch": shape.micro_batch,
            "optimizer.schedule": "constant",
            "optimizer.warmup_steps": 0,
            **settings,
        }
        self.file.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in values.items()))

    def grappe(self, *arguments: object) -> str:
        command = [str(GRAPPE), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"{command!r} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    @contextmanager
    def training(
        self, workers: int, program: Path = GRAPPE, **environment: str
    ) -> Iterator[dict[str, Any]]:
        """Starts the run, yields its status once it trains, and stops it afterwards."""
        command = [str(program), "train", str(self.file), "--workers", str(workers)]
        with subprocess.Popen(
            command, stderr=subprocess.DEVNULL, env={**os.environ, **environment}
        ) as process:
            try:
                yield self.await_training(workers)
            finally:
                process.terminate()

    def steps_per_s(self, begin: float, end: float) -> float:
        """A step that lies partly in the span counts in part."""
        ends = [step["time"] for step in self.metrics()]
        done = np.interp([begin, end], ends, range(len(ends)))
        return float(done[1] - done[0]) / (end - begin)

    def has_undisturbed_hash(self, *changes: str) -> bool:
        """Whether this stopped exact run has the same weights as an undisturbed single worker."""
        calm = self.file.parent / "calm"
        steps = self.metrics()[-1]["step"]
        settings = [f"run.dir={calm}", f"train.steps={steps}", "run.threads=2", *changes]
        self.grappe("train", self.file, *(f"--set={each}" for each in settings))
        return self.weights_hash(self.directory) == self.weights_hash(calm)

    def status(self) -> dict[str, Any]:
        if not (self.directory / "run.json").exists():
            return {"state": "starting", "workers": [], "machines": []}
        status: dict[str, Any] = json.loads(self.grappe("status", self.directory, "--json"))
        return status

    def await_training(self, workers: int) -> dict[str, Any]:
        status: dict[str, Any] = {}

        def trains() -> bool:
            status.update(self.status())
            return bool(status["state"] == "training" and len(status["workers"]) == workers)

        wait_until(trains, f"training on {workers} workers")
        return status

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [e for e in whole_lines(self.directory / "events.jsonl") if e["kind"] == kind]

    def mapped_snapshot_bytes(self) -> int:
        """What snapshots add to the resident size of each worker, where there are several."""
        start = self.events("start")[0]
        return int(start["snapshot_bytes"] // start["workers"]) if start["workers"] > 1 else 0

    def metrics(self, last_bytes: int | None = None) -> list[dict[str, Any]]:
        return whole_lines(self.directory / "metrics.jsonl", last_bytes)

    def await_recovery(self, struck: float) -> tuple[dict[str, Any], float]:
        """Returns the recovery event, and the seconds from the fault to the next step's end."""
        wait_until(lambda: any(e["time"] > struck for e in self.events("recovery")), "recovery")
        event = next(e for e in self.events("recovery") if e["time"] > struck)

        def step_ends() -> list[float]:
            return [m["time"] for m in self.metrics(50_000) if m["time"] > event["time"]]

        wait_until(step_ends, "step")
        return event, step_ends()[0] - struck

    def weights_hash(self, directory: Path) -> str:
        self.grappe("export", directory, self.file.parent / "export", "--force")
        weights = self.file.parent / "export/model.safetensors"
        return hashlib.sha256(weights.read_bytes()).hexdigest()
