"""Checks what can be checked of the GPU path without a GPU, beyond the C++ tests."""

import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from live import eventually, json_lines
from packaging.requirements import Requirement
from reference import GRAPPE, ROOT, random_model
from transformers import AutoTokenizer

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA toolkit")
BUILD = Path(GRAPPE).parent
STAGES = ["machine", "ops", "training", "recovery", "sanitizer", "speed", "floors"]


def test_the_fine_tuning_example_on_an_emulated_gpu_is_as_on_the_cpu(tmp_path):
    """Uses the example's data, tokenizer and settings, with a small model."""
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M")
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 8, "head_dim": 16, "eos_token_id": 0}
    random_model("llama", **sizes, initializer_range=0.5).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    shutil.copy(GRAPPE, tmp_path)
    (tmp_path / "libgrappe-cuda.so").symlink_to(BUILD / "tests/cuda/libemulated_gpus.so")
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "tests/libfake_nvml.so")

    def train(name, **environment):
        settings = [f"model.from={tmp_path / 'base'}", f"run.dir={tmp_path / name}"]
        settings += ["train.steps=4", "train.precision=bf16", "eval.samples=2"]
        command = [tmp_path / "grappe", "train", ROOT / "examples/finetune.toml"]
        command += [word for setting in settings for word in ("--set", setting)]
        subprocess.run(command, env=os.environ | environment, check=True)
        events = {event["kind"]: event for event in json_lines(tmp_path / name / "events.jsonl")}
        return events, json_lines(tmp_path / name / "metrics.jsonl")

    events, actual = train("gpu", LD_LIBRARY_PATH=str(tmp_path))
    assert events["start"]["device"] == "Emulated"
    assert "slow_path" not in events
    cpu_events, expected = train("cpu", CUDA_VISIBLE_DEVICES="")
    assert events["eval"]["loss"] == pytest.approx(cpu_events["eval"]["loss"], rel=2e-3)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=2e-3)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=0.05)


def cuobjdump(*options):
    return subprocess.check_output(["cuobjdump", *options, BUILD / "libgrappe-cuda.so"], text=True)


def test_each_file_of_kernels_has_code_for_four_architectures():
    files = len(list((ROOT / "src/backend/cuda").rglob("*.cu"))) - 1
    listing = cuobjdump("--list-elf")
    assert listing.count(".sm_90a.") == 1  # which is that one more file
    for architecture in (80, 90, 100, 120):
        assert listing.count(f".sm_{architecture}.") == files


def test_elementwise_kernels_store_sixteen_bytes_at_a_time():
    functions = cuobjdump("--dump-sass", "--gpu-architecture", "sm_90").split("Function : ")
    packed = [f for f in functions if re.match(r"\S*for_each_kernel\S*bfloat16Li8E", f)]
    assert any("glu_backward" in function.split()[0] for function in packed)
    for function in packed:
        stores = re.findall(r"\bSTG\S*", function)
        assert stores
        assert all(".128" in store for store in stores), function.split()[0]


def python_with_only(packages, folder):
    """A virtual environment with links to those packages, and to what they require."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    modules = importlib.metadata.packages_distributions()
    linked = set()
    wanted = list(packages)
    while wanted:
        package = importlib.metadata.distribution(wanted.pop())
        if package.name in linked:
            continue
        linked.add(package.name)
        names = {file.parts[0] for file in package.files or []}
        names |= {module for module, owners in modules.items() if package.name in owners}
        for name in names - {"..", "__pycache__"}:
            if not (site / name).exists() and package.locate_file(name).exists():
                (site / name).symlink_to(package.locate_file(name))
        needs = map(Requirement, package.requires or [])
        wanted += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return folder / "bin/python"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a bundle")
    subprocess.run([ROOT / "scripts/gpu-check", "--bundle"], check=True)
    subprocess.run(["tar", "-xf", ROOT / "build/gpu-check.tar.xz", "-C", folder], check=True)
    return folder / "gpu-check/run"


def results_in(report):
    summary = report.split("== summary\n")[-1].strip()
    return dict(line.split()[:2] for line in summary.splitlines())


def write_sanitizer(folder, script):
    """Writes a fake compute-sanitizer, and returns a PATH that has it."""
    (folder / "compute-sanitizer").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "compute-sanitizer").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def check_on_cpu(bundle, folder, *arguments, **environment):
    command = [bundle, "--device", "cpu", *arguments]
    code = subprocess.run(command, cwd=folder, env=os.environ | environment).returncode
    report = (folder / "gpu-check-report.txt").read_text()
    return code, results_in(report), report


def test_each_stage_of_the_bundle_runs_with_only_the_documented_packages(bundle, tmp_path):
    python = python_with_only(["torch", "transformers", "pytest"], tmp_path / "python")
    assert subprocess.run([python, "-c", "import selenium"], capture_output=True).returncode != 0
    starts_its_program = 'while [ "${1#--}" != "$1" ]; do shift 2; done; exec "$@"'
    code, results, report = check_on_cpu(
        bundle,
        tmp_path,
        "--shape",
        "tiny",
        GRAPPE_PYTHON=str(python),
        PATH=write_sanitizer(tmp_path, starts_its_program),
        PYTEST_ADDOPTS="-k 'in_bf16 or killed'",  # this tier runs the others already
    )
    assert (code, results) == (0, dict.fromkeys(STAGES, "passed"))
    assert "packed tokens/s" in report
    assert "| attention_backward |" in report


def test_stages_run_singly_and_all_report_after_a_failure(bundle, tmp_path):
    code, results, report = check_on_cpu(
        bundle, tmp_path, "training", "ops", GRAPPE_PYTHON="absent"
    )
    assert (code, results) == (1, {"training": "FAILED", "ops": "passed"})
    assert "Set GRAPPE_PYTHON" in report
    for slip in (["sped"], ["ops training"], ["--shape", "0.5b"]):
        assert subprocess.run([bundle, "--device", "cpu", *slip], cwd=tmp_path).returncode == 2


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_ends_the_stage_and_leaves_a_summary(bundle, tmp_path, number):
    pid_file = tmp_path / "pid"
    path = write_sanitizer(tmp_path, f"sleep 1; echo $$ >'{pid_file}'; exec sleep 300")
    # Under nohup the signal is inherited as ignored, and a shell cannot trap it then.
    command = ["env", "--default-signal", bundle, "--device", "cpu", "sanitizer", "ops"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"PATH": path}) as check:
        pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text()))
        check.send_signal(number)
    assert check.returncode == 130
    assert not Path(f"/proc/{pid}").exists()
    assert results_in((tmp_path / "gpu-check-report.txt").read_text()) == {
        "sanitizer": "interrupted"
    }
