"""Jobs whose monitor sends to a server, and what the server then says of them."""

import json
import tempfile

import torch
import torch.distributed as dist
from torch import nn

from probe import _capture
from tests.e2e.monitoring import make_monitor

TURBULENCE = [{"rule_name": "AnomalyTurbulence", "args": {"threshold": 20}}]
SPIKED = "module.2.weight"  # As it is named under DDP.


def keys(server, run, **more):
    place = {"host": server.host, "port": server.port, "tls_path": str(server.certs), "run": run}
    spool = {"spool_path": str(server.folder / "spool")}
    return {"wg_distribution": True, "format": "api", **place, **spool, **more}


def lines(server, *arguments):
    done = server.probe(*arguments, "--json")
    assert done.returncode in (0, 1), done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def captured_steps(server, run):
    """Each rank and step that has operators in the store."""
    return {(row["rank"], row["step"]) for row in server.results(run)}


class Trainer:
    """A classifier, data-parallel if there are ranks. Each rank has batches of its own."""

    def __init__(self, config, spikes=(), model=None):
        """`spikes` are the ranks and steps in which one gradient is a thousand times too large."""
        torch.manual_seed(0)
        layers = nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 4)
        self.plain = model or nn.Sequential(*layers)
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.step, self.losses = 0, []
        if spikes:
            self.plain.get_parameter(SPIKED.removeprefix("module.")).register_hook(
                lambda gradient: gradient * (1000 if (self.rank, self.step) in spikes else 1)
            )
        parallel = dist.is_initialized()
        self.model = nn.parallel.DistributedDataParallel(self.plain) if parallel else self.plain
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-2)
        self._batches = torch.Generator().manual_seed(self.rank)
        if config is not None:
            self.monitor = make_monitor(
                tempfile.mkdtemp(dir=config["spool_path"].rpartition("/")[0]), config
            )
            self.monitor.set_monitor(self.model, self.optimizer)

    def train(self, steps=1):
        for _ in range(steps):
            x = torch.randn(16, 16, generator=self._batches)
            loss = nn.functional.cross_entropy(self.model(x), x[:, :4].argmax(1))
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.step += 1
            self.losses.append(loss.item())
        return self

    def train_until_all_have_captured(self):
        """The server's order takes a moment, in which a small model makes many steps."""
        while True:
            done = torch.tensor(min(_capture.ordered_steps(), 1))
            self.train()
            dist.all_reduce(done)
            if done == dist.get_world_size():
                return
            assert self.step < 50_000


def train(config, steps, spikes=()):
    return Trainer(config, spikes).train(steps).losses
