"""Tests the metrics as TensorBoard and Prometheus read them."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
from live import eventually, fetch, free_port, json_lines, live_run, running, write_tiny_run
from reference import GRAPPE, ROOT, grappe

pytestmark = pytest.mark.needs("promtool", found=bool(shutil.which("promtool")))
RULES = ROOT / "deploy/prometheus-rules.yml"
ODD_NAME = 'a "run"\\n{x="1"} <b>\n# 2'


def scalars(run, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def assert_tensorboard_has_the_metrics(run):
    lines = json_lines(run / "metrics.jsonl")
    for tag, key in {"train/loss": "loss", "train/lr": "lr", "speed/mfu": "mfu"}.items():
        steps, values = zip(*scalars(run, tag), strict=True)
        assert list(steps) == [line["step"] for line in lines]
        assert values == pytest.approx([line[key] for line in lines], rel=1e-3)


def test_tensorboard_forgets_the_steps_that_were_rolled_back(tmp_path):
    settings = {"train.steps": 30, "checkpoint.every": 10, "eval.every": 5}
    file = write_tiny_run(tmp_path, settings)
    run = tmp_path / "run"
    grappe("train", file)
    before = scalars(run, "train/loss")
    for step in (20, 30):
        shutil.rmtree(run / f"checkpoints/step-{step:08}")
    grappe("train", file, "--set", "optimizer.lr=0.03", "--set", "train.stop_at=20")
    assert_tensorboard_has_the_metrics(run)
    after = scalars(run, "train/loss")
    assert after[:11] == before[:11] and after[11] != before[11]
    evaluations = [e for e in json_lines(run / "events.jsonl") if e["kind"] == "eval"]
    starts = [e for e in json_lines(run / "events.jsonl") if e["kind"] == "start"]
    assert [start["steps_lost"] for start in starts] == [0, 20]
    kept = evaluations[:2] + evaluations[-2:]
    assert scalars(run, "eval/loss") == [(e["step"], pytest.approx(e["loss"])) for e in kept]


def test_tensorboard_has_the_settings_as_hparams(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    grappe("train", write_tiny_run(tmp_path, {"train.steps": 3, "optimizer.name": "muon"}))
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    content = events.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["optimizer.lr"].number_value == 0.003
    assert hparams["optimizer.name"].string_value == "muon"


def test_tensorboard_has_each_step_once_after_a_worker_is_killed(tmp_path):
    with live_run(write_tiny_run(tmp_path, {})) as live:
        for rank in (0, 1):
            status = live.training(after_step=live.training()["step"] + 20)
            os.kill(status["workers"][rank]["pid"], signal.SIGKILL)
            eventually(lambda s=status: live.training()["generation"] > s["generation"])
        live.stop()
    assert_tensorboard_has_the_metrics(tmp_path / "run")


def test_mfu_is_the_models_operations_over_the_peak(tmp_path):
    grappe("train", write_tiny_run(tmp_path, {"train.steps": 5}), "--workers", 2)
    each_token = 6 * (7 * 16 * 16 + 211 * 16) + 6 * 16 * 32
    lines = json_lines(tmp_path / "run/metrics.jsonl")
    peaks = [line["tokens_per_s"] * each_token / line["mfu"] / 2 for line in lines]
    assert peaks == pytest.approx([peaks[0]] * 5, rel=2e-3)
    assert 2e9 < peaks[0] < 5e11  # of any one core


def test_prometheus_scrapes_a_run_and_takes_the_rules_and_the_dashboard(tmp_path):
    port = free_port()

    def query(expression):
        url = (
            f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        )
        return json.loads(fetch(url))["data"]["result"]

    def is_scraped():
        with contextlib.suppress(OSError):
            return query("grappe_eval_loss and on (run) grappe_checkpoint_step")

    settings = {"run.dir": ODD_NAME, "eval.every": 20, "checkpoint.every": 100}
    with live_run(write_tiny_run(tmp_path, settings)) as live:
        page = live.page()
        text = fetch(page + "metrics")
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
        targets = [{"targets": [urllib.parse.urlsplit(page).netloc]}]
        job = {"job_name": "grappe", "scrape_interval": "1s", "static_configs": targets}
        config = {"rule_files": [str(RULES)], "scrape_configs": [job]}
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        options = [
            f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        with running(["prometheus", *options]):
            eventually(is_scraped)
            live.stop()
            # Uses one query, since the last scrape could be stored between two queries.
            latest = query('last_over_time({__name__=~"grappe_(step|loss)"}[1m])')
            loss, step = sorted(latest, key=lambda each: each["metric"]["__name__"])
            assert step["metric"]["run"] == ODD_NAME
            line = json_lines(tmp_path / ODD_NAME / "metrics.jsonl")[int(step["value"][1]) - 1]
            assert float(loss["value"][1]) == pytest.approx(line["loss"])
            workers = query("last_over_time(grappe_worker_micro_batches[1m])")
            assert sorted(each["metric"]["rank"] for each in workers) == ["0", "1"]

            dashboard = (ROOT / "deploy/grafana-dashboard.json").read_text()
            for panel in json.loads(dashboard)["panels"]:
                for target in panel["targets"]:
                    query(target["expr"])
            scraped = query('last_over_time({__name__=~"grappe_.*"}[1m])')
    used = set(re.findall(r"grappe_\w+", dashboard + RULES.read_text()))
    of_sensors = {name for name in used if re.search("watts|celsius|throttled", name)}
    assert used - of_sensors <= {each["metric"]["__name__"] for each in scraped}


def test_every_scrape_gives_the_loss_of_the_step_that_it_names(tmp_path):
    with live_run(write_tiny_run(tmp_path, {"run.dir": "run"})) as live:
        url = live.page() + "metrics"
        eventually(lambda: "grappe_loss" in fetch(url))
        pattern = re.compile(r"^grappe_(?:step|loss)\{.*\} (\S+)$", re.MULTILINE)
        scrapes = [pattern.findall(fetch(url)) for _ in range(300)]
        live.stop()
    lines = json_lines(tmp_path / "run/metrics.jsonl")
    for step, loss in scrapes:
        assert float(loss) == pytest.approx(lines[int(step) - 1]["loss"])


def test_the_alerts_fire_when_they_should():
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/interop/alerts.yml"], check=True)


def test_the_server_only_reads_and_keeps_its_port(tmp_path):
    with live_run(write_tiny_run(tmp_path, {}), workers=1) as live:
        page = live.page()
        assert page.startswith("http://127.0.0.1:")
        for code, request in [
            (405, urllib.request.Request(page + "run.json", method="DELETE")),
            (404, urllib.request.Request(page + "control/secret")),
            (403, urllib.request.Request(page, headers={"Host": "127.0.0.1.example.test"})),
        ]:
            with pytest.raises(urllib.error.HTTPError, match=str(code)):
                fetch(request)
        taken = f"observe.listen={urllib.parse.urlsplit(page).port}"
        command = [GRAPPE, "train", live.file, "--set", "run.dir=other", "--set", taken]
        second = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert second.returncode == 2 and "It is taken" in second.stderr
        assert not (tmp_path / "other").exists()
