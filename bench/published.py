"""Compares `grappe plan` with the throughput that other trainers have published for GPUs."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from contenders import GRAPPE

Settings = dict[str, object]


@dataclass(frozen=True)
class Published:
    source: str
    model: str
    config: Settings
    preset: str
    gpus: int
    length: int
    batch: int
    settings: Settings
    figure: float
    unit: str = "tokens/s"  # of each GPU; or "TFLOP/s"


def dense(hidden: int, mlp: int, layers: int, kv_heads: int, vocabulary: int) -> Settings:
    return {
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // 128,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
    }


def layout(micro_batch: int | str, recompute: str = "none", **degrees: object) -> Settings:
    parallel = {"tensor": 1, "pipeline": 1, "context": 1, "recompute": recompute} | degrees
    return {"train.micro_batch": micro_batch} | {f"parallel.{k}": v for k, v in parallel.items()}


QWEN3_30B_A3B = dense(2048, 6144, 48, 4, 151936) | {
    "model_type": "qwen3_moe",
    "num_attention_heads": 32,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
GPT_OSS_20B = dense(2880, 2880, 24, 8, 201088) | {
    "model_type": "gpt_oss",
    "num_attention_heads": 64,
    "head_dim": 64,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "sliding_window": 128,
}
# Both sparse results force an even routing, so they have no balancing loss.
EVEN_ROUTING: Settings = {"moe.balance": "none"}

# fmt: off
# The planner's one fitted constant comes from these (docs/performance.md of torchtitan, FSDP2).
FITTED = [
    Published("torchtitan", "Llama 2 13B", dense(5120, 13824, 40, 40, 32000),
              "a100", 64, 4096, 128, layout(2, shard="all"), 2162),
    Published("torchtitan", "Llama 2 70B", dense(8192, 28672, 80, 8, 32000),
              "a100", 64, 4096, 128, layout(2, "block", shard="all"), 353),
    Published("torchtitan", "Llama 3 70B", dense(8192, 28672, 80, 8, 128256),
              "a100", 64, 8192, 64, layout(1, "block", shard="all"), 331),
]
HELD_OUT = [
    Published("The Llama 3 Herd of Models, table 4", "Llama 3 405B",
              dense(16384, 53248, 126, 8, 128256), "h100", 8192, 8192, 2048,
              layout(1, tensor=8, pipeline=16, schedule="interleaved"), 430, "TFLOP/s"),
    Published("llmq", "Qwen2.5 7B", dense(3584, 18944, 28, 4, 152064) | {"model_type": "qwen2"},
              "h100", 1, 1024, 512, layout("auto") | {"optimizer.moments": "bf16"}, 14_000),
    Published("surogate", "Qwen3 8B, LoRA",
              dense(4096, 12288, 36, 8, 151936) | {"model_type": "qwen3"},
              "h100", 1, 2048, 8, layout(2, "block") | {"lora.rank": 16}, 10_200),
    Published("NeMo Automodel", "Llama 3 8B, LoRA", dense(4096, 14336, 32, 8, 128256),
              "h100", 1, 4096, 32, layout(2) | {"lora.rank": 16}, 12_473),
    Published("NeMo Automodel", "Qwen3-30B-A3B", QWEN3_30B_A3B, "h100", 8, 4096, 512,
              layout(4, "block", expert=8, shard="all") | EVEN_ROUTING, 12_040),
    Published("NeMo Automodel", "gpt-oss-20b", GPT_OSS_20B, "h100", 8, 4096, 256,
              layout(2, expert=8, shard="all") | EVEN_ROUTING, 13_058),
]
# fmt: on


def predicted(result: Published) -> float:
    settings = {
        **{f"model.config.{key}": value for key, value in result.config.items()},
        "model.config.tie_word_embeddings": False,
        "model.config.max_position_embeddings": result.length,
        "data.train": ["absent.npy"],
        "data.seq_len": result.length,
        "train.steps": 1000,
        "train.batch": result.batch,
        **result.settings,
    }
    with tempfile.TemporaryDirectory() as folder:
        run, cluster = Path(folder) / "run.toml", Path(folder) / "cluster.toml"
        run.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
        # Some of these trainers keep less state than Grappe. Their layouts are timed as published,
        # whether or not Grappe would fit in them.
        cluster.write_text(f'preset = "{result.preset}"\nmemory_gb = 200\n')
        command = [GRAPPE, "plan", run, "--json", "--cluster", cluster, "--workers", result.gpus]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
    chosen = json.loads(done.stdout)["layouts"][0]
    if result.unit == "TFLOP/s":
        return float(chosen["mfu"] * 989)
    return float(chosen["tokens_per_s"] / result.gpus)


def table() -> list[dict[str, str]]:
    rows = []
    for result in FITTED + HELD_OUT:
        ours = predicted(result)
        rows.append(
            {
                "source": result.source,
                "model": result.model,
                "GPUs": f"{result.gpus:,} {result.preset.upper()}",
                "batch and length": f"{result.batch:,} of {result.length:,}",
                "published": f"{result.figure:,} {result.unit}",
                "predicted": f"{ours:,.0f}",
                "error": f"{ours / result.figure - 1:+.0%}",
                "fitted": "yes" if result in FITTED else "no",
            }
        )
    return rows
