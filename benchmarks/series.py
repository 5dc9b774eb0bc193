"""What the monitor's readings cost on their way to a server, and how quiet its peer rule is."""

import itertools
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from benchmarks import harness, servers
from benchmarks.harness import Options, Row, at_most, benchmark, ratios
from probe import TrainerMon
from probe.monitor._readings import Alert, Monitoring, Reading, Statistics, Stream
from probe.monitor._route import Route
from trials import jobs
from trials.local_server import LocalServer

STEPS, SERIES = 100_000, 20
HEALTHY_STEPS, RANKS = 400, 4


def _config(server: LocalServer, run: str, **keys: Any) -> Path:
    path = server.folder / f"{run}.json"
    place = {"host": server.host, "port": server.port, "tls_path": str(server.certs), "run": run}
    spool = {"spool_path": str(server.folder / "spool")}
    path.write_text(json.dumps({"format": "api", **place, **spool, **keys}))
    return path


def _send(config: Path) -> float:
    """Returns the processor time that the training thread gave to sending."""
    link = Route.to(config.read_bytes(), config).link([])
    assert link is not None
    sums = [Statistics() for _ in range(SERIES)]
    readings = [
        Reading(
            Stream.REDUCED_GRADIENT,
            f"{i}.weight",
            "post_grad",
            0,
            None,
            i,
            torch.float32,
            (8, 8),
            64,
            each,
        )
        for i, each in enumerate(sums)
    ]
    noise, spent = itertools.cycle(torch.rand(100_003, dtype=torch.float64).tolist()), 0.0
    for step in range(STEPS):
        for each in sums:
            each.min, each.max, each.sum, each.sum_of_squares = itertools.islice(noise, 4)
        alerts = [] if step % 10_000 else [Alert(0, "AnomalyTurbulence", "norm", 1, 0.1, "")]
        began = time.thread_time()
        link.send(Monitoring(step, readings=readings, alerts=alerts), 0, 0, False)
        spent += time.thread_time() - began
    return spent


@benchmark("series")
def series(options: Options) -> Iterator[Row]:
    """One rank sends 100,000 steps of 20 readings, with 10 alerts. Whole `probe` commands then
    read one series and the alerts, beside an export, which reads every record.
    """
    with servers.fresh("--workers", "0") as server:

        def command(*words: str | Path) -> float:
            asked = server.command(*words)
            return harness.seconds(lambda: subprocess.run(asked, capture_output=True, check=False))

        spent = jobs.run(None, _send, _config(server, "long")).value
        server.stop()
        server.start()
        (run,) = map(json.loads, server.probe("runs", "--json").stdout.splitlines())
        assert (run["readings"], run["alerts"]) == (STEPS * SERIES, 10), run
        files = (server.folder / str(number) for number in itertools.count())
        times = harness.interleave(
            options.rounds,
            one=lambda: command("metrics", "long", "--name", "7", "--points", "1000"),
            alerts=lambda: command("alerts", "long", "--json"),
            every=lambda: command("export", "long", "--file", next(files)),
        )
    yield Row("training thread's time for a reading, microseconds", [spent / run["readings"] * 1e6])
    yield Row("stored bytes for a reading", [run["size_bytes"] / run["readings"]])
    yield Row("one series, thinned, seconds", times["one"])
    yield Row("one series over every record", ratios(times["one"], times["every"]), at_most(0.2))
    yield Row("the alerts over every record", ratios(times["alerts"], times["every"]), at_most(0.1))


def _healthy_task(task: str) -> tuple[nn.Module, Any]:
    """A model, and what gives it the loss of a new batch."""
    torch.manual_seed(0)
    if task == "language":
        layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
        model = nn.Sequential(nn.Embedding(50, 32), layer, nn.Linear(32, 50))
    else:
        model = nn.Sequential(
            nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1 if task == "regression" else 4)
        )
    torch.manual_seed(dist.get_rank() + 1)

    def loss(net: nn.Module) -> torch.Tensor:
        if task == "language":
            tokens = (50 * torch.rand(4, int(torch.randint(4, 32, ()))) ** 3).long()
            return nn.functional.cross_entropy(net(tokens).transpose(1, 2), (tokens * 7 + 1) % 50)
        x = torch.randn(16, 16)
        if task == "regression":
            return nn.functional.mse_loss(net(x), x[:, :1].sin() + 0.1 * torch.randn(16, 1))
        return nn.functional.cross_entropy(net(x), x[:, :4].argmax(1))

    return model, loss


def _train_healthy(config: Path, rank: int, task: str) -> None:
    dist.init_process_group("gloo", f"file://{config}.meeting", world_size=RANKS, rank=rank)
    plain, loss = _healthy_task(task)
    model = nn.parallel.DistributedDataParallel(plain)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    TrainerMon(config).set_monitor(model, optimizer)
    for _ in range(HEALTHY_STEPS):
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()
    dist.barrier()


@benchmark("peer_rule")
def peer_rule(_: Options) -> Iterator[Row]:
    """Four Gloo ranks train three small models for 400 steps, each rank on batches of its own, with
    activations, gradients, weights and moments sent to a server. Any alert is a false one.
    """
    streams = {f"{each}_distribution": True for each in ("xy", "wg", "param", "mv")}
    with servers.fresh("--workers", "0") as server:
        for task in ("classification", "regression", "language"):
            config = _config(server, task, **streams)
            for job in [jobs.Job(None, _train_healthy, config, r, task) for r in range(RANKS)]:
                job.finish()
            alerts = server.probe("alerts", task, "--json").stdout.splitlines()
            runs = map(json.loads, server.probe("runs", "--json").stdout.splitlines())
            (readings,) = (run["readings"] for run in runs if run["name"] == task)
            yield Row(f"{task}: alerts in {readings:,} readings", [len(alerts)], at_most(0))
