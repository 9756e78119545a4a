"""Compares `grappe serve` with llama-server, on the same weights and the same requests."""

import contextlib
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contenders import GRAPPE, ROOT, measure_grappe
from served import grappe_server
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M"
PROMPT_TOKENS = 64
NEW_TOKENS = 128
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def complete(url: str, prompt: list[int], tokens: int = NEW_TOKENS) -> int:
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    request = urllib.request.Request(f"{url}/completions", json.dumps(body).encode())
    with OPENER.open(request, timeout=600) as reply:
        return int(json.load(reply)["usage"]["completion_tokens"])


@contextlib.contextmanager
def llama_server(file: Path, clients: int, threads: int, options: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options += f" --host 127.0.0.1 --port {port} -np {clients} -c {256 * clients} -t {threads}"
    command = [os.environ["LLAMA_SERVER"], "-m", str(file), *options.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            url = f"http://127.0.0.1:{port}/v1"
            while server.poll() is None:
                with contextlib.suppress(OSError):
                    complete(url, [1], 1)
                    break
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def tokens_per_second(url: str, clients: int, prompts: list[list[int]]) -> float:
    """The new tokens of all requests over the wall time, which includes their prompts."""
    complete(url, prompts[0][::-1], 8)
    prompts = prompts[: max(3, clients)]
    start = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        tokens = sum(pool.map(lambda prompt: complete(url, prompt), prompts))
    assert tokens == NEW_TOKENS * len(prompts)
    return tokens / (time.monotonic() - start)


def row(
    file: Path, precision: str, clients: int, threads: int, rounds: int, prompts: list[list[int]]
) -> dict[str, str]:
    def theirs(options: str) -> float:
        with llama_server(file, clients, threads, options) as url:
            return tokens_per_second(url, clients, prompts)

    def ours() -> float:
        with grappe_server(GRAPPE, MODEL, "--precision", precision, "--threads", threads) as server:
            return tokens_per_second(server.url, clients, prompts)

    fastest = max(("-fa on", "-fa off"), key=theirs)
    pairs = [(ours(), theirs(fastest)) for _ in range(rounds)]
    grappe, llama = (statistics.median(speeds) for speeds in zip(*pairs, strict=True))
    return {
        "precision": precision,
        "clients": str(clients),
        "Grappe, tokens/s": f"{grappe:.0f}",
        "llama-server": f"{llama:.0f}",
        "its fastest options": f"`{fastest}`",
        "ratio": f"{grappe / llama:.2f}",
    }


def table(threads: int, rounds: int) -> list[dict[str, str]]:
    text = (ROOT / "build/fortunes/held_out.txt").read_text()[:20_000]
    ids = AutoTokenizer.from_pretrained(MODEL).encode(text)
    prompts = [ids[i * PROMPT_TOKENS : (i + 1) * PROMPT_TOKENS] for i in range(16)]
    rows = []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        # Only a run can be exported, and this one changes no weight.
        run = Path(folder, "run.toml")
        run.write_text(
            f"model.from = '{MODEL}'\noptimizer.lr = 0\ntrain = {{steps = 1, batch = 1}}\n"
            f"data = {{train = '{ROOT / 'README.md'}', seq_len = 16}}\n"
        )
        measure_grappe("train", run)
        for precision in ("bf16", "fp32"):
            file = Path(folder, f"{precision}.gguf")
            measure_grappe("export", run, file, "--dtype", precision)
            rows += [row(file, precision, clients, threads, rounds, prompts) for clients in (1, 16)]
    return rows
