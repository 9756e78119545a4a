"""Tests Parquet and Arrow files as pyarrow writes them, and the special tokens of model folders."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from conversations import CONVERSATIONS
from reference import grappe, load_model, random_model, train_with_grappe, write_run_file
from tokenizer_styles import byte_tokenizer
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

END, EOT, NEW = 257, 258, 259
TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{{ m.tool_calls | tojson if m.tool_calls }}<|eot|>{% endfor %}"
)
SMALL = {"model.from": "base", "data.train": "a.jsonl", "train.steps": 2}


def write_model(folder, config=None, **settings):
    base = random_model("llama", **{"vocab_size": 259, "eos_token_id": END} | (config or {}))
    base.save_pretrained(folder / "base")
    words = byte_tokenizer(["<|bos|>", "<|endoftext|>", "<|eot|>"])
    words.save(str(folder / "base/tokenizer.json"))
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    (folder / "base/tokenizer_config.json").write_text(json.dumps(usual | settings))
    return base


def write_lines(folder, *records):
    (folder / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def shown(folder, file="a.jsonl"):
    run = write_run_file(folder, SMALL | {"data.train": file})
    return [json.loads(line) for line in grappe("prepare", run, "--show", 9, "--json").splitlines()]


@pytest.mark.parametrize(
    ("fields", "labels"),
    [
        ({"completion_mask": [False, False, True, False, True]}, [[-100, -100, 7, -100, 9]]),
        ({"labels": [-100.0, -100.0, 7.0, 8.0, 9.0]}, [[-100, -100, 7, 8, 9]]),
        ({"loss_mask": [0.0, 1.0, 1.0, 0.0, 0.0]}, [[-100, 6, 7, -100, -100]]),
        ({"attention_mask": [True, True, True, False, False]}, [[5, 6, 7]]),
        ({"seq_lengths": [2, 3]}, [[5, 6], [7, 8, 9]]),
        ({"position_ids": [0, 1, 2, 0, 1]}, [[5, 6, 7], [8, 9]]),
    ],
)
def test_masks_of_any_type_give_pytorchs_loss(tmp_path, fields, labels):
    model = write_model(tmp_path)
    ids = [5, 6, 7, 8, 9]
    pq.write_table(pa.Table.from_pylist([{"input_ids": ids, **fields}]), tmp_path / "a.parquet")
    total, count = 0, 0
    for own in labels:
        inputs, ids = ids[: len(own)], ids[len(own) :]
        targets = sum(label >= 0 for label in own[1:])
        total += targets * model(torch.tensor([inputs]), labels=torch.tensor([own])).loss.item()
        count += targets
    result = grappe("eval", tmp_path / "base", "--data", tmp_path / "a.parquet", "--json")
    assert json.loads(result)["tokens"] == count
    assert json.loads(result)["loss"] == pytest.approx(total / count, rel=1e-5)


def test_conversations_in_parquet_and_saved_arrow_equal_those_in_json(tmp_path):
    """A column's structs all have the same fields, so the absent ones are null."""
    write_model(tmp_path, chat_template=TEMPLATE)
    records = [CONVERSATIONS["two calls"], CONVERSATIONS["system"] | {"tools": None}]
    write_lines(tmp_path, *records)
    table = pa.Table.from_pylist(records)
    pq.write_table(table, tmp_path / "a.parquet")
    for split, rows in {"train": table, "test": table.slice(1)}.items():
        (tmp_path / "saved" / split).mkdir(parents=True)
        (tmp_path / "saved" / split / "state.json").write_text("{}")
        path = tmp_path / "saved" / split / "data-00000-of-00001.arrow"
        with pa.ipc.new_stream(path, rows.schema) as writer:
            writer.write_table(rows)
    assert len(shown(tmp_path)) == 2
    assert shown(tmp_path, "a.parquet") == shown(tmp_path, "saved") == shown(tmp_path)


def stop_ids(folder):
    ids = GenerationConfig.from_pretrained(folder / "export").eos_token_id
    return ids if isinstance(ids, list) else [ids]


@pytest.mark.parametrize(
    ("configured", "named", "stops"), [(2, "<|endoftext|>", [END]), (END, "<|eot|>", [EOT, END])]
)
def test_the_tokenizers_end_token_wins_and_the_export_agrees(tmp_path, configured, named, stops):
    write_model(tmp_path, {"eos_token_id": configured}, eos_token=named)
    # The second is cut after a special token, which must not become a stop.
    write_lines(tmp_path, *({"prompt": "a", "completion": c} for c in ("b", "b<|bos|>")))
    assert [record["input_ids"][-1] for record in shown(tmp_path)] == [stops[0]] * 2
    train_with_grappe(tmp_path, SMALL)
    assert stop_ids(tmp_path) == stops
    assert AutoTokenizer.from_pretrained(tmp_path / "export").eos_token_id == stops[0]
    assert AutoConfig.from_pretrained(tmp_path / "export").eos_token_id in (stops, stops[0])


def test_a_token_that_only_the_config_lists_gets_a_row(tmp_path):
    added = {str(NEW): {"content": "<|new|>", "special": True, "normalized": False}}
    base = write_model(tmp_path, added_tokens_decoder=added)
    write_lines(tmp_path, {"text": "a<|new|>b"})
    expected = AutoTokenizer.from_pretrained(tmp_path / "base")("a<|new|>b").input_ids
    assert NEW in expected
    assert shown(tmp_path)[0]["input_ids"] == [*expected, END]
    settings = SMALL | {"data.seq_len": 3, "optimizer.lr": 0, "parallel.tensor": 2}
    train_with_grappe(tmp_path, settings, 2)
    shutil.rmtree(tmp_path / "export")  # at a rate of 0 it would pass for the initial weights
    train_with_grappe(tmp_path, settings | {"train.steps": 3}, 2)
    grown = load_model(tmp_path / "export").state_dict()
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        rows = base.state_dict()[name]
        torch.testing.assert_close(grown[name], torch.cat([rows, rows.mean(0, keepdim=True)]))


def test_an_export_has_its_trained_length_and_its_end_token(tmp_path):
    rope = {"rope_type": "yarn", "factor": 2.0, "rope_theta": 100.0}
    base = write_model(tmp_path, {"max_position_embeddings": 16, "rope_parameters": rope})
    (tmp_path / "base/tokenizer_config.json").unlink()
    write_lines(tmp_path, {"text": "a" * 50})
    train_with_grappe(tmp_path, SMALL | {"data.seq_len": 40, "optimizer.lr": 0})
    exported = load_model(tmp_path / "export")
    assert exported.config.max_position_embeddings == 40
    ids = torch.arange(30)[None]
    torch.testing.assert_close(exported(ids).logits, base(ids).logits)
    assert AutoTokenizer.from_pretrained(tmp_path / "export").eos_token_id == END
