"""Generates seeded documents of English, code, many scripts, emoji and odd white space."""

import itertools
import random
import sysconfig
import unicodedata
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Latin with accents, combining marks, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, Jamo,
# punctuation and letter-like symbols, kana, Han, Hangul, full-width forms.
SCRIPTS = [
    *[(0xC0, 0x24F), (0x300, 0x34F), (0x370, 0x3FF), (0x400, 0x4FF), (0x5D0, 0x5EA)],
    *[(0x600, 0x6FF), (0x900, 0x97F), (0xE00, 0xE7F), (0x1100, 0x11FF), (0x2000, 0x218F)],
    *[(0x3040, 0x30FF), (0x4E00, 0x5FFF), (0xAC00, 0xB7FF), (0xFF00, 0xFFEF)],
]
ODDITIES = [
    *" \t\n\r\x0b\x85\xa0\u180e\u2028\u3000\x00\x04\u2581\u200b",
    *["  ", "\n\n", "\r\n", "'s", "'LL", "don't", "3", "2024", "\u00bd", "\u0663\u0664"],
    *["\u00e9", "e\u0301", "\u212b", "\u017f", "\u1112\u1161", "x+=1;", "...", "the", "The"],
    *["\U0001f469\u200d\U0001f469\u200d\U0001f467", "\U0001f1eb\U0001f1f7", "\u2764\ufe0f"],
    *["<|endoftext|>", "<|endoftext", "</s>", "[mask]", "<0x41>"],
]


def _words(draw: random.Random, first: int, last: int) -> list[str]:
    # Libraries differ in how much of recent Unicode they know.
    known = unicodedata.ucd_3_2_0
    letters = [chr(c) for c in range(first, last + 1) if known.category(chr(c)) != "Cn"]
    return ["".join(draw.choices(letters, k=draw.randint(1, 7))) for _ in range(20_000)]


def documents(total_bytes: int) -> Iterator[str]:
    draw = random.Random(0)
    english = (ROOT / "build/fortunes/train.txt").read_text()
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = "".join(path.read_text(errors="replace") for path in sources)
    vocabularies = [_words(draw, *script) for script in SCRIPTS]
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, 20_001)))
    oddities = ODDITIES * 8 + [chr(c) for c in range(0x1F600, 0x1F650)]
    while total_bytes > 0:
        kind = draw.random()
        if kind < 0.65:
            whole = english if kind < 0.4 else code
            start = draw.randrange(len(whole))
            text = whole[start : start + draw.randint(1, 4000)]
        elif kind < 0.9:
            words = draw.choices(
                draw.choice(vocabularies), cum_weights=zipf, k=draw.randint(1, 400)
            )
            text = draw.choice([" ", " ", " ", ", ", "\u3002"]).join(words)
        else:
            text = "".join(draw.choices(oddities, k=draw.randint(0, 600)))
        total_bytes -= len(text.encode())
        yield text
