"""One device's speed beside torch.compile, each op's against its floor, or that of more models.

scripts/gpu-check runs this on machines that have only PyTorch and transformers.
"""

import argparse
import os
from dataclasses import replace

import per_op
from contenders import Job, run_grappe
from racing import print_table, race, torch_in
from shapes import SHAPES

MODELS: list[tuple[str, dict[str, str]]] = [
    ("0.5B", {"train.exact": "true"}),
    ("0.5B", {"optimizer.name": '"muon"'}),
    ("Qwen2.5-1.5B", {}),
    ("Granite 1B-A400M", {}),
    ("Qwen3.5-0.8B", {}),
    ("Llama 3 8B", {"lora.rank": "16"}),
]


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


def model_row(name: str, settings: dict[str, str], threads: int) -> dict[str, str]:
    """For a GPU of 80 GB."""
    job = Job(name, 3, threads, device="cuda", precision="bf16", micro_batches=4, settings=settings)
    result = race({"grappe": (run_grappe, job)}, rounds=1)["grappe"]
    return {
        "model": name,
        "settings": ", ".join(f"{key} = {value}" for key, value in settings.items()),
        "tokens in a step": f"{job.tokens_per_step():,}",
        "tokens/s": f"{result.tokens_per_s:,.0f}",
        "start, s": f"{result.start_seconds:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["speed", "floors", "models"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--shape", choices=SHAPES, default="0.5B")
    args = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    if args.table == "speed":
        print_table([row(args.shape, args.device, threads, rounds=1)])
    elif args.table == "models":
        print_table([model_row(name, settings, threads) for name, settings in MODELS])
    else:
        print_table(per_op.table(args.shape, args.device, threads))


if __name__ == "__main__":
    main()
