"""Servers for benchmarks, and made-up traffic to send them."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness
from trials.local_server import LocalServer

TRAFFIC = harness.native("probe_bench_traffic")


@contextlib.contextmanager
def fresh(*flags: str) -> Iterator[LocalServer]:
    """A server with mutual TLS and an empty store, which is removed afterwards."""
    with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder), flags) as server:
        yield server


def traffic(job: str, address: str, certs: Path, /, **flags: object) -> str:
    """Runs benchmarks/native/traffic.cc, whose flags have hyphens, and returns what it prints."""
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    command = [str(TRAFFIC), job, f"--server={address}", f"--tls-path={certs}", *words]
    return subprocess.check_output(command, text=True)


def send(server: LocalServer, **flags: object) -> float:
    """Returns the seconds until the last acknowledgement."""
    return float(traffic("send", server.address, server.certs, **flags))


def wait_until_judged(server: LocalServer, run: str) -> None:
    server.probe("results", run, "--wait")


def counts(server: LocalServer, run: str, failures: int = 0) -> dict[str, int]:
    """Raises unless every call has arrived and is judged, with just that many failures."""
    runs = map(json.loads, server.probe("runs", "--json").stdout.splitlines())
    (found,) = (row for row in runs if row["name"] == run)
    if found["lost"] or found["pending"] or found["failed"] != failures:
        raise RuntimeError(f"the run did not go as it should: {found}")
    return found


def server_mib(server: LocalServer) -> float:
    """Its peak memory so far, workers aside."""
    assert server.process is not None
    return harness.peak_mib(server.process.pid)


def worker_mib(server: LocalServer) -> float:
    """The peak memory of its largest worker."""
    assert server.process is not None
    threads = Path(f"/proc/{server.process.pid}/task").iterdir()
    workers = []
    for thread in threads:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A thread may end.
            workers += (thread / "children").read_text().split()
    return max(map(harness.peak_mib, workers))
