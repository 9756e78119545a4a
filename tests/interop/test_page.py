"""Tests the dashboard in headless Chromium."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from live import eventually, json_lines, live_run, write_tiny_run
from reference import GRAPPE, grappe

pytestmark = pytest.mark.needs("chromedriver", found=bool(shutil.which("chromedriver")))
MARKUP = "<img src=x onerror=\"document.title='ran'\"><!--<script>"

COLOURS_OF_TIMELINE = """
const canvas = document.getElementById("timeline");
const { data } = canvas.getContext("2d").getImageData(80, 8, canvas.width - 80, 1);
return new Set(new Uint32Array(data.buffer)).size;
"""


@pytest.fixture(scope="module")
def browser():
    from browser import chromium

    with chromium() as opened:
        yield opened


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((n) => n.textContent)"
    return browser.execute_script(script, selector)


def test_a_live_page_shows_a_killed_worker_and_then_that_the_run_is_gone(tmp_path, browser):
    settings = {"run.dir": MARKUP, "parallel.pipeline": 2, "model.config.num_hidden_layers": 2}
    with live_run(write_tiny_run(tmp_path, settings)) as live:
        status = live.training(after_step=10)
        browser.get(live.page())
        eventually(lambda: texts(browser, "#state") == ["training"])
        assert texts(browser, "#name") == [MARKUP] and texts(browser, "img") == []
        assert [("stage 0" in t, "stage 1" in t) for t in texts(browser, ".worker")] == [
            (True, False),
            (False, True),
        ]
        assert texts(browser, "#loss .trouble") == []
        assert "Time left" in texts(browser, ".tile > span") and status["time_left_s"] > 0
        assert browser.execute_script(COLOURS_OF_TIMELINE) >= 3

        os.kill(status["workers"][1]["pid"], signal.SIGKILL)
        eventually(lambda: "recovery" in texts(browser, "#incidents td"))
        assert any("worker 1" in text for text in texts(browser, "#incidents td"))
        assert len(texts(browser, "#loss .trouble")) == len(texts(browser, "#speed .trouble")) == 1
        assert "1 recovery" in texts(browser, "#tiles")[0]
        assert browser.get_log("browser") == []

        watch = [GRAPPE, "status", live.file, "--watch"]
        with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as twin:
            live.stop()
            shown = twin.communicate()[0]
        assert "ago  recovery going on with 2 workers" in shown and "\u2588" in shown
        eventually(lambda: texts(browser, "#state") == ["no answer"])


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_only_a_model_with_experts_has_a_chart_of_their_load(tmp_path, browser, family):
    settings = {"train.steps": 10, "model.config.model_type": family}
    grappe("train", write_tiny_run(tmp_path, settings))
    grappe("report", tmp_path / "run")
    browser.get((tmp_path / "run/report.html").as_uri())
    assert browser.find_element("id", "load").is_displayed() == (family == "mixtral")
    assert bool(texts(browser, "#load path")) == (family == "mixtral")


def test_a_report_shows_each_set_and_no_unknown_and_compares_runs(tmp_path, browser):
    file = write_tiny_run(tmp_path, {"train.steps": 40, "eval.every": 10, "data.held_out": 0})
    sets = f"[{{name = {json.dumps(MARKUP)}, path = 'ids.npy'}}, {{name = 'b', path = 'ids.npy'}}]"
    file.write_text(f"{file.read_text()}data.eval = {sets}\neval.samples = 4\n")
    grappe("train", file)
    grappe("train", file, "--set", "run.dir=other", "--set", "optimizer.name=muon")
    grappe("report", file)
    browser.get("about:blank")
    browser.get_log("browser")
    browser.get((tmp_path / "run/report.html").as_uri())
    assert (
        "unknown" not in texts(browser, "#tiles")[0]
        and "Time left" not in texts(browser, "#tiles")[0]
    )
    assert {"Learning rate", "Tokens", "Held-out loss"} <= set(texts(browser, ".tile > span"))
    assert (
        texts(browser, "#sets-legend") == [f"held out{MARKUP}b"]
        and len(texts(browser, "#sets circle")) == 12
    )
    assert "optimizer.lr0.003" in texts(browser, "#settings tr")
    assert "1e-4" not in texts(browser, "#lr text")
    browser.find_element("id", "log-y").click()
    assert {"1e-5", "1e-4", "1e-3"} <= set(texts(browser, "#lr text"))

    grappe("report", tmp_path / "run", tmp_path / "other", "--out", tmp_path / "both.html")
    browser.get((tmp_path / "both.html").as_uri())
    assert len(texts(browser, "#loss polyline")) == len(texts(browser, "#norm polyline")) == 2
    assert texts(browser, "#settings td") == ["optimizer.name", "adamw", "muon"]
    for name in ("run", "other"):
        last = json_lines(tmp_path / name / "metrics.jsonl")[-1]
        assert f"{last['loss']:.4f}" in texts(browser, "#results td")
    assert texts(browser, "img") == [] and browser.get_log("browser") == []


def test_a_report_stands_alone_and_keeps_a_hosts_name_as_text(tmp_path, browser):
    grappe("train", write_tiny_run(tmp_path, {"train.steps": 40}), "--workers", 2)
    run = tmp_path / "run"
    host = "</script>" + MARKUP
    [ranks_file] = run.glob("generation/*/last-ranks.json")
    ranks = json.loads(ranks_file.read_text())
    ranks["machines"][0]["host"] = host
    ranks_file.write_text(json.dumps(ranks))
    with (run / "events.jsonl").open("a") as events:
        print(json.dumps({"time": 1, "kind": "failure", "reason": host}), file=events)
    assert grappe("report", run) == f"{run}/report.html\n"
    alone = tmp_path / "alone.html"
    grappe("report", run, "--out", alone)
    last = json_lines(run / "metrics.jsonl")[-1]
    os.mkfifo(tmp_path / "pipe")
    for other in (run / "metrics.jsonl", tmp_path / "pipe"):
        assert subprocess.run([GRAPPE, "report", run, "--out", other], timeout=60).returncode == 2
    (tmp_path / "link").symlink_to(alone)
    grappe("report", run, "--out", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    shutil.rmtree(run)

    browser.get("about:blank")
    browser.get_log("browser")
    browser.get(alone.as_uri())
    assert browser.title == "run: finished"
    assert texts(browser, ".host") == [host] and host in texts(browser, "#incidents td")
    assert texts(browser, "img") == [] and len(texts(browser, "script")) == 2
    assert texts(browser, ".tile b")[:2] == ["40", f"{last['loss']:.4f}"]
    assert len(texts(browser, ".worker")) == 2 and len(texts(browser, "#loss .held-out")) == 1
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
