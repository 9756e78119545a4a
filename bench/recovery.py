"""Measures what a killed worker costs a model of 100M parameters, under default settings."""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from contenders import GRAPPE
from live_run import LiveRun, share_between_steps, wait_until
from shapes import Shape

SHAPE = Shape(768, 2048, 12, 12, 4, 32000, micro_batch=0, length=256, timed_steps=0)
BATCH = 8
KILL_EVERY_SECONDS = 60
WARM_STEPS = 3


def used_bytes() -> int:
    """All memory in use on the machine. Files' cached pages are not, and shared memory is."""
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    kilobytes = {words[0].rstrip(":"): int(words[1]) for words in lines}
    return 1024 * sum(kilobytes[key] for key in ("AnonPages", "Shmem", "PageTables", "KernelStack"))


class Watch:
    """Waits, and meanwhile records the peak of the memory that the run takes."""

    def __init__(self) -> None:
        self.idle_bytes = used_bytes()
        self.peak_bytes = 0

    def sample(self) -> None:
        self.peak_bytes = max(self.peak_bytes, used_bytes() - self.idle_bytes)

    def sleep_until(self, moment: float) -> None:
        while time.time() < moment:
            self.sample()
            time.sleep(min(0.1, max(0, moment - time.time())))


def kill(run: LiveRun, workers: int, rank: int) -> float:
    pid = run.await_training(workers)["workers"][rank % workers]["pid"]
    struck = time.time()
    os.kill(pid, signal.SIGKILL)
    return struck


def outcome(run: LiveRun, struck: float, step_s: float) -> tuple[float, int]:
    """Returns the delay, and the steps lost besides the one under way.

    The delay is the time from the kill to the end of the next step, less an ordinary step.
    """
    event = next(e for e in run.events("recovery") if e["time"] > struck)
    end = next(line["time"] for line in run.metrics() if line["time"] > event["time"])
    return end - struck - step_s, event["steps_lost"]


def default_run(folder: Path) -> LiveRun:
    run = LiveRun(folder, SHAPE, {"train.batch": BATCH})
    lines = run.file.read_text().splitlines(keepends=True)
    chosen = ("run.threads", "train.micro_batch")
    run.file.write_text("".join(line for line in lines if not line.startswith(chosen)))
    return run


def strike(run: LiveRun, workers: int, kills: int, watch: Watch) -> dict[str, Any]:
    """Kills once in each period, and then twice in a row."""
    wait_until(lambda: len(run.metrics()) >= WARM_STEPS, "warm steps")
    began = time.time()
    times = []
    for number in range(kills):
        watch.sleep_until(began + (number + 0.5) * KILL_EVERY_SECONDS)
        times.append(kill(run, workers, number))
    watch.sleep_until(began + kills * KILL_EVERY_SECONDS)
    ended = time.time()
    first = kill(run, workers, 1)
    wait_until(lambda: run.events("recovery")[-1]["time"] > first, "recovery")
    watch.sleep_until(time.time() + 0.5)
    second = kill(run, workers, 0)
    run.await_recovery(second)
    watch.sample()
    return {"span": (began, ended), "times": times, "second": second}


def row(workers: int, kills: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        run = default_run(Path(name))
        watch = Watch()
        command = [str(GRAPPE), "train", str(run.file), "--workers", str(workers)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                struck = strike(run, workers, kills, watch)
            finally:
                process.terminate()
        began, ended = struck["span"]
        kept = [line for line in run.metrics() if began - 0.1 <= line["time"] <= ended]
        step_s = statistics.median(line["step_s"] for line in kept)
        outcomes = [outcome(run, moment, step_s) for moment in struck["times"]]
        second_s, second_lost = outcome(run, struck["second"], step_s)
        # The stretches of steps that no kill falls into.
        bounds = zip([began - 1, *struck["times"]], [*struck["times"], ended], strict=True)
        calm = [[line for line in kept if a < line["time"] < b] for a, b in bounds]
        between = sum(share_between_steps(lines) * (len(lines) - 1) for lines in calm)
        start = run.events("start")[0]
        wall_s = kept[-1]["time"] - kept[0]["time"]
        return {
            "workers": str(workers),
            "layout": start["layout"],
            "step, s": f"{step_s:.1f}",
            "delays, s": ", ".join(f"{delay:.2f}" for delay, _ in outcomes),
            "steps lost": ", ".join(str(lost) for _, lost in outcomes),
            "right after another": f"{second_s:.2f} s, {second_lost} lost",
            "between steps": f"{between / sum(len(lines) - 1 for lines in calm):.1%}",
            "goodput": f"{sum(line['step_s'] for line in kept[1:]) / wall_s:.1%}",
            "announced GB": f"{start['machine_bytes'] / 1e9:.2f}",
            "peak GB": f"{watch.peak_bytes / 1e9:.2f}",
        }
