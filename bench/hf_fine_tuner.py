"""Fine-tunes with PEFT or with TRL on the records in a file, and prints the seconds as JSON."""

import argparse
import json
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

Row = dict[str, list[int]]


def one_by_one(rows: list[Row]) -> list[Row]:
    """Splits packed rows into their records, which then need neither padding nor a mask."""
    records = []
    for row in rows:
        starts = [i for i, position in enumerate(row["position_ids"]) if position == 0]
        for begin, end in pairwise([*starts, len(row["input_ids"])]):
            records.append({key: values[begin:end] for key, values in row.items()})
    return records


def lora_seconds(args: argparse.Namespace, steps: list[list[Row]]) -> list[float]:
    dtype = torch.bfloat16 if args.precision == "bf16" else torch.float32
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    layers = model.model.layers
    model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    if args.compile:
        for layer in layers:
            layer.compile(dynamic=True)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-4, fused=True)
    seconds = []
    for rows in steps:
        start = time.perf_counter()
        count = sum(label != -100 for row in rows for label in row["labels"])
        for row in rows if args.batching == "packed" else one_by_one(rows):
            ids, labels, at = (
                torch.tensor([row[k]]) for k in ("input_ids", "labels", "position_ids")
            )
            # The head skips the prompts, as Grappe's does.
            kept = (labels[0, 1:] != -100).nonzero()[:, 0]
            with torch.autocast("cpu", torch.bfloat16, args.precision == "bf16"):
                logits = model(ids, position_ids=at, logits_to_keep=kept, use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(
                logits[0].float(), labels[0, kept + 1], reduction="sum"
            )
            (loss / count).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return seconds


def dpo_seconds(args: argparse.Namespace, pairs: list[dict[str, Any]]) -> list[float]:
    """One epoch, with the reference model's forward passes."""
    at_once = 2 if args.batching == "padded" else 1  # eight would need over 24 GB
    with tempfile.TemporaryDirectory() as folder:
        config = DPOConfig(
            output_dir=folder,
            num_train_epochs=1,
            per_device_train_batch_size=at_once,
            gradient_accumulation_steps=args.batch // at_once,
            max_length=None,
            bf16=args.precision == "bf16",
            use_cpu=True,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to=[],
        )
        dtype = torch.bfloat16 if args.precision == "bf16" else torch.float32
        trainer = DPOTrainer(
            AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32),
            AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype),
            config,
            train_dataset=Dataset.from_list(pairs),
            processing_class=AutoTokenizer.from_pretrained(args.model),
        )
        start = time.perf_counter()
        trainer.train()
        return [time.perf_counter() - start]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["lora", "dpo"])
    parser.add_argument("model")
    parser.add_argument("records", type=Path, help="a JSON list of steps, or of pairs")
    parser.add_argument("precision", choices=["fp32", "bf16"])
    parser.add_argument("batching", choices=["single", "packed", "padded"])
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--batch", type=int, default=8, help="pairs")
    args = parser.parse_args()
    train = lora_seconds if args.method == "lora" else dpo_seconds
    print("\n" + json.dumps(train(args, json.loads(args.records.read_text()))))


if __name__ == "__main__":
    main()
