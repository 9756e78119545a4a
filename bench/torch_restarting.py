"""One DDP rank under torchrun: it resumes from a checkpoint, and saves one every few steps."""

import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from shapes import SHAPES
from transformers import LlamaConfig, LlamaForCausalLM

# About sqrt(2 * save time * time between failures), the interval that loses the least time.
SAVE_EVERY_STEPS = 2


def main() -> None:
    shape, folder = SHAPES[sys.argv[1]], Path(sys.argv[2])
    rank, workers = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    (folder / f"{rank}.pid").write_text(str(os.getpid()))
    # Each attempt has its own store: torchrun's still holds the previous attempt's addresses.
    store = folder / f"store-{os.environ['TORCHELASTIC_RESTART_COUNT']}"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=workers)
    model = torch.nn.parallel.DistributedDataParallel(
        LlamaForCausalLM(LlamaConfig(**shape.config(), use_cache=False)),
        gradient_as_bucket_view=True,
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, betas=(0.9, 0.95), fused=True)
    step = 0
    if (folder / "saved.pt").exists():
        step, weights, moments = torch.load(folder / "saved.pt")
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)

    while True:
        began = time.time()
        tokens = torch.randint(shape.vocabulary, (shape.micro_batch, shape.length + 1))
        logits = model(input_ids=tokens[:, :-1]).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if rank > 0:
            continue
        with (folder / "steps.jsonl").open("a") as log:
            now = time.time()
            log.write(json.dumps({"step": step, "time": now, "step_s": now - began}) + "\n")
        if step % SAVE_EVERY_STEPS == 0:
            torch.save((step, model.state_dict(), optimizer.state_dict()), folder / "saving.pt")
            (folder / "saving.pt").rename(folder / "saved.pt")


if __name__ == "__main__":
    main()
