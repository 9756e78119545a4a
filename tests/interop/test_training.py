"""Compares losses, gradient norms and weights with those of PyTorch and transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from reference import (
    GRANITE,
    MIXED,
    assert_same_metrics,
    assert_same_weights,
    batch_of,
    column,
    grappe,
    learnable_ids,
    load_model,
    mean_loss,
    need_devices,
    random_model,
    train_with_grappe,
    train_with_torch,
)

SETTINGS = {
    "model.from": "base",
    "data.train": ["ids.npy"],
    "data.seq_len": 71,
    "data.shuffle": False,
    "train.steps": 20,
    "train.batch": 5,
    "train.micro_batch": 2,
    "optimizer.lr": 3e-3,
    "optimizer.warmup_steps": 3,
    "optimizer.clip_norm": 1.2,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 512,
}


def train_both(folder, settings, workers=1, replicas=1):
    need_devices(workers)
    ids = learnable_ids(47 * settings["data.seq_len"] + 9)
    np.save(folder / "ids.npy", ids)
    model = load_model(folder / "base")
    expected = train_with_torch(model, ids, settings, replicas)
    return train_with_grappe(folder, settings, workers), expected, model


def assert_same_training(folder, settings, workers=1, replicas=1):
    actual, expected, model = train_both(folder, settings, workers, replicas)
    assert_same_metrics(actual, expected)
    exported, start = (load_model(folder / name).state_dict() for name in ("export", "base"))
    assert_same_weights(exported, model.state_dict(), start)


@pytest.mark.parametrize(
    ("model_type", "changes", "dtype", "shard_size"),
    [
        ("llama", {"num_key_value_heads": 4}, torch.float32, "1GB"),
        ("llama", {"tie_word_embeddings": True, "pad_token_id": 3}, torch.bfloat16, "1GB"),
        ("llama", {"attention_bias": True, "mlp_bias": True}, torch.float16, "20KB"),
        ("llama", {"rope_parameters": LLAMA3, "num_key_value_heads": 1}, torch.float32, "1GB"),
        ("granite", GRANITE | {"tie_word_embeddings": True}, torch.bfloat16, "1GB"),
        ("granite", GRANITE | {"attention_bias": True, "mlp_bias": True}, torch.float32, "1GB"),
        ("mistral", {"sliding_window": None, "head_dim": 14}, torch.bfloat16, "20KB"),
        ("qwen2", {"tie_word_embeddings": True}, torch.float32, "1GB"),
        ("qwen3", {"head_dim": 18, "rms_norm_eps": 1e-3}, torch.float32, "1GB"),
        ("qwen3", {"head_dim": 64, "attention_bias": True}, torch.float32, "1GB"),
    ],
)
def test_twenty_steps_match(tmp_path, model_type, changes, dtype, shard_size):
    model = random_model(model_type, **changes).to(dtype)
    model.save_pretrained(tmp_path / "base", max_shard_size=shard_size)
    assert_same_training(tmp_path, SETTINGS)


@pytest.mark.parametrize(
    ("workers", "layout"),
    [(2, {"parallel.tensor": 2}), (2, {"parallel.pipeline": 2}), (3, {}), (8, MIXED)],
)
def test_exact_mode_on_several_workers_matches(tmp_path, workers, layout):
    random_model("qwen3", head_dim=8, tie_word_embeddings=True).save_pretrained(tmp_path / "base")
    assert_same_training(tmp_path, SETTINGS | layout | {"train.exact": True}, workers)


@pytest.mark.parametrize("workers", [1, 2])
def test_an_exact_bf16_run_resumes_to_the_same_bits(tmp_path, workers):
    need_devices(workers)
    random_model("qwen2", head_dim=64).save_pretrained(tmp_path / "base")
    np.save(tmp_path / "ids.npy", learnable_ids(5000))
    exact = SETTINGS | {"train.exact": True, "train.precision": "bf16", "checkpoint.every": 8}
    exact["data.seq_len"] = 521
    train_with_grappe(tmp_path, exact)
    unbroken = (tmp_path / "export/model.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "run/checkpoints/step-00000020")
    train_with_grappe(tmp_path, exact | {"parallel.recompute": "block"}, workers)
    assert (tmp_path / "export/model.safetensors").read_bytes() == unbroken


@pytest.mark.parametrize(("workers", "layout"), [(2, {}), (4, {"parallel.shard_group": 2})])
def test_diloco_matches(tmp_path, workers, layout):
    random_model("llama").save_pretrained(tmp_path / "base")
    diloco = {"parallel.sync_every": 50, "train.steps": 120, "train.batch": 6, "data.seq_len": 17}
    assert_same_training(tmp_path, SETTINGS | diloco | layout | {"optimizer.lr": 1e-3}, workers, 2)


@pytest.mark.parametrize(("workers", "layout"), [(1, {}), (8, MIXED)])
def test_bf16_follows_autocast(tmp_path, monkeypatch, workers, layout):
    monkeypatch.delenv(
        "ONEDNN_MAX_CPU_ISA"
    )  # uses the processor's bf16 instructions, if it has any
    random_model("qwen3", head_dim=16, tie_word_embeddings=True).save_pretrained(tmp_path / "base")
    bf16 = {"train.precision": "bf16", "train.steps": 200, "data.seq_len": 48, "optimizer.lr": 1e-3}
    actual, expected, _ = train_both(tmp_path, SETTINGS | bf16 | layout, workers)
    assert expected[-1]["loss"] < expected[0]["loss"] - 1.5
    np.testing.assert_allclose(column(actual, "loss"), column(expected, "loss"), rtol=0.01)


@pytest.mark.parametrize(
    "rope",
    [
        LLAMA3,
        {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0},
        {
            "rope_type": "yarn",
            "rope_theta": 1e6,
            "factor": 4.0,
            "original_max_position_embeddings": 2048,
        },
        {
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 8.0,
            "truncate": False,
            "beta_fast": 16,
            "mscale": 1.0,
            "mscale_all_dim": 0.5,
            "original_max_position_embeddings": 1024,
        },
    ],
)
def test_rope_scaling_matches_at_far_positions(tmp_path, rope):
    length = 8192
    sizes = {"num_attention_heads": 1, "num_key_value_heads": 1, "num_hidden_layers": 1}
    model = random_model(
        "llama",
        **sizes,
        head_dim=32,
        initializer_range=0.4,
        max_position_embeddings=length,
        rope_parameters=rope,
    )
    ids = learnable_ids(length + 1)
    np.save(tmp_path / "ids.npy", ids)
    with torch.no_grad():
        expected = mean_loss(model, batch_of(ids, 1, 1, length)).item()
    model.save_pretrained(tmp_path / "model")

    def loss_with(changes):
        config = model.config.to_dict() | changes
        (tmp_path / "model/config.json").write_text(json.dumps(config))
        options = ["--data", tmp_path / "ids.npy", "--seq-len", length, "--device", "cpu", "--json"]
        return json.loads(grappe("eval", tmp_path / "model", *options))["loss"]

    classic = {"rope_parameters": None, "rope_theta": rope["rope_theta"]}
    scaling = {key: value for key, value in rope.items() if key != "rope_theta"}
    assert loss_with({}) == pytest.approx(expected, rel=2e-6)
    assert loss_with(classic | {"rope_scaling": scaling}) == loss_with({})
    assert loss_with(classic) != pytest.approx(expected, rel=1e-4)


def test_greedy_generation_matches_after_a_prompt_in_several_pieces(tmp_path):
    model = random_model("qwen3", head_dim=10, initializer_range=0.3)
    model.save_pretrained(tmp_path)
    prompt = learnable_ids(600).tolist()
    expected = model.eval().generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)
    options = ["--prompt-ids", ",".join(map(str, prompt)), "--max-tokens", 20, "--device", "cpu"]
    assert (
        json.loads(grappe("generate", tmp_path, *options, "--json"))["ids"]
        == expected[0, 600:].tolist()
    )
