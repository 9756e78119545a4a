"""Measures what audits cost, from the gaps between steps.

Audits run in those gaps, which a noisy machine does not blur.
"""

import tempfile
from pathlib import Path

from live_run import LiveRun, share_between_steps
from shapes import SHAPES

DEFAULT_AUDIT = 0.01
SHAPE = "fine"


def row(steps: int, micro_batches: int, audit: float, **more: object) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        settings = {
            "train.steps": steps,
            "train.batch": 2 * micro_batches,
            "health.audit": audit,
            **{f"parallel.{key}": value for key, value in more.items()},
        }
        run = LiveRun(Path(name), SHAPES[SHAPE], settings)
        run.grappe("train", run.file, "--workers", 2)
        lines = run.metrics()
        causes = [event["cause"] for kind in ("spike", "non_finite") for event in run.events(kind)]
        alarms = len(run.events("corruption") + run.events("failure")) + causes.count("hardware")
        return {
            "micro-batches each": str(micro_batches),
            "shard": str(more.get("shard", "optimizer")),
            "health.audit": str(audit),
            "steps": f"{len(lines):,}",
            "between steps": f"{share_between_steps(lines):.2%}",
            "alarms": str(alarms),
            "spikes of the data": str(causes.count("data")),
        }


def table() -> list[dict[str, str]]:
    return [
        row(1000, 1, 0),
        row(10_000, 1, DEFAULT_AUDIT),
        *(row(200, 8, audit, shard="none") for audit in (0, DEFAULT_AUDIT)),
        row(1000, 1, 0.9, shard="none"),
    ]
