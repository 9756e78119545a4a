"""One device's speed beside torch.compile, or each op's against its floor.

scripts/gpu-check runs this on machines that have only PyTorch and transformers.
"""

import argparse
import os
from dataclasses import replace

import per_op
from contenders import Job, run_grappe
from racing import print_table, race, torch_in
from shapes import SHAPES


def row(name: str, device: str, threads: int, rounds: int) -> dict[str, str]:
    """A GPU takes 32 micro-batches a step, in bf16."""
    job = Job(name, SHAPES[name].timed_steps, threads, device=device)
    if device == "cuda":
        job = replace(job, precision="bf16", micro_batches=32)
    contenders = {
        "grappe": (run_grappe, job),
        "packed": (run_grappe, replace(job, record_tokens=SHAPES[name].length // 4)),
        "compiled": (torch_in("compiled"), job),
    }
    speed = {key: result.tokens_per_s for key, result in race(contenders, rounds).items()}
    return {
        "shape": name,
        **{f"{key} tokens/s": f"{value:,.0f}" for key, value in speed.items()},
        "over compiled": f"{speed['grappe'] / speed['compiled']:.2f}",
        "packed, of plain": f"{speed['packed'] / speed['grappe']:.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["speed", "floors"])
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--shape", choices=SHAPES, required=True)
    args = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    if args.table == "speed":
        print_table([row(args.shape, args.device, threads, rounds=1)])
    else:
        print_table(per_op.table(args.shape, args.device, threads))


if __name__ == "__main__":
    main()
