"""Makes a straggler: slows one of two workers to a third of its speed.

It uses SIGSTOP and SIGCONT, as cpulimit does.
"""

import os
import signal
import tempfile
import time
from pathlib import Path

from live_run import LiveRun
from shapes import SHAPES

MICRO_BATCHES = 32
PERIOD_SECONDS = 0.03
FREE_SECONDS = 15
HELD_SECONDS = 30
WINDOW_SECONDS = 3


def hold(pid: int, seconds: float) -> float:
    """Throttles the process, and returns the fraction of the time for which it could run."""
    began = time.monotonic()
    stopped_s = 0.0
    while time.monotonic() < began + seconds:
        os.kill(pid, signal.SIGSTOP)
        stop = time.monotonic()
        time.sleep(PERIOD_SECONDS * 2 / 3)
        os.kill(pid, signal.SIGCONT)
        stopped_s += time.monotonic() - stop
        time.sleep(max(0, began + stopped_s * 1.5 - time.monotonic()))
    return 1 - stopped_s / (time.monotonic() - began)


def row() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        settings = {"train.batch": MICRO_BATCHES, "train.exact": True}
        run = LiveRun(Path(name), SHAPES["fine"], settings)
        with run.training(2) as status:
            time.sleep(FREE_SECONDS + 1)
            held = time.time()
            speed = hold(status["workers"][1]["pid"], HELD_SECONDS)
            released = time.time()
            time.sleep(2 * FREE_SECONDS + 1)

        # No split can do better than the sum of the two workers' speeds.
        free = (
            run.steps_per_s(held - FREE_SECONDS, held)
            + run.steps_per_s(released + FREE_SECONDS, released + 2 * FREE_SECONDS)
        ) / 2
        best = free * (1 + speed) / 2
        ends = (
            held + WINDOW_SECONDS + tenth / 10
            for tenth in range(10 * (HELD_SECONDS - WINDOW_SECONDS))
        )
        good = [end for end in ends if run.steps_per_s(end - WINDOW_SECONDS, end) > 0.85 * best]
        moves = run.events("rebalance")
        while_held = [move["micro_batches"] for move in moves if held < move["time"] < released]
        even = [
            move["time"] - released
            for move in moves
            if move["time"] > released and len(set(move["micro_batches"])) == 1
        ]
        return {
            "held to": f"{speed:.0%}",
            "at 85% after": f"{good[0] - held:.1f} s" if good else "never",
            "from 15 s on": f"{run.steps_per_s(held + 15, released) / best:.0%}",
            "shares": ", then ".join(f"{a} and {b}" for a, b in while_held),
            "even again after": f"{even[0]:.1f} s" if even else "never",
            "moves in all": str(len(moves)),
            "hash": "equal" if run.has_undisturbed_hash() else "DIFFERS",
        }
