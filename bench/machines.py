"""Sets up three machines and a three-member etcd in network namespaces.

Each machine has its own caching mount of the run's folder.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from contenders import GRAPPE, ROOT
from live_run import LiveRun, wait_until

HOSTS = ["m1", "m2", "m3"]
WORKERS = 2 * len(HOSTS)
ENDPOINTS = ",".join(f"10.77.0.250:{index}379" for index in (1, 2, 3))
ETCD_QUOTA_BYTES = 4_000_000


class Testbed:
    """The run's folder stands in for the file server. Each machine mounts it at HOST.mount."""

    def __init__(self, run: LiveRun, folder: Path) -> None:
        self.run = run
        self.folder = folder
        self.script = [str(ROOT / "scripts/testbed"), str(folder)]
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.groups: set[int] = set()

    def start(self, name: str, *arguments: str, **environment: str) -> None:
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [*self.script, *arguments],
                stderr=log,
                start_new_session=True,
                env={**os.environ, **environment},
            )
        if name in HOSTS:
            self.groups.add(self.processes[name].pid)

    def call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*self.script, *arguments], capture_output=True, text=True)

    def start_agent(self, host: str) -> None:
        file = self.folder / f"{host}.mount" / self.run.file.name
        store = f"etcd://{ENDPOINTS}/chaos"
        self.start(
            host, "on", host, str(GRAPPE), "train", str(file), "--workers=2", "--store", store
        )

    def mount(self, host: str) -> None:
        self.start(
            f"{host}.bindfs",
            *("mount", host, str(self.run.file.parent)),
            LD_PRELOAD=str(GRAPPE.parent / "tests/libbad_mount.so"),
            MOUNT_FAULT=str(self.folder / host),
        )
        wait_until((self.folder / f"{host}.mount").is_mount, "mount")
        (self.folder / f"{host}.shared").unlink()  # or `on` would put it in the server's place

    def unmount(self, host: str) -> None:
        """Kills the mount. Files that are open on it stay unusable, and an empty folder is left."""
        self.send(f"{host}.bindfs", signal.SIGKILL)
        subprocess.run(["umount", "--lazy", self.folder / f"{host}.mount"], check=True)

    def etcdctl(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return self.call("on", "store", "etcdctl", "--endpoints", ENDPOINTS, *arguments)

    def start_etcd(self, members: str = "123") -> None:
        for index in members:
            self.start(f"etcd{index}", "etcd", index, f"--quota-backend-bytes={ETCD_QUOTA_BYTES}")
        wait_until(lambda: self.etcdctl("endpoint", "health").returncode == 0, "etcd")

    def kill_etcd(self, members: str = "123", wipes: bool = False) -> None:
        for index in members:
            self.send(f"etcd{index}", signal.SIGKILL)
            if wipes:
                shutil.rmtree(self.folder / f"e{index}")

    def send(self, name: str, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.processes[name].pid, number)
        if number == signal.SIGKILL:
            self.processes.pop(name).wait()

    def link(self, host: str, state: str) -> None:
        self.call("link", host, state).check_returncode()

    def leftovers(self) -> int:
        """Counts the live processes that an agent started."""
        count = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, group = path.read_text().rsplit(")", 1)[1].split()[:3]
                count += state != "Z" and int(group) in self.groups
        return count


@contextmanager
def running(run: LiveRun, folder: Path) -> Iterator[Testbed]:
    bed = Testbed(run, folder)
    try:
        bed.start("network", "up", str(len(HOSTS)))
        wait_until((folder / "ready").exists, "network")
        bed.start_etcd()
        for host in HOSTS:
            bed.mount(host)
        for host in HOSTS:
            bed.start_agent(host)
        yield bed
    except BaseException:
        for log in sorted(folder.glob("m?.log")):
            print(f"== {log.stem}\n{log.read_text()[-4000:]}", file=sys.stderr)
        print(run.status(), file=sys.stderr)
        raise
    finally:
        for name in sorted(bed.processes, key=lambda name: "bindfs" not in name):
            bed.send(name, signal.SIGKILL)


@contextmanager
def memory_disk(folder: Path, size: str) -> Iterator[Path]:
    """Mounts a shared tmpfs, so that later mounts under it also show on the machines."""
    folder.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "--make-shared", "-o", f"size={size}", "chaos", folder], check=True
    )
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
