"""Jobs with the shapes that a graph has to show, and what `probe graph` writes of them."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.e2e.comparisons import write_dump
from tests.e2e.dumps import probe
from trials.jobs import captured

ROOT = "DefaultModel"


@dataclass
class Graph:
    """One side of a .vis file."""

    nodes: dict

    def __post_init__(self):
        listed = [(child, name) for name, node in self.nodes.items() for child in node["subnodes"]]
        parents = {name: node["upnode"] for name, node in self.nodes.items() if name != ROOT}
        assert len(listed) == len(parents) and dict(listed) == parents

    def __getitem__(self, name):
        return self.nodes[name]

    def parent(self, name):
        """Passes over a collection."""
        above = self[name]["upnode"]
        return ROOT if self[above]["node_type"] == 9 else above

    def modules_in(self, name):
        return [child for child in self[name]["subnodes"] if child.startswith("Module.")]

    def micro_step(self, name):
        while self[name]["upnode"] != ROOT:
            name = self[name]["upnode"]
        return self[name]["micro_step_id"]

    def index(self, name):
        return self[name]["data"].get("precision_index")

    def level(self, name):
        return self[name]["data"].get("overflow_level")


@dataclass
class Written:
    status: int
    notes: str
    files: dict  # By step and rank.

    def file(self, step=0, rank=0):
        return self.files[step, rank]

    def graph(self, step=0, rank=0, side="NPU"):
        file = self.file(step, rank)
        return Graph(file.get(side, file)["node"])


def graphed(*arguments, run=probe):
    with tempfile.TemporaryDirectory() as folder:
        done = run("graph", *arguments, "-o", folder, "--json")
        lines = [json.loads(line) for line in done.stdout.splitlines()]
        assert lines, done
        files = {(x["step"], x["rank"]): json.loads(Path(x["file"]).read_text()) for x in lines}
    return Written(done.returncode, done.stderr, files)


def tree_dump(folder, records, parents=None, mode="statistics"):
    """A dump of level mix, made by hand."""
    write_dump(folder, records, mode, level="mix")
    named = dict.fromkeys(name for name in records if not name.endswith("parameters_grad"))
    (folder / "construct.json").write_text(json.dumps(named | (parents or {})))
    return folder


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.mlp = nn.Sequential(nn.Linear(4, 4), nn.Tanh())

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head, self.act = nn.Linear(4, 4), nn.Linear(4, 1), nn.Sigmoid()
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x, reentrant=None):
        x = self.act(self.embed(x))
        for block in self.blocks:
            x = block(x) if reentrant is None else checkpoint(block, x, use_reentrant=reentrant)
        return self.head(self.act(x))


# A step each: the micro-steps that go forward and backward, and the kind of checkpointing.
SCHEDULES = {
    "plain": ("F0 B0", None),
    "alternating": ("F0 B0 F1 B1", None),
    "all forward first": ("F0 F1 F2 B0 B1 B2", None),
    "one forward, one backward": ("F0 F1 B0 F2 B1 B2", None),
    "checkpointed": ("F0 B0", False),
    "reentrant": ("F0 B0", True),
    "checkpointed pipeline": ("F0 F1 B0 F2 B1 B2", False),
    "reentrant pipeline": ("F0 F1 B0 F2 B1 B2", True),
}
STEPS = {name: step for step, name in enumerate(SCHEDULES)}


def every_schedule():
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    batches = torch.randn(3, 2, 4).unbind()
    for schedule, reentrant in SCHEDULES.values():
        with captured(net):
            losses = {}
            for direction, number in schedule.split():
                if direction == "F":
                    losses[number] = net(batches[int(number)], reentrant).sum()
                else:
                    losses[number].backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
        optimizer.zero_grad()


def exchanges():
    """On three ranks, with every spelling of a root or a peer."""
    rank, x = dist.get_rank(), torch.ones(2)
    first, second = dist.new_group([0, 1]), dist.new_group([0, 1])
    with captured():
        dist.all_reduce(x)
        dist.broadcast(x, src=2)
        dist.reduce(x, 1)
        if rank < 2:
            groups = [first, second] if rank == 0 else [second, first]
            for work in [dist.all_reduce(x.clone(), group=g, async_op=True) for g in groups]:
                work.wait()
        if rank == 0:
            dist.send(torch.full((2,), torch.nan), 2)
        if rank == 2:
            dist.irecv(torch.zeros(2), 0).wait()
        ring = [
            dist.P2POp(dist.isend, x + rank, (rank + 1) % 3),
            dist.P2POp(dist.irecv, torch.zeros(2), (rank - 1) % 3),
        ]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
