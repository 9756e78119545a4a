"""Compares token ids with Hugging Face's tokenizers, and reads files that other programs write."""

import functools
import json
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download
from mixed_text import documents
from reference import GRAPPE, TINY, prepared_ids, without_end, write_run_file
from tokenizer_styles import STYLES, trained_tokenizer
from tokenizers import Regex, Tokenizer
from tokenizers.pre_tokenizers import Split

HUB = {"smollm2": "HuggingFaceTB/SmolLM2-135M", "gpt2": "openai-community/gpt2"}


@functools.cache
def texts():
    return list(documents(10_000_000))


@pytest.mark.parametrize("style", [*HUB, *STYLES])
def test_ids_equal_those_of_tokenizers(tmp_path, style):
    if style in HUB:
        tokenizer = Tokenizer.from_file(hf_hub_download(HUB[style], "tokenizer.json"))
    else:
        tokenizer = trained_tokenizer(style)
    tokenizer.save(str(tmp_path / "words.json"))
    chosen = texts() if style in [*HUB, "llama2", "llama3", "qwen"] else texts()[:1000]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in chosen))
    # One long document, which is cut for the threads.
    book = "\n".join(texts()[:600]).replace("\r", "")
    (tmp_path / "b.txt").write_text(book)
    settings = {"data.train": ["a.jsonl", "b.txt"], "data.tokenizer": "words.json"}
    end = tokenizer.token_to_id("<|endoftext|>") if style in HUB else 0
    actual = prepared_ids(tmp_path, TINY | settings | {"model.config.eos_token_id": end})
    if style in HUB:
        chosen = [without_end(text) for text in chosen]
    encodings = tokenizer.encode_batch_fast([*chosen, book])
    np.testing.assert_array_equal(actual, np.concatenate([[*e.ids, end] for e in encodings]))


@pytest.mark.parametrize(
    ("behavior", "invert"), [("merged_with_previous", False), ("removed", True)]
)
def test_splits_that_join_or_drop_their_gaps(tmp_path, behavior, invert):
    tokenizer = Tokenizer.from_str(trained_tokenizer("llama2").to_str())
    tokenizer.pre_tokenizer = Split(Regex("[aeiou]"), behavior, invert)
    tokenizer.save(str(tmp_path / "words.json"))
    chosen = texts()[:50]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in chosen))
    settings = {"data.train": "a.jsonl", "data.tokenizer": "words.json"}
    actual = prepared_ids(tmp_path, TINY | settings | {"model.config.eos_token_id": 0})
    assert actual == [id for text in chosen for id in [*tokenizer.encode(text).ids, 0]]


def refusal(folder, name):
    run_file = write_run_file(folder, TINY | {"data.train": name})
    result = subprocess.run([GRAPPE, "prepare", run_file], capture_output=True, text=True)
    assert result.returncode == 2
    return result.stderr


@pytest.mark.parametrize(
    ("kind", "compression"),
    [(pa.string(), "snappy"), (pa.large_string(), "zstd"), (pa.string_view(), "gzip")],
)
def test_parquet_and_csv_as_arrow_writes_them(tmp_path, kind, compression):
    chosen = [text.replace("\r", "").replace("<|", "") for text in texts()[:300]]
    expected = [byte for text in chosen for byte in [*text.encode(), 256]]
    table = pa.table({"n": range(300), "text": pa.array(chosen, kind)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=70, compression=compression)
    assert prepared_ids(tmp_path, TINY | {"data.train": "a.parquet"}) == expected
    with pa.CompressedOutputStream(tmp_path / "a.csv.zst", "zstd") as out:
        pyarrow.csv.write_csv(pa.table({"n": range(300), "text": chosen}), out)
    assert prepared_ids(tmp_path, TINY | {"data.train": "a.csv.zst"}) == expected


def test_parquet_with_lists_structs_nulls_and_damage(tmp_path):
    def write(name, **columns):
        pq.write_table(pa.table(columns), tmp_path / name, row_group_size=2)
        return name

    ids = pa.array([[1, 2], [], [3, 4, 5]], pa.list_(pa.int32()))
    write("ids.parquet", input_ids=ids, labels=[[-100, 2], [], [-100, 4, 5]])
    settings = {"data.train": "ids.parquet", "model.config.vocab_size": 9}
    assert prepared_ids(tmp_path, TINY | settings) == [1, 2, 3, 4, 5]
    settings = {"data.train": write("s.parquet", meta=[{"title": "a"}]), "data.field": "meta.title"}
    assert prepared_ids(tmp_path, TINY | settings) == [ord("a"), 256]
    settings = {"data.train": write("n.parquet", text=["a", None, "b"])}
    assert prepared_ids(tmp_path, TINY | settings) == [ord("a"), 256, ord("b"), 256]
    chats = write("m.parquet", messages=[[{"role": "user", "content": "a"}]])
    assert "has no chat template" in refusal(tmp_path, chats)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "n.parquet").read_bytes()[:-9])
    assert "cut.parquet is truncated" in refusal(tmp_path, "cut.parquet")
