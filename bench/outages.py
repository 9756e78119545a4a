"""Injects faults of storage, the network and the store. Each lasts as long as its `with` block."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from live_run import wait_until
from machines import HOSTS, Testbed

Outage = Callable[[Testbed, list[str]], AbstractContextManager[None]]


@contextmanager
def failing_mount(kind: str, bed: Testbed, hosts: list[str]) -> Iterator[None]:
    for host in hosts:
        (bed.folder / f"{host}.{kind}").touch()
    yield
    for host in hosts:
        (bed.folder / f"{host}.{kind}").unlink()


@contextmanager
def full_disk(bed: Testbed, hosts: list[str]) -> Iterator[None]:
    if hosts != HOSTS:
        with failing_mount("full", bed, hosts):
            yield
        return
    filler = bed.run.file.parent / "filler"
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    yield
    filler.unlink()


@contextmanager
def hanging_mount(bed: Testbed, hosts: list[str]) -> Iterator[None]:
    for host in hosts:
        bed.send(f"{host}.bindfs", signal.SIGSTOP)
    yield
    for host in hosts:
        bed.send(f"{host}.bindfs", signal.SIGCONT)


@contextmanager
def vanished_mount(bed: Testbed, hosts: list[str]) -> Iterator[None]:
    for host in hosts:
        bed.unmount(host)
    yield
    for host in hosts:
        if any((bed.folder / f"{host}.mount").iterdir()):
            raise SystemExit("something was written where the mount had been")
        bed.mount(host)


@contextmanager
def no_network(bed: Testbed, hosts: list[str]) -> Iterator[None]:
    for host in hosts:
        bed.link(host, "down")
    yield
    for host in hosts:
        bed.link(host, "up")


@contextmanager
def no_peers(bed: Testbed, hosts: list[str]) -> Iterator[None]:
    """Cuts the hosts off from their peers. The store stays reachable."""

    def change_routes(verb: str) -> None:
        for host in hosts:
            for peer in set(HOSTS) - {host}:
                route = ["ip", "route", verb, "blackhole", f"10.77.0.{peer[1:]}"]
                bed.call("on", host, *route).check_returncode()

    change_routes("add")
    yield
    change_routes("del")


@contextmanager
def stopped_store(wipes: bool, bed: Testbed, _: list[str]) -> Iterator[None]:
    bed.kill_etcd(wipes=wipes)
    yield
    bed.start_etcd()


@contextmanager
def full_store(bed: Testbed, _: list[str]) -> Iterator[None]:
    wait_until(
        lambda: "space exceeded" in bed.etcdctl("put", "filler", "x" * 120_000).stderr, "alarm"
    )
    yield
    answer = bed.etcdctl("del", "filler", "--write-out=fields").stdout
    revision = answer.split('"Revision" : ')[1].split()[0]
    bed.etcdctl("compact", "--physical", revision)
    for cure in (["defrag"], ["alarm", "disarm"]):
        bed.etcdctl(*cure).check_returncode()


ON_ONE_OR_ALL: dict[str, Outage] = {
    "directory full": full_disk,
    "directory read-only": partial(failing_mount, "read-only"),
    "directory slow": partial(failing_mount, "slow"),
    "directory hangs": hanging_mount,
    "directory vanishes": vanished_mount,
    "no network": no_network,
    "no peers": no_peers,
}
OF_THE_STORE: dict[str, Outage] = {
    "etcd down": partial(stopped_store, False),
    "etcd wiped": partial(stopped_store, True),
    "etcd full": full_store,
}
