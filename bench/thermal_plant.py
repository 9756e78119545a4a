"""A simulated plant that real workers heat, behind a hwmon tree or the tests' double of NVML.

A zone draws its idle power, and more for each second that its workers run. Its temperature follows
with a lag. The best throughput that the limits allow is then known in closed form.
"""

import math
import shutil
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from contenders import GRAPPE
from live_run import LiveRun
from shapes import SHAPES

AMBIENT = 30
LAG_SECONDS = 4
TICK_SECONDS = 0.02
SETTLING_SECONDS = 15
JUDGED_SECONDS = 25
WINDOW_SECONDS = 2
FREE_SECONDS = 8
MICRO_BATCHES = 32


@dataclass
class Zone:
    idle_w: float
    busy_w: float  # added for each worker that runs
    celsius_per_w: float
    workers: int
    joules: float = 1
    celsius: float = AMBIENT
    pids: list[int] = field(default_factory=list)

    def most_activity(self, limit_c: float) -> float:
        most_w = (limit_c - AMBIENT) / self.celsius_per_w
        return min(self.workers, (most_w - self.idle_w) / self.busy_w)


@dataclass
class Case:
    sensors: str
    budget_w: float = math.inf
    limit_c: float = math.inf
    ramp_w_per_s: float = math.inf
    first_budget_w: float | None = None  # then `grappe power` changes it

    def zones(self) -> list[Zone]:
        if self.sensors == "hwmon":
            return [Zone(20, 40, 0.7, workers=2)]
        return [Zone(70, 600, 0.12, workers=1), Zone(70, 600, 0.05, workers=1)]

    def settings(self) -> dict[str, float]:
        values = {
            "power.budget_w": self.first_budget_w or self.budget_w,
            "power.max_temperature_c": self.limit_c,
            "power.ramp_w_per_s": self.ramp_w_per_s,
        }
        return {key: value for key, value in values.items() if value < math.inf}


def running_seconds(pid: int) -> float:
    """Returns the CPU time of the main thread, which runs the kernels."""
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) * 1e-9
    except OSError:
        return 0


def replace_file(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(f"{value}\n")
    draft.replace(path)


class Plant(threading.Thread):
    def __init__(self, case: Case, folder: Path) -> None:
        super().__init__(daemon=True)
        self.case = case
        self.folder = folder
        self.zones = case.zones()
        self.history: list[tuple[float, float, float, float]] = []  # time, J, running s, hottest
        self.is_over = threading.Event()
        replace_file(folder / "class/hwmon/hwmon0/name", "k10temp")
        replace_file(folder / "class/hwmon/hwmon1/name", "zenergy")
        self.show()

    def show(self) -> None:
        for index, zone in enumerate(self.zones):
            if self.case.sensors == "hwmon":
                chips = self.folder / "class/hwmon"
                replace_file(chips / "hwmon0/temp1_input", round(zone.celsius * 1e3))
                replace_file(chips / "hwmon1/energy1_input", round(zone.joules * 1e6))
            else:
                replace_file(self.folder / f"gpu{index}/celsius", round(zone.celsius))
                replace_file(self.folder / f"gpu{index}/energy_mj", round(zone.joules * 1e3))

    def run(self) -> None:
        seen: dict[int, float] = {}
        then = time.time()
        all_running_s = 0.0
        while not self.is_over.wait(TICK_SECONDS):
            seconds = time.time() - then
            then += seconds
            for zone in self.zones:
                now = {pid: running_seconds(pid) for pid in zone.pids}
                running_s = sum(max(0, now[pid] - seen.get(pid, now[pid])) for pid in now)
                seen.update(now)
                all_running_s += running_s
                watts = zone.idle_w + zone.busy_w * running_s / seconds
                zone.joules += watts * seconds
                aim = AMBIENT + zone.celsius_per_w * watts
                zone.celsius += (aim - zone.celsius) * (1 - math.exp(-seconds / LAG_SECONDS))
            self.show()
            joules = sum(zone.joules for zone in self.zones)
            self.history.append((then, joules, all_running_s, max(z.celsius for z in self.zones)))

    def rates(self, column: int, begin: float, end: float, window_s: float) -> list[float]:
        history = np.array(self.history)
        edges = np.arange(begin, end + 1e-3, window_s)
        return list(np.diff(np.interp(edges, history[:, 0], history[:, column])) / window_s)


def program_with_fake_gpus(folder: Path) -> Path:
    doubles = GRAPPE.parent / "tests"
    (folder / "libgrappe-cuda.so").symlink_to(doubles / "libfake_gpus.so")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (folder / name).symlink_to(doubles / "libfake_nvml.so")
    return Path(shutil.copy(GRAPPE, folder))


def simulate(case: Case, settling_s: float, judged_s: float) -> tuple[Plant, float, float, float]:
    """Returns the plant, when training and then the judged span began, and that span's steps/s."""
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as sensors,
        tempfile.TemporaryDirectory() as name,
    ):
        folder = Path(name)
        device = "cpu" if case.sensors == "hwmon" else "cuda"
        settings = {"train.batch": MICRO_BATCHES, "run.device": device, **case.settings()}
        run = LiveRun(folder, SHAPES["fine"], settings)
        plant = Plant(case, Path(sensors))
        plant.start()
        environment = {"GRAPPE_SYSFS": sensors, "FAKE_GPUS": sensors, "LD_LIBRARY_PATH": name}
        with run.training(2, program_with_fake_gpus(folder), **environment) as status:
            started = time.time()
            for rank, worker in enumerate(status["workers"]):
                plant.zones[rank % len(plant.zones)].pids.append(worker["pid"])
            if case.first_budget_w:
                time.sleep(settling_s)
                run.grappe("power", run.directory, case.budget_w)
                settling_s /= 3
            time.sleep(settling_s)
            judged = time.time()
            time.sleep(judged_s + 1)
        plant.is_over.set()
        plant.join()
        return plant, started, judged, run.steps_per_s(judged, judged + judged_s)


def free_steps_per_s(sensors: str) -> float:
    return simulate(Case(sensors), 1, FREE_SECONDS)[3]


def row(case: Case) -> dict[str, str]:
    free = free_steps_per_s(case.sensors)
    plant, started, judged, steps_per_s = simulate(case, SETTLING_SECONDS, JUDGED_SECONDS)
    free = (free + free_steps_per_s(case.sensors)) / 2
    end = judged + JUDGED_SECONDS
    zones = plant.zones
    most_activity = min(
        sum(zone.most_activity(case.limit_c) for zone in zones),
        (case.budget_w - sum(zone.idle_w for zone in zones)) / zones[0].busy_w,
    )
    watts = plant.rates(1, judged, end, WINDOW_SECONDS)
    rises = np.diff(plant.rates(1, started, judged, WINDOW_SECONDS)) / WINDOW_SECONDS
    activity = plant.rates(2, judged, end, JUDGED_SECONDS)[0]
    return {
        "sensors": case.sensors,
        "limits": ", ".join(
            f"{value:g} {unit}"
            for value, unit in (
                (case.budget_w, "W"),
                (case.limit_c, "°C"),
                (case.ramp_w_per_s, "W/s"),
            )
            if value < math.inf
        )
        + (f", live from {case.first_budget_w:g} W" if case.first_budget_w else ""),
        "W: mean, least, most": f"{np.mean(watts):.0f}, {min(watts):.0f}, {max(watts):.0f}",
        "hottest °C": f"{max(sample[3] for sample in plant.history):.1f}",
        "steepest W/s": f"{max(rises):.0f}",
        "running time of best": f"{activity / most_activity:.0%}",
        "throughput of best": f"{steps_per_s / (free * most_activity / 2):.0%}",
    }


def table() -> list[dict[str, str]]:
    return [
        row(case)
        for case in (
            Case("hwmon", budget_w=70),
            Case("hwmon", limit_c=75),
            Case("NVML", limit_c=75),
            Case("NVML", budget_w=900, limit_c=75),
            Case("NVML", budget_w=600, first_budget_w=1100),
            Case("NVML", budget_w=1000, ramp_w_per_s=80),
        )
    ]
