"""Finds the fastest way to train a shape with PyTorch on this machine."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace

from contenders import Job
from racing import Runner, race, torch_in
from shapes import SHAPES

# Compiling takes minutes. It is not tried where eager mode is this far behind the best one.
WORTH_COMPILING = 0.6


@dataclass(frozen=True)
class Baseline:
    blas: str
    python: str
    precision: str
    mode: str = "eager"
    experts: str = "eager"

    def name(self) -> str:
        experts = "" if self.experts == "eager" else f", {self.experts}"
        return f"{self.mode}, {self.blas}, {self.precision}{experts}"

    def contender(self, job: Job) -> tuple[Runner, Job]:
        job = replace(job, precision=self.precision, experts=self.experts)
        return torch_in(self.mode, self.python), job


def blas_of(python: str) -> str:
    code = "import torch; print('MKL' if torch.backends.mkl.is_available() else 'OpenBLAS')"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def installations() -> dict[str, str]:
    """Each interpreter, by the BLAS of its PyTorch. bench/run installs the second one."""
    return {blas_of(python): python for python in (os.environ["OPENBLAS_PYTHON"], sys.executable)}


def survey(job: Job, pythons: dict[str, str], only: list[str] | None) -> dict[Baseline, float]:
    """Returns each baseline's tokens a second, from one short run."""
    short = replace(job, timed_steps=max(1, job.timed_steps // 3))

    def speeds(baselines: list[Baseline]) -> dict[Baseline, float]:
        results = race({each.name(): each.contender(short) for each in baselines}, rounds=1)
        return {each: results[each.name()].tokens_per_s for each in baselines}

    eager = [
        Baseline(*entry, precision, experts=experts)
        for entry in pythons.items()
        for precision in ("fp32", "bf16")
        for experts in (("eager", "grouped_mm") if SHAPES[job.shape].experts else ("eager",))
    ]
    if only:
        compiled = [replace(each, mode="compiled") for each in eager]
        return speeds([each for each in eager + compiled if each.name() in only])
    found = speeds(eager)

    def could_win(baseline: Baseline) -> bool:
        rivals = [each for each in found if baseline.precision in (each.precision, "bf16")]
        return found[baseline] >= WORTH_COMPILING * max(found[each] for each in rivals)

    return found | speeds([replace(each, mode="compiled") for each in found if could_win(each)])


def fastest(speeds: dict[Baseline, float], precision: str | None = None) -> Baseline:
    return max(
        (each for each in speeds if precision in (None, each.precision)), key=speeds.__getitem__
    )
