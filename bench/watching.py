"""Measures what monitoring costs a run, and how fast the dashboard is on a very large one."""

import json
import math
import os
import tempfile
import time
import urllib.request
from pathlib import Path
from statistics import median

from browser import chromium
from contenders import measure_grappe
from live_run import LiveRun, share_between_steps
from shapes import SHAPES

SPELL_SECONDS = 5
DRAW_AGAIN = """
const start = performance.now();
draw(shown);
document.body.offsetTop;
return performance.now() - start;
"""
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def processor_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def cost_row(is_watched: bool) -> tuple[float, float, float]:
    """Returns steps/s, the fraction of time between steps, and the agent's share of the cores."""
    with tempfile.TemporaryDirectory() as name:
        settings = {
            "train.batch": 8,
            "observe.tensorboard": is_watched,
            "observe.listen": "127.0.0.1:0" if is_watched else "none",
        }
        run = LiveRun(Path(name), SHAPES["fine"], settings)
        with run.training(2) as status:
            worker = Path(f"/proc/{status['workers'][0]['pid']}/stat").read_text()
            agent = int(worker.split()[3])
            time.sleep(1)
            begin, used = time.time(), processor_seconds(agent)
            for _ in range(SPELL_SECONDS):
                for route in ("metrics", "run.json") if is_watched else ():
                    WITHOUT_PROXY.open(status["machines"][0]["page"] + route).read()
                time.sleep(1)
            end, used = time.time(), processor_seconds(agent) - used
        lines = [line for line in run.metrics() if begin < line["time"] < end]
        cores = len(os.sched_getaffinity(0))
        return run.steps_per_s(begin, end), share_between_steps(lines), used / (end - begin) / cores


def cost_table(rounds: int) -> list[dict[str, str]]:
    results: dict[bool, list[tuple[float, float, float]]] = {False: [], True: []}
    for _ in range(4 * rounds):
        for is_watched, runs in results.items():
            runs.append(cost_row(is_watched))
    return [
        {
            "watched": "yes" if is_watched else "no",
            "steps a second": f"{median(run[0] for run in runs):.2f}",
            "least and most": f"{min(runs)[0]:.2f}, {max(runs)[0]:.2f}",
            "time between steps": f"{median(run[1] for run in runs):.2%}",
            "the agent's share of the cores": f"{median(run[2] for run in runs):.2%}",
        }
        for is_watched, runs in results.items()
    ]


def blow_up(directory: Path, steps: int, machines: int) -> None:
    """Repeats a finished run of eight workers until it has that size."""
    line = json.loads((directory / "metrics.jsonl").read_text().splitlines()[-1])
    with (directory / "metrics.jsonl").open("w") as metrics:
        for step in range(1, steps + 1):
            loss = 2 + 9 / (1 + step / 9000) + 0.1 * math.sin(step**2)
            print(
                json.dumps(line | {"step": step, "loss": loss}, separators=(",", ":")), file=metrics
            )
    [folder] = (directory / "generation").iterdir()
    ranks = json.loads((folder / "last-ranks.json").read_text())
    plan = json.loads(ranks["plan"])
    plan["layout"]["mesh"]["dp_replicate"] *= machines
    ranks["plan"] = json.dumps(plan)
    ranks["machines"] = [
        ranks["machines"][0] | {"host": f"node{i:03}", "first_rank": 8 * i} for i in range(machines)
    ]
    (folder / "last-ranks.json").write_text(json.dumps(ranks))
    for name, key in (("figures.json", "workers"), ("timeline.json", "ranks")):
        figures = json.loads((folder / name).read_text())
        (folder / name).write_text(json.dumps(figures | {key: figures[key] * machines}))


def large_row() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        settings = {"train.steps": 3, "train.batch": 16, "parallel.pipeline": 4}
        run = LiveRun(Path(name), SHAPES["fine"], settings)
        run.grappe("train", run.file, "--workers", 8)
        blow_up(run.directory, 1_000_000, 128)
        usage = measure_grappe("report", run.directory)
        page = run.directory / "report.html"
        with chromium() as browser:
            browser.get("about:blank")
            browser.get(page.as_uri())
            assert (
                browser.execute_script("return document.querySelectorAll('.worker').length") == 1024
            )
            load_ms = browser.execute_script(
                "return performance.getEntriesByType('navigation')[0].duration"
            )
            draw_ms = median(browser.execute_script(DRAW_AGAIN) for _ in range(5))
        return {
            "`grappe report` s": f"{usage.seconds:.2f}",
            "its peak MB": f"{usage.peak_bytes / 1e6:.0f}",
            "page MB": f"{page.stat().st_size / 1e6:.1f}",
            "loads in s": f"{load_ms / 1e3:.2f}",
            "is drawn again in s": f"{draw_ms / 1e3:.2f}",
        }
