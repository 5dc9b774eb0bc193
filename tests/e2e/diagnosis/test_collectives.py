"""Calls that talk to other ranks, on Gloo."""

import time

import torch
import torch.distributed as dist
from torch import nn

from tests.e2e.dumps import new_dump
from tests.e2e.helpers import findings, of, shown
from trials.jobs import captured
from trials.ranks import on_ranks


def communicate():
    rank = dist.get_rank()
    pair = dist.new_group([0, 2])
    x = torch.full((4,), rank + 1.0)
    with captured():
        dist.all_reduce(x, op=dist.ReduceOp.MAX)
        gathered = [torch.zeros(1) for _ in range(3)]
        dist.all_gather(gathered, torch.tensor([float(rank)]))
        if rank != 1:
            y = torch.tensor([10.0 * rank])
            dist.broadcast(y, src=2, group=pair)
            op = dist.isend if rank == 0 else dist.irecv
            for work in dist.batch_isend_irecv([dist.P2POp(op, y + rank, 2 - rank)]):
                work.wait()
        dist.reduce(x, 1)


def test_collectives_have_their_group_peer_number_and_results(tmp_path):
    config, dump = new_dump(tmp_path, list=["Distributed"])
    on_ranks(config, 3, communicate)
    records = dump.records(rank=2)
    reduced, gathered, broadcast, received, last = records.values()
    assert (reduced["input_args"][0]["Max"], reduced["output"][0]["Max"]) == (3, 3)
    assert dump.records(rank=0)["Distributed.all_reduce.0.forward"]["output"][0]["Max"] == 3
    assert reduced["input_kwargs"]["op"] == reduced["output"][1]
    assert reduced["output"][1] == {"type": "torch.distributed.ReduceOp", "value": "RedOpType.MAX"}
    assert [leaf["Max"] for leaf in gathered["output"][0]] == [0, 1, 2]
    assert broadcast["input_kwargs"]["group"] == {
        "type": "torch.ProcessGroup",
        "group_ranks": [0, 2],
        "group_id": "5ca9ce4f",
    }
    operation = received["output"][0][0]
    assert (operation["op"], operation["peer"], operation["tensor"]["Max"]) == ("irecv", 0, 20)
    assert [
        (c["group_ranks"], c["peer"], c["sequence"])
        for c in (record["collective"] for record in records.values())
    ] == [
        ([0, 1, 2], None, 0),
        ([0, 1, 2], None, 1),
        ([0, 2], 2, 0),
        ([0, 1, 2], 0, 0),
        ([0, 1, 2], 1, 2),
    ]
    assert dump.records(rank=1)["Distributed.reduce.0.forward"]["collective"] == last["collective"]


def overlap(signals):
    """Rank 1 joins each collective only when rank 0 has gone past it, so a wait would hang."""

    def meet(name):
        if dist.get_rank() == 0:
            (signals / name).touch()
        while not (signals / name).exists():
            time.sleep(0.01)

    x, y = torch.ones(4), torch.ones(4)
    with captured():
        if dist.get_rank() == 1:
            meet("first")
        work = dist.all_reduce(x, async_op=True)
        y.exp()
        meet("first")
        work.wait()
        x.mul_(100)
        if dist.get_rank() == 1:
            meet("second")
        work = dist.all_reduce(y, async_op=True)
    meet("second")
    work.wait()


def test_an_asynchronous_collective_is_read_once_it_completes_and_never_waited_for(tmp_path):
    config, dump = new_dump(tmp_path)
    on_ranks(config, 2, overlap, tmp_path)
    records = dump.records(rank=0)
    assert [name.split(".")[1] for name in records] == ["all_reduce", "exp", "mul_", "all_reduce"]
    assert records["Distributed.all_reduce.0.forward"]["output"][0]["Max"] == 2
    assert "output" not in records["Distributed.all_reduce.1.forward"]


def train_with_ddp():
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1, bias=False))
    with captured(model):
        model(torch.full((1, 2), 4.0 * dist.get_rank())).sum().backward()


def test_ddps_own_collectives_are_in_the_folder(tmp_path):
    config, dump = new_dump(tmp_path)
    on_ranks(config, 2, train_with_ddp)
    record = dump.records(rank=0)["C10d.allreduce_.0.forward"]
    assert (record["input_kwargs"]["tensors"][0]["Max"], record["output"][0]["Max"]) == (0, 2)


def test_ddps_own_collectives_reach_a_server(server, run):
    on_ranks(server.config(run), 2, train_with_ddp)
    rows = server.results(run)
    assert findings(rows) == []
    for row in of(rows, "c10d::allreduce_"):
        call = shown(server, run, row)["call"]
        assert (row["verdict"], call["collective"]["ranks"]["text"]) == ("pass", "0,1")
        assert call["tensors"][call["writes"][0]["after"]]["statistics"]["max"] == 2
    assert len(of(rows, "c10d::allreduce_")) == 2


def train_sparse_embeddings():
    model = nn.parallel.DistributedDataParallel(nn.Embedding(50, 4, sparse=True))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        with captured(model):
            optimizer.zero_grad()
            model(torch.tensor([1, dist.get_rank()])).sum().backward()
            optimizer.step()


def test_sparse_gradients_under_ddp_lose_no_call(server, run):
    on_ranks(server.config(run), 2, train_sparse_embeddings)
    rows = server.results(run)
    assert findings(rows) == []
    assert len(of(rows, "c10d::allreduce_")) == 4
    assert " 0 lost" in server.probe("results", run).stdout
