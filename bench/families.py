"""Measures Gemma 3 and Qwen3.5: their speed, and how linear attention grows with the length."""

from dataclasses import replace
from statistics import median

import baselines
from contenders import Job, run_grappe
from racing import race
from shapes import SHAPES

Row = dict[str, str]


def speed_row(name: str, threads: int, rounds: int, only: list[str] | None) -> Row:
    job = Job(name, SHAPES[name].timed_steps, threads, precision="auto")
    rival = baselines.fastest(baselines.survey(job, baselines.installations(), only))
    contenders = {"grappe": (run_grappe, job), rival.name(): rival.contender(job)}
    ours, theirs = race(contenders, rounds).values()
    return {
        "shape": name,
        f"Grappe in {ours.precision}": f"{ours.tokens_per_s:,.0f}",
        "fastest transformers": rival.name(),
        "its speed": f"{theirs.tokens_per_s:,.0f}",
        "speed-up": f"{ours.tokens_per_s / theirs.tokens_per_s:.2f}",
        "peak GB": f"{ours.peak_bytes / 1e9:.2f} / {theirs.peak_bytes / 1e9:.2f}",
    }


def growth_rows(threads: int) -> list[Row]:
    """The three linear layers of the qwen3.5 shape alone, with nothing recomputed by block."""
    settings = {"model.config.num_hidden_layers": "3", "parallel.recompute": '"none"'}
    job = Job("qwen3.5", 2, threads, warmup_steps=1, precision="auto", settings=settings)
    rows = []
    for length in (2048, 10240, 20480):
        result = run_grappe(replace(job, length=length))
        seconds = median(result.step_seconds)
        rows.append(
            {
                "length": f"{length:,}",
                "seconds a step": f"{seconds:.2f}",
                "tokens/s": f"{length / seconds:,.0f}",
                "peak GB": f"{result.peak_bytes / 1e9:.2f}",
            }
        )
    return rows
