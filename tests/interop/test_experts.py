"""Compares the sparse families with transformers and PEFT: training, balancing, files and text."""

import json

import numpy as np
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from reference import (
    ROOT,
    SPARSE,
    Replica,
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
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

LENGTH = 47
SETTINGS = {
    "model.from": "base",
    "data.train": ["ids.npy"],
    "data.seq_len": LENGTH,
    "data.shuffle": False,
    "train.steps": 20,
    "train.batch": 5,
    "train.micro_batch": 2,
    "optimizer.lr": 2e-3,
    "optimizer.warmup_steps": 3,
    "moe.balance": "none",
}
IDS = learnable_ids(47 * LENGTH + 9)
DEEPSEEK_YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 40.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 64,
}
ALL_KINDS = {
    "parallel.tensor": 2,
    "parallel.context": 2,
    "parallel.expert": 2,
    "parallel.pipeline": 2,
}


def save(folder, model, **options):
    model.save_pretrained(folder / "base", **options)
    np.save(folder / "ids.npy", IDS)
    return model


def assert_same_export(folder, model):
    exported, start = (load_model(folder / name).state_dict() for name in ("export", "base"))
    for name in [name for name in start if torch.equal(start[name], model.state_dict()[name])]:
        assert torch.equal(exported[name], start.pop(name)), name
    assert_same_weights(exported, model.state_dict(), start)


def loss_by_grappe(folder, model):
    options = ["--seq-len", LENGTH, "--samples", 3, "--device", "cpu", "--precision", "fp32"]
    output = grappe("eval", folder / model, "--data", folder / "ids.npy", *options, "--json")
    return json.loads(output)["loss"]


def loss_by_torch(model):
    with torch.no_grad():
        return pytest.approx(mean_loss(model, batch_of(IDS, 1, 3, LENGTH)).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("family", "changes", "workers"),
    [
        *((family, {}, 1) for family in SPARSE),
        ("qwen3_moe", {"norm_topk_prob": True, "mlp_only_layers": [0], "head_dim": 18}, 1),
        ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False, "v_head_dim": 17}, 1),
        ("deepseek_v3", {"rope_parameters": DEEPSEEK_YARN, "attention_bias": True}, 8),
        ("gpt_oss", {"layer_types": ["full_attention", "sliding_attention"]}, 8),
    ],
)
def test_twenty_steps_match(tmp_path, family, changes, workers):
    need_devices(workers)
    model = random_model(family, **changes)
    for name, tensor in model.state_dict().items():
        if name.endswith("gate_up_proj_bias"):
            tensor[:, :4] = torch.tensor([12.0, 1.0, 1.0, -12.0])  # so that gpt-oss clamps them
    save(tmp_path, model)
    expected = train_with_torch(model, IDS, SETTINGS)
    actual = train_with_grappe(tmp_path, SETTINGS | (ALL_KINDS if workers > 1 else {}), workers)
    assert_same_metrics(actual, expected)
    assert_same_export(tmp_path, model)
    published, exported = (
        load_file(tmp_path / name / "model.safetensors") for name in ("base", "export")
    )
    assert published.keys() == exported.keys()


@pytest.mark.parametrize(
    ("family", "balance", "workers"),
    [("mixtral", "loss", 1), ("glm4_moe", "bias", 1), ("glm4_moe", "bias", 8)],
)
def test_balancing_matches(tmp_path, family, balance, workers):
    """The loss is Switch Transformer's, for each sequence and layer. The bias is DeepSeek V3's."""
    need_devices(workers)
    model = save(tmp_path, random_model(family))
    settings = SETTINGS | {"moe.balance": balance, "moe.balance_weight": 0.3}
    routers = [module for name, module in model.named_modules() if name.endswith("mlp.gate")]
    routed = []
    for router in routers:
        router.register_forward_hook(lambda _module, _inputs, outputs: routed.append(outputs))
    trainer = Replica(model, settings)
    expected = []
    for step in range(1, 21):
        routed.clear()
        loss = mean_loss(model, batch_of(IDS, step, 5, LENGTH))
        logits = torch.stack([outputs[0] for outputs in routed]).unflatten(1, (5, LENGTH))
        experts = logits.shape[-1]
        choices = torch.stack([outputs[2] for outputs in routed]).unflatten(1, (5, LENGTH))
        counts = torch.nn.functional.one_hot(choices, experts).sum((2, 3)).float()
        scores = logits.sigmoid() if balance == "bias" else logits.softmax(-1)
        shares = (scores / scores.sum(-1, keepdim=True)).mean(2)
        imbalance = experts * (counts / LENGTH * shares).sum(-1).mean()
        norm = trainer.descend(step, loss + 0.3 * imbalance)[1]
        loads = counts.sum(1)
        if balance == "bias":
            for router, load in zip(routers, loads, strict=True):
                router.e_score_correction_bias += 1e-3 * (load.sum() - experts * load).sign()
        most = (loads.max() / loads.mean()).item()
        expected.append(
            {
                "loss": loss.item(),
                "grad_norm": norm,
                "balance_loss": imbalance.item(),
                "expert_load_max": most,
            }
        )

    actual = train_with_grappe(tmp_path, settings | (ALL_KINDS if workers > 1 else {}), workers)
    assert_same_metrics(actual, expected)
    for key in ("balance_loss", "expert_load_max"):
        np.testing.assert_allclose(column(actual, key), column(expected, key), rtol=1e-4)
    assert_same_export(tmp_path, model)


@pytest.mark.parametrize("family", SPARSE)
def test_greedy_text_matches_from_stacked_experts(tmp_path, family):
    model = save(tmp_path, random_model(family, initializer_range=0.3), save_original_format=False)
    assert any(
        name.endswith("gate_up_proj") for name in load_file(tmp_path / "base/model.safetensors")
    )
    prompt = IDS[:30].tolist()
    expected = model.eval().generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
    options = ["--prompt-ids", ",".join(map(str, prompt)), "--max-tokens", 12, "--device", "cpu"]
    actual = json.loads(
        grappe("generate", tmp_path / "base", *options, "--precision", "fp32", "--json")
    )
    assert actual["ids"] == expected[0, 30:].tolist()


def quantize(folder, tensors, quantization, **more):
    save_file(tensors, folder / "base/model.safetensors", {"format": "pt"})
    config = json.loads((folder / "base/config.json").read_text())
    (folder / "base/config.json").write_text(
        json.dumps(config | {"quantization_config": quantization} | more)
    )


def test_deepseek_loads_as_published_in_fp8(tmp_path):
    model = save(tmp_path, random_model("deepseek_v3"))
    tensors = load_file(tmp_path / "base/model.safetensors")
    values = dict(tensors)
    for name in [name for name in tensors if "proj" in name]:
        rows, columns = tensors[name].shape
        scales = 4e-4 + 1e-3 * torch.rand(-(-rows // 8), -(-columns // 16))
        spread = scales.repeat_interleave(8, 0).repeat_interleave(16, 1)[:rows, :columns]
        tensors[name] = (tensors[name] / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        tensors[name + "_scale_inv"] = scales
        values[name] = tensors[name].float() * spread
    save_file(values, tmp_path / "base/model.safetensors", {"format": "pt"})
    model = load_model(tmp_path / "base")
    tensors["model.layers.3.eh_proj.weight"] = torch.zeros(40, 80)  # for multi-token prediction
    fp8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [8, 16]}
    quantize(
        tmp_path, tensors, fp8, auto_map={"AutoConfig": "configuration_deepseek.DeepseekV3Config"}
    )
    assert loss_by_grappe(tmp_path, "base") == loss_by_torch(model)
    train_with_grappe(tmp_path, SETTINGS | {"train.steps": 4, "optimizer.lr": 1e-12})
    assert loss_by_grappe(tmp_path, "base") == loss_by_torch(load_model(tmp_path / "export"))


def test_gpt_oss_loads_as_published_in_mxfp4(tmp_path):
    model = save(tmp_path, random_model("gpt_oss", hidden_size=64, intermediate_size=96))
    tensors = load_file(tmp_path / "base/model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
        tensors |= {name + "_blocks": blocks, name + "_scales": scales}
        model.state_dict()[name].copy_(convert_moe_packed_tensors(blocks, scales))
    quantize(tmp_path, tensors, {"quant_method": "mxfp4"})
    assert loss_by_grappe(tmp_path, "base") == loss_by_torch(model)


@pytest.mark.parametrize(
    ("family", "projections", "workers"),
    [
        ("deepseek_v3", ["gate_up_proj", "down_proj"], 8),
        ("gpt_oss", ["gate_up_proj", "down_proj"], 1),
        ("granitemoe", ["gate_up_proj"], 1),
        ("mixtral", ["down_proj"], 1),
    ],
)
def test_lora_on_experts_matches_peft(tmp_path, family, projections, workers):
    need_devices(workers)
    base = save(tmp_path, random_model(family))
    parameters = [f"experts.{name}" for name in projections]
    config = LoraConfig(
        r=3,
        lora_alpha=5,
        target_modules=["o_proj"],
        target_parameters=parameters,
        init_lora_weights=False,
    )
    model = get_peft_model(base, config)
    model.save_pretrained(tmp_path / "start")
    expected = train_with_torch(model, IDS, SETTINGS)
    settings = SETTINGS | {"lora.from": "start"} | (ALL_KINDS if workers > 1 else {})
    assert_same_metrics(train_with_grappe(tmp_path, settings, workers), expected)

    grappe("export", tmp_path / "run", tmp_path / "adapter", "--adapter")
    adapted = PeftModel.from_pretrained(load_model(tmp_path / "base"), tmp_path / "adapter")
    assert loss_by_grappe(tmp_path, "run") == loss_by_torch(adapted)
    assert loss_by_grappe(tmp_path, "adapter") == loss_by_torch(load_model(tmp_path / "export"))


@pytest.mark.parametrize("family", SPARSE)
def test_peft_loads_the_default_adapter(tmp_path, family):
    save(tmp_path, random_model(family))
    train_with_grappe(tmp_path, SETTINGS | {"lora.rank": 2, "train.steps": 4, "optimizer.lr": 0.02})
    grappe("export", tmp_path / "run", tmp_path / "adapter", "--adapter")
    adapted = PeftModel.from_pretrained(load_model(tmp_path / "base"), tmp_path / "adapter")
    assert loss_by_grappe(tmp_path, "run") == loss_by_torch(adapted)
    assert loss_by_grappe(tmp_path, "run") != loss_by_grappe(tmp_path, "base")


def test_the_example_ends_with_no_expert_above_twice_the_mean_load(tmp_path):
    grappe("train", ROOT / "examples/moe.toml", "--set", f"run.dir={tmp_path}")
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["expert_load_max"] < 2 and last["loss"] < 2.4
