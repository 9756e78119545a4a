"""Provides reference training with PyTorch and transformers, and helpers that run Grappe."""

import copy
import json
import math
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[2]
GRAPPE = os.environ.get("GRAPPE", str(ROOT / "build/release/grappe"))
DEVICE = os.environ.get("GRAPPE_TEST_DEVICE", "cpu")  # of both trainers

Ids = npt.NDArray[np.int64]
Model = Any
Settings = Mapping[str, Any]
Metrics = list[dict[str, float]]
Tensors = Mapping[str, torch.Tensor]

TINY = {
    "model.config.hidden_size": 16,
    "model.config.intermediate_size": 16,
    "model.config.num_hidden_layers": 1,
    "model.config.num_attention_heads": 2,
}
MIXED = {
    "parallel.tensor": 2,
    "parallel.pipeline": 2,
    "parallel.shard": "all",
    "parallel.schedule": "zero-bubble",
    "parallel.recompute": "block",
}
GRANITE = {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.6,
    "residual_multiplier": 0.22,
    "logits_scaling": 3.0,
}
DEEPSEEK_EXPERTS = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 19,
    "n_group": 3,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 1,
    "num_hidden_layers": 3,
}
# What random_model gives each sparse family.
SPARSE: dict[str, dict[str, Any]] = {
    "qwen3_moe": {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 23},
    "mixtral": {"num_local_experts": 6, "num_experts_per_tok": 2},
    "olmoe": {"num_experts": 6, "num_experts_per_tok": 3, "eos_token_id": 2},
    "granitemoe": GRANITE | {"num_local_experts": 6, "num_experts_per_tok": 3},
    "glm4_moe": DEEPSEEK_EXPERTS | {"head_dim": 12, "attention_bias": True, "use_qk_norm": True},
    "deepseek_v3": DEEPSEEK_EXPERTS
    | {
        "num_key_value_heads": 4,
        "n_shared_experts": 2,
        "q_lora_rank": 13,
        "kv_lora_rank": 11,
        "qk_nope_head_dim": 7,
        "qk_rope_head_dim": 6,
        "v_head_dim": 9,
    },
    "gpt_oss": {
        "num_local_experts": 6,
        "num_experts_per_tok": 2,
        "head_dim": 14,
        "sliding_window": 20,
    },
}
LINEAR_ATTENTION = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 7,
    "linear_value_head_dim": 9,
}
# The same for the families whose layers have windows, lack RoPE or have linear attention.
LAYERED: dict[str, dict[str, Any]] = {
    "mistral": {"sliding_window": 19},
    "smollm3": {"no_rope_layer_interval": 2, "pad_token_id": 3},
    "olmo2": {"eos_token_id": 2},
    "olmo3": {"sliding_window": 19, "num_hidden_layers": 4, "eos_token_id": 2},
    "phi3": {"sliding_window": 19, "partial_rotary_factor": 0.6, "pad_token_id": 3},
    "gemma3_text": {
        "sliding_window": 19,
        "sliding_window_pattern": 2,
        "head_dim": 14,
        "query_pre_attn_scalar": 23,
    },
    "qwen3_5_text": LINEAR_ATTENTION,
    "qwen3_5_moe_text": LINEAR_ATTENTION
    | {
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 23,
        "shared_expert_intermediate_size": 17,
    },
}


def grappe(*arguments: object) -> str:
    result = subprocess.run([GRAPPE, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_run_file(folder: Path, settings: Settings) -> Path:
    chosen = {"run.dir": "run", "run.device": DEVICE, "train.precision": "fp32", **settings}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in chosen.items()]
    (folder / "run.toml").write_text("".join(lines))
    return folder / "run.toml"


def without_end(text: str) -> str:
    """A text that spells out its end token does not get a second."""
    return re.sub(r"(<\|endoftext\|>[ \t\r\n]*)+\Z", "", text)


def prepared_ids(folder: Path, settings: Settings) -> list[int]:
    grappe("prepare", write_run_file(folder, settings), "--out", folder / "ids.npy")
    return list(np.load(folder / "ids.npy").tolist())


def need_devices(workers: int) -> None:
    if DEVICE == "cuda" and workers > torch.cuda.device_count():
        pytest.skip(f"needs {workers} GPUs")


def train_with_grappe(folder: Path, settings: Settings, workers: int = 1) -> list[dict[str, float]]:
    """Returns the metrics, and leaves the model in folder/export."""
    grappe("train", write_run_file(folder, settings), "--workers", workers)
    grappe("export", folder / "run", folder / "export")
    return [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]


def column(metrics: Metrics, key: str) -> npt.NDArray[np.float64]:
    return np.array([line[key] for line in metrics])


def assert_same_metrics(actual: Metrics, expected: Metrics) -> None:
    for key, tolerance in (("loss", 1e-4), ("grad_norm", 1e-3)):
        np.testing.assert_allclose(column(actual, key), column(expected, key), rtol=tolerance)


def assert_same_weights(actual: Tensors, expected: Tensors, start: Tensors) -> None:
    """The tolerance is relative to how far a tensor moved, which is far less than its norm."""
    for name, before in start.items():
        end = expected[name]
        assert (actual[name] - end).norm() < 2e-3 * (end - before).norm(), name


def odd_sizes(model_type: str, **changes: object) -> dict[str, object]:
    sizes: dict[str, object] = {
        "vocab_size": 211,
        "hidden_size": 40,
        "intermediate_size": 77,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.1,
    }
    return copy.deepcopy(sizes | (SPARSE | LAYERED).get(model_type, {}) | changes)


def perturbed(model: Model) -> Model:
    """Leaves no tensor at zero or one, where a bug could hide."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.dim() == 1 or name.endswith("bias"):
                tensor += 0.2 * torch.randn_like(tensor)
            if name.endswith("A_log"):
                tensor -= 4  # so that the state of linear attention lasts
    return model


def random_model(model_type: str, **changes: object) -> Model:
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **odd_sizes(model_type, **changes))
    return perturbed(AutoModelForCausalLM.from_config(config, experts_implementation="eager"))


def load_model(folder: Path | str) -> Model:
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def learnable_ids(count: int, vocabulary: int = 211) -> Ids:
    random = np.random.default_rng(0)
    ids = random.integers(vocabulary, size=count)
    for i in np.flatnonzero(random.random(count) < 0.7):
        ids[i] = (ids[i - 1] * 7 + 3) % vocabulary
    return ids


def batch_of(ids: Ids, step: int, batch: int, length: int) -> torch.Tensor:
    samples = (len(ids) - 1) // length
    starts = [((step - 1) * batch + i) % samples * length for i in range(batch)]
    return torch.tensor(np.stack([ids[start : start + length + 1] for start in starts]))


def mean_loss(model: Model, tokens: torch.Tensor) -> torch.Tensor:
    logits = model(input_ids=tokens[:, :-1], use_cache=False).logits.float()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class Replica:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.settings = settings
        named = list(model.named_parameters())
        matrices = {name for name, p in named if p.dim() > 1 and not name.endswith("bias")}
        groups = [
            {"params": [p for name, p in named if name in matrices], "weight_decay": 0.1},
            {"params": [p for name, p in named if name not in matrices], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), eps=1e-8)

    def learning_rate(self, step: int) -> float:
        warmup = self.settings.get("optimizer.warmup_steps", 0)
        done = (step - 1 - warmup) / (self.settings["train.steps"] - warmup)
        height = step / warmup if step <= warmup else (1 + math.cos(math.pi * done)) / 2
        return float(self.settings["optimizer.lr"] * height)

    def step(self, step: int, tokens: torch.Tensor) -> tuple[float, float]:
        """Returns the loss, and the gradient norm before clipping."""
        with torch.autocast(DEVICE, torch.bfloat16, self.settings.get("train.precision") == "bf16"):
            loss = mean_loss(self.model, tokens.to(DEVICE))
        return self.descend(step, loss)

    def descend(self, step: int, loss: torch.Tensor) -> tuple[float, float]:
        loss.backward()
        clip = self.settings.get("optimizer.clip_norm", 1.0)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip)
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item(), norm.item()


def outer_step(outer_model: Model, outer: Any, replicas: list[Replica]) -> None:  # noqa: ANN401
    """DiLoCo's outer step (Douillard et al., 2023)."""
    own = [list(replica.model.parameters()) for replica in replicas]
    with torch.no_grad():
        for start, *ends in zip(outer_model.parameters(), *own, strict=True):
            start.grad = torch.stack([start - end for end in ends]).mean(0)
    outer.step()
    for replica in replicas:
        replica.model.load_state_dict(outer_model.state_dict())


def train_with_torch(
    model: Model, ids: Ids, settings: Settings, replicas: int = 1
) -> list[dict[str, float]]:
    """Trains `model` in place. Several replicas train by DiLoCo, with parallel.sync_every."""
    is_diloco = replicas > 1
    model.to(DEVICE)
    team = [
        Replica(copy.deepcopy(model) if is_diloco else model, settings) for _ in range(replicas)
    ]
    outer = torch.optim.SGD(model.parameters(), lr=0.7, momentum=0.9, nesterov=True)
    metrics = []
    for step in range(1, settings["train.steps"] + 1):
        batch = batch_of(ids, step, settings["train.batch"], settings["data.seq_len"])
        results = [r.step(step, s) for r, s in zip(team, batch.chunk(replicas), strict=True)]
        losses, norms = np.array(results).T
        metrics.append({"loss": losses.mean(), "grad_norm": math.sqrt((norms**2).mean())})
        is_last = step == settings["train.steps"]
        if is_diloco and (step % settings["parallel.sync_every"] == 0 or is_last):
            outer_step(model, outer, team)
    model.cpu()
    return metrics
