"""Starts `grappe serve`, for the benchmarks and the tests."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Server:
    url: str
    pid: int

    def resident_bytes(self) -> int:
        """Of its first worker."""
        worker = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()[0]
        return 4096 * int(Path(f"/proc/{worker}/statm").read_text().split()[1])


@contextlib.contextmanager
def grappe_server(program: object, model: object, *options: object) -> Iterator[Server]:
    words = [program, "serve", model, "--listen", "127.0.0.1:0", "--json", *options]
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield Server(json.loads(process.stdout.readline())["url"], process.pid)
        finally:
            process.kill()
