"""Tests the byte tokenizer in transformers, and a real model from the hub."""

import json
import random
import re

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from reference import (
    ROOT,
    TINY,
    batch_of,
    grappe,
    load_model,
    mean_loss,
    prepared_ids,
    train_with_grappe,
    train_with_torch,
    without_end,
)
from transformers import AutoTokenizer, PreTrainedTokenizerFast

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
ENGLISH = (ROOT / "build/fortunes/held_out.txt").read_text()
PIECES = [
    *" \t\n\r\x0b\x85\xa0\u180e\u2028\u3000\x00\x04",
    *["  ", "\n\n", "'s", "'LL", "don't", "3", "2024", "½", "٣٤", "é", "e\u0301", "\u212b", "ſ"],
    *["Straße", "Привет", "你好", "한국어", "\u1112\u1161", "नमस्ते", "👩‍👩‍👧", "🙂", "x+=1;", "..."],
    *["<|endoftext|>", "<|endoftext", "the", "The"],
]


def documents():
    draw = random.Random(0)
    mixed = ["".join(draw.choices(PIECES, k=draw.randint(0, 30))) for _ in range(2000)]
    # SmolLM2 has no token for \x04, so these too would end with the end token.
    mixed = [text for text in mixed if not re.search(r"\|>\s*\x04[\s\x04]*\Z", text)]
    return [*ENGLISH.split("\n\n"), *mixed]


def ids_of(folder, texts, settings):
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    return prepared_ids(folder, settings | {"data.train": "texts.jsonl"})


def joined(encode, texts, end_id):
    return [token for text in texts for token in [*encode(without_end(text)), end_id]]


def test_a_byte_models_export_has_a_tokenizer_that_transformers_loads(tmp_path):
    ids = ids_of(tmp_path, documents(), TINY)
    train_with_grappe(
        tmp_path, TINY | {"data.train": "texts.jsonl", "data.seq_len": 8, "train.steps": 1}
    )
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "export")
    assert ids == joined(tokenizer.encode, documents(), tokenizer.eos_token_id)
    assert tokenizer.decode(tokenizer.encode("Grüße 🙂 .")) == "Grüße 🙂 ."
    grappe("export", tmp_path / "run", tmp_path / "narrow", "--dtype", "bf16")
    wide = load_model(tmp_path / "export").state_dict()
    for name, tensor in load_model(tmp_path / "narrow").state_dict().items():
        assert torch.equal(tensor, wide[name].bfloat16().float())


def test_smollm2_by_its_hub_id(tmp_path):
    """Grappe goes first: on a new machine, transformers then reads what Grappe downloaded."""
    prompt = "The three primary colors are"
    generated = json.loads(
        grappe(
            "generate", SMOLLM2, "--prompt", prompt, "--max-tokens", 30, "--device", "cpu", "--json"
        )
    )
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    model = load_model(SMOLLM2)
    inputs = tokenizer(prompt, return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=30, do_sample=False)[0]
    assert generated["prompt_ids"] + generated["ids"] == expected.tolist()
    assert prompt + generated["text"] == tokenizer.decode(expected, skip_special_tokens=True)

    ids = ids_of(tmp_path, documents(), {"model.from": SMOLLM2})
    as_shipped = PreTrainedTokenizerFast(tokenizer_file=hf_hub_download(SMOLLM2, "tokenizer.json"))
    assert ids == joined(as_shipped.encode, documents(), model.config.eos_token_id)
    # Transformers 5's AutoTokenizer drops this file's Digits step, which shows where a number
    # follows a run of white space, and among digits beyond ASCII.
    plain = [t for t in documents() if not re.search(r"\s\s\d|[½٣]", t)]
    (tmp_path / "plain").mkdir()
    plain_ids = ids_of(tmp_path / "plain", plain, {"model.from": SMOLLM2})
    assert plain_ids == joined(tokenizer.encode, plain, model.config.eos_token_id)

    options = [
        "--data",
        tmp_path / "texts.jsonl",
        "--seq-len",
        200,
        "--samples",
        2,
        "--device",
        "cpu",
    ]
    with torch.no_grad():
        loss = mean_loss(model, batch_of(np.array(ids), 1, 2, 200)).item()
    assert json.loads(grappe("eval", SMOLLM2, *options, "--json"))["loss"] == pytest.approx(
        loss, rel=1e-5
    )

    settings = {
        "model.from": SMOLLM2,
        "data.train": "texts.jsonl",
        "data.seq_len": 64,
        "data.shuffle": False,
        "train.steps": 3,
        "train.batch": 2,
        "optimizer.lr": 1e-4,
    }
    actual = train_with_grappe(tmp_path, settings)
    for ours, theirs in zip(actual, train_with_torch(model, np.array(ids), settings), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=1e-3)
    with torch.no_grad():
        held_out = batch_of(np.array(ids), 9, 2, 64)
        exported_loss = mean_loss(load_model(tmp_path / "export"), held_out).item()
        assert exported_loss == pytest.approx(mean_loss(model, held_out).item(), rel=1e-4)
    assert AutoTokenizer.from_pretrained(tmp_path / "export")(prompt) == tokenizer(prompt)
