"""Compares each op's time in traced steps with its roofline, the least that the hardware needs."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from live_run import LiveRun
from shapes import SHAPES


def table(
    name: str, device: str, threads: int, precision: str = "auto", peak: float | None = None
) -> list[dict[str, str]]:
    """Without a `peak`, the roofline uses the speed of `grappe doctor`'s matmul."""
    shape = SHAPES[name]
    steps = list(range(2, 2 + shape.timed_steps))
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "run.device": device,
            "run.threads": threads,
            "train.precision": precision,
            "train.batch": shape.micro_batch,
            "train.steps": steps[-1],
            "observe.trace_steps": steps,
        }
        run = LiveRun(Path(folder), shape, settings)
        measured = json.loads(run.grappe("doctor", run.file, "--json"))["devices"][0]
        bandwidth = measured["memory_bytes_per_s"]
        peak = peak or float(measured["product_flops"])
        run.grappe("train", run.file, "--workers", 1)
        traces = [json.loads(file.read_text()) for file in run.directory.glob("traces/*")]

    seconds: dict[str, float] = defaultdict(float)
    floors: dict[str, float] = defaultdict(float)
    for same in zip(*(trace["traceEvents"] for trace in traces), strict=True):
        if same[0].get("cat") != "compute":
            continue
        work = same[0]["args"]
        for op in (same[0]["name"], "all"):
            seconds[op] += median(event["dur"] for event in same) / 1e6
            floors[op] += max(work.get("flops", 0) / peak, work["bytes"] / bandwidth)
    print(f"{name}, {precision}: {peak / 1e9:.0f} GFLOP/s and {bandwidth / 1e9:.0f} GB/s")
    return [
        {
            "op": op,
            "ms": f"{1e3 * seconds[op]:.2f}",
            "floor ms": f"{1e3 * floors[op]:.2f}",
            "floor over time": f"{floors[op] / seconds[op]:.0%}",
            "gap, of the step": f"{(seconds[op] - floors[op]) / seconds['all']:.1%}",
        }
        for op in sorted(seconds, key=lambda op: floors[op] - seconds[op])
    ]
