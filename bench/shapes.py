"""Defines the models and batches that the benchmarks train."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Shape:
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int
    micro_batch: int
    length: int
    timed_steps: int
    experts: int = 0  # each as wide as `intermediate`
    choices: int = 1  # of experts, for each token
    family: dict[str, int | bool | str] = field(default_factory=dict)  # its own keys of the config

    def config(self) -> dict[str, int | bool | str]:
        sparse: dict[str, int | bool | str] = {
            "model_type": "qwen3_moe",
            "num_experts": self.experts,
            "num_experts_per_tok": self.choices,
            "moe_intermediate_size": self.intermediate,
            "norm_topk_prob": True,
        }
        return {
            "model_type": "llama",
            **(sparse if self.experts else {}),
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.length,
            "tie_word_embeddings": True,
            **self.family,
        }

    def active_parameters(self) -> int:
        key_width = self.hidden // self.heads * self.kv_heads
        mlp = 3 * self.intermediate * self.choices + self.experts
        layer = self.hidden * (2 * self.hidden + 2 * key_width + mlp + 2)
        return self.layers * layer + self.hidden * (self.vocabulary + 1)

    def flops_per_token(self) -> int:
        return 6 * self.active_parameters() + 6 * self.layers * self.hidden * self.length

    def as_dense(self) -> "Shape":
        """Returns the dense model with the same active size."""
        return replace(self, intermediate=self.intermediate * self.choices, experts=0, choices=1)


SHAPES = {
    "small": Shape(256, 704, 4, 4, 2, 8192, micro_batch=8, length=256, timed_steps=12),
    "long": Shape(512, 1408, 4, 8, 2, 8192, micro_batch=1, length=4096, timed_steps=3),
    "135M": Shape(576, 1536, 30, 9, 3, 49152, micro_batch=1, length=1024, timed_steps=3),
}
CPU_SHAPES = list(SHAPES)
# Nothing was tuned on these.
SHAPES["deep"] = Shape(384, 1000, 12, 8, 8, 5003, micro_batch=3, length=500, timed_steps=4)
SHAPES["wide"] = Shape(1280, 3456, 3, 10, 2, 32000, micro_batch=2, length=768, timed_steps=3)
SHAPES["tiny"] = Shape(160, 432, 6, 5, 1, 2000, micro_batch=24, length=96, timed_steps=20)
# Steps of many short micro-batches, for the benchmarks that move micro-batches between ranks.
SHAPES["fine"] = Shape(128, 352, 4, 4, 2, 1024, micro_batch=1, length=128, timed_steps=0)
# Qwen2.5-0.5B's sizes, for a GPU.
SHAPES["0.5B"] = Shape(896, 4864, 24, 14, 2, 151936, micro_batch=16, length=1024, timed_steps=4)
# Mixtures of experts. The second has four of the layers of Granite 3.1 1B-A400M.
SHAPES["sparse"] = Shape(512, 384, 8, 8, 2, 8192, 4, 1024, timed_steps=3, experts=32, choices=4)
SHAPES["1B-A400M"] = Shape(1024, 512, 4, 16, 8, 8192, 4, 1024, timed_steps=3, experts=32, choices=8)
SPARSE_SHAPES = ["sparse", "1B-A400M"]
SHAPES |= {f"{name} as dense": SHAPES[name].as_dense() for name in SPARSE_SHAPES}
# One period of the layers of Gemma 3 270M and of Qwen3.5-0.8B, with a small vocabulary.
SHAPES["gemma3"] = Shape(
    640,
    2048,
    6,
    4,
    1,
    8192,
    1,
    4096,
    timed_steps=3,
    family={"model_type": "gemma3_text", "head_dim": 256, "sliding_window": 512},
)
SHAPES["qwen3.5"] = Shape(
    1024,
    3584,
    4,
    8,
    2,
    8192,
    1,
    2048,
    timed_steps=3,
    family={"model_type": "qwen3_5_text", "head_dim": 256, "linear_num_value_heads": 16},
)
FAMILY_SHAPES = ["gemma3", "qwen3.5"]
# The sizes of whole models, for a GPU.
SHAPES["Qwen2.5-1.5B"] = Shape(1536, 8960, 28, 12, 2, 151936, 16, 1024, timed_steps=3)
SHAPES["Llama 3 8B"] = Shape(
    4096, 14336, 32, 32, 8, 128256, 2, 4096, timed_steps=3, family={"tie_word_embeddings": False}
)
SHAPES["Granite 1B-A400M"] = replace(
    SHAPES["1B-A400M"], layers=24, vocabulary=49152, micro_batch=16
)
SHAPES["Qwen3.5-0.8B"] = replace(SHAPES["qwen3.5"], layers=24, vocabulary=248320, micro_batch=8)
