"""Trains one shape with PyTorch as a careful user would, and prints each step's seconds as JSON.

It uses transformers' model with SDPA attention, fused AdamW and clipping. For ddp it is
one rank, and meets the others through a file. bf16 is autocast.
"""

import argparse
import contextlib
import json
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from shapes import SHAPES
from transformers import AutoConfig, AutoModelForCausalLM


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mode", choices=["eager", "compiled", "ddp"])
    for name in ("steps", "threads", "micro-batches", "rank", "workers"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--store", required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--experts", choices=["eager", "grouped_mm"], required=True)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    shape = SHAPES[args.shape]
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    config = AutoConfig.for_model(**shape.config(), use_cache=False)
    options = {"experts_implementation": args.experts} if shape.experts else {}
    model = AutoModelForCausalLM.from_config(config, **options).to(args.device)
    if args.workers > 1:
        dist.init_process_group(
            "gloo", init_method=f"file://{args.store}", rank=args.rank, world_size=args.workers
        )
    if args.mode == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def mean_loss(tokens: torch.Tensor) -> torch.Tensor:
        with torch.autocast(args.device, torch.bfloat16, enabled=args.precision == "bf16"):
            logits = model(input_ids=tokens[:, :-1]).logits.float()
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    loss_of: Callable[[torch.Tensor], Any] = (
        torch.compile(mean_loss) if args.mode == "compiled" else mean_loss
    )
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True
    )
    seconds = []
    for _ in range(args.steps):
        start = time.perf_counter()
        for index in range(args.micro_batches):
            tokens = torch.randint(
                shape.vocabulary, (shape.micro_batch, shape.length + 1), device=args.device
            )
            holds_back = args.mode == "ddp" and index + 1 < args.micro_batches
            with model.no_sync() if holds_back else contextlib.nullcontext():
                (loss_of(tokens) / args.micro_batches).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if args.device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))
    if args.workers > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
