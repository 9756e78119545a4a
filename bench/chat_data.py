"""Measures how fast conversations are prepared, and how well the defaults fine-tune on them."""

import json
import random
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from contenders import ROOT, measure_grappe
from mixed_text import documents
from preparation import RUN, prepare
from transformers import PreTrainedTokenizerFast

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Chat = list[dict[str, str]]


def chats(size: int) -> Iterator[Chat]:
    """One to four exchanges each, of 40 to 600 characters a turn."""
    dice = random.Random(0)
    chat: Chat = []
    for text in documents(size):
        while text := text.strip():
            length = dice.randint(40, 600)
            turn, text = text[:length].strip(), text[length:]
            chat.append({"role": ("user", "assistant")[len(chat) % 2], "content": turn})
            if len(chat) % 2 == 0 and (len(chat) == 8 or dice.random() < 0.4):
                yield chat
                chat = []


def render_in_batches(
    tokenizer: PreTrainedTokenizerFast, all_chats: list[Chat]
) -> tuple[float, int]:
    """Renders conversations from memory, without the loss masks, which would slow it further."""
    tokens = 0
    start = time.perf_counter()
    for first in range(0, len(all_chats), 1000):
        batch = tokenizer.apply_chat_template(all_chats[first : first + 1000], return_dict=False)
        tokens += sum(map(len, batch))
    return time.perf_counter() - start, tokens


def speed_row(template: Path | None, megabytes: int, rounds: int) -> dict[str, str]:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    if template:
        tokenizer.chat_template = template.read_text()
        tokenizer.add_tokens(re.findall(r"<\|\w+\|>", template.read_text()), special_tokens=True)
    all_chats = list(chats(megabytes * 1_000_000))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer.save_pretrained(folder / "words")
        (folder / "run.toml").write_text(RUN.replace("words.json", "words"))
        with (folder / "corpus.jsonl").open("w") as corpus:
            corpus.writelines(json.dumps({"messages": chat}) + "\n" for chat in all_chats)
        runs = [(prepare(folder), render_in_batches(tokenizer, all_chats)) for _ in range(rounds)]
    assert all(ours[2] == theirs[1] for ours, theirs in runs), runs
    ours_s = median(ours[0] for ours, _ in runs)
    theirs_s = median(theirs[0] for _, theirs in runs)
    return {
        "template": template.stem if template else "SmolLM2",
        "text MB": str(megabytes),
        "Grappe s": f"{ours_s:.2f}",
        "transformers s": f"{theirs_s:.2f}",
        "ratio": f"{theirs_s / ours_s:.1f}",
        "Grappe's peak MB": f"{max(ours[1] for ours, _ in runs):.0f}",
    }


def speed_table(templates: Path, rounds: int) -> list[dict[str, str]]:
    cases = [
        (None, 10),
        (None, 50),
        (templates / "qwen3.jinja", 10),
        (templates / "gptoss.jinja", 10),
    ]
    return [speed_row(template, megabytes, rounds) for template, megabytes in cases]


def quality_table() -> list[dict[str, str]]:
    def row(name: str, model: str | Path, seconds: str) -> dict[str, str]:
        def result(data: Path, *options: str) -> dict[str, float]:
            usage = measure_grappe("eval", model, "--json", "--data", data, *options)
            return dict(json.loads(usage.output))

        held_out = result(ROOT / "examples/pirate", "--seq-len", "256")
        general = result(ROOT / "build/fortunes/held_out.txt", "--seq-len", "512")
        return {
            "model": name,
            "training s": seconds,
            "held-out loss": f"{held_out['loss']:.3f}",
            "perplexity on general text": f"{general['perplexity']:.2f}",
        }

    rows = [row("pretrained", MODEL, "")]
    for rate in ("auto", "1e-4", "3e-4"):
        with tempfile.TemporaryDirectory() as run:
            settings = ("--set", f"run.dir={run}", "--set", f"optimizer.lr={rate}")
            usage = measure_grappe("train", ROOT / "examples/chat.toml", *settings)
            rows.append(row(f"lr {rate}", Path(run), f"{usage.seconds:.0f}"))
    return rows
