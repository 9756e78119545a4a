"""Measures the goodput of Grappe and torchrun while workers are killed.

Goodput is the time in steps that were kept, divided by the wall time.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from contenders import ROOT, torch_environment
from live_run import LiveRun, wait_until, whole_lines
from shapes import SHAPES

SHAPE = "small"
WORKERS = 2
KILL_EVERY_SECONDS = 30


def kill_in_turn(kills: int, pid_of: Callable[[int], int]) -> tuple[float, float]:
    """Kills one worker in the middle of each period. Returns the start and end of all periods."""
    began = time.time()
    for number in range(kills):
        time.sleep(max(0, began + (number + 0.5) * KILL_EVERY_SECONDS - time.time()))
        os.kill(pid_of(number % WORKERS), signal.SIGKILL)
    time.sleep(began + max(kills, 1) * KILL_EVERY_SECONDS - time.time())
    return began, time.time()


def row(
    name: str, kills: int, steps: list[dict[str, Any]], span: tuple[float, float]
) -> dict[str, str]:
    """Measures from the end of the first kept step within the span to the end of the last."""
    kept = [step for step in steps if span[0] <= step["time"] <= span[1]]
    wall = kept[-1]["time"] - kept[0]["time"]
    tokens = WORKERS * SHAPES[SHAPE].micro_batch * SHAPES[SHAPE].length * (len(kept) - 1)
    return {
        "trainer": name,
        "kills": str(kills),
        "goodput": f"{sum(step['step_s'] for step in kept[1:]) / wall:.1%}",
        "kept tokens/s": f"{tokens / wall:,.0f}",
    }


def with_grappe(kills: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        shape = SHAPES[SHAPE]
        run = LiveRun(Path(name), shape, {"train.batch": WORKERS * shape.micro_batch})
        with run.training(WORKERS):
            wait_until(run.metrics, "first step")
            span = kill_in_turn(
                kills, lambda rank: run.await_training(WORKERS)["workers"][rank]["pid"]
            )
        return row("Grappe", kills, run.metrics(), span)


def with_torchrun(kills: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [
            *(
                sys.executable,
                "-m",
                "torch.distributed.run",
                "--standalone",
                "--local-addr=127.0.0.1",
            ),
            *(f"--nproc-per-node={WORKERS}", "--max-restarts=1000", "--monitor-interval=0.1"),
            *(str(ROOT / "bench/torch_restarting.py"), SHAPE, name),
        ]
        environment = torch_environment(threads=1)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment) as process:
            try:
                wait_until(lambda: whole_lines(folder / "steps.jsonl"), "first step")
                span = kill_in_turn(kills, lambda rank: int((folder / f"{rank}.pid").read_text()))
            finally:
                process.terminate()
        # Of a step that was taken twice, the later one is kept.
        kept = {line["step"]: line for line in whole_lines(folder / "steps.jsonl")}
        return row("torchrun", kills, [kept[step] for step in sorted(kept)], span)


def table(kills: int) -> list[dict[str, str]]:
    return [with_grappe(0), with_grappe(kills), with_torchrun(kills)]
