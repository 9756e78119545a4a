"""An elastic run fills four Slurm nodes, gives two to an urgent run, and takes them back."""

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from contenders import GRAPPE, ROOT
from live_run import LiveRun, wait_until
from shapes import SHAPES

NODES = 4
SPAN_SECONDS = 120
URGENT_AT_SECONDS = 20
URGENT_SECONDS = 40


def node_seconds(run: LiveRun, begin: float, end: float) -> float:
    """Returns the node-seconds that were spent in steps that were kept."""
    steps = [step for step in run.metrics() if begin < step["time"] <= end]
    return float(sum(step["step_s"] * step["workers"] for step in steps))


def row() -> dict[str, str]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        testbed = [str(ROOT / "scripts/testbed"), str(folder)]
        for command, sign in (
            ([*testbed, "up", str(NODES)], "ready"),
            ([str(ROOT / "scripts/testbed-slurm"), str(folder)], "slurm-ready"),
        ):
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
            wait_until((folder / sign).exists, sign)

        def grappe(*arguments: object) -> None:
            subprocess.run(
                [*testbed, "on", "store", str(GRAPPE), *map(str, arguments)],
                env={**os.environ, "SLURM_CONF": str(folder / "slurm.conf"), "TMPDIR": str(folder)},
                check=True,
                capture_output=True,
            )

        def submit(name: str, *options: str) -> LiveRun:
            (folder / name).mkdir()
            run = LiveRun(folder / name, SHAPES["fine"], {"train.batch": 16})
            grappe("submit", "slurm", run.file, "--partition=guaranteed", *options)
            return run

        elastic = submit("elastic", "--nodes=2:4", "--extra-partition=scavenge")
        elastic.await_training(NODES)
        began = time.time()
        time.sleep(URGENT_AT_SECONDS)
        asked = time.time()
        urgent = submit("urgent", "--nodes=2")
        wait_until(urgent.metrics, "urgent step")
        time.sleep(URGENT_SECONDS)
        grappe("stop", urgent.directory)
        freed = time.time()
        time.sleep(began + SPAN_SECONDS - time.time())
        grappe("stop", elastic.directory)

        used = sum(node_seconds(run, began, began + SPAN_SECONDS) for run in (elastic, urgent))
        grown = [
            e["time"]
            for e in elastic.events("resize")
            if e["time"] > freed and e["workers"] == NODES
        ]
        changes = elastic.events("resize") + elastic.events("recovery")
        return {
            "urgent run trains after": f"{urgent.metrics()[0]['time'] - asked:.1f} s",
            "elastic run is whole again after": f"{grown[0] - freed:.1f} s" if grown else "never",
            "steps lost": str(sum(event["steps_lost"] for event in changes)),
            "node time in steps": f"{used / (NODES * SPAN_SECONDS):.0%}",
        }
