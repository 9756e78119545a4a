"""Tests recovery from a killed worker, on whichever device is under test."""

import hashlib
import os
import signal

import pytest
from live import eventually, json_lines, live_run, write_tiny_run
from reference import grappe, need_devices


def weights_of(run, folder):
    grappe("export", run, folder)
    return hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_whose_worker_is_killed_ends_with_the_same_bits(tmp_path, workers):
    need_devices(workers)
    exact = {"train.exact": True, "train.precision": "bf16", "optimizer.schedule": "constant"}
    sizes = {"model.config.head_dim": 64, "data.seq_len": 256, "checkpoint.every": 20}
    file = write_tiny_run(tmp_path, exact | sizes)
    events = tmp_path / "run/events.jsonl"
    with live_run(file, workers) as run:
        os.kill(run.training(after_step=30)["workers"][-1]["pid"], signal.SIGKILL)
        [recovery] = eventually(lambda: [e for e in json_lines(events) if e["kind"] == "recovery"])
        run.training(after_step=recovery["step"] + 10)
        run.stop()
    assert recovery["step"] > 0
    steps = json_lines(tmp_path / "run/metrics.jsonl")[-1]["step"]
    calm = ["--set", f"run.dir={tmp_path / 'calm'}", "--set", f"train.steps={steps}"]
    grappe("train", file, "--workers", 1, *calm)
    assert weights_of(tmp_path / "run", tmp_path / "a") == weights_of(
        tmp_path / "calm", tmp_path / "b"
    )
