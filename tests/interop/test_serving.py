"""Tests exported models in transformers 4 and 5, and in a real llama-server."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import sys
import time
import urllib.request

import numpy as np
import pytest
import torch
from reference import GRANITE, ROOT, grappe, load_model, random_model, train_with_grappe
from tokenizer_styles import MARK, trained_tokenizer
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

pytestmark = pytest.mark.needs("llama-server", found="LLAMA_SERVER" in os.environ)

UNDER_TRANSFORMERS_4 = """
import json, sys, torch, transformers
assert transformers.__version__.startswith("4.")
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
ids = tokenizer(sys.argv[2], return_tensors="pt").input_ids
print(json.dumps(model.generate(ids, max_new_tokens=40, do_sample=False)[0].tolist()))
"""


def generate_under_transformers_4(folder, prompt):
    command = [sys.executable, "-c", UNDER_TRANSFORMERS_4, folder, prompt]
    environment = os.environ | {"PYTHONPATH": os.environ["TRANSFORMERS_4"]}
    return json.loads(subprocess.check_output(command, env=environment))


def generate(model, prompt):
    return json.loads(grappe("generate", model, "--prompt", prompt, "--max-tokens", 40, "--json"))


@contextlib.contextmanager
def llama_server(model):
    """Starts llama-server, and yields a function that posts JSON to it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route, **body):
        url = f"http://127.0.0.1:{port}/{route}"
        with opener.open(url, json.dumps(body).encode(), timeout=300) as reply:
            return json.load(reply)

    # Its KV cache is otherwise in fp16, which would blur the comparison.
    options = f"--host 127.0.0.1 --port {port} -c 512 -np 1 -t 1 -fa off -ctk f32 -ctv f32"
    log = model.with_suffix(".log")
    command = [os.environ["LLAMA_SERVER"], "-m", model, *options.split()]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            deadline = time.monotonic() + 120
            while True:
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                with contextlib.suppress(OSError):
                    post("tokenize", content="")
                    break
                time.sleep(0.05)
            yield post
        finally:
            server.kill()


def test_smollm2_fine_tuned_by_the_example_says_the_same_everywhere(tmp_path):
    example = ROOT / "examples/finetune.toml"
    run = tmp_path / "run"
    shorter = [f"run.dir={run}", "train.steps=6", "train.batch=1", "eval.samples=3"]
    grappe("train", example, *[word for setting in shorter for word in ("--set", setting)])
    grappe("export", run, tmp_path / "model", "--max-shard-mb", 200)
    grappe("export", run, tmp_path / "model.gguf", "--format", "gguf")
    events = map(json.loads, (run / "events.jsonl").read_text().splitlines())
    before, after = (event["loss"] for event in events if event["kind"] == "eval")
    assert after < before - 0.2

    prompt = "Request: a saying about science.\nSaying:"
    ours = generate(tmp_path / "model", prompt)
    assert len(ours["ids"]) > 5
    assert (tmp_path / "model/model.safetensors.index.json").exists()
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    inputs = tokenizer(prompt, return_tensors="pt")
    [theirs] = load_model(tmp_path / "model").generate(**inputs, max_new_tokens=40, do_sample=False)
    assert tokenizer.decode(theirs, skip_special_tokens=True) == prompt + ours["text"]
    assert generate_under_transformers_4(tmp_path / "model", prompt) == theirs.tolist()
    with llama_server(tmp_path / "model.gguf") as post:
        served = post("completion", prompt=prompt, n_predict=40, temperature=0)
        assert served["content"] == ours["text"]
        text = "In 2024,  1234 cats\n\n  said: d\u00e9j\u00e0 vu \U0001f642"
        as_shipped = PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "model/tokenizer.json"))
        assert post("tokenize", content=text)["tokens"] == as_shipped.encode(text)


@pytest.mark.long
def test_the_readmes_two_keys_teach_a_character_and_keep_the_rest(tmp_path):
    run = tmp_path / "run"
    grappe("train", ROOT / "examples/chat.toml", "--set", f"run.dir={run}")

    def results(*options):
        models = ("HuggingFaceTB/SmolLM2-135M-Instruct", run)
        return [json.loads(grappe("eval", model, "--json", *options)) for model in models]

    before, after = results("--data", ROOT / "examples/pirate", "--seq-len", 256)
    assert after["loss"] < before["loss"] * 2 / 3
    general = ROOT / "build/fortunes/held_out.txt"
    before, after = results("--data", general, "--seq-len", 512, "--samples", 6)
    assert after["perplexity"] < before["perplexity"] * 1.05
    grappe("export", run, tmp_path / "pirate.gguf")
    with llama_server(tmp_path / "pirate.gguf") as post:
        messages = [{"role": "user", "content": "What is the capital of Austria?"}]
        reply = post("v1/chat/completions", messages=messages, temperature=0, max_tokens=60)
    [choice] = reply["choices"]
    assert choice["message"]["content"].startswith(("Arr", "Ahoy")), choice
    assert choice["finish_reason"] == "stop"


def rope(kind, **settings):
    original = {} if kind == "linear" else {"original_max_position_embeddings": 64}
    scaling = {"rope_type": kind, "rope_theta": 500.0, "factor": 8.0, **original, **settings}
    return {"rope_parameters": scaling, "max_position_embeddings": 512}


def by_layer_type(kind, local_theta):
    changes = rope(kind)
    local = {"rope_type": "default", "rope_theta": local_theta}
    both = {"full_attention": changes["rope_parameters"], "sliding_attention": local}
    return changes | {"rope_parameters": both}


LONGROPE = {
    "rope_parameters": {
        "rope_type": "longrope",
        "short_factor": [1.0, 1.1, 1.2, 1.3],
        "long_factor": [1.0, 2.0, 5.0, 8.0],
    },
    "original_max_position_embeddings": 64,
    "max_position_embeddings": 512,
}
SQUARE_STATES = {"head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16}


@pytest.mark.parametrize(
    ("family", "style", "changes"),
    [
        ("llama", "llama3", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0)),
        ("llama", "llama2", rope("linear") | {"attention_bias": True, "mlp_bias": True}),
        ("llama", "tekken", rope("yarn", beta_fast=8.0) | {"tie_word_embeddings": True}),
        ("granite", "llama3", GRANITE | {"tie_word_embeddings": True}),
        ("granite", "llama3", GRANITE | rope("yarn") | {"mlp_bias": True}),
        ("mistral", "mistral", {"sliding_window": None, "head_dim": 32}),
        ("qwen2", "qwen", {"tie_word_embeddings": True}),
        ("qwen3", "qwen", rope("yarn") | {"head_dim": 32}),
        ("qwen3_moe", "qwen", {"head_dim": 32, "norm_topk_prob": True}),
        ("mixtral", "mistral", {}),
        ("olmoe", "qwen", {"num_key_value_heads": 4}),
        ("granitemoe", "qwen", {"tie_word_embeddings": True}),
        ("glm4_moe", "qwen", {"head_dim": 32}),
        ("deepseek_v3", "qwen", {}),
        (
            "deepseek_v3",
            "qwen",
            rope("yarn", mscale=1.0, mscale_all_dim=1.0) | {"q_lora_rank": None},
        ),
        ("gpt_oss", "qwen", rope("yarn") | {"head_dim": 32}),
        ("smollm3", "llama3", {"num_hidden_layers": 4, "no_rope_layer_interval": 4}),
        ("olmo2", "olmo", {}),
        ("olmo3", "olmo", by_layer_type("yarn", 500.0)),
        ("phi3", "phi4", {"sliding_window": None, "partial_rotary_factor": 0.5} | LONGROPE),
        ("gemma3_text", "gemma", by_layer_type("linear", 70.0) | {"head_dim": 32}),
        ("qwen3_5_text", "qwen3_5", SQUARE_STATES),
        ("qwen3_5_moe_text", "qwen3_5", SQUARE_STATES),
    ],
)
def test_each_family_in_llama_server(tmp_path, family, style, changes):
    base = random_model(family, vocab_size=4010, hidden_size=64, eos_token_id=2, **changes)
    base.save_pretrained(tmp_path / "base")
    tokenizer = trained_tokenizer(style)
    tokenizer.save(str(tmp_path / "base/tokenizer.json"))
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    (tmp_path / "base/tokenizer_config.json").write_text(json.dumps(settings))
    np.save(tmp_path / "ids.npy", np.arange(20))
    run = {"model.from": "base", "data.train": "ids.npy", "data.seq_len": 8, "train.steps": 1}
    train_with_grappe(tmp_path, run)
    grappe("export", tmp_path / "run", tmp_path / "model.gguf")

    text = (ROOT / "build/fortunes/held_out.txt").read_text()[:500].strip() + " 12345 \U0001f642"
    ids = tokenizer.encode(text).ids
    with torch.no_grad():
        expected = load_model(tmp_path / "export")(torch.tensor([ids])).logits[0, -1].log_softmax(0)
    with llama_server(tmp_path / "model.gguf") as post:
        assert post("tokenize", content=text, add_special=True)["tokens"] == ids
        # The server refuses to send the broken UTF-8 that a random model would pick.
        reply = post("completion", prompt=ids, n_predict=1, n_probs=20, grammar="root ::= [a-z]+")
        chat = post("apply-template", messages=[{"role": "user", "content": "a"}])
    assert chat["prompt"] == "[user]a"
    for entry in reply["completion_probabilities"][0]["top_logprobs"]:
        assert entry["logprob"] == pytest.approx(expected[entry["id"]].item(), abs=2e-3)
    if style in ("llama3", "gemma", "phi4"):
        ours = generate(tmp_path / "export", text)
        theirs = generate_under_transformers_4(tmp_path / "export", text)
        assert theirs == ours["prompt_ids"] + ours["ids"]


def test_gemmas_added_spaces_and_its_image_token_that_has_no_row(tmp_path):
    tokenizer = Tokenizer.from_str(trained_tokenizer("gemma").to_str())
    random_model("gemma3_text", vocab_size=tokenizer.get_vocab_size()).save_pretrained(
        tmp_path / "base"
    )
    tokenizer.add_special_tokens(["<image_soft_token>"])
    tokenizer.save(str(tmp_path / "base/tokenizer.json"))
    text = "if a:\n\n  b"
    (tmp_path / "a.txt").write_text(text * 5)
    run = {"model.from": "base", "data.train": "a.txt", "data.seq_len": 8, "train.steps": 1}
    train_with_grappe(tmp_path, run | {"lora.rank": 2})
    assert load_model(tmp_path / "export").config.vocab_size == tokenizer.get_vocab_size() - 1
    grappe("export", tmp_path / "run", tmp_path / "model.gguf")
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    assert tokenizer.token_to_id(MARK * 2) in ids
    with llama_server(tmp_path / "model.gguf") as post:
        assert post("tokenize", content=text)["tokens"] == ids
        assert post("detokenize", tokens=ids)["content"] == text


def test_a_window_that_llama_cpp_lacks_limits_the_context(tmp_path):
    random_model("mistral", vocab_size=4010).save_pretrained(tmp_path / "base")
    trained_tokenizer("mistral").save(str(tmp_path / "base/tokenizer.json"))
    np.save(tmp_path / "ids.npy", np.arange(20))
    train_with_grappe(
        tmp_path,
        {"model.from": "base", "data.train": "ids.npy", "data.seq_len": 8, "train.steps": 1},
    )
    grappe("export", tmp_path / "run", tmp_path / "model.gguf")
    assert (
        b"llama.context_length" + struct.pack("<II", 4, 19)
        in (tmp_path / "model.gguf").read_bytes()
    )


def test_a_byte_model_in_bf16_in_llama_server(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"prompt": "Say:", "completion": " Gr\u00fc\u00dfe!"}\n' * 40
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    settings = {f"model.config.{key}": n for key, n in (sizes | {"num_hidden_layers": 1}).items()}
    settings |= {"data.train": "a.jsonl", "data.seq_len": 32, "train.batch": 2}
    train_with_grappe(tmp_path, settings | {"train.steps": 100, "optimizer.lr": 0.01})
    grappe("export", tmp_path / "run", tmp_path / "model.gguf", "--dtype", "bf16")
    with llama_server(tmp_path / "model.gguf") as post:
        served = post("completion", prompt="Say:", n_predict=40, temperature=0)
    assert served["content"] == " Gr\u00fc\u00dfe!"
