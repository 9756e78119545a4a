"""Measures mixtures of experts: speed, balance, a published model, and each worker's memory."""

import tempfile
from dataclasses import replace
from pathlib import Path

import baselines
from contenders import ROOT, Job, measure_grappe, read_json_lines, run_grappe
from fine_tuning import train
from live_run import LiveRun
from planner import plan
from racing import race
from real_weights import loss_and_greedy_text
from shapes import SHAPES

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"

Row = dict[str, str]


def speed_row(name: str, threads: int, rounds: int, only: list[str] | None) -> Row:
    job = Job(name, SHAPES[name].timed_steps, threads, precision="auto")
    dense = replace(job, shape=f"{name} as dense")
    rival = baselines.fastest(baselines.survey(job, baselines.installations(), only))
    contenders = {
        "sparse": (run_grappe, job),
        "dense": (run_grappe, dense),
        rival.name(): rival.contender(job),
    }
    ours, as_dense, theirs = race(contenders, rounds).values()
    flops = ours.tokens_per_s * SHAPES[name].flops_per_token()
    dense_flops = as_dense.tokens_per_s * SHAPES[dense.shape].flops_per_token()
    return {
        "shape": name,
        f"Grappe in {ours.precision}": f"{ours.tokens_per_s:,.0f}",
        "fastest transformers": rival.name(),
        "its speed": f"{theirs.tokens_per_s:,.0f}",
        "speed-up": f"{ours.tokens_per_s / theirs.tokens_per_s:.2f}",
        "GFLOP/s": f"{flops / 1e9:.0f}",
        "of the dense model's": f"{flops / dense_flops:.0%}",
        "peak GB": f"{ours.peak_bytes / 1e9:.2f} / {theirs.peak_bytes / 1e9:.2f}",
    }


def balance_row(balance: str) -> Row:
    """The small example. A load is that of the busiest expert of any layer, over the mean."""
    metrics, events, _ = train(ROOT / "examples/moe.toml", f"moe.balance={balance}")
    loads = [line["expert_load_max"] for line in metrics[-20:]]
    return {
        "moe.balance": balance,
        "load at the last step": f"{loads[-1]:.2f}",
        "in the last 20": f"{min(loads):.2f} to {max(loads):.2f}",
        "held-out loss": f"{[each['loss'] for each in events if each['kind'] == 'eval'][-1]:.3f}",
    }


def granite_rows() -> list[Row]:
    """Loss and greedy text in fp32 beside transformers', then examples/lora.toml on this model."""
    comparison = loss_and_greedy_text(GRANITE)
    metrics, events, peak = train(ROOT / "examples/lora.toml", f"model.from={GRANITE}")
    first, *_, last = (event["loss"] for event in events if event["kind"] == "eval")
    return [
        {
            **comparison,
            "LoRA steps": str(len(metrics)),
            "held-out loss before": f"{first:.3f}",
            "after": f"{last:.3f}",
            "peak GB": f"{peak / 1e9:.2f}",
        }
    ]


def memory_rows() -> list[Row]:
    """Each row has the same tokens in a micro-batch over all its workers."""
    rows = []
    for name, axis, batch, length in (("sparse", "expert", 4, 1024), ("long", "context", 1, 16384)):
        alone = 0
        for workers in (1, 2, 4):
            settings = {
                "train.batch": 2 * batch,  # or else gradients would reuse the activations' memory
                "train.micro_batch": max(1, batch // workers),
                "train.steps": 1,
                "parallel.recompute": "none",
                "parallel.shard": "none",
                f"parallel.{axis}": workers,
            }
            with tempfile.TemporaryDirectory() as folder:
                run = LiveRun(Path(folder), replace(SHAPES[name], length=length), settings)
                planned = plan(run.file, "--workers", workers)
                usage = measure_grappe("train", run.file, "--workers", workers)
                loss = read_json_lines(run.directory / "metrics.jsonl")[0]["loss"]
                peak_bytes = usage.peak_bytes - run.mapped_snapshot_bytes()
            activations = planned["memory"]["activations"]
            alone = alone or activations
            rows.append(
                {
                    "shape": name,
                    "layout": f"{axis} {workers}",
                    "measured peak MB": f"{peak_bytes / 1e6:,.0f}",
                    "planned": f"{planned['peak_bytes'] / 1e6:,.0f}",
                    "activations MB": f"{activations / 1e6:,.0f}",
                    "over 1/N": f"{activations * workers / alone - 1:+.0%}",
                    "loss": f"{loss:.4f}",
                }
            )
    return rows
