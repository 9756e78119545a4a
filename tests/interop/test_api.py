"""Tests `grappe serve` with OpenAI's client and lm-evaluation-harness, and `grappe chat`."""

import http.client
import json
import os
import pty
import signal
import subprocess
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from live import eventually, live_run, write_tiny_run
from reference import GRAPPE, ROOT, grappe, load_model, random_model
from served import grappe_server
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "Name three rivers of Europe, in French."}]
TEXT = (ROOT / "LICENSE").read_text()


def client_of(server, key="none"):
    return openai.OpenAI(base_url=server.url, api_key=key, max_retries=0, timeout=300)


def post(server, body, route="/v1/completions", **options):
    """Returns the connection, whose response has not been read."""
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(server.url).netloc, timeout=300)
    connection.request(
        "POST", route, json.dumps(body) if isinstance(body, dict) else body, **options
    )
    return connection


@pytest.fixture(scope="module")
def smollm():
    with grappe_server(GRAPPE, INSTRUCT, "--precision", "fp32", "--device", "cpu") as server:
        yield server


@pytest.fixture(scope="module")
def theirs():
    return load_model(INSTRUCT).eval(), AutoTokenizer.from_pretrained(INSTRUCT)


def tiny_folder(folder, family="llama", **config):
    """Its tokenizer is of bytes."""
    settings = {"data.train": str(ROOT / "README.md"), "model.config.vocab_size": 257}
    grappe("train", write_tiny_run(folder, settings | {"train.steps": 1}))
    grappe("export", folder / "run", folder / "bytes")
    sizes = {"vocab_size": 257, "initializer_range": 0.3, "eos_token_id": 256}
    random_model(family, **sizes, **config).save_pretrained(folder / "tiny")
    AutoTokenizer.from_pretrained(folder / "bytes").save_pretrained(folder / "tiny")
    return folder / "tiny"


def test_a_chat_is_transformers_greedy_answer_whole_and_streamed(smollm, theirs):
    model, tokenizer = theirs
    inputs = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt"
    )
    length = inputs["input_ids"].shape[1]
    ids = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0, length:]
    expected = tokenizer.decode(ids, skip_special_tokens=True)
    client = client_of(smollm)
    assert [each.id for each in client.models.list()] == [INSTRUCT]
    asked = {"model": INSTRUCT, "messages": QUESTION, "max_tokens": 24, "temperature": 0}

    reply = client.chat.completions.create(**asked, logprobs=True, top_logprobs=3)
    assert (reply.choices[0].message.role, reply.choices[0].message.content) == (
        "assistant",
        expected,
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (length, len(ids))
    first = reply.choices[0].logprobs.content[0]
    with torch.no_grad():
        top = model(**inputs).logits[0, -1].log_softmax(-1).topk(3)
    assert [each.logprob for each in first.top_logprobs] == pytest.approx(top.values, abs=1e-3)
    assert [each.token for each in first.top_logprobs] == [tokenizer.decode(i) for i in top.indices]

    *chunks, last = client.chat.completions.create(
        **asked, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected
    assert chunks[-1].choices[0].finish_reason == reply.choices[0].finish_reason
    assert last.usage == reply.usage

    # The stop string spans tokens, and begins within one.
    stop = expected[9:22]
    stream = list(client.chat.completions.create(**asked, stream=True, stop=["never", stop]))
    assert "".join(each.choices[0].delta.content for each in stream) == expected.split(stop)[0]
    assert stream[-1].choices[0].finish_reason == "stop"

    lines = f"{QUESTION[0]['content']}\r\n/clear\n{QUESTION[0]['content']}\nAnd a fourth?\n"
    command = [GRAPPE, "chat", INSTRUCT, "--max-tokens", "24", "--json", "--precision", "fp32"]
    answers = list(
        map(json.loads, subprocess.check_output(command, input=lines.encode()).splitlines())
    )
    assert [answer["content"] for answer in answers[:2]] == [expected, expected]
    asked["messages"] = [*QUESTION, answers[1], {"role": "user", "content": "And a fourth?"}]
    assert (
        answers[2]["content"] == client.chat.completions.create(**asked).choices[0].message.content
    )


def test_in_a_terminal_ctrl_c_stops_the_answer_and_then_the_chat():
    keyboard, terminal = pty.openpty()
    command = [GRAPPE, "chat", INSTRUCT, "--max-tokens", "500"]
    question = b"Write a very long story about a lighthouse.\n"
    whole = subprocess.check_output(command, input=question)
    with subprocess.Popen(
        command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0
    ) as chat:

        def await_prompt():
            seen = b""
            while not seen.endswith(b"\n> "):
                byte = chat.stderr.read(1)
                assert byte, seen
                seen += byte

        await_prompt()
        os.write(keyboard, question)
        shown = chat.stdout.read(1)
        os.killpg(chat.pid, signal.SIGINT)
        await_prompt()
        shown += chat.stdout.read1().rstrip()
        assert whole.startswith(shown)
        assert len(shown) < len(whole.rstrip())
        os.write(keyboard, b"What is two plus two?\n")
        await_prompt()
        os.killpg(chat.pid, signal.SIGINT)
        assert chat.stdout.read().strip()
        assert chat.wait() == 0
    os.close(keyboard)
    os.close(terminal)


def test_echo_scores_the_prompt_and_a_seed_repeats_a_sample(smollm, theirs):
    model, tokenizer = theirs
    client = client_of(smollm)
    prompt = "Héllo 🌍, " + " ".join(TEXT.split()[:260])
    ids = torch.tensor(tokenizer.encode(prompt))
    assert len(ids) > 256
    with torch.no_grad():
        expected = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    [choice] = client.completions.create(
        model="", prompt=prompt, max_tokens=0, echo=True, logprobs=0
    ).choices
    assert choice.text == prompt and choice.logprobs.token_logprobs[0] is None
    assert choice.logprobs.token_logprobs[1:] == pytest.approx(expected, abs=2e-3)
    assert prompt[choice.logprobs.text_offset[-1] :] == choice.logprobs.tokens[-1]

    def samples(**options):
        reply = client.completions.create(model="", prompt=["Once", "Twice"], n=2, **options)
        assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
        return [choice.text for choice in reply.choices]

    seeded = samples(seed=5)
    assert len(set(seeded)) == 4 and samples(seed=5) == seeded != samples(seed=6)


def test_a_greedy_answer_is_the_same_alone_and_among_32_others(smollm):
    def answer(index):
        prompt = TEXT[300 * index :][: 20 + 37 * index % 90]
        options = {"max_tokens": 12 + index % 5, "temperature": int(index > 2), "logprobs": 1}
        return client_of(smollm).completions.create(model="", prompt=prompt, **options).choices

    alone = [answer(index) for index in range(3)]
    with ThreadPoolExecutor(33) as pool:
        assert list(pool.map(answer, reversed(range(33))))[:-4:-1] == alone


def test_lm_eval_scores_a_task_as_it_does_through_transformers(smollm, tmp_path):
    import lm_eval
    from lm_eval.tasks import TaskManager

    capitals = {"France": "Paris", "Peru": "Lima", "Kenya": "Nairobi", "Tuvalu": "Funafuti"}
    capitals |= {"Palau": "Ngerulmud", "Belize": "Belmopan"}
    choices = list(capitals.values())
    records = [{"land": land, "choices": choices, "label": i} for i, land in enumerate(capitals)]
    (tmp_path / "capitals.json").write_text(json.dumps(records))
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "capitals.json")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "The capital of {{land}} is",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    task["dataset_kwargs"]["cache_dir"] = str(tmp_path / "datasets")
    (tmp_path / "capitals.yaml").write_text(json.dumps(task))

    def scores(kind, **options):
        manager = TaskManager(include_path=str(tmp_path), include_defaults=False)
        result = lm_eval.simple_evaluate(
            kind, options, ["capitals"], task_manager=manager, device="cpu", batch_size=4
        )
        answers = [
            answer
            for sample in result["samples"]["capitals"]
            for answer in sample["filtered_resps"]
        ]
        return result["results"]["capitals"], *zip(*answers, strict=True)

    ours = scores("local-completions", model=INSTRUCT, base_url=f"{smollm.url}/completions")
    expected = scores("hf", pretrained=INSTRUCT, dtype="float32")
    assert ours[0] == expected[0] and ours[2] == expected[2]
    assert ours[1] == pytest.approx(expected[1], abs=1e-3) and len(ours[1]) == 36


def test_200_clients_are_answered_or_refused_and_memory_stays_flat(tmp_path):
    options = ["--slots", 8, "--queue", 40, "--context", 512, "--cache-tokens", 1024]
    with grappe_server(GRAPPE, tiny_folder(tmp_path), "--threads", 1, *options) as server:

        def ask(index):
            body = {"prompt": "a" * (1 + index % 50), "max_tokens": 200, "ignore_eos": True}
            reply = post(server, body | {"temperature": 0}).getresponse()
            found = json.load(reply)
            if reply.status == 429:
                assert "queue is full" in found["error"]["message"] and reply.headers["Retry-After"]
                return None
            assert found["usage"]["completion_tokens"] == 200
            return index % 50, found["choices"][0]["text"]

        answers, sizes = [], []
        with ThreadPoolExecutor(200) as pool:
            for _ in range(6):
                answers += pool.map(ask, range(400))
                sizes.append(server.resident_bytes())
        answered = set(answers) - {None}
        assert len(answered) == len(dict(answered)) > 8
        assert None in answers
        assert sizes[-1] - sizes[1] < 3_000_000, sizes


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_leaves_frees_its_slot(tmp_path, streams):
    """Its answer would take hours."""
    options = ["--slots", 1, "--queue", 1, "--context", 2_000_000]
    with grappe_server(GRAPPE, tiny_folder(tmp_path), "--threads", 1, *options) as server:
        endless = {"prompt": "a", "max_tokens": 10**6, "ignore_eos": True, "stream": streams}
        leaving = [post(server, endless) for _ in range(2)]
        replies = [connection.getresponse() for connection in leaving]
        assert [reply.status for reply in replies] == [200, 200]
        assert post(server, {"prompt": "a"}).getresponse().status == 429
        for each in replies + leaving:
            each.close()

        def is_answered():
            reply = post(server, {"prompt": "a", "n": 2}).getresponse()
            return reply.status == 200 and len(json.load(reply)["choices"]) == 2

        eventually(is_answered)


def test_bad_requests_get_a_reason_and_a_key_guards_the_server(tmp_path):
    model = tiny_folder(tmp_path)
    environment = os.environ | {"GRAPPE_API_KEY": ""}
    open_to_all = [GRAPPE, "serve", model, "--listen", "0.0.0.0:0"]
    refused = subprocess.run(
        open_to_all, capture_output=True, text=True, env=environment, timeout=60
    )
    assert refused.returncode == 2 and "--api-key" in refused.stderr

    with grappe_server(GRAPPE, model, "--api-key", "secret", "--context", 64) as server:
        with pytest.raises(openai.AuthenticationError):
            client_of(server, "secreT").models.list()
        client = client_of(server, "secret")
        for options, reason in [
            ({"prompt": "a" * 60, "max_tokens": 9}, "context is 64 tokens"),
            ({"prompt": [257]}, "outside the model's vocabulary"),
            ({"prompt": []}, "no token"),
            ({"prompt": "a", "temperature": -1}, "temperature must be"),
            ({"prompt": "a", "seed": 2**64 - 1}, "seed must be"),
            ({"prompt": ["a"] * 65, "n": 2}, "the most is 128"),
            ({"prompt": "a", "suffix": "b"}, "suffix"),
        ]:
            with pytest.raises(openai.BadRequestError, match=reason):
                client.completions.create(model="", **options)
        with pytest.raises(openai.BadRequestError, match="no chat template"):
            client.chat.completions.create(model="", messages=QUESTION)
        with pytest.raises(openai.BadRequestError, match="no tool calling"):
            client.chat.completions.create(
                model="", messages=QUESTION, tools=[{"type": "function"}]
            )

    with grappe_server(GRAPPE, model) as server:
        for body, options, status in [
            ("{", {}, 400),
            ("[" * 10**5, {}, 400),
            (" " * 4_000_001, {}, 413),
            (iter([b" " * 4_000_001]), {}, 413),
            (iter([b" " * 4_000_001] * 8), {}, 413),
            ({"prompt": "a"}, {"route": "/v1/embeddings"}, 404),
            ({"prompt": "a"}, {"headers": {"Host": "example.com"}}, 403),
            ({"prompt": "a"}, {"headers": {"Origin": "http://example.com"}}, 403),
        ]:
            reply = post(server, body, **options).getresponse()
            assert reply.status == status and json.load(reply)["error"]["message"]
        assert post(server, {"prompt": "a"}).getresponse().status == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can call as another user")
def test_without_a_key_another_user_is_refused(smollm):
    assert post(smollm, {"prompt": "a"}).getresponse().status == 200
    os.seteuid(65534)
    try:
        connection = post(smollm, {"prompt": "a"})
    finally:
        os.seteuid(0)
    assert connection.getresponse().status == 403


def test_by_default_longrope_has_its_short_factors_and_offsets_skip_a_begin_token(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    folder = tiny_folder(
        tmp_path,
        "phi3",
        hidden_size=32,
        partial_rotary_factor=1.0,
        sliding_window=None,
        rope_parameters=rope,
        original_max_position_embeddings=64,
        max_position_embeddings=512,
    )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    begin = tokenizer.id_to_token(256)
    tokenizer.post_processor = TemplateProcessing(f"{begin} $A", special_tokens=[(begin, 256)])
    tokenizer.save(str(folder / "tokenizer.json"))
    prompt = "A short prompt"
    ids = torch.tensor([256, *prompt.encode()])
    with torch.no_grad():
        expected = load_model(folder)(ids[None]).logits[0, :-1].log_softmax(-1)
    with grappe_server(GRAPPE, folder, "--precision", "fp32") as server:
        options = {"max_tokens": 0, "echo": True, "logprobs": 0}
        [choice] = client_of(server).completions.create(model="", prompt=prompt, **options).choices
    scores = expected.gather(1, ids[1:, None])[:, 0].tolist()
    assert choice.logprobs.token_logprobs[1:] == pytest.approx(scores, abs=1e-3)
    assert choice.logprobs.text_offset == [0, *range(len(prompt))]


def test_experts_under_all_three_layouts_answer_as_transformers_does(tmp_path):
    folder = tiny_folder(tmp_path, "mixtral")
    model = load_model(folder).eval()
    prompts = [list(TEXT[100 * i :].strip()[: 5 + 9 * i].encode()) for i in range(5)]
    layout = ["--tensor", 2, "--pipeline", 2, "--expert", 2, "--device", "cpu"]
    with grappe_server(GRAPPE, folder, *layout) as server:
        options = {"max_tokens": 8, "temperature": 0, "logprobs": 0}
        choices = client_of(server).completions.create(model="", prompt=prompts, **options).choices
    for prompt, choice in zip(prompts, choices, strict=True):
        for logprob in choice.logprobs.token_logprobs:
            with torch.no_grad():
                best = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1).max(-1)
            assert logprob == pytest.approx(best.values.item(), abs=1e-3)
            prompt.append(best.indices.item())


def test_a_live_lora_run_is_served_while_it_prunes_and_so_is_its_adapter(tmp_path):
    base = tiny_folder(tmp_path)
    file = tmp_path / "lora.toml"
    file.write_text(
        f"model.from = '{base}'\nlora.rank = 2\noptimizer.lr = 0.01\nobserve.listen = 'none'\n"
        f"data = {{train = '{ROOT / 'README.md'}', seq_len = 32}}\nrun.threads = 1\n"
        "train = {steps = 10000000, batch = 2}\ncheckpoint = {every = '1s', keep = 2}\n"
    )

    def answer(server):
        options = {"prompt": "The run", "temperature": 0, "logprobs": 0}
        return client_of(server).completions.create(model="", **options).choices[0].logprobs

    with live_run(file, workers=1) as live:
        eventually(lambda: live.status().get("checkpoint_step"))
        with grappe_server(GRAPPE, file, "--threads", 1) as server:
            before = answer(server)
            step = live.status()["step"]
            folder = tmp_path / "runs/lora/checkpoints"
            eventually(lambda: min(folder.glob("step-*")).name > f"step-{step:08}")
            assert answer(server) == before
        live.stop()
    grappe("export", file, tmp_path / "adapter", "--adapter")
    answers = []
    for model in (file, tmp_path / "adapter", base):
        with grappe_server(GRAPPE, model, "--precision", "fp32") as server:
            answers.append(answer(server))
    assert answers[0] == answers[1] != answers[2]
