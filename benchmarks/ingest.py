"""How fast the server takes uploads."""

import contextlib
import itertools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness, servers
from benchmarks.harness import MIB, Options, Row, at_least, at_most, benchmark, ratios

TENSORS = 512
RECORDS = 200_000


@contextlib.contextmanager
def _bare_server(certs: Path) -> Iterator[str]:
    command = [str(servers.TRAFFIC), "sink", f"--tls-path={certs}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield f"127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def _write_file(path: Path) -> None:
    block = os.urandom(MIB)
    with path.open("wb", buffering=0) as file:
        for _ in range(TENSORS):
            file.write(block)
            # This sets the disk to work at once, and frees the pages that it has finished.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.fdatasync(file.fileno())


@benchmark("ingest")
def ingest(options: Options) -> Iterator[Row]:
    """One stream sends 512 distinct tensors of 1 MiB, each with its call, over mutual TLS, and
    waits for the last acknowledgement. It goes in turn to a bare gRPC server that discards them,
    and to probe-server with no workers. The same bytes are also written to a plain file and synced,
    since no durable server can be faster than its disk.
    """
    runs = itertools.count()
    flags = {"calls": TENSORS, "tensor_bytes": MIB}
    with servers.fresh("--workers", "0") as server, _bare_server(server.certs) as bare:
        times = harness.interleave(
            options.rounds,
            bare=lambda: float(servers.traffic("send", bare, server.certs, **flags)),
            durable=lambda: servers.send(server, run=next(runs), **flags),
            disk=lambda: harness.seconds(lambda: _write_file(server.folder / str(next(runs)))),
        )
        stored, memory = harness.folder_mib(server.store), servers.server_mib(server)
    speeds = {side: [TENSORS / time for time in times[side]] for side in times}
    yield Row("durable ingest, MiB a second", speeds["durable"], floor=speeds["bare"])
    yield Row("a plain file on the same disk, MiB a second", speeds["disk"])
    share = ratios(speeds["durable"], speeds["bare"])
    yield Row("durable ingest over a bare stream", share, at_least(0.7))
    yield Row("durable ingest over a plain file", ratios(speeds["durable"], speeds["disk"]))
    yield Row(f"server's peak memory with {stored:,.0f} MiB stored, MiB", [memory], at_most(1024))


@benchmark("records")
def records(options: Options) -> Iterator[Row]:
    """One stream sends 200,000 calls that have statistics and no bytes. The time runs until all are
    acknowledged and have their verdicts.
    """
    runs = map(str, itertools.count())
    with servers.fresh() as server:

        def judged() -> float:
            run = next(runs)
            sent = servers.send(server, run=run, calls=RECORDS)
            waited = harness.seconds(lambda: servers.wait_until_judged(server, run))
            return servers.counts(server, run)["calls"] / (sent + waited)

        rates = harness.interleave(options.rounds, judged=judged)["judged"]
    yield Row("calls with statistics only, a second", rates)
