"""Defines the models and batches that the benchmarks train."""

from dataclasses import dataclass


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

    def config(self) -> dict[str, int | bool]:
        return {
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.length,
            "tie_word_embeddings": True,
        }

    def parameters(self) -> int:
        key_width = self.hidden // self.heads * self.kv_heads
        layer = self.hidden * (2 * self.hidden + 2 * key_width + 3 * self.intermediate + 2)
        return self.layers * layer + self.hidden * (self.vocabulary + 1)

    def flops_per_token(self) -> int:
        return 6 * self.parameters() + 6 * self.layers * self.hidden * self.length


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
