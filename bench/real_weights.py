"""Compares Grappe with transformers on a published model's weights."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from contenders import ROOT, measure_grappe
from transformers import AutoModelForCausalLM, AutoTokenizer


def loss_and_greedy_text(name: str) -> dict[str, str]:
    """Both in fp32: the loss on 1,024 tokens of text, and up to 60 greedy tokens."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    text = (ROOT / "build/fortunes/held_out.txt").read_text()
    ids = torch.tensor(tokenizer.encode(text[:10_000])[:1025])
    prompt = "The three primary colors are"
    with torch.no_grad():
        logits = model(ids[:-1].view(2, 512)).logits
        their_loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[1:]).item()
        inputs = tokenizer(prompt, return_tensors="pt")
        their_ids = model.generate(**inputs, max_new_tokens=60, do_sample=False, use_cache=True)[
            0
        ].tolist()
    del model

    def result(*command: object) -> dict[str, Any]:
        return dict(json.loads(measure_grappe(*command, "--json", "--precision", "fp32").output))

    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "ids.npy"), ids.numpy().astype(np.int32))
        loss = result("eval", name, "--data", Path(folder, "ids.npy"), "--seq-len", 512)["loss"]
    generated = result("generate", name, "--prompt", prompt, "--max-tokens", 60)
    our_ids = [*generated["prompt_ids"], *generated["ids"]]
    return {
        "loss": f"{loss:.6f}",
        "transformers' loss": f"{their_loss:.6f}",
        "greedy tokens": str(len(generated["ids"])),
        "the same as transformers'": "yes" if our_ids == their_ids else "no",
    }
