"""How soon a captured step has its verdicts, and what it takes to store."""

import itertools
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness, peer, servers
from benchmarks.harness import Options, Row, at_least, at_most, benchmark, ratios, seconds
from probe import PrecisionDebugger
from probe_selftest import workloads
from trials import jobs

WARM_UP = 1


def _job(name: str, rounds: int, wait: list[str], store: Path) -> dict[str, list[float]]:
    model, step = workloads.build(name)
    sizes = []

    def judged_step() -> None:
        with jobs.captured(model):
            step()
        PrecisionDebugger.flush()
        subprocess.run(wait, capture_output=True, check=False)

    def plain() -> float:
        sizes.append(harness.folder_mib(store))
        return statistics.median(seconds(step) for _ in range(3))

    times = harness.interleave(rounds, WARM_UP, plain=plain, judged=harness.timed(judged_step))
    sizes.append(harness.folder_mib(store))
    return times | {"stored": [b - a for a, b in itertools.pairwise(sizes)][WARM_UP:]}


@benchmark("verdicts")
def verdicts(options: Options) -> Iterator[Row]:
    """Each round times three plain steps, then one step of the `tensor` task from its start until
    `probe results --wait` returns. The server and its workers share the machine with training, over
    mutual TLS. One round comes first to warm up. Bytes stored are the growth of the store's folder
    in a round; msprobe's are those of its dump folder for one step.
    """
    for name in ("wide", "deep"):
        with servers.fresh() as server:
            wait = server.command("results", name, "--wait")
            job = jobs.run(server.config(name), _job, name, options.rounds, wait, server.store)
            calls = servers.counts(server, name)["calls"] / (WARM_UP + options.rounds)
            server_mib, worker_mib = servers.server_mib(server), servers.worker_mib(server)
        plain, judged, stored = (job.value[key] for key in ("plain", "judged", "stored"))
        wide = name == "wide"
        yield Row(f"{name}: plain step, ms", [1000 * time for time in plain])
        steps = ratios(judged, plain)
        yield Row(f"{name}: plain steps to the last verdict", steps, at_most(15 if wide else 130))
        rate = [calls / time for time in judged]
        yield Row(f"{name}: verdicts a second", rate, None if wide else at_least(2000))
        if wide:
            dumped = peer.measure(options, name, "tensor").stored_mib
            yield Row(f"{name}: MiB stored for a step", stored, at_most(450), peer=dumped)
        yield Row(f"{name}: server's peak memory, MiB", [server_mib], at_most(1024))
        yield Row(f"{name}: a worker's peak memory, MiB", [worker_mib])
