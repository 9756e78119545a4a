"""Measures how soon the first step begins on prepared tokens in a bucket, as they grow.

The bucket is a MinIO on loopback, and every start has an empty cache.
"""

import os
import secrets
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from contenders import GRAPPE
from live_run import LiveRun, wait_until
from shapes import SHAPES

SHAPE = SHAPES["small"]
# The files, and the tokens in each.
CORPORA = ((4, 25_000_000), (4, 250_000_000), (40, 25_000_000))


def curl(environment: dict[str, str], path: str, *options: str) -> bool:
    user = f"{environment['AWS_ACCESS_KEY_ID']}:{environment['AWS_SECRET_ACCESS_KEY']}"
    command = ["curl", "--silent", "--fail", "--noproxy", "*", "--user", user, *options]
    command += [
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "-H",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
    ]
    return subprocess.run([*command, f"{environment['AWS_ENDPOINT_URL']}/{path}"]).returncode == 0


@contextmanager
def minio(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the environment of a client. The server has the bucket `bench`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    secret = secrets.token_hex(8)
    plain = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    server = plain | {"MINIO_ROOT_USER": "bench", "MINIO_ROOT_PASSWORD": secret}
    server |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    client = {"AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": secret}
    client |= {"AWS_ENDPOINT_URL": f"http://{address}"}
    command = ["minio", "server", "--quiet", "--address", address, str(folder / "objects")]
    with subprocess.Popen(command, env=server, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: curl(client, "bench", "-X", "PUT"), "bucket")
            yield plain | client
        finally:
            process.kill()


def seconds_to_first_step(corpus: str, environment: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as name:
        settings = {"data.train": [corpus], "train.steps": 1, "train.batch": SHAPE.micro_batch}
        run = LiveRun(Path(name), SHAPE, settings)
        began = time.time()
        subprocess.run(
            [GRAPPE, "train", run.file],
            check=True,
            capture_output=True,
            env=environment | {"GRAPPE_CACHE": name},
        )
        first = run.metrics()[0]
        return float(first["time"] - first["step_s"] - began)


def table(rounds: int) -> list[dict[str, str]]:
    with tempfile.TemporaryDirectory() as name, minio(Path(name)) as environment:
        file = Path(name) / "ids.npy"
        generator = np.random.default_rng(0)
        for corpus, (files, tokens) in enumerate(CORPORA):
            np.save(file, generator.integers(SHAPE.vocabulary, size=tokens, dtype=np.uint16))
            for number in range(files):
                assert curl(environment, f"bench/{corpus}/{number}.npy", "-T", str(file))
        file.unlink()
        os.sync()
        times = [
            [seconds_to_first_step(f"s3://bench/{i}", environment) for i in range(len(CORPORA))]
            for _ in range(3 * rounds)
        ]
    return [
        {
            "files": str(files),
            "tokens": f"{files * tokens:,}",
            "to the first step, s": f"{statistics.median(seconds):.3f}",
        }
        for (files, tokens), seconds in zip(CORPORA, zip(*times, strict=True), strict=True)
    ]
