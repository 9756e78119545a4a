"""Measures LoRA against PEFT, DPO against TRL, and what the narrow formats cost and save."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from typing import Any

from chat_data import chats
from contenders import GRAPPE, ROOT, measure_grappe, read_json_lines, torch_environment
from one_process import precisions

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
LORA_STEPS = 4  # of which the first is not timed
PAIRS = 16
PAIRS_IN_A_STEP = 8
LLAMA_3B = {
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}

Row = dict[str, str]
Timing = tuple[float, int]  # seconds, and peak bytes


def write_run(folder: Path, settings: dict[str, Any], records: Iterable[Any] = ()) -> Path:
    (folder / "data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    every = {"run.device": "cpu", "data.train": "data.jsonl", **settings}
    (folder / "run.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in every.items()))
    return folder / "run.toml"


def train(file: Path, *settings: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]], int]:
    """Returns the metrics, the events and the peak memory."""
    with tempfile.TemporaryDirectory() as run:
        options = [word for each in (f"run.dir={run}", *settings) for word in ("--set", each)]
        peak = measure_grappe("train", file, *options).peak_bytes
        metrics, events = (read_json_lines(Path(run, f"{n}.jsonl")) for n in ("metrics", "events"))
    return metrics, events, peak


def run_hugging_face(threads: int, skipped: int, *arguments: object) -> Timing:
    command = ["time", "-f", "%M", sys.executable, str(ROOT / "bench/hf_fine_tuner.py")]
    result = subprocess.run(
        [*command, *map(str, arguments)],
        env=torch_environment(threads),
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        sys.exit(result.stderr)
    seconds = json.loads(result.stdout.splitlines()[-1])
    return sum(seconds[skipped:]), 1024 * int(result.stderr.split()[-1])


def race(contenders: dict[str, Callable[[], Timing]], tokens: int, rounds: int) -> list[Row]:
    """All take one turn. The later rounds are between Grappe and the fastest of the others."""
    runs: dict[str, list[Timing]] = {name: [] for name in contenders}
    names = list(contenders)
    for _ in range(rounds):
        for name in names:
            runs[name].append(contenders[name]())
            print(
                f"  {name}: {tokens / runs[name][-1][0]:.1f} tokens/s", file=sys.stderr, flush=True
            )
        names = ["Grappe", min(names[1:], key=lambda name: runs[name][0][0])]
    seconds = {name: median(run[0] for run in each) for name, each in runs.items()}
    return [
        {
            "trainer": name,
            "tokens/s": f"{tokens / seconds[name]:,.0f}",
            "Grappe's lead": f"{seconds[name] / seconds['Grappe']:.2f}",
            "peak GB": f"{min(run[1] for run in each) / 1e9:.2f}",
        }
        for name, each in runs.items()
    ]


def lora_table(threads: int, rounds: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = {"model.from": MEDIUM, "lora.rank": 16, "run.threads": threads}
        settings |= {"train.steps": LORA_STEPS, "train.batch": 2}
        settings |= {"data.seq_len": 1024, "data.overlong": "skip"}
        file = write_run(folder, settings, ({"messages": chat} for chat in chats(100_000)))
        steps = []
        for step in range(1, LORA_STEPS + 1):
            shown = measure_grappe("prepare", file, "--step", step, "--json").output
            steps.append([json.loads(line) for line in shown.splitlines()])
        (folder / "steps.json").write_text(json.dumps(steps))

        def ours() -> Timing:
            metrics, _, peak = train(file)
            return metrics[-1]["time"] - metrics[0]["time"], peak

        theirs = partial(run_hugging_face, threads, 1, "lora", MEDIUM, folder / "steps.json")
        precision = precisions()[-1]
        contenders: dict[str, Callable[[], Timing]] = {"Grappe": ours}
        for batching in ("single", "packed"):
            contenders[f"PEFT, {precision}, {batching}"] = partial(theirs, precision, batching)
        contenders[f"PEFT, {precision}, single, compiled"] = partial(
            theirs, precision, "single", "--compile"
        )
        contenders["PEFT, fp32, single"] = partial(theirs, "fp32", "single")
        tokens = sum(len(row["input_ids"]) for rows in steps[1:] for row in rows)
        return race(contenders, tokens, rounds)


def dpo_table(threads: int, rounds: int) -> list[Row]:
    pairs = [
        {"prompt": chat[:1], "chosen": chat[1:2], "rejected": other[1:2]}
        for chat, other in islice(pairwise(chats(1_000_000)), PAIRS)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = {"model.from": SMALL, "train.batch": PAIRS_IN_A_STEP, "run.threads": threads}
        file = write_run(folder, settings, pairs)
        (folder / "pairs.json").write_text(json.dumps(pairs))

        def ours() -> Timing:
            metrics, events, peak = train(file)
            began = next(event["time"] for event in events if event["kind"] == "start")
            return metrics[-1]["time"] - began, peak

        theirs = partial(run_hugging_face, threads, 0, "dpo", SMALL, folder / "pairs.json")
        precision = precisions()[-1]
        contenders: dict[str, Callable[[], Timing]] = {"Grappe": ours}
        for batching in ("single", "padded"):
            contenders[f"TRL, {precision}, {batching}"] = partial(theirs, precision, batching)
        return race(contenders, int(measure_grappe("prepare", file).output.split()[1]), rounds)


def quality_table() -> list[Row]:
    """The README's fine-tuning run. Each group's first row is at full precision."""
    groups: list[Sequence[tuple[str, ...]]] = [
        [("optimizer.lr=1e-4", f"optimizer.moments={kind}") for kind in ("fp32", "bf16", "8bit")],
        *(
            [(f"model.from={model}", rate, f"lora.base={kind}") for kind in ("bf16", "nf4")]
            for model in (SMALL, MEDIUM)
            for rate in ("optimizer.lr=2e-4", "optimizer.lr=1e-3")
        ),
    ]
    rows = []
    for group in groups:
        losses: list[float] = []
        for settings in group:
            _, events, peak = train(ROOT / "examples/chat.toml", "data.eval=pirate", *settings)
            first, *_, last = (event["loss"] for event in events if event["kind"] == "eval")
            losses.append(last)
            rows.append(
                {
                    "settings": ", ".join(settings),
                    "held-out loss before": f"{first:.4f}",
                    "after": f"{last:.4f}",
                    "change": f"{last / losses[0] - 1:+.2%}",
                    "peak GB": f"{peak / 1e9:.2f}",
                }
            )
            print(f"  {rows[-1]}", file=sys.stderr, flush=True)
    return rows


def memory_row(name: str, settings: dict[str, Any], records: list[Any], limit: int = 0) -> Row:
    """`limit` is a `ulimit -d` in bytes, within which the planner must then stay."""
    with tempfile.TemporaryDirectory() as folder:
        file = write_run(Path(folder), {"run.dir": "run", "train.steps": 2, **settings}, records)
        command = ["time", "-f", "%M", str(GRAPPE), "train", str(file)]
        if limit:
            command = ["prlimit", f"--data={limit}", *command]
        result = subprocess.run(command, env=os.environ, capture_output=True, text=True, check=True)
        events = read_json_lines(Path(folder, "run/events.jsonl"))
        speed = read_json_lines(Path(folder, "run/metrics.jsonl"))[-1]["tokens_per_s"]
    start = next(event for event in events if event["kind"] == "start")
    measured = 1024 * int(result.stderr.split()[-1])
    return {
        "run": name,
        "layout": start["layout"],
        "planned GB": f"{start['peak_bytes'] / 1e9:.2f}",
        "measured GB": f"{measured / 1e9:.2f}",
        "error": f"{start['peak_bytes'] / measured - 1:+.1%}",
        "tokens/s": f"{speed:,.0f}",
    }


def memory_table() -> list[Row]:
    talks = [{"messages": chat} for chat in chats(50_000)]
    pairs = [
        {"prompt": a["messages"][:1], "chosen": a["messages"][1:2], "rejected": b["messages"][1:2]}
        for a, b in pairwise(talks)
    ]
    short = {"data.seq_len": 1024, "data.overlong": "skip"}
    small = short | {"model.from": SMALL, "train.batch": 2}
    large: dict[str, Any] = {f"model.config.{key}": value for key, value in LLAMA_3B.items()}
    large |= short | {"data.tokenizer": SMALL, "train.batch": 1, "lora.base": "nf4"}
    return [
        memory_row("135M, LoRA", small | {"lora.rank": 16}, talks),
        memory_row("135M, 8-bit moments", small | {"optimizer.moments": "8bit"}, talks),
        memory_row("135M, DPO", small | {"train.batch": 8}, pairs),
        memory_row("135M, distilled from 360M", small | {"distill.teacher": MEDIUM}, talks),
        memory_row("3B, QLoRA, within 4 GB", large, talks, limit=4 * 10**9),
    ]
