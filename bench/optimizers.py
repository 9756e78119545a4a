"""Compares how long Muon and AdamW take to one held-out loss, each at its best learning rate."""

import statistics
import tempfile
import time
from pathlib import Path

from contenders import ROOT, measure_grappe, read_json_lines

STEPS = 560  # just under one epoch
MUON_SHARES = (0.4, 0.5, 0.6, 0.7, 0.85, 1.0)


def train(name: str, rate: float, steps: int) -> tuple[float, float]:
    """Returns the final held-out loss, and the wall time of the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"optimizer.name": name, "optimizer.lr": rate, "train.steps": steps}
        settings |= {"run.dir": folder, "eval.every": STEPS}
        options = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        start = time.monotonic()
        measure_grappe("train", ROOT / "examples/muon.toml", *options)
        seconds = time.monotonic() - start
        events = read_json_lines(Path(folder, "events.jsonl"))
    return next(e["loss"] for e in reversed(events) if e["kind"] == "eval"), seconds


def sweep(name: str, steps: int) -> dict[float, float]:
    """Tries rates a factor of two apart, until the best lies between two others."""
    losses = {rate: train(name, rate, steps)[0] for rate in (2e-3, 4e-3, 8e-3)}
    while (best := min(losses, key=losses.__getitem__)) in (min(losses), max(losses)):
        rate = best / 2 if best == min(losses) else best * 2
        losses[rate] = train(name, rate, steps)[0]
    return dict(sorted(losses.items()))


def table(rounds: int) -> list[dict[str, str]]:
    """Each run has a whole schedule of its own length."""
    sweeps = {("adamw", STEPS): sweep("adamw", STEPS)}
    target = min(sweeps["adamw", STEPS].values())
    for share in MUON_SHARES:
        losses = sweeps["muon", round(share * STEPS)] = sweep("muon", round(share * STEPS))
        if min(losses.values()) <= target:
            break
    rates = {run: min(losses, key=losses.__getitem__) for run, losses in sweeps.items()}
    times = [
        [train(name, rate, steps)[1] for (name, steps), rate in rates.items()]
        for _ in range(rounds)
    ]
    seconds = [statistics.median(each) for each in zip(*times, strict=True)]
    return [
        {
            "optimizer": name,
            "steps": str(steps),
            "held-out loss by rate": ", ".join(f"{r:g}: {loss:.3f}" for r, loss in losses.items()),
            "seconds at the best": f"{own:.1f}",
            "of AdamW's": f"{own / seconds[0]:.0%}",
        }
        for ((name, steps), losses), own in zip(sweeps.items(), seconds, strict=True)
    ]
