"""Runs contenders in turn, round after round, and prints medians as Markdown tables."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

from contenders import Job, Measurement, run_torch

Runner = Callable[[Job], Measurement]


@dataclass
class Result:
    tokens_per_s: float
    peak_bytes: int
    start_seconds: float
    cpu_seconds: float
    precision: str


def race(contenders: dict[str, tuple[Runner, Job]], rounds: int) -> dict[str, Result]:
    """Alternates the contenders, which spreads a shared machine's slow periods over all of them."""
    runs: dict[str, list[Measurement]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (run, job) in contenders.items():
            runs[name].append(run(job))
            speed = job.tokens_per_step() / median(runs[name][-1].step_seconds)
            print(f"  {job.shape}, {name}: {speed:.1f} tokens/s", file=sys.stderr, flush=True)
    return {
        name: Result(
            job.tokens_per_step() / median(s for run in runs[name] for s in run.step_seconds),
            # The minimum, because a first run of torch.compile also holds its compiler's memory.
            min(run.peak_bytes for run in runs[name]),
            median(run.start_seconds for run in runs[name]),
            median(run.cpu_seconds for run in runs[name]),
            runs[name][0].precision,
        )
        for name, (_, job) in contenders.items()
    }


def print_table(rows: list[dict[str, str]]) -> None:
    for cells in [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]:
        print("| " + " | ".join(cells) + " |")


def torch_in(mode: str, python: str = sys.executable) -> Runner:
    return partial(run_torch, mode=mode, python=python)
