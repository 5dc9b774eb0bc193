"""How soon a captured step has its verdicts, and what it takes to store."""

import collections
import itertools
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from benchmarks import harness, peer, servers
from benchmarks.harness import Options, Row, at_least, at_most, benchmark, ratios, seconds
from probe import PrecisionDebugger
from probe_selftest import workloads
from trials import decoder, jobs

WARM_UP = 1


def _build(name: str) -> tuple[torch.nn.Module, Callable[[], object]]:
    return (decoder if name in decoder.SIZES else workloads).build(name)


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
        yield Row(f"{name}: plain step, ms", [1000 * taken for taken in plain])
        steps = ratios(judged, plain)
        yield Row(f"{name}: plain steps to the last verdict", steps, at_most(15 if wide else 130))
        rate = [calls / taken for taken in judged]
        yield Row(f"{name}: verdicts a second", rate, None if wide else at_least(2000))
        if wide:
            dumped = peer.measure(options, name, "tensor").stored_mib
            yield Row(f"{name}: MiB stored for a step", stored, at_most(450), peer=dumped)
        yield Row(f"{name}: server's peak memory, MiB", [server_mib], at_most(1024))
        yield Row(f"{name}: a worker's peak memory, MiB", [worker_mib])


def _eager_and_compiled(name: str, rounds: int, wait: list[str]) -> dict[str, list[float]]:
    figures = collections.defaultdict(list)
    built = {way: _build(name) for way in ("eager", "compiled")}
    built["compiled"][0].compile()
    for _, (way, (model, step)) in itertools.product(range(WARM_UP + rounds), built.items()):
        figures[way, "plain"].append(statistics.median(seconds(step) for _ in range(3)))
        began = time.perf_counter()
        with jobs.captured(model):
            step()
        figures[way, "captured"].append(time.perf_counter() - began)
        PrecisionDebugger.flush()
        subprocess.run(wait, capture_output=True, check=True)
        figures[way, "judged"].append(time.perf_counter() - began)
    return {" ".join(key): times[WARM_UP:] for key, times in figures.items()}


@benchmark("compiled")
def compiled(options: Options) -> Iterator[Row]:
    """One job has two copies of a model, one of them compiled, which take turns. Each takes three
    plain steps, and then one step of the `tensor` task. That step is timed to its end, and to the
    return of `probe results --wait`. A first round compiles and warms up. The optimizer is eager.
    """
    for name in ("wide", "deep", "llm"):
        with servers.fresh() as server:
            wait = server.command("results", name, "--wait")
            times = jobs.run(
                server.config(name), _eager_and_compiled, name, options.rounds, wait
            ).value
        for key, label, target in (
            ("plain", "a plain step", None),
            ("captured", "a captured step", at_most(1)),
            ("judged", "to the last verdict", at_most(1)),
        ):
            over = ratios(times[f"compiled {key}"], times[f"eager {key}"])
            yield Row(f"{name}: compiled over eager, {label}", over, target)
