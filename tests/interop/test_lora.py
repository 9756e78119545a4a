"""Compares LoRA with PEFT, and NF4 with bitsandbytes."""

import json
import subprocess

import numpy as np
import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from peft import LoraConfig, PeftModel, get_peft_model
from reference import (
    GRANITE,
    GRAPPE,
    MIXED,
    assert_same_metrics,
    assert_same_weights,
    batch_of,
    grappe,
    learnable_ids,
    load_model,
    mean_loss,
    need_devices,
    random_model,
    train_with_grappe,
    train_with_torch,
    write_run_file,
)
from safetensors.torch import load_file
from tokenizers import Tokenizer, models

SETTINGS = {
    "model.from": "base",
    "data.train": ["ids.npy"],
    "data.seq_len": 37,
    "data.shuffle": False,
    "train.steps": 20,
    "train.batch": 5,
    "train.micro_batch": 2,
    "optimizer.lr": 3e-3,
    "optimizer.warmup_steps": 3,
}
IDS = learnable_ids(47 * 37 + 9)


def saved_adapter(folder, **options):
    """Wraps folder/base in a new adapter, and saves that as folder/start."""
    torch.manual_seed(1)
    config = LoraConfig(r=5, lora_alpha=7, task_type="CAUSAL_LM", **options)
    model = get_peft_model(load_model(folder / "base"), config)
    model.save_pretrained(folder / "start")
    return model


def assert_trains_as_peft(folder, model, settings, workers=1, ids=IDS):
    need_devices(workers)
    np.save(folder / "ids.npy", ids)
    start = {name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad}
    expected = train_with_torch(model, ids, settings)
    assert_same_metrics(train_with_grappe(folder, settings, workers), expected)

    grappe("export", folder / "run", folder / "adapter", "--adapter")
    base = load_model(folder / "base")
    base.resize_token_embeddings(model.config.vocab_size, mean_resizing=False)
    ours = PeftModel.from_pretrained(base, folder / "adapter")
    assert_same_weights(dict(ours.named_parameters()), dict(model.named_parameters()), start)

    # PEFT with our adapter, our merged model and our own programs all compute the same.
    tokens = batch_of(ids, 1, 3, 37)
    with torch.no_grad():
        logits = load_model(folder / "export")(tokens).logits
        torch.testing.assert_close(ours(tokens).logits, logits, rtol=0, atol=3e-5)
        loss = mean_loss(ours, tokens).item()
    options = ["--data", folder / "ids.npy", "--seq-len", 37, "--samples", 3, "--json"]
    result = grappe("eval", folder / "adapter", *options, "--precision", "fp32")
    assert json.loads(result)["loss"] == pytest.approx(loss, rel=2e-6)


@pytest.mark.parametrize(
    ("model_type", "changes", "options", "workers", "layout"),
    [
        ("llama", {"mlp_bias": True}, {"target_modules": "all-linear"}, 1, {}),
        ("granite", GRANITE, {"target_modules": ["q_proj", "v_proj"], "use_rslora": True}, 1, {}),
        ("qwen2", {}, {"target_modules": ["up_proj", "o_proj"], "layers_to_transform": [1]}, 3, {}),
        ("qwen3", {"head_dim": 8}, {"target_modules": "all-linear"}, 8, MIXED),
    ],
)
def test_twenty_steps_match_peft(tmp_path, model_type, changes, options, workers, layout):
    random_model(model_type, **changes).bfloat16().save_pretrained(tmp_path / "base")
    model = saved_adapter(tmp_path, **options)
    assert_trains_as_peft(tmp_path, model, SETTINGS | layout | {"lora.from": "start"}, workers)


@pytest.mark.parametrize(("tied", "workers", "layout"), [(False, 1, {}), (True, 8, MIXED)])
def test_the_rows_of_added_tokens_train_as_in_peft(tmp_path, tied, workers, layout):
    """Grappe's own first adapter is where PEFT starts."""
    random_model("llama", tie_word_embeddings=tied).save_pretrained(tmp_path / "base")
    words = Tokenizer(models.BPE({chr(0x4E00 + i): i for i in range(209)}, [], byte_fallback=True))
    words.save(str(tmp_path / "base/tokenizer.json"))
    words.add_special_tokens([f"<new{i}>" for i in range(5)])
    words.save(str(tmp_path / "words.json"))
    ids = learnable_ids(47 * 37 + 9, 214)
    np.save(tmp_path / "ids.npy", ids)
    settings = SETTINGS | {"lora.rank": 4, "data.tokenizer": "words.json"}
    untrained = settings | {"optimizer.lr": 0, "train.steps": 1, "run.dir": "first"}
    grappe("train", write_run_file(tmp_path, untrained))
    grappe("export", tmp_path / "first", tmp_path / "start", "--adapter")
    config = json.loads((tmp_path / "start/adapter_config.json").read_text())
    assert config["trainable_token_indices"]["embed_tokens"] == list(range(209, 214))
    assert config["lora_alpha"] == 8
    tensors = load_file(tmp_path / "start/adapter_model.safetensors")
    a = tensors["base_model.model.model.layers.0.mlp.down_proj.lora_A.weight"] * 77**0.5
    assert -1 <= a.min() < -0.9 and 0.9 < a.max() <= 1

    # The adapter brings its tokenizer along.
    again = SETTINGS | {"lora.from": "start", "train.steps": 1, "run.dir": "again"}
    grappe("train", write_run_file(tmp_path, again))
    assert "<new4>" in (tmp_path / "again/model/tokenizer.json").read_text()

    base = load_model(tmp_path / "base")
    base.resize_token_embeddings(214, mean_resizing=False)
    model = PeftModel.from_pretrained(base, tmp_path / "start", is_trainable=True)
    assert_trains_as_peft(tmp_path, model, settings | layout, workers, ids)


def test_nf4_weights_equal_those_of_bitsandbytes_and_train_as_in_peft(tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 256}
    random_model("llama", **sizes).bfloat16().save_pretrained(tmp_path / "base")
    model = saved_adapter(tmp_path, target_modules="all-linear")
    for name, weight in model.named_parameters():
        if "base_layer" in name:
            weight.data = dequantize_4bit(
                *quantize_4bit(weight.data, quant_type="nf4", blocksize=64)
            )
    np.save(tmp_path / "ids.npy", IDS)
    settings = SETTINGS | {"lora.from": "start", "lora.base": "nf4"}
    train_with_grappe(tmp_path, settings | {"optimizer.lr": 0, "train.steps": 1})
    ours = load_file(tmp_path / "export/model.safetensors")
    for name, weight in model.named_parameters():
        if "lora_" not in name:
            plain = name.removeprefix("base_model.model.").replace(".base_layer", "")
            assert torch.equal(ours[plain], weight), name

    need_devices(8)
    grappe("train", write_run_file(tmp_path, settings | MIXED | {"run.dir": "b"}), "--workers", 8)
    actual = [json.loads(line) for line in (tmp_path / "b/metrics.jsonl").read_text().splitlines()]
    assert_same_metrics(actual, train_with_torch(model, IDS, settings))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"rank_pattern": {"v_proj": 2}}, "rank_pattern"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"bias": "all"}, "bias"),
        ({"trainable_token_indices": [3, 9]}, "trainable_token_indices"),
        ({"target_modules": ["lm_head"]}, "lm_head"),
    ],
)
def test_options_that_grappe_lacks_are_refused_by_name(tmp_path, options, named):
    random_model("qwen2").save_pretrained(tmp_path / "base")
    saved_adapter(tmp_path, **{"target_modules": ["q_proj", "v_proj"]} | options)
    np.save(tmp_path / "ids.npy", IDS)
    command = [GRAPPE, "train", write_run_file(tmp_path, SETTINGS | {"lora.from": "start"})]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert named in result.stderr.replace(str(tmp_path), "")
