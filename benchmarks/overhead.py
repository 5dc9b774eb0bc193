"""How much longer a training step takes under each kind of capture."""

import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch

from benchmarks import floor, harness, peer, servers
from benchmarks.harness import Options, Row, at_least, at_most, benchmark, ratios, seconds
from probe import PrecisionDebugger
from probe_selftest import workloads
from trials import faults, jobs
from trials.local_server import LocalServer

BUDGET, BUDGET_STEPS, BLOCK = 0.03, 200, 10
NAN_STEP = 150
SMALL_QUEUE_MIB = 256


@contextlib.contextmanager
def _on_core(core: int) -> Iterator[None]:
    """Confines this thread, and the threads and processes that it starts, to one of its cores."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[core % len(cores)]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextlib.contextmanager
def _server_on_other_core() -> Iterator[LocalServer]:
    with contextlib.ExitStack() as stack:
        with _on_core(1):
            server = stack.enter_context(servers.fresh())
        yield server


def _steps(name: str) -> tuple[Callable[[], object], Callable[[], None]]:
    """A plain step and a captured one, of one model that is past its first steps."""
    model, step = workloads.build(name)

    def captured() -> None:
        with PrecisionDebugger.capture(model):
            step()

    for _ in range(2):
        step()
    return step, captured


def _mean_seconds(action: Callable[[], object], count: int) -> float:
    return statistics.mean(seconds(action) for _ in range(count))


def _serve_steps(orders: Connection, with_debugger: bool) -> None:
    plain, captured = _steps("deep")
    step = captured if with_debugger else plain
    with _on_core(0):
        while orders.recv():
            orders.send(seconds(step))


def _take_turn(orders: Connection) -> float:
    orders.send(True)
    return orders.recv()


@benchmark("stopped")
def stopped(options: Options) -> Iterator[Row]:
    """Each round starts two processes, which take turns at 100 steps of `deep` on one core. One has
    no debugger. The other is connected, has captured step 0, and calls start, stop and step around
    steps that its config leaves out. A round's figure is the median of the turns' ratios.
    """
    figures = []
    with _server_on_other_core() as server:
        for _ in range(options.rounds):
            pipes = [multiprocessing.Pipe() for _ in range(2)]
            started = [
                jobs.Job(config, _serve_steps, theirs, config is not None)
                for config, (_, theirs) in zip(
                    (None, server.config("stopped", "statistics", step=[0])), pipes, strict=True
                )
            ]

            plain, idle = (functools.partial(_take_turn, ours) for ours, _ in pipes)
            times = harness.interleave(100, 20, plain=plain, idle=idle)
            figures.append(statistics.median(ratios(times["idle"], times["plain"])))
            for (ours, _), job in zip(pipes, started, strict=True):
                ours.send(False)
                job.finish()
    yield Row("deep: constructed but stopped", figures, at_most(1.02))


def _slowdowns(
    name: str, rounds: int, steps: int, work: floor.Work, wait: list[str]
) -> dict[str, list[float]]:
    plain, captured = _steps(name)
    around = max(steps // 4, 2)

    def drain() -> None:
        PrecisionDebugger.flush()
        subprocess.run(wait, capture_output=True, check=False)

    captured()  # This starts the sender's threads, which may use either core.
    figures: dict[str, list[float]] = {"probe": [], "floor": []}
    for _ in range(rounds):
        drain()
        with _on_core(0):
            before = _mean_seconds(plain, around)
            taken = _mean_seconds(captured, steps)
        drain()
        with _on_core(0):
            after = _mean_seconds(plain, around)
            bare = statistics.mean(floor.seconds(work, plain) for _ in range(around))
        figures["probe"].append(2 * taken / (before + after))
        figures["floor"].append(bare / after)
    return figures


def _slowdown_rows(
    options: Options, task: peer.Task, steps: int, what: str, limits: dict[str, float]
) -> Iterator[Row]:
    work: floor.Work = "read" if task == "statistics" else "copy"
    for name, limit in limits.items():
        with _server_on_other_core() as server:
            wait = server.command("results", name, "--wait")
            config = server.config(name, task)
            figures = jobs.run(config, _slowdowns, name, options.rounds, steps, work, wait).value
            servers.counts(server, name)
        theirs = peer.measure(options, name, task).slowdown
        yield Row(f"{name}: {what}", figures["probe"], at_most(limit), figures["floor"], theirs)


@benchmark("statistics")
def sustained_statistics(options: Options) -> Iterator[Row]:
    """Each round times 20 steps in a row of the `statistics` task at L1, with records of every API
    and operator, against 5 plain steps before them and 5 after. Training has one core and the
    server the other; the client's threads use both. The server finishes before plain steps begin.
    """
    what = "statistics of every call, 20 steps"
    return _slowdown_rows(options, "statistics", 20, what, {"wide": 1.12, "deep": 2.5})


@benchmark("step")
def full_step(options: Options) -> Iterator[Row]:
    """As `statistics`, but each round is one step of the `tensor` task, from start() until step()
    returns, against 2 plain steps before it and 2 after. A captured step has drained before it.
    """
    return _slowdown_rows(options, "tensor", 1, "one fully captured step", {"wide": 1.3, "deep": 3})


def _under_budget() -> dict[str, list[float]]:
    planted = faults.plant(faults.FAULTS["tail_not_computed"])
    with _on_core(0):
        plain, captured = _steps("wide")

        def block() -> float:
            taken = _mean_seconds(captured, BLOCK)
            PrecisionDebugger.flush()
            return taken

        times = harness.interleave(
            BUDGET_STEPS // BLOCK, 0, captured=block, plain=lambda: _mean_seconds(plain, BLOCK // 2)
        )
    del planted
    return times


@benchmark("budget")
def budget(_: Options) -> Iterator[Row]:
    """200 steps of `wide` at a budget of 0.03, with a faulty kernel planted throughout. Five plain
    steps follow every ten, and the figure is the ratio of the two means. The job and all of the
    client's threads share one core, and the server has the other.
    """
    with _server_on_other_core() as server:
        times = jobs.run(server.config("budget", budget=BUDGET), _under_budget).value
        rows = server.results("budget")
        print(
            next(x for x in server.probe("results", "budget").stdout.split("\n") if "Coverage" in x)
        )
    coverage = rows[0]["coverage"]
    slowdown = statistics.mean(times["captured"]) / statistics.mean(times["plain"])
    blamed = {row["op"] for row in rows if row["verdict"] == "fail"}
    found = blamed == {faults.FAULTS["tail_not_computed"].op}
    checked = coverage["sent_combinations"] / coverage["combinations"]
    yield Row(f"wide: {BUDGET_STEPS} steps at a budget of {BUDGET}", [slowdown], at_most(1.05))
    yield Row("wide: overhead by probe's own account, %", [100 * coverage["overhead"]])
    yield Row("wide: calls checked, %", [100 * coverage["sent_calls"] / coverage["calls"]])
    yield Row("wide: combinations checked, %", [100 * checked], at_least(100))
    yield Row("wide: planted faults found, and nothing else", [found], at_least(1))


def _makes_nan(sound: faults.Kernel, *args: Any, **kwargs: Any) -> Any:
    out = sound(*args, **kwargs)
    out.view(-1)[out.numel() // 2] = torch.nan
    return out


def _with_recorder(runs: list[str]) -> tuple[list[float], list[float], int]:
    plain, captured = _steps("wide")
    slowdowns, floors = [], []
    for _ in range(NAN_STEP // BLOCK):
        taken, base = _mean_seconds(captured, BLOCK), _mean_seconds(plain, 3)
        slowdowns.append(taken / base)
        floors.append(floor.seconds("copy", plain) / base)
    PrecisionDebugger.flush()
    sent_before = json.loads(subprocess.check_output(runs))["calls"]
    planted = faults.plant(faults.Fault("aten::gelu_backward", "wide", _makes_nan))
    captured()
    del planted
    return slowdowns, floors, sent_before


@benchmark("recorder")
def recorder(_: Options) -> Iterator[Row]:
    """150 steps of `wide` with the flight recorder on, in blocks of ten against three plain steps.
    Then a kernel makes one NaN, and the store must hold that call, failed, and its whole step.
    """
    with _server_on_other_core() as server:
        config = server.config("recorder", flight_recorder=True)
        slowdowns, floors, sent = jobs.run(
            config, _with_recorder, server.command("runs", "--json")
        ).value
        rows = server.results("recorder", "--step", str(NAN_STEP))
    first = rows[0]
    whole = len(rows) == first["coverage"]["calls"] / first["coverage"]["steps"]
    found = (first["op"], first["cause"]) == ("aten::gelu_backward", "nan_made")
    yield Row("wide: flight recorder on", slowdowns, at_most(1.25), floors)
    yield Row("wide: calls sent before the NaN", [sent], at_most(0))
    yield Row("wide: NaN's call failed, and its step whole", [found and whole], at_least(1))


def _fill_queue(capture: bool) -> float:
    plain, captured = _steps("wide")
    for step in itertools.repeat(captured if capture else plain, 5):
        step()
    return harness.peak_mib()


@benchmark("memory")
def memory(_: Options) -> Iterator[Row]:
    """The peak resident memory of five `wide` steps of the `tensor` task, less that of a job with
    no debugger. The queue has 256 MiB, and the server is first working and then frozen.
    """
    plain = jobs.run(None, _fill_queue, False).value
    limits: dict[str, Any] = {"queue_bytes": SMALL_QUEUE_MIB << 20, "exit_wait_seconds": 2}
    for state, patience in (("working", 30), ("frozen", 0)):
        with servers.fresh() as server:
            assert server.process is not None
            if state == "frozen":
                server.process.send_signal(signal.SIGSTOP)
            config = server.config("memory", block_seconds=patience, **limits)
            added = jobs.run(config, _fill_queue, True).value - plain
            server.process.send_signal(signal.SIGCONT)
        label = f"client's memory beyond its queue, server {state}, MiB"
        yield Row(label, [added - SMALL_QUEUE_MIB], at_most(100))
