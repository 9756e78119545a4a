"""Tests logging to a real MLflow server, and the documented recipe for W&B, offline."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest
from live import eventually, fetch, free_port, json_lines, live_run, write_tiny_run
from reference import GRAPPE, ROOT, grappe

pytestmark = pytest.mark.needs("mlflow and wandb", found="TRACKERS" in os.environ)
PROGRAMS = Path(os.environ.get("TRACKERS", "")) / "bin"

# The file is a LevelDB log of protobuf records: in blocks of 32 KiB, after 7 bytes of its own.
READ_OFFLINE_RUN = """
import json, struct, sys
from wandb.proto.wandb_internal_pb2 import Record
data, at, whole = open(sys.argv[1], "rb").read(), 7, b""
while at + 7 <= len(data):
    _, size, kind = struct.unpack_from("<IHB", data, at)
    whole += data[at + 7 : at + 7 + size]
    at += 7 + size
    at += -at % 32768 if -at % 32768 < 7 else 0
    if kind in (1, 4):
        record, whole = Record.FromString(whole), b""
        for items in (record.history.item, record.run.config.update):
            row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}
            print(json.dumps(row | {"_step": record.history.step.num}))
"""


class Mlflow:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def call(self, method, **body):
        data = json.dumps(body).encode() if body else None
        url = f"{self.url}/api/2.0/mlflow/{method}"
        return json.loads(
            fetch(urllib.request.Request(url, data, {"Content-Type": "application/json"}))
        )

    def is_up(self):
        with contextlib.suppress(OSError):
            return fetch(f"{self.url}/health")

    @contextlib.contextmanager
    def running(self):
        """Yields its process group, and kills that at the end."""
        options = (
            f"--host 127.0.0.1 --port {self.port} --workers 1 --backend-store-uri sqlite:///db"
        )
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        command = [PROGRAMS / "mlflow", "server", *options.split()]
        with subprocess.Popen(
            command, cwd=self.folder, env=os.environ | quiet, process_group=0
        ) as server:
            try:
                eventually(self.is_up)
                yield server.pid
            finally:
                os.killpg(server.pid, signal.SIGKILL)

    def runs(self):
        experiments = self.call("experiments/search", max_results=9)["experiments"]
        ids = [each["experiment_id"] for each in experiments]
        return self.call("runs/search", experiment_ids=ids).get("runs", [])

    def history(self, key):
        [run] = self.runs()
        query = f"run_id={run['info']['run_id']}&metric_key={key}&max_results=25000"
        found = self.call(f"metrics/get-history?{query}").get("metrics", [])
        return sorted((each["step"], each["value"]) for each in found)

    def assert_has(self, run, status):
        lines = json_lines(run / "metrics.jsonl")
        for key in ("loss", "lr", "grad_norm", "tokens"):
            assert self.history(key) == [(line["step"], line[key]) for line in lines]
        assert [each["info"]["status"] for each in self.runs()] == [status]


def test_mlflow_has_the_metrics_file_after_a_rollback_and_its_own_outage(tmp_path):
    mlflow = Mlflow(tmp_path)
    settings = {"train.steps": 30, "checkpoint.every": 10, "eval.every": 10}
    settings |= {"observe.mlflow": mlflow.url, "data.held_out": 0}
    file = write_tiny_run(tmp_path, settings)
    file.write_text(file.read_text() + 'data.eval = [{name = "a <b>/..", path = "ids.npy"}]\n')
    run = tmp_path / "run"
    with mlflow.running():
        grappe("train", file)
        mlflow.assert_has(run, "FINISHED")
        [first] = mlflow.runs()
        assert {"key": "optimizer.lr", "value": "0.003"} in first["data"]["params"]
        mlflow.call("runs/set-tag", run_id=first["info"]["run_id"], key="note", value="mine")
        before = mlflow.history("loss")

    # The server is away while the steps from 11 on are rolled back, and taken again otherwise.
    for step in (20, 30):
        shutil.rmtree(run / f"checkpoints/step-{step:08}")
    changed = ["--set", "optimizer.lr=0.03", "--set", "train.steps=25"]
    result = subprocess.run([GRAPPE, "train", file, *changed], capture_output=True, text=True)
    assert result.returncode == 0 and "The same command sends them" in result.stderr

    with mlflow.running() as server:
        grappe("train", file, *changed)
        mlflow.assert_has(run, "FINISHED")
        assert (
            mlflow.history("loss")[:11] == before[:11] and mlflow.history("loss")[11] != before[11]
        )
        evaluations = {
            e["step"]: e for e in json_lines(run / "events.jsonl") if e["kind"] == "eval"
        }
        expected = [(step, evaluations[step]["loss"]) for step in (10, 20, 25)]
        assert (
            mlflow.history("eval/loss")
            == mlflow.history("eval/a_20_3cb_3e_2f_2e_2e/loss")
            == expected
        )
        [second] = mlflow.runs()
        assert {"key": "note", "value": "mine"} in second["data"]["tags"]

        # A live run's steps arrive, and it trains on while the server hangs.
        text = file.read_text().replace("train.steps = 30", "train.steps = 10000000")
        file.write_text(re.sub(r"every = 10\n", "every = 100000\n", text))
        (tmp_path / "crawl").touch()
        with contextlib.chdir(tmp_path), pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(Path(GRAPPE).parent / "tests/libslow_disk.so"))
            with live_run(file) as live:
                eventually(lambda: len(mlflow.history("loss")) > 25)
                os.killpg(server, signal.SIGSTOP)
                status = live.training(after_step=live.training()["step"] + 30)
                os.kill(status["workers"][0]["pid"], signal.SIGKILL)
                live.training(after_step=status["step"] + 10)
                os.killpg(server, signal.SIGCONT)
                live.stop()
                eventually(lambda: mlflow.runs()[0]["info"]["status"] == "KILLED")
        mlflow.assert_has(run, "KILLED")
        [third] = mlflow.runs()
        assert {"key": "latest.train.steps", "value": "10000000"} in third["data"]["tags"]

        # A copy that goes its own way leaves the original's run alone.
        shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("*.sock"))
        stop_at = json_lines(run / "metrics.jsonl")[-1]["step"] + 1
        grappe(
            "train", file, "--set", f"run.dir={tmp_path}/copy", "--set", f"train.stop_at={stop_at}"
        )
        assert len(mlflow.runs()) == 2 and third in mlflow.runs()


def test_the_recipe_for_wandb_logs_the_settings_and_each_step(tmp_path):
    [recipe] = re.findall(
        r"```python\n(import json.*?)```", (ROOT / "docs/watching.md").read_text(), re.S
    )
    grappe("train", write_tiny_run(tmp_path, {"train.steps": 12, "eval.every": 5}))
    offline = os.environ | {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "HOME": str(tmp_path),
    }
    subprocess.run(
        [PROGRAMS / "python", "-c", recipe, "run"], cwd=tmp_path, env=offline, check=True
    )
    [file] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    output = subprocess.check_output([PROGRAMS / "python", "-c", READ_OFFLINE_RUN, file])
    records = list(map(json.loads, output.splitlines()))
    losses = [(record["_step"], record["loss"]) for record in records if "loss" in record]
    assert losses == [
        (line["step"], line["loss"]) for line in json_lines(tmp_path / "run/metrics.jsonl")
    ]
    assert [record["_step"] for record in records if "eval/loss" in record] == [5, 10, 12]
    assert any(record.get("train", {}).get("steps") == 12 for record in records)
