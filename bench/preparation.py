"""Compares the speed of `grappe prepare` with the batch encoder of Hugging Face's tokenizers."""

import json
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from contenders import measure_grappe
from huggingface_hub import hf_hub_download
from mixed_text import documents
from tokenizers import Tokenizer

MODELS = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"]
RUN = """
data = {train = "corpus.jsonl", tokenizer = "words.json"}
[model.config]
hidden_size = 8
intermediate_size = 8
num_hidden_layers = 1
num_attention_heads = 1
"""


def prepare(folder: Path) -> tuple[float, float, int]:
    """Prepares from an empty cache. Returns seconds, peak megabytes and tokens."""
    shutil.rmtree(folder / "cache", ignore_errors=True)
    usage = measure_grappe("prepare", folder / "run.toml", GRAPPE_CACHE=str(folder / "cache"))
    return usage.seconds, usage.peak_bytes / 1e6, int(usage.output.split()[1])


def encode_in_batches(tokenizer_file: str, texts: list[str]) -> tuple[float, int]:
    """Only the encoding is timed: of texts in memory, by the call that skips offsets."""
    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokens = len(texts)  # Grappe appends an end token to each text
    start = time.perf_counter()
    for first in range(0, len(texts), 1000):
        tokens += sum(map(len, tokenizer.encode_batch_fast(texts[first : first + 1000])))
    return time.perf_counter() - start, tokens


def row(model: str, megabytes: int, rounds: int) -> dict[str, str]:
    tokenizer_file = hf_hub_download(model, "tokenizer.json")
    # Grappe gives a text that ends in an end token no second one, so the counts would differ.
    texts = [text for text in documents(megabytes * 1_000_000) if "<|endoftext|>" not in text[-64:]]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "run.toml").write_text(RUN)
        shutil.copy(tokenizer_file, folder / "words.json")
        with (folder / "corpus.jsonl").open("w") as corpus:
            corpus.writelines(json.dumps({"text": t}, ensure_ascii=False) + "\n" for t in texts)
        runs = [(prepare(folder), encode_in_batches(tokenizer_file, texts)) for _ in range(rounds)]
    assert all(ours[2] == theirs[1] for ours, theirs in runs), runs
    ours_s = median(ours[0] for ours, _ in runs)
    theirs_s = median(theirs[0] for _, theirs in runs)
    return {
        "tokenizer": model.split("/")[1],
        "text MB": str(megabytes),
        "Grappe s": f"{ours_s:.2f}",
        "tokenizers s": f"{theirs_s:.2f}",
        "ratio": f"{theirs_s / ours_s:.1f}",
        "Grappe's peak MB": f"{max(ours[1] for ours, _ in runs):.0f}",
    }


def table(rounds: int) -> list[dict[str, str]]:
    return [row(model, megabytes, rounds) for model in MODELS for megabytes in (30, 300)]
