"""All ranks get a failure at the end of the same step, whoever hears of it and when."""

import dataclasses
import random

import pytest
import torch.distributed as dist

from probe import Failure, _failures, _identity

RANKS = 3


def failure(op):
    fields = dict.fromkeys((field.name for field in dataclasses.fields(Failure)), "")
    return Failure(**fields | {"op": op, "tensors": ()})


@pytest.mark.parametrize("seed", range(20))
def test_ranks_agree_in_any_order_and_after_restarts(monkeypatch, seed):
    store, draw = dist.HashStore(), random.Random(seed)
    monkeypatch.setattr(_identity, "has_process_group", lambda: True)
    monkeypatch.setattr(dist.distributed_c10d, "_get_default_store", lambda: store)
    for launch in range(3):
        schedules = [_failures.FailureSchedule() for _ in range(RANKS)]
        hearer, since, given = draw.randrange(RANKS), draw.randrange(1, 8), []
        for step in range(10):
            for rank in draw.sample(range(RANKS), RANKS):
                monkeypatch.setattr(dist, "get_rank", lambda rank=rank: rank)
                heard = [failure(f"op{launch}")] if rank == hearer and step >= since else []
                given += [(step, due.op) for due in schedules[rank].end_step(heard)]
        assert given in ([(since + delay, f"op{launch}")] * RANKS for delay in (0, 1))
