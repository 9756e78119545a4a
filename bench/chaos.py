"""Injects random faults and outages, one after another, into a run on three machines."""

import os
import random
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from live_run import LiveRun, wait_until
from machines import HOSTS, WORKERS, Testbed, memory_disk, running
from outages import OF_THE_STORE, ON_ONE_OR_ALL
from shapes import Shape

TIMEOUT_SECONDS = 2
UNFIT = 69
SHAPE = Shape(64, 176, 4, 4, 2, 512, micro_batch=2, length=64, timed_steps=0)
# In the first two, each part of the state has a replica on another machine.
LAYOUTS: dict[str, dict[str, object]] = {
    "replicas": {"parallel.shard": "none"},
    "pipelines": {"parallel.shard": "none", "parallel.pipeline": 2},
    "shards": {"parallel.shard": "all"},
}
Fault = tuple[str, float]  # its kind, and how many seconds it lasts
CRASHES = [
    *12 * ["worker killed"],
    *2 * ["worker stopped", "machine killed", "machine frozen"],
    "etcd member killed",
]
OUTAGES = [f"{name}, on {scope}" for name in ON_ONE_OR_ALL for scope in ("one", "all")]
OUTAGES += OF_THE_STORE
LONGEST_SECONDS = 120


@dataclass
class Incident:
    fault: str
    layout: str
    lasted: float
    seconds: float  # from a crash, or from the end of an outage, until a step has been taken
    steps_lost: int
    machines_left: int


@dataclass(frozen=True)
class Usage:
    descriptors: int
    threads: int
    resident_mb: int

    @staticmethod
    def of(pid: int) -> "Usage":
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = dict(line.split(":", 1) for line in lines)
        return Usage(
            len(os.listdir(f"/proc/{pid}/fd")),
            int(status["Threads"]),
            int(status["VmRSS"].split()[0]) // 1000,
        )


def crash(bed: Testbed, fault: str, dice: random.Random) -> float:
    worker = dice.choice(bed.run.await_training(WORKERS)["workers"])
    host = dice.choice(HOSTS)
    if fault == "etcd member killed":
        index = dice.choice("123")
        bed.kill_etcd(index)
        time.sleep(dice.uniform(0, 2))
        bed.start_etcd(index)
        return 0
    if fault == "machine killed":
        bed.link(host, "down")
    number = signal.SIGKILL if fault.endswith("killed") else signal.SIGSTOP
    struck = time.time()
    if fault.startswith("worker"):
        os.kill(worker["pid"], number)
    else:
        bed.send(host, number)
    _, seconds = bed.run.await_recovery(struck)
    if fault == "machine killed":
        bed.link(host, "up")
        bed.start_agent(host)
    if fault == "machine frozen":
        bed.send(host, signal.SIGCONT)
    return seconds


def outage(bed: Testbed, fault: str, seconds: float, dice: random.Random) -> float:
    """Half of the outages also kill a worker, so that the run must recover during the outage."""
    worker = dice.choice(bed.run.await_training(WORKERS)["workers"])
    name, _, scope = fault.partition(", on ")
    hosts = [dice.choice(HOSTS)] if scope == "one" else HOSTS
    kills = dice.random() < 0.5
    with (ON_ONE_OR_ALL | OF_THE_STORE)[name](bed, hosts):
        time.sleep(min(1, seconds / 2))
        if kills and Path(f"/proc/{worker['pid']}").exists():
            os.kill(worker["pid"], signal.SIGKILL)
        time.sleep(seconds - min(1, seconds / 2))
    ended = time.time()
    wait_until(lambda: any(line["time"] > ended for line in bed.run.metrics(1000)), "step")
    return time.time() - ended


def settle(bed: Testbed) -> int:
    """Waits until all machines train. Restarts those that left as unfit, and counts them."""
    left = 0
    since: tuple[object, int] | None = None

    def has_settled() -> bool:
        nonlocal left, since
        for host in HOSTS:
            code = bed.processes[host].poll()
            if code not in (None, UNFIT):
                sys.exit(f"{host} has exited with {code}")
            if code == UNFIT:
                left += 1
                bed.start_agent(host)
        status = bed.run.status()
        roles = {machine["role"] for machine in status["machines"]}
        if status["state"] != "training" or len(status["workers"]) < WORKERS or "leaving" in roles:
            return False
        if since is None or since[0] != status["generation"]:
            since = status["generation"], status["step"]
        return bool(status["step"] > since[1] + 5 and not status["outages"])

    wait_until(has_settled, "training on all machines")
    return left


def draw_faults(kinds: list[str], count: int, dice: random.Random) -> list[Fault]:
    """Draws each kind in turn. Outages last up to 10 s, except two of 30 s and the longest."""
    faults = [kinds[i % len(kinds)] for i in range(count)]
    dice.shuffle(faults)
    lengths = [dice.uniform(1, 10) if fault in OUTAGES else 0 for fault in faults]
    places = [i for i, fault in enumerate(faults) if fault in OUTAGES]
    for place, seconds in zip(
        dice.sample(places, len(places)), (LONGEST_SECONDS, 30, 30), strict=False
    ):
        lengths[place] = seconds
    return list(zip(faults, lengths, strict=True))


def strike_all(
    bed: Testbed, layout: str, faults: list[Fault], dice: random.Random
) -> list[Incident]:
    def steps_lost() -> int:
        return sum(
            event["steps_lost"] for event in bed.run.events("recovery") + bed.run.events("resize")
        )

    incidents = []
    settle(bed)
    for number, (fault, lasts) in enumerate(faults, 1):
        print(
            f"  {layout} {number}: {fault}, for {lasts:.0f} s: ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        lost_before = steps_lost()
        time.sleep(dice.uniform(0.05, 0.4))
        seconds = outage(bed, fault, lasts, dice) if lasts else crash(bed, fault, dice)
        left = settle(bed)
        lost = steps_lost() - lost_before
        incidents.append(Incident(fault, layout, lasts, seconds, lost, left))
        print(f"{seconds:.2f} s, {lost} lost, {left} left", file=sys.stderr)
    return incidents


def disturb(
    layout: str, faults: list[Fault], dice: random.Random
) -> tuple[list[Incident], dict[str, str]]:
    """Disturbs one run.

    Exits if the run ends, hangs, leaves a process behind, has a wrong hash or misses a step.
    """
    settings = {
        "train.exact": True,
        "train.batch": 12,
        "checkpoint.every": 100,
        "cluster.timeout_s": TIMEOUT_SECONDS,
        **LAYOUTS[layout],
    }
    with (
        tempfile.TemporaryDirectory() as name,
        memory_disk(Path(name) / "machines", "2g") as machines,
        memory_disk(Path(name) / "server", "100m") as server,
    ):
        run = LiveRun(server, SHAPE, settings)
        with running(run, machines) as bed:
            incidents = strike_all(bed, layout, faults, dice)
            time.sleep(3)  # for idle connections to close
            usages = [Usage.of(bed.processes[host].pid) for host in HOSTS]
            run.grappe("stop", run.directory)
            if any(bed.processes[host].wait(60) != 75 for host in HOSTS) or bed.leftovers():
                sys.exit("an agent did not stop in order, or a process is left over")
        steps = [line["step"] for line in run.metrics()]
        if len(run.events("start")) != 1 or steps != list(range(1, len(steps) + 1)):
            sys.exit("the run has ended and started again, or a step is not in the metrics once")
        if not run.has_undisturbed_hash("parallel.pipeline=1"):
            sys.exit("the weights differ from those of an undisturbed run")
    return incidents, {
        "layout": layout,
        "faults": str(len(faults)),
        "steps, with the undisturbed hash": f"{len(steps):,}",
        "an agent's most descriptors": str(max(usage.descriptors for usage in usages)),
        "threads": str(max(usage.threads for usage in usages)),
        "MB": str(max(usage.resident_mb for usage in usages)),
    }


def row_of(fault: str, incidents: list[Incident]) -> dict[str, str]:
    seconds = sorted(each.seconds for each in incidents)

    def most_lost(with_replica: bool) -> str:
        lost = [each.steps_lost for each in incidents if (each.layout != "shards") == with_replica]
        return str(max(lost, default="none drawn"))

    return {
        "fault": fault,
        "count": str(len(incidents)),
        "longest outage s": f"{max(each.lasted for each in incidents):.0f}",
        "median s": f"{seconds[len(seconds) // 2]:.2f}",
        "most s": f"{seconds[-1]:.2f}",
        "most steps lost, with a replica": most_lost(True),
        "without": most_lost(False),
        "machines that left": str(sum(each.machines_left for each in incidents)),
    }


def tables(faults: int, seed: int, crashes_only: bool) -> list[list[dict[str, str]]]:
    dice = random.Random(seed)
    kinds = CRASHES if crashes_only else OUTAGES + CRASHES + OUTAGES
    count = -(-faults // len(LAYOUTS))
    runs = [disturb(layout, draw_faults(kinds, count, dice), dice) for layout in LAYOUTS]
    by_fault: dict[str, list[Incident]] = {fault: [] for fault in CRASHES + OUTAGES}
    for incidents, _ in runs:
        for incident in incidents:
            by_fault[incident.fault].append(incident)
    rows = [row_of(fault, incidents) for fault, incidents in by_fault.items() if incidents]
    return [rows, [summary for _, summary in runs]]
