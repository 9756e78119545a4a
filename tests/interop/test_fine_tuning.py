"""Compares training on packed records with PyTorch, which runs each record separately."""

import json

import numpy as np
import pytest
import torch
from reference import (
    DEVICE,
    MIXED,
    Replica,
    assert_same_weights,
    grappe,
    learnable_ids,
    load_model,
    need_devices,
    prepared_ids,
    random_model,
    train_with_grappe,
    write_run_file,
)
from safetensors.torch import load_file
from tokenizer_styles import trained_tokenizer
from transformers import AutoTokenizer

SETTINGS = {
    "model.from": "base",
    "data.train": "records.jsonl",
    "data.seq_len": 131,
    "train.steps": 4,
    "train.micro_batch": 2,
    "optimizer.lr": 3e-3,
}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def unpacked_loss(model, records):
    total, count = 0, 0
    for record in records:
        ids = torch.tensor([record["input_ids"]], device=model.device)
        labels = torch.tensor([record["labels"]], device=model.device)
        targets = (labels[:, 1:] != -100).sum()
        if targets:
            total += targets * model(ids, labels=labels).loss
            count += targets
    return total / count


def assert_trains_as_unpacked(folder, settings, records, workers=1):
    """Each step takes all samples, so that their packing does not matter."""
    need_devices(workers)
    samples = int(grappe("prepare", write_run_file(folder, settings)).split()[3])
    assert samples < len(records) / 2
    actual = train_with_grappe(folder, settings | {"train.batch": samples}, workers)
    replica = Replica(load_model(folder / "base"), settings)
    for step, ours in enumerate(actual, 1):
        loss, norm = replica.descend(step, unpacked_loss(replica.model, records))
        assert ours["loss"] == pytest.approx(loss, rel=1e-4)
        assert ours["grad_norm"] == pytest.approx(norm, rel=1e-3)
    exported, start = (load_model(folder / name).state_dict() for name in ("export", "base"))
    assert_same_weights(exported, replica.model.state_dict(), start)
    return samples


def labelled_records():
    random = np.random.default_rng(1)
    records = []
    for ids in np.split(learnable_ids(900), np.cumsum(random.integers(2, 70, size=24)))[:-1]:
        labels = np.where(random.random(len(ids)) < 0.6, ids, -100)
        records.append({"input_ids": ids.tolist(), "labels": labels.tolist()})
    return [record for record in records if record["input_ids"]]


@pytest.mark.parametrize(
    ("workers", "layout"),
    [(1, {}), (3, {"train.exact": True, "parallel.pipeline": 1}), (8, MIXED)],
)
def test_packed_records_match(tmp_path, workers, layout):
    random_model("qwen3", head_dim=12, pad_token_id=3).save_pretrained(tmp_path / "base")
    write_lines(tmp_path / "records.jsonl", labelled_records())
    assert_trains_as_unpacked(tmp_path, SETTINGS | layout, labelled_records(), workers)


@pytest.mark.parametrize(
    ("family", "changes", "exact", "steps"),
    [
        ("qwen3", {"head_dim": 64}, False, 8),
        ("qwen3", {"head_dim": 64}, True, 8),
        # Its gradient is so sensitive that any two roundings part after a few updates.
        ("qwen3_5_text", {"linear_key_head_dim": 16, "linear_value_head_dim": 24}, False, 2),
    ],
)
def test_packed_records_in_bf16_follow_autocast(tmp_path, family, changes, exact, steps):
    """On a GPU, only bf16 uses tensor cores for attention and for the delta rule."""
    random_model(family, **changes).save_pretrained(tmp_path / "base")
    write_lines(tmp_path / "records.jsonl", labelled_records())
    settings = SETTINGS | {"train.precision": "bf16", "train.exact": exact, "train.steps": steps}
    samples = int(grappe("prepare", write_run_file(tmp_path, settings)).split()[3])
    actual = train_with_grappe(tmp_path, settings | {"train.batch": samples})
    assert "slow_path" not in (tmp_path / "run/events.jsonl").read_text()
    replica = Replica(load_model(tmp_path / "base").to(DEVICE), settings)
    for step, ours in enumerate(actual, 1):
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = unpacked_loss(replica.model, labelled_records())
        expected_loss, norm = replica.descend(step, loss)
        assert ours["loss"] == pytest.approx(expected_loss, rel=0.003)
        assert ours["grad_norm"] == pytest.approx(norm, rel=0.03)


def test_the_packed_gradient_matches_tensor_by_tensor(tmp_path):
    """With a huge eps and one step, AdamW's update is the gradient."""
    random_model("llama").save_pretrained(tmp_path / "base")
    write_lines(tmp_path / "records.jsonl", labelled_records())
    samples = int(grappe("prepare", write_run_file(tmp_path, SETTINGS)).split()[3])
    plain = {"optimizer.lr": 1e6, "optimizer.eps": 1e6, "optimizer.weight_decay": 0}
    once = {"optimizer.clip_norm": 0, "train.steps": 1, "train.batch": samples}
    train_with_grappe(tmp_path, SETTINGS | plain | once)
    model = load_model(tmp_path / "base")
    unpacked_loss(model, labelled_records()).backward()
    after = load_file(tmp_path / "export/model.safetensors")
    for name, weight in model.named_parameters():
        assert (weight - after[name] - weight.grad).norm() < 1e-4 * weight.grad.norm(), name


def test_prompts_and_completions_match_with_one_begin_token(tmp_path):
    tokenizer = trained_tokenizer("mistral")
    random_model("llama", vocab_size=4000, eos_token_id=2).save_pretrained(tmp_path / "base")
    tokenizer.save(str(tmp_path / "base/tokenizer.json"))
    pairs = [(f"Question {i * i}: what is it?", " It is" + " so" * i) for i in range(12)]
    records = []
    for prompt, completion in pairs:
        ids = [*tokenizer.encode(prompt + completion).ids, 2]
        masked = len(tokenizer.encode(prompt))
        records.append({"input_ids": ids, "labels": [-100] * masked + ids[masked:]})
    lines = [{"prompt": p, "completion": c} for p, c in pairs]
    write_lines(tmp_path / "records.jsonl", lines)
    assert_trains_as_unpacked(tmp_path, SETTINGS, records)
    write_lines(tmp_path / "spelled.jsonl", [{"prompt": "<s>a", "completion": " b</s>"}])
    spelled = prepared_ids(tmp_path, SETTINGS | {"data.train": "spelled.jsonl"})
    assert spelled == tokenizer.encode("<s>a b</s>", add_special_tokens=False).ids


def test_isolated_pretraining_matches_the_documents_alone(tmp_path):
    random_model("llama", eos_token_id=5).save_pretrained(tmp_path / "base")
    ids = learnable_ids(3 * 131 + 1)
    ids[::23] = 5
    np.save(tmp_path / "ids.npy", ids)
    records = []
    for start in range(0, 3 * 131, 131):
        sample = ids[start : start + 132]
        parts = np.split(sample, np.flatnonzero(sample[:-1] == 5) + 1)
        records += [{"input_ids": part.tolist(), "labels": part.tolist()} for part in parts]
    settings = SETTINGS | {"data.train": "ids.npy", "data.isolate": True}
    assert_trains_as_unpacked(tmp_path, settings, records, 2)


def test_conversations_match_with_the_models_own_template(tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(model)
    random_model("llama", vocab_size=len(tokenizer)).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    chats, records = [], []
    for count in range(6):
        turns = ["Hello", "Hi there" + "!" * count, "Two and two?", "Four."]
        chat = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
        ids = tokenizer.apply_chat_template(chat, return_dict=False)
        labels = [-100] * len(ids)
        for i in (1, 3):
            asked = tokenizer.apply_chat_template(chat[:i], add_generation_prompt=True).input_ids
            end = ids.index(tokenizer.eos_token_id, len(asked)) + 1
            labels[len(asked) : end] = ids[len(asked) : end]
        chats.append({"messages": chat})
        records.append({"input_ids": ids, "labels": labels})
    write_lines(tmp_path / "records.jsonl", chats)
    assert_trains_as_unpacked(tmp_path, SETTINGS | {"data.seq_len": 200}, records, 2)
