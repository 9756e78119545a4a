"""Compares Muon with torch.optim.Muon, which gets each matrix of the blocks on its own."""

import numpy as np
import pytest
import torch
from reference import (
    DEVICE,
    MIXED,
    Replica,
    assert_same_metrics,
    assert_same_weights,
    batch_of,
    column,
    learnable_ids,
    load_model,
    need_devices,
    random_model,
    train_with_grappe,
)

SETTINGS = {
    "model.from": "base",
    "data.train": ["ids.npy"],
    "data.seq_len": 41,
    "data.shuffle": False,
    "train.steps": 12,
    "train.batch": 5,
    "train.micro_batch": 2,
    "optimizer.name": "muon",
    "optimizer.lr": 3e-3,
    "optimizer.warmup_steps": 3,
    "optimizer.clip_norm": 1.2,
}


class MuonAndAdamW:
    """Transformers stacks experts, so Muon gets a view of each of their matrices."""

    def __init__(self, model):
        self.views, others = [], []
        for name, p in model.named_parameters():
            if ".layers." not in name or p.dim() == 1 or name.endswith("bias") or "conv1d" in name:
                decays = p.dim() > 1 and not name.endswith("bias")
                others.append({"params": [p], "weight_decay": 0.1 if decays else 0.0})
                continue
            count = (p.shape[0] if p.dim() == 3 else 1) * (2 if "experts.gate_up" in name else 1)
            self.views.append((p, p.data.view(count, -1, p.shape[-1]).unbind()))
        matrices = [matrix for _, views in self.views for matrix in views]
        self.both = [
            torch.optim.Muon(matrices, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.95), eps=1e-8),
        ]
        self.param_groups = [group for each in self.both for group in each.param_groups]
        self.zero_grad = model.zero_grad

    def step(self):
        for p, views in self.views:
            for view, gradient in zip(views, p.grad.view(len(views), *views[0].shape), strict=True):
                view.grad = gradient
        for optimizer in self.both:
            optimizer.step()


def train_both(folder, family, settings, workers):
    need_devices(workers)
    random_model(family).save_pretrained(folder / "base")
    ids = learnable_ids(47 * 41 + 9)
    np.save(folder / "ids.npy", ids)
    replica = Replica(load_model(folder / "base").to(DEVICE), settings)
    replica.optimizer = MuonAndAdamW(replica.model)
    results = [replica.step(step, batch_of(ids, step, 5, 41)) for step in range(1, 13)]
    expected = [{"loss": loss, "grad_norm": norm} for loss, norm in results]
    actual = train_with_grappe(folder, settings, workers)
    exported, start = (load_model(folder / name).state_dict() for name in ("export", "base"))
    return actual, expected, exported, replica.model.cpu().state_dict(), start


@pytest.mark.parametrize(
    ("family", "layout", "workers"),
    [
        ("llama", {}, 1),
        ("qwen3", MIXED, 8),
        ("phi3", {"parallel.tensor": 2}, 2),
        ("qwen3_5_text", {"parallel.shard": "optimizer", "parallel.tensor": 1}, 3),
        ("qwen3_moe", {"parallel.expert": 2, "parallel.tensor": 2, "moe.balance": "none"}, 4),
    ],
)
def test_it_is_torchs_muon_when_both_iterate_in_fp32(
    tmp_path, monkeypatch, family, layout, workers
):
    """PyTorch always rounds to bf16, which would hide a small error."""
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    actual, expected, *weights = train_both(tmp_path, family, SETTINGS | layout, workers)
    assert_same_metrics(actual, expected)
    assert_same_weights(*weights)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_it_follows_torchs_muon_as_that_is(tmp_path, precision):
    settings = SETTINGS | {"train.precision": precision}
    actual, expected, exported, theirs, start = train_both(tmp_path, "llama", settings, 2)
    np.testing.assert_allclose(column(actual, "loss"), column(expected, "loss"), rtol=2e-3)
    for name, end in theirs.items():
        assert (exported[name] - end).norm() < 0.1 * (end - start[name]).norm(), name
