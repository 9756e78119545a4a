"""Compares `grappe plan` with runs measured on this machine, and with published GPU results."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import published
from contenders import GRAPPE, ROOT, measure_grappe
from live_run import LiveRun
from shapes import SHAPES, Shape

BATCH_TOKENS = 2048
MODELS = {
    "fine": SHAPES["fine"],
    "small": SHAPES["small"],
    "shallow": Shape(768, 2048, 3, 12, 4, 4096, micro_batch=1, length=512, timed_steps=0),
}
LAYOUTS = {
    "auto": {},
    "replicas": {"tensor": 1, "pipeline": 1, "shard": "none"},
    "shard all": {"tensor": 1, "pipeline": 1, "shard": "all"},
    "tensor": {"tensor": 2},
    "1f1b": {"pipeline": 2, "schedule": "1f1b"},
    "zero-bubble": {"pipeline": 2, "schedule": "zero-bubble"},
    "recompute": {"recompute": "block"},
}
LARGEST = {"llama-70b-128k.toml": 1024, "trillion.toml": 4096, "llama-405b.toml": 16384}


def plan(file: Path, *arguments: object) -> dict[str, Any]:
    command = [str(GRAPPE), "plan", str(file), "--json", *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    return dict(json.loads(output)["layouts"][0])


def planned_and_measured(shape: Shape, workers: int, layout: Any) -> tuple[Any, float, int]:  # noqa: ANN401
    """Returns the plan, the median step time, and the largest worker's peak without snapshots."""
    with tempfile.TemporaryDirectory() as name:
        settings = {
            "run.threads": "auto",
            "train.batch": BATCH_TOKENS // shape.length,
            "train.micro_batch": "auto",
            "health.balance": False,
            **{f"parallel.{key}": value for key, value in layout.items()},
        }
        run = LiveRun(Path(name), shape, settings)
        planned = plan(run.file, "--workers", workers)
        steps = f"train.steps={max(5, round(3 / planned['step_s']))}"
        usage = measure_grappe("train", run.file, "--workers", workers, "--set", steps)
        assert run.events("start")[0]["layout"] == planned["layout"]
        step_s = median(line["step_s"] for line in run.metrics()[1:])
        return planned, step_s, usage.peak_bytes - run.mapped_snapshot_bytes()


def rows_of(model: str, rounds: int) -> list[dict[str, str]]:
    cases = {(2, name): layout for name, layout in LAYOUTS.items()} | {(1, "auto"): {}}
    cases[4, "tensor, 1f1b"] = {"tensor": 2, "pipeline": 2, "schedule": "1f1b"}
    results: dict[tuple[int, str], list[Any]] = {case: [] for case in cases}
    for _ in range(rounds):
        for (workers, name), layout in cases.items():
            results[workers, name].append(planned_and_measured(MODELS[model], workers, layout))
    step_s = {case: median(run[1] for run in runs) for case, runs in results.items()}
    best_s = min(seconds for (workers, _), seconds in step_s.items() if workers == 2)
    rows = []
    for (workers, name), runs in results.items():
        peak = max(run[2] for run in runs)
        error = median(run[0]["step_s"] / run[1] for run in runs) - 1
        rows.append(
            {
                "model": model,
                "workers": str(workers),
                "layout": name,
                "peak MB": f"{peak / 1e6:.0f}",
                "plan's error": f"{runs[0][0]['peak_bytes'] / peak - 1:+.0%}",
                "step s": f"{step_s[workers, name]:.3f}",
                "plan's error ": f"{error:+.0%}" if workers <= len(os.sched_getaffinity(0)) else "",
                "over the best": f"{step_s[workers, name] / best_s - 1:.0%}"
                if workers == 2
                else "",
            }
        )
    return rows


def largest_row(example: str, workers: int) -> dict[str, str]:
    options = ["--json", "--cluster", "h100", "--workers", workers]
    usage = measure_grappe("plan", ROOT / "examples" / example, *options)
    chosen = json.loads(usage.output)["layouts"][0]
    return {
        "example": example,
        "H100s": f"{workers:,}",
        "planned in s": f"{usage.seconds:.1f}",
        "with MB": f"{usage.peak_bytes / 1e6:.0f}",
        "chosen": chosen["layout"],
        "predicted MFU": f"{chosen['mfu']:.0%}",
    }


def tables(rounds: int) -> list[list[dict[str, str]]]:
    here = [row for model in MODELS for row in rows_of(model, rounds)]
    return [here, published.table(), [largest_row(*each) for each in LARGEST.items()]]
