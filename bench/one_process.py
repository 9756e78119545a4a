"""Measures one process: against PyTorch, on packed records, and beside busy processes."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import baselines
from contenders import GRAPPE, Job, run_grappe
from racing import Runner, race
from shapes import SHAPES

Row = dict[str, str]


def fma_peak(threads: int, precision: str) -> float:
    """In FLOP/s."""
    command = [str(GRAPPE.with_name("fma_peak")), str(threads), precision]
    return 1e9 * float(subprocess.check_output(command))


def precisions() -> list[str]:
    """fp32, and then Grappe's default on this processor if that is another."""
    return list(dict.fromkeys(["fp32", run_grappe(Job("fine", 1, 1, precision="auto")).precision]))


def against_pytorch(
    names: list[str], threads: int, rounds: int, only: list[str] | None
) -> list[list[Row]]:
    """Tables of all baselines, of fp32 on both sides, and of the defaults against the best."""
    pythons = baselines.installations()
    default_precision = precisions()[-1]
    surveyed: dict[str, Row] = {}
    in_fp32: list[Row] = []
    by_default: list[Row] = []
    for name in names:
        job = Job(name, SHAPES[name].timed_steps, threads)
        speeds = baselines.survey(job, pythons, only)
        for baseline, speed in speeds.items():
            blank = {"PyTorch": baseline.name()} | dict.fromkeys(names, "")
            surveyed.setdefault(baseline.name(), blank)[name] = f"{speed:,.0f}"

        best_in_fp32, best = baselines.fastest(speeds, "fp32"), baselines.fastest(speeds)
        contenders = {
            **{
                f"Grappe, {each}": (run_grappe, replace(job, precision=each))
                for each in ("fp32", default_precision)
            },
            **{each.name(): each.contender(job) for each in (best_in_fp32, best)},
        }
        peaks = {each: fma_peak(threads, each) for each in ("fp32", default_precision)}
        results = race(contenders, rounds)
        for rows, precision, rival in (
            (in_fp32, "fp32", best_in_fp32),
            (by_default, default_precision, best),
        ):
            ours, theirs = results[f"Grappe, {precision}"], results[rival.name()]
            peak = max(peaks[precision], fma_peak(threads, precision))
            mfu = ours.tokens_per_s * SHAPES[name].flops_per_token() / peak
            rows.append(
                {
                    "shape": name,
                    f"Grappe in {precision}": f"{ours.tokens_per_s:,.0f}",
                    "fastest PyTorch": rival.name(),
                    "its speed": f"{theirs.tokens_per_s:,.0f}",
                    "speed-up": f"{ours.tokens_per_s / theirs.tokens_per_s:.2f}",
                    "MFU": f"{mfu:.0%} of {peak / 1e9:.0f} GFLOP/s",
                    "peak GB": " / ".join(f"{r.peak_bytes / 1e9:.2f}" for r in (ours, theirs)),
                    "start-up time": f"{ours.start_seconds:.2f} s",
                }
            )
    return [list(surveyed.values()), in_fp32, by_default]


def packed_row(name: str, threads: int, rounds: int) -> Row:
    """Both take 2,048 positions a step."""
    text = Job(
        name,
        SHAPES[name].timed_steps,
        threads,
        warmup_steps=1,
        precision="auto",
        length=128,
        sequences=16,
    )
    records = replace(text, length=2048, sequences=1, record_tokens=100)
    results = race({"text": (run_grappe, text), "records": (run_grappe, records)}, rounds)
    return {
        "shape": name,
        "text at length 128": f"{results['text'].tokens_per_s:,.0f}",
        "records at length 2,048": f"{results['records'].tokens_per_s:,.0f}",
        "records, of text": f"{results['records'].tokens_per_s / results['text'].tokens_per_s:.0%}",
    }


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def busy_row(name: str, neighbours: int, rounds: int) -> Row:
    job = Job(name, SHAPES[name].timed_steps, threads=1, warmup_steps=1, precision="auto")
    contenders: dict[str, tuple[Runner, Job]] = {
        "one thread": (run_grappe, job),
        "two threads": (run_grappe, replace(job, threads=2)),
    }
    with busy_processes(neighbours):
        one, two = race(contenders, rounds).values()
    return {
        "shape": name,
        "busy processes": str(neighbours),
        "one thread": f"{one.tokens_per_s:,.0f}",
        "two threads": f"{two.tokens_per_s:,.0f}",
        "speed of two, over one": f"{two.tokens_per_s / one.tokens_per_s:.2f}",
        "CPU time of two, over one": f"{two.cpu_seconds / one.cpu_seconds:.2f}",
    }
