"""Starts one training run of Grappe or PyTorch, and measures it from outside."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from shapes import SHAPES

ROOT = Path(__file__).resolve().parent.parent
GRAPPE = Path(os.environ.get("GRAPPE", ROOT / "build/release/grappe"))
# A child's peak memory starts at its parent's size, so a small process runs the program.
REPORT_PEAK = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(usage.ru_maxrss, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Job:
    shape: str
    timed_steps: int
    threads: int
    warmup_steps: int = 2
    device: str = "cpu"
    precision: str = "fp32"  # or "bf16", which is autocast in PyTorch; or Grappe's "auto"
    experts: str = "eager"  # transformers' experts_implementation
    workers: int = 1
    micro_batches: int = 1  # of each worker, in each step
    length: int | None = None  # in place of the shape's, for Grappe
    sequences: int | None = None  # in a micro-batch; likewise
    # Grappe trains on packed records of about this length, and its speed counts their padding too.
    record_tokens: int | None = None
    settings: dict[str, str] = field(default_factory=dict)  # Grappe's --set

    def micro_batch(self) -> int:
        return self.sequences or SHAPES[self.shape].micro_batch

    def batch(self) -> int:
        return self.micro_batch() * self.micro_batches * self.workers

    def tokens_per_step(self) -> int:
        return self.batch() * (self.length or SHAPES[self.shape].length)


@dataclass
class Measurement:
    step_seconds: list[float]
    peak_bytes: int  # resident, of the largest process
    start_seconds: float = 0  # from launch to the beginning of the first step
    cpu_seconds: float = 0  # of Grappe's processes, from launch to exit
    precision: str = ""  # that Grappe chose


def await_exit(process: subprocess.Popen[bytes], log: Path) -> resource.struct_rusage:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{process.args!r} failed:\n{log.read_text()}")
    return usage


@dataclass
class Usage:
    output: str
    seconds: float
    peak_bytes: int  # resident, of the largest process


def measure_grappe(*arguments: object, **environment: str) -> Usage:
    """Measures through `time`, since a direct child would inherit this process's peak memory."""
    command = ["time", "-f", "%M", str(GRAPPE), *map(str, arguments)]
    start = time.perf_counter()
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return Usage(result.stdout, time.perf_counter() - start, 1024 * int(result.stderr.split()[-1]))


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_data(folder: Path, job: Job, vocabulary: int, length: int) -> str:
    """Writes random ids for all steps. Record lengths are log-normal."""
    random = np.random.default_rng(0)
    count = (job.warmup_steps + job.timed_steps) * job.tokens_per_step() + 1
    ids = random.integers(vocabulary, size=count, dtype=np.int32)
    if job.record_tokens is None:
        np.save(folder / "tokens.npy", ids)
        return "tokens.npy"
    sizes = random.lognormal(np.log(job.record_tokens) - 0.8**2 / 2, 0.8, size=count // 2).clip(
        2, length
    )
    ends = np.cumsum(sizes.astype(int))
    with (folder / "records.jsonl").open("w") as file:
        for record in np.split(ids, ends[ends < count - 1]):
            print(json.dumps({"input_ids": record.tolist(), "labels": record.tolist()}), file=file)
    return "records.jsonl"


def run_grappe(job: Job) -> Measurement:
    shape = replace(SHAPES[job.shape], length=job.length or SHAPES[job.shape].length)
    steps = job.warmup_steps + job.timed_steps
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = {
            **{f"model.config.{key}": json.dumps(value) for key, value in shape.config().items()},
            "run.dir": '"run"',
            "run.device": json.dumps(job.device),
            "run.threads": job.threads,
            "data.train": json.dumps(write_data(folder, job, shape.vocabulary, shape.length)),
            "data.seq_len": shape.length,
            "train.steps": steps,
            "train.batch": job.batch(),
            "train.micro_batch": job.micro_batch(),
            "train.precision": json.dumps(job.precision),
            **job.settings,
        }
        (folder / "run.toml").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        command = [str(GRAPPE), "train", str(folder / "run.toml"), "--workers", str(job.workers)]
        command = [sys.executable, "-S", "-c", REPORT_PEAK, str(folder / "peak"), *command]
        with (folder / "log").open("w") as log:
            launched = time.time()
            environment = os.environ | {"GRAPPE_CACHE": str(folder / "cache")}
            process = subprocess.Popen(command, stderr=log, env=environment)
            usage = await_exit(process, folder / "log")
        peak = 1024 * int((folder / "peak").read_text())
        for line in (folder / "log").read_text().splitlines():
            if "slow path" in line:
                print(line, file=sys.stderr)
        metrics = read_json_lines(folder / "run/metrics.jsonl")
        events = read_json_lines(folder / "run/events.jsonl")
    start = next(event for event in events if event["kind"] == "start")
    # From one step's end to the next one's, so that the work between steps counts too.
    ends = [line["time"] for line in metrics]
    seconds = np.diff(ends).tolist()[job.warmup_steps - 1 :]
    return Measurement(
        seconds,
        peak,
        start_seconds=ends[0] - metrics[0]["step_s"] - launched,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        precision=start["precision"],
    )


def torch_environment(threads: int, device: str = "cpu") -> dict[str, str]:
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo"}
    if device == "cpu":
        # As PyTorch's tuning guide advises. With glibc's allocator, each step faults its pages in.
        environment |= {"LD_PRELOAD": "libtcmalloc_minimal.so.4", "TCMALLOC_RELEASE_RATE": "0"}
    return environment


def run_torch(job: Job, mode: str, python: str = sys.executable) -> Measurement:
    environment = torch_environment(job.threads, job.device)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        processes = []
        for rank in range(job.workers):
            options = {
                "steps": job.warmup_steps + job.timed_steps,
                "threads": job.threads,
                "micro-batches": job.micro_batches,
                "rank": rank,
                "workers": job.workers,
                "store": folder / "store",
                "device": job.device,
                "precision": job.precision,
                "experts": job.experts,
            }
            command = [python, str(ROOT / "bench/torch_trainer.py"), job.shape, mode]
            command += [f"--{key}={value}" for key, value in options.items()]
            with (folder / f"{rank}.out").open("w") as out, (folder / "log").open("a") as log:
                processes.append(subprocess.Popen(command, stdout=out, stderr=log, env=environment))
        peak = 1024 * max(await_exit(process, folder / "log").ru_maxrss for process in processes)
        seconds = json.loads((folder / "0.out").read_text().splitlines()[-1])
    return Measurement(seconds[job.warmup_steps :], peak)
