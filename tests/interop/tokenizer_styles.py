"""Trains small tokenizers, each configured as one model family ships its own."""

import functools
import json

from mixed_text import documents
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

STYLES = ["llama2", "mistral", "llama3", "qwen", "tekken", "prefix_space", "stripping"]
STYLES += ["gemma", "olmo", "phi4", "qwen3_5"]
SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
MARK = "\u2581"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
WORD = SUFFIX + r"|[^\r\n\p{L}\p{N}]?\p{L}+"
UPPER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "llama3": WORD + r"|\p{N}{1,3}" + REST,
    "qwen": WORD + r"|\p{N}" + REST,
    "tekken": rf"{UPPER}*{LOWER}+|{UPPER}+{LOWER}*|\p{{N}}" + REST.replace(r"\n]*|", r"\n/]*|"),
    "olmo": WORD + r"|\p{N}{1,3}" + REST,
    "phi4": rf"{UPPER}*{LOWER}+{SUFFIX}?|{UPPER}+{LOWER}*{SUFFIX}?|\p{{N}}{{1,3}}"
    + REST.replace(r"\n]*|", r"\n/]*|"),
    "qwen3_5": SUFFIX
    + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    + REST.replace(r"\p{L}", r"\p{L}\p{M}"),
}


def byte_level(style: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=style in ("llama3", "tekken")))
    own = PATTERNS.get(style)
    last = pre_tokenizers.ByteLevel(add_prefix_space=not own, use_regex=not own)
    behavior = "removed" if style in ("olmo", "phi4") else "isolated"
    split = [pre_tokenizers.Split(Regex(own), behavior, behavior == "removed")] if own else []
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*split, last])
    tokenizer.decoder = decoders.ByteLevel()
    if style.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=4000, special_tokens=SPECIAL, initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator(documents(400_000), trainer)
    return tokenizer


def byte_fallback(style: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    marks = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    tokenizer.normalizer = marks
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(f"{MARK}*[^{MARK}\n]*"), "isolated")
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=4000, special_tokens=SPECIAL + fallbacks, limit_alphabet=500
    )
    tokenizer.train_from_iterator(documents(400_000), trainer)
    parts = json.loads(tokenizer.to_str())
    parts |= {"added_tokens": parts["added_tokens"][: len(SPECIAL)], "pre_tokenizer": None}
    if style == "gemma":
        space = {"String": " "}
        parts["normalizer"] = {"type": "Replace", "pattern": space, "content": MARK}
        parts["pre_tokenizer"] = {
            "type": "Split",
            "pattern": space,
            "behavior": "MergedWithPrevious",
            "invert": False,
        }
    elif style != "llama2":
        parts["normalizer"] = {"type": "NFKC"} if style == "stripping" else None
        parts["pre_tokenizer"] = {
            "type": "Metaspace",
            "replacement": MARK,
            "prepend_scheme": "first" if style == "mistral" else "always",
            "split": style == "stripping",
        }
    tokenizer = Tokenizer.from_str(json.dumps(parts))
    spaces = decoders.Replace(MARK, " ")
    tokenizer.decoder = decoders.Sequence(
        [
            spaces,
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", int(style != "gemma")),
        ]
    )
    return tokenizer


@functools.cache
def trained_tokenizer(style: str) -> Tokenizer:
    falls_back = style in ("llama2", "mistral", "stripping", "gemma")
    tokenizer = byte_fallback(style) if falls_back else byte_level(style)
    if style in ("llama2", "mistral", "llama3", "tekken", "gemma"):
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 1)]
        )
    if style in ("stripping", "prefix_space"):
        stripped = AddedToken("[mask]", lstrip=True, rstrip=True, normalized=False)
        tokenizer.add_tokens([stripped, AddedToken("don't", single_word=True)])
    if style == "gemma":
        tokenizer.add_tokens(
            [AddedToken(text, normalized=False) for text in ("\n\n", MARK * 2, "<table>")]
        )
    if style == "llama2":
        tokenizer.add_tokens([AddedToken("[mask]", normalized=True)])
    return tokenizer


def byte_tokenizer(special_tokens: list[str]) -> Tokenizer:
    """The special tokens follow the 256 bytes."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special_tokens)
    return tokenizer
