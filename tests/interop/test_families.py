"""Tests the families with windows, layers without RoPE or linear attention against transformers."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from peft import PeftModel
from reference import (
    GRAPPE,
    LAYERED,
    MIXED,
    batch_of,
    grappe,
    learnable_ids,
    load_model,
    mean_loss,
    odd_sizes,
    perturbed,
    random_model,
    train_with_grappe,
    write_run_file,
)
from safetensors.torch import load_file, save_file
from test_fine_tuning import assert_trains_as_unpacked, labelled_records, write_lines
from test_lora import assert_trains_as_peft, saved_adapter
from test_training import SETTINGS as TRAINING
from test_training import assert_same_training
from transformers import AutoConfig, AutoModelForImageTextToText

SETTINGS = TRAINING | {"optimizer.lr": 1e-3}
IDS = learnable_ids(47 * 71 + 9)
LONGROPE = {
    "rope_parameters": {
        "rope_type": "longrope",
        "short_factor": [1.0, 1.2, 1.5],
        "long_factor": [1.1, 3.0, 7.0],
    },
    "max_position_embeddings": 512,
}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "rope_theta": 1e5, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
OLMO_ROPES = {
    "full_attention": {
        "rope_type": "yarn",
        "rope_theta": 1e3,
        "factor": 8.0,
        "original_max_position_embeddings": 256,
    },
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e3},
}


def settings_for(family, settings=SETTINGS):
    return settings | ({"moe.balance": "none"} if "moe" in family else {})


@pytest.mark.parametrize(
    ("family", "changes", "workers"),
    [
        *((family, {}, 1) for family in LAYERED),
        ("smollm3", {"use_sliding_window": True, "sliding_window": 11}, 1),
        ("olmo3", {"rope_parameters": OLMO_ROPES, "attention_bias": True}, 1),
        ("phi3", LONGROPE | {"original_max_position_embeddings": 71}, 1),
        ("phi3", LONGROPE | {"original_max_position_embeddings": 70}, 8),
        ("gemma3_text", {"rope_parameters": GEMMA_ROPES}, 8),
        ("qwen3_5_text", {"linear_conv_kernel_dim": 3, "attention_bias": True}, 8),
    ],
)
def test_twenty_steps_match(tmp_path, family, changes, workers):
    random_model(family, **changes).save_pretrained(tmp_path / "base")
    layout = MIXED | {"train.exact": True} if workers > 1 else {}
    assert_same_training(tmp_path, settings_for(family) | layout, workers)
    with torch.no_grad():  # the export's config means what the base's did
        base, exported = (load_model(tmp_path / name) for name in ("base", "export"))
        exported.load_state_dict(base.state_dict())
        tokens = batch_of(IDS, 1, 1, 71)
        assert mean_loss(exported, tokens) == mean_loss(base, tokens)


@pytest.mark.parametrize("family", LAYERED)
def test_packed_records_match_the_records_alone(tmp_path, family):
    random_model(family).save_pretrained(tmp_path / "base")
    records = labelled_records()[:12]
    write_lines(tmp_path / "records.jsonl", records)
    settings = {"model.from": "base", "data.train": "records.jsonl", "data.seq_len": 201}
    settings |= {"train.steps": 3, "optimizer.lr": 1e-3}
    assert_trains_as_unpacked(tmp_path, settings_for(family, settings), records)


@pytest.mark.parametrize(
    ("family", "workers"), [("phi3", 2), ("gemma3_text", 1), ("olmo3", 1), ("qwen3_5_text", 2)]
)
def test_lora_matches_peft(tmp_path, family, workers):
    random_model(family).bfloat16().save_pretrained(tmp_path / "base")
    model = saved_adapter(tmp_path, target_modules="all-linear")
    settings = SETTINGS | {"data.seq_len": 37, "lora.from": "start", "parallel.tensor": workers}
    assert_trains_as_peft(tmp_path, model, settings, workers)


@pytest.mark.parametrize("family", LAYERED)
def test_greedy_text_matches_beyond_the_window_after_a_padded_prefill(tmp_path, family):
    model = random_model(family, initializer_range=0.2).eval()
    model.save_pretrained(tmp_path / "base")
    prompt = IDS[:302].tolist()
    with torch.no_grad():
        ids = torch.tensor([prompt])
        for _ in range(25):
            ids = torch.cat([ids, model(ids, use_cache=False).logits[:, -1:].argmax(-1)], 1)
    options = ["--prompt-ids", ",".join(map(str, prompt)), "--max-tokens", 25, "--json"]
    for layout in (["--device", "cpu"], ["--device", "cpu", "--tensor", 2, "--pipeline", 2]):
        actual = json.loads(grappe("generate", tmp_path / "base", *options, *layout))["ids"]
        assert len(actual) > 5
        assert actual == ids[0, 302:].tolist()[: len(actual)]


def test_a_hybrid_refuses_context_parallelism_by_name(tmp_path):
    random_model("qwen3_5_text").save_pretrained(tmp_path / "base")
    np.save(tmp_path / "ids.npy", IDS)
    file = write_run_file(tmp_path, SETTINGS | {"parallel.context": 2, "run.device": "cpu"})
    result = subprocess.run(
        [GRAPPE, "train", file, "--workers", "2"], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "context = 2 cannot divide the sequences of a model with linear" in result.stderr


SIGLIP = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 2,
    "out_hidden_size": 40,
}
WRAPPERS = {
    "gemma3": (
        "gemma3_text",
        SIGLIP | {"image_size": 28, "patch_size": 14},
        "language_model.model.",
    ),
    "mistral3": ("mistral", SIGLIP | {"head_dim": 4}, "language_model.model."),
    "qwen3_5": ("qwen3_5_text", QWEN_VISION, "model.language_model."),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN_VISION, "model.language_model."),
}


def load_wrapper(folder):
    model, report = AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def save_wrapper(folder, wrapper):
    family, vision, _ = WRAPPERS[wrapper]
    torch.manual_seed(0)
    text = odd_sizes(family) | {"model_type": family}
    config = AutoConfig.for_model(wrapper, text_config=text, vision_config=dict(vision))
    perturbed(AutoModelForImageTextToText.from_config(config)).bfloat16().save_pretrained(
        folder / "base"
    )
    (folder / "base/preprocessor_config.json").write_text('{"do_resize": true}')
    np.save(folder / "ids.npy", IDS)


def loss_of(folder):
    options = ["--seq-len", 71, "--samples", 3, "--device", "cpu", "--json"]
    return json.loads(grappe("eval", folder, "--data", folder.parent / "ids.npy", *options))["loss"]


def loss_in_torch(model):
    with torch.no_grad():
        return pytest.approx(mean_loss(model, batch_of(IDS, 1, 3, 71)).item(), rel=1e-5)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_multimodal_model_keeps_all_but_its_text_model(tmp_path, wrapper):
    save_wrapper(tmp_path, wrapper)
    stored = load_file(tmp_path / "base/model.safetensors")
    if wrapper == "qwen3_5":
        stored["mtp.fc.weight"] = torch.randn(3, 5)
        save_file(stored, tmp_path / "base/model.safetensors", {"format": "pt"})
    assert loss_of(tmp_path / "base") == loss_in_torch(load_wrapper(tmp_path / "base"))
    grappe("train", write_run_file(tmp_path, settings_for(wrapper) | {"train.steps": 4}))
    shutil.rmtree(tmp_path / "base")
    grappe("export", tmp_path / "run", tmp_path / "export")

    assert loss_of(tmp_path / "run") == loss_in_torch(load_wrapper(tmp_path / "export"))
    assert loss_of(tmp_path / "export") == loss_in_torch(
        load_model(tmp_path / "export") if "qwen" in wrapper else load_wrapper(tmp_path / "export")
    )
    assert (tmp_path / "export/preprocessor_config.json").read_text() == '{"do_resize": true}'
    exported = load_file(tmp_path / "export/model.safetensors")
    others = [name for name in stored if "language_model" not in name and "lm_head" not in name]
    assert len(others) > 5
    for name in others:
        assert exported[name].dtype == stored[name].dtype
        assert torch.equal(exported[name], stored[name])
    assert WRAPPERS[wrapper][2] + "norm.weight" in exported.keys() & stored.keys()


@pytest.mark.parametrize("wrapper", ["gemma3", "qwen3_5_moe"])
def test_peft_loads_an_adapter_into_the_multimodal_model(tmp_path, wrapper):
    save_wrapper(tmp_path, wrapper)
    lora = {"lora.rank": 2, "train.steps": 4, "optimizer.lr": 0.02}
    train_with_grappe(tmp_path, settings_for(wrapper) | lora)
    grappe("export", tmp_path / "run", tmp_path / "adapter", "--adapter")
    adapted = PeftModel.from_pretrained(load_wrapper(tmp_path / "base"), tmp_path / "adapter")
    assert loss_of(tmp_path / "adapter") == loss_in_torch(adapted)
    assert loss_of(tmp_path / "run") == loss_in_torch(load_wrapper(tmp_path / "export"))
    assert loss_of(tmp_path / "run") != loss_of(tmp_path / "base")


def test_smollm3s_published_config_tokenizer_and_tensor_names(tmp_path):
    """Only its small files are fetched. The weights are random, and far narrower."""
    (tmp_path / "base").mkdir()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(hf_hub_download("HuggingFaceTB/SmolLM3-3B", name), tmp_path / "base")
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Ahoy"}]
    write_lines(tmp_path / "a.jsonl", [{"messages": messages}] * 2)
    settings = {"model.from": "base", "model.init": "random", "data.train": "a.jsonl"}
    settings |= {"model.config.hidden_size": 32, "model.config.intermediate_size": 8}
    train_with_grappe(tmp_path, settings | {"train.steps": 1, "train.batch": 1})
    with open(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "model.safetensors.index.json")) as file:
        published = json.load(file)["weight_map"]
    assert load_file(tmp_path / "export/model.safetensors").keys() == published.keys()
    grappe("export", tmp_path / "run", tmp_path / "model.gguf")
