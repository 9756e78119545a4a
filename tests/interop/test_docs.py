"""Runs every command in the README's and the manual's shell blocks, and reads every TOML block."""

import os
import re
import shlex
import socket
import subprocess
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
from live import eventually, free_port, live_run, running
from reference import GRAPPE, ROOT, TINY, grappe, write_run_file

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# Too slow to run twice. Each is run by the file that is named.
RUN_ELSEWHERE = {
    "grappe train examples/chat.toml": "tests/interop/test_serving.py",
    "grappe export examples/runs/chat": "tests/interop/test_serving.py",
    "grappe train examples/moe.toml": "tests/interop/test_experts.py",
    "grappe chat examples/runs/chat": "tests/interop/test_api.py",
    "grappe serve examples/runs/chat": "tests/interop/test_api.py",
    "scripts/demo": "scripts/check-install",
    "scripts/test": ".ci/run",
    "scripts/gpu-check": "tests/interop/test_gpu_path.py",
}
NEEDS_A_LIVE_RUN = {"resize", "drain", "stop", "power", "trace"}
# These commands run until they need something that the test's machine lacks.
EXPECTED_REFUSALS = {"--clear": "is not quarantined", "--on slurm": "this scheduler takes no jobs"}
REFUSING_SCHEDULER = "#!/bin/sh\necho 'this scheduler takes no jobs' >&2\nexit 1\n"


def blocks(language):
    fence = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [block for page in PAGES for block in fence.findall(page.read_text())]


def commands():
    """Returns each command line, without its optional parts and with them."""
    optional = re.compile(r" \[([^\]]*)\]")
    found = []
    for block in blocks("sh"):
        for line in block.splitlines():
            line = re.sub(r" +#.*", "", line)
            found += [optional.sub("", line), optional.sub(r" \1", line)]
    return list(dict.fromkeys(found))


def write_run(folder, steps, batch):
    text = (ROOT / "LICENSE").read_text()
    (folder / "notes.txt").write_text(text[:3500])
    (folder / "corpus.txt").write_text(text)
    (folder / "cluster.toml").write_text(next(b for b in blocks("toml") if "preset" in b))
    settings = {
        **TINY,
        "model.config.num_hidden_layers": 2,
        "model.config.max_position_embeddings": 256,
        "run.dir": "runs/demo",
        "run.threads": 1,
        "data.train": "corpus.txt",
        "data.eval": "notes.txt",
        "data.seq_len": 16,
        "train.steps": steps,
        "train.batch": batch,
        "train.precision": "auto",
        "observe.listen": "127.0.0.1:0",
    }
    file = write_run_file(folder, settings)
    for name in ("long.toml", "urgent.toml"):
        (folder / name).write_text(file.read_text())
    return file


def start_etcd(folder, stack):
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    options = {
        "data-dir": folder / "etcd",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    stack.enter_context(running(["etcd", *(f"--{k}={v}" for k, v in options.items())]))
    health = ["etcdctl", "--endpoints", client, "endpoint", "health"]
    eventually(lambda: subprocess.run(health, capture_output=True).returncode == 0)
    return client.replace("http", "etcd")


def run(words, folder, **environment):
    command = [GRAPPE, *words[1:]]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


def run_as_user(line, folder, stack):
    """Runs a command with its prerequisites set up. Only host names and paths are changed."""
    line = line.replace("runs/run", "runs/demo").replace("--workers N", "--workers 2")
    if "--store" in line:
        line = re.sub(r"--store \S+", f"--store {start_etcd(folder, stack)}", line)
    line = re.sub(r"\|\w+", "", line)  # the first of several choices
    words = shlex.split(line.replace("node7", socket.gethostname()))
    command = words[1]
    is_live = command in NEEDS_A_LIVE_RUN
    file = write_run(folder, 10**7 if is_live else 8, 256 if command == "plan" else 6)
    step = 8
    if is_live:
        status = stack.enter_context(live_run(file)).training()
        step = status["step"] + 1000
    elif command in ("status", "quarantine", "eval", "generate", "export", "branch"):
        grappe("train", file)
    words = [str(step) if word == "N" else word for word in words]
    if command == "submit":
        words.append("--print")
    if "--machines" in words:
        for _ in range(int(words[words.index("--machines") + 1]) - 1):
            stack.enter_context(running([GRAPPE, *words[1:]]))
    (folder / "sbatch").write_text(REFUSING_SCHEDULER)
    (folder / "sbatch").chmod(0o755)
    return run(words, folder, PATH=f"{folder}:{os.environ['PATH']}")


@pytest.fixture(autouse=True)
def power_sensor(tmp_path, monkeypatch):
    sensor = tmp_path / "sys/class/hwmon/hwmon0"
    sensor.mkdir(parents=True)
    (sensor / "name").write_text("zenpower\n")
    (sensor / "power1_input").write_text("80000000\n")
    monkeypatch.setenv("GRAPPE_SYSFS", str(tmp_path / "sys"))


@pytest.mark.parametrize("line", commands())
def test_command(tmp_path, line):
    for start, place in RUN_ELSEWHERE.items():
        if line.startswith(start):
            assert (ROOT / place).exists()
            pytest.skip(f"see {place}")
    assert line.startswith("grappe ")
    with ExitStack() as stack:
        result = run_as_user(line, tmp_path, stack)
    refusal = next((why for part, why in EXPECTED_REFUSALS.items() if part in line), None)
    if refusal:
        assert refusal in result.stderr
    else:
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("block", [b for b in blocks("toml") if "preset" not in b])
def test_run_file_excerpts_are_accepted(tmp_path, block):
    sections = tomllib.loads(block)
    missing = {"model": "model.from = 'absent/'\n", "data": "data.train = 'absent.txt'\n"}
    head = "".join(line for section, line in missing.items() if section not in sections)
    (tmp_path / "run.toml").write_text(head + block)
    # This reads the whole file, and then finds no run.
    result = run(["grappe", "status", "run.toml"], tmp_path)
    assert ("s3://" if "s3://" in block else "runs/run") in result.stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path: Path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"


def test_the_help_of_every_command_has_an_example_with_its_own_options():
    for command in grappe("complete", "").split():
        [example] = re.findall(rf"^Example: grappe {command} (.*)", grappe(command, "--help"), re.M)
        assert grappe("help", command) == grappe(command, "--help")
        options = {word for word in example.split() if word.startswith("--")}
        assert options <= set(grappe("complete", command, "--").split())
        assert any(re.search(rf"(grappe |`){command}\b", page.read_text()) for page in PAGES)
