"""Measures what a start and a recovery cost as the number of workers grows.

The machine must be idle, since CPU time is that of all its cores, less this script's own.
"""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from contenders import GRAPPE
from live_run import LiveRun, whole_lines
from shapes import Shape

# So small that the steps themselves cost next to nothing.
SHAPE = Shape(32, 64, 2, 2, 1, 128, micro_batch=1, length=8, timed_steps=0)
WORKERS = (16, 32, 64, 128, 256)
HANG_SECONDS = 300


def busy_seconds() -> float:
    """The time since boot in which the cores were not idle."""
    idle_s = float(Path("/proc/uptime").read_text().split()[1])
    return time.monotonic() * (os.cpu_count() or 1) - idle_s - time.process_time()


def cpu_seconds_until(is_done: Callable[[], object]) -> float:
    before, began = busy_seconds(), time.monotonic()
    while not is_done():
        if time.monotonic() - began > HANG_SECONDS:
            raise TimeoutError("the run hangs")
        time.sleep(0.005)
    return busy_seconds() - before


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def recovery_cpu_seconds(run: LiveRun, workers: int) -> float:
    """From the kill of a worker to the end of the next step."""
    pid = run.await_training(workers)["workers"][workers // 2]["pid"]
    struck = time.time()

    def has_stepped() -> bool:
        events = whole_lines(run.directory / "events.jsonl", 3000)
        ends = [e["time"] for e in events if e["kind"] == "recovery" and e["time"] > struck]
        return bool(ends) and any(line["time"] > ends[0] for line in run.metrics(1000))

    os.kill(pid, signal.SIGKILL)
    return cpu_seconds_until(has_stepped)


def measure(workers: int) -> tuple[float, float, float, int]:
    """Returns the CPU seconds of a start and of a recovery, and the mean and most descriptors."""
    with tempfile.TemporaryDirectory() as name:
        run = LiveRun(Path(name), SHAPE, {"train.batch": workers})
        command = [str(GRAPPE), "train", str(run.file), "--workers", str(workers)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                start_s = cpu_seconds_until(lambda: run.metrics(1000))
                time.sleep(1)
                counts = [descriptors(w["pid"]) for w in run.await_training(workers)["workers"]]
                recovery_s = recovery_cpu_seconds(run, workers)
            finally:
                process.terminate()
        assert run.events("recovery")[0]["workers"] == workers
    return start_s, recovery_s, statistics.mean(counts), max(counts)


def table(rounds: int) -> list[dict[str, str]]:
    rows = []
    for workers in WORKERS:
        results = [measure(workers) for _ in range(rounds)]
        start_s, recovery_s, mean, most = map(statistics.median, zip(*results, strict=True))
        rows.append(
            {
                "workers": str(workers),
                "descriptors, mean": f"{mean:.0f}",
                "descriptors, most": f"{most:.0f}",
                "start, CPU s": f"{start_s:.2f}",
                "recovery, CPU s": f"{recovery_s:.2f}",
            }
        )
    return rows
