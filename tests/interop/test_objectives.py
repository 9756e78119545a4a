"""Compares DPO with TRL's trainer, and distillation with a loop in PyTorch."""

import json

import numpy as np
import pytest
from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
from reference import (
    MIXED,
    Replica,
    assert_same_metrics,
    assert_same_weights,
    batch_of,
    column,
    grappe,
    learnable_ids,
    load_model,
    need_devices,
    random_model,
    train_with_grappe,
)
from torch.nn.functional import cross_entropy, kl_div
from torch.utils.data import SequentialSampler
from transformers import AutoTokenizer
from trl import DPOConfig, DPOTrainer

SETTINGS = {
    "model.from": "base",
    "data.shuffle": False,
    "train.steps": 20,
    "train.batch": 5,
    "optimizer.lr": 1e-3,
}
WORDS = [
    "the",
    "sea",
    "is",
    "wide",
    "and",
    "a",
    "ship",
    "sails",
    "far",
    "over",
    "it",
    "at",
    "night",
]


def preference_pairs(form):
    random = np.random.default_rng(2)

    def text(most):
        return " ".join(random.choice(WORDS, random.integers(1, most)))

    def turn(role, most):
        return {"role": role, "content": text(most)}

    for i in range(35):
        if form == "plain":
            yield {"prompt": text(9) + "?", "chosen": " " + text(15), "rejected": " " + text(30)}
            continue
        prompt = [turn("user", 9), turn("assistant", 5), turn("user", 5)][: 1 + i % 2 * 2]
        chosen, rejected = [turn("assistant", 15)], [turn("assistant", 30)]
        if form == "conversation":
            yield {"prompt": prompt, "chosen": chosen, "rejected": rejected}
        else:
            yield {"chosen": prompt + chosen, "rejected": prompt + rejected}


class InOrder(DPOTrainer):
    def _get_train_sampler(self, *_):
        return SequentialSampler(self.train_dataset)


def train_with_trl(folder, model, tokenizer, pairs):
    config = DPOConfig(
        output_dir=folder / "trl",
        beta=0.3,
        max_steps=20,
        per_device_train_batch_size=5,
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        adam_beta2=0.95,
        weight_decay=0.1,
        bf16=False,
        use_cpu=True,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    reference = None if isinstance(model, PeftModel) else load_model(folder / "base")
    data = Dataset.from_list(pairs)
    trainer = InOrder(model, reference, config, train_dataset=data, processing_class=tokenizer)
    trainer.train()
    return trainer.state.log_history[:20]


@pytest.mark.parametrize(
    ("form", "has_adapter", "workers", "layout"),
    [
        ("plain", False, 1, {}),
        ("conversation", False, 8, MIXED),
        ("implicit prompt", True, 3, {"train.exact": True}),
    ],
)
def test_dpo_matches_trl(tmp_path, form, has_adapter, workers, layout):
    need_devices(workers)
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = tokenizer.train_new_from_iterator(WORDS, vocab_size=290)  # keeps the chat template
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 16, "tie_word_embeddings": True}
    random_model("llama", **sizes).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    pairs = list(preference_pairs(form))
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    settings = SETTINGS | layout | {"data.train": "pairs.jsonl", "dpo.beta": 0.3}
    settings |= {"optimizer.schedule": "constant", "optimizer.warmup_steps": 0}
    model = load_model(tmp_path / "base")
    if has_adapter:  # one that already differs from its base, and so is the reference
        config = LoraConfig(r=3, target_modules="all-linear", init_lora_weights=False)
        model = get_peft_model(model, config)
        model.save_pretrained(tmp_path / "start")
        settings["lora.from"] = "start"
    start = {name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad}

    actual = train_with_grappe(tmp_path, settings, workers)
    expected = train_with_trl(tmp_path, model, tokenizer, pairs)
    assert_same_metrics(actual, expected)
    margins = column(expected, "rewards/margins")
    np.testing.assert_allclose(column(actual, "reward_margin"), margins, rtol=1e-3, atol=1e-4)
    accuracies = column(expected, "rewards/accuracies")
    np.testing.assert_allclose(column(actual, "reward_accuracy"), accuracies, rtol=1e-6)
    ours = load_model(tmp_path / "export")
    if has_adapter:
        grappe("export", tmp_path / "run", tmp_path / "adapter", "--adapter")
        ours = PeftModel.from_pretrained(load_model(tmp_path / "base"), tmp_path / "adapter")
    assert_same_weights(dict(ours.named_parameters()), dict(model.named_parameters()), start)


@pytest.mark.parametrize(
    ("weight", "temperature", "workers", "layout"), [(0.5, 1, 1, {}), (0.8, 2.5, 8, MIXED)]
)
def test_distillation_matches_pytorch(tmp_path, weight, temperature, workers, layout):
    need_devices(workers)
    random_model("llama", tie_word_embeddings=True).save_pretrained(tmp_path / "base")
    sizes = {"hidden_size": 56, "head_dim": 10, "num_hidden_layers": 3, "initializer_range": 0.3}
    teacher = random_model("qwen3", **sizes)
    teacher.save_pretrained(tmp_path / "teacher")
    ids = learnable_ids(47 * 37 + 9)
    np.save(tmp_path / "ids.npy", ids)
    settings = SETTINGS | layout | {"data.train": "ids.npy", "data.seq_len": 37}
    settings |= {"distill.teacher": "teacher", "distill.weight": weight}
    settings |= {"distill.temperature": temperature, "optimizer.warmup_steps": 3}
    actual = train_with_grappe(tmp_path, settings | {"data.eval": "ids.npy"}, workers)

    replica = Replica(load_model(tmp_path / "base"), settings)
    expected = []
    for step in range(1, 21):
        tokens = batch_of(ids, step, 5, 37)
        logits = replica.model(tokens[:, :-1]).logits.flatten(0, 1)
        theirs = teacher(tokens[:, :-1]).logits.flatten(0, 1).detach()
        student = (logits / temperature).log_softmax(1)
        divergence = kl_div(student, (theirs / temperature).softmax(1), reduction="batchmean")
        hard = cross_entropy(logits, tokens[:, 1:].flatten())
        loss, norm = replica.descend(
            step, (1 - weight) * hard + weight * temperature**2 * divergence
        )
        expected.append({"loss": loss, "grad_norm": norm})
    assert_same_metrics(actual, expected)
    ours, start = (load_model(tmp_path / name).state_dict() for name in ("export", "base"))
    assert_same_weights(ours, replica.model.state_dict(), start)

    # The held-out loss is the student's own cross-entropy.
    events = [json.loads(line) for line in (tmp_path / "run/events.jsonl").read_text().splitlines()]
    held_out = [event["loss"] for event in events if event["kind"] == "eval"][-1]
    alone = grappe("eval", tmp_path / "export", "--data", tmp_path / "ids.npy", "--seq-len", 37)
    assert held_out == pytest.approx(float(alone.split()[1]), rel=1e-3)
