"""A collective's input must be what its producers left, however it was filled."""

import ctypes

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

from tests.e2e.helpers import findings, of
from trials.jobs import captured
from trials.ranks import on_ranks

SIZES = [96, 1, 31] + [2] * 64


def by_copies(bucket, parts):
    for view, part in zip(bucket.split(SIZES), parts, strict=True):
        view.copy_(part)


def by_assignment_from_the_end(bucket, parts):
    end = len(bucket)
    for part in reversed(parts):
        bucket[end - len(part) : end] = part
        end -= len(part)


def by_adding_to_matrices(bucket, parts):
    bucket.zero_()
    for view, part in zip(bucket.split(SIZES), parts, strict=True):
        view.view(1, -1).t().add_(part[:, None])


# Each with the operator that writes the bucket's last slices.
FILLS = [
    (by_copies, "aten::copy_"),
    (by_assignment_from_the_end, "aten::copy_"),
    (by_adding_to_matrices, "aten::add_"),
    (
        lambda bucket, parts: torch._foreach_copy_(bucket.split(SIZES), parts),
        "aten::_foreach_copy_",
    ),
    (lambda bucket, parts: torch.cat(parts, out=bucket), "aten::cat"),
    (lambda bucket, parts: bucket.copy_(torch.cat(parts)), "aten::copy_"),
]
SENDS = [
    dist.all_reduce,
    lambda bucket: dist.all_reduce(bucket[97:], async_op=True).wait(),
    lambda bucket: dist.broadcast(bucket, src=1),
    lambda bucket: dist.reduce_scatter_tensor(torch.empty(128), bucket),
    lambda bucket: dist.all_gather_into_tensor(torch.empty(512), bucket),
    lambda bucket: dist.all_reduce(bucket.div_(2)),
]
TRIALS = [(fill, SENDS[0]) for fill in FILLS] + [(FILLS[0], send) for send in SENDS[1:]]
TRIALS.append((FILLS[4], SENDS[1]))


def fill_and_send(late):
    for (fill, _), send in TRIALS:
        bucket, parts = torch.randn(256), list(torch.randn(256).split(SIZES))
        stale = bucket[250].item()
        with captured():
            fill(bucket, parts)
            if late and dist.get_rank() == 1:
                ctypes.c_float.from_address(bucket.data_ptr() + 4 * 250).value = stale
            send(bucket)
            bucket.sum()


def found_in(server, run):
    return [row for row in server.results(run) if row["verdict"] in ("fail", "warn")]


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_one_stale_element_fails_the_first_call_that_reads_the_bucket(server, run, task):
    on_ranks(server.config(run, task), 2, fill_and_send, True)
    rows = sorted(found_in(server, run), key=lambda row: row["step"])
    assert [(row["step"], row["rank"], row["verdict"], row["cause"]) for row in rows] == [
        (step, 1, "fail", "changed_in_memory") for step in range(len(TRIALS))
    ]
    for row, ((_, producer), send) in zip(rows, TRIALS, strict=True):
        assert producer in row["reason"]
        assert row["op"].startswith("aten::div_" if send is SENDS[-1] else "c10d::")


def through_numpy():
    with captured():
        filled = torch.zeros(8)
        filled.numpy()[:] = 1
        dist.all_reduce(filled)
        received = torch.ones(8).exp()
        if dist.get_rank() == 1:
            received.numpy()[0] = 5
        dist.broadcast(received, src=0)
        changed = torch.ones(8).sin()
        if dist.get_rank() == 0:
            changed.numpy()[0] = 5
        dist.reduce(changed, 0)


def test_numpy_may_fill_zeros_or_touch_a_buffer_that_is_only_received_into(server, run):
    on_ranks(server.config(run), 2, through_numpy)
    assert sorted(row[:2] for row in findings(server.results(run))) == [
        ("c10d::allreduce_", "warn"),
        ("c10d::allreduce_", "warn"),
        ("c10d::reduce_", "fail"),
    ]


def with_ddp(model, **options):
    return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.001, **options)


def with_ddp_hook(model):
    wrapped = with_ddp(model)
    wrapped.register_comm_hook(None, default_hooks.allreduce_hook)
    return wrapped


def with_fsdp2(model):
    fully_shard(model[0])
    return fully_shard(model)


def sound_buckets():
    fill_and_send(late=False)
    for wrap in (
        with_ddp,
        lambda model: with_ddp(model, gradient_as_bucket_view=True),
        with_ddp_hook,
        with_fsdp2,
        lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu")),
    ):
        torch.manual_seed(0)
        model = wrap(nn.Sequential(nn.Linear(16, 33), nn.BatchNorm1d(33), nn.Linear(33, 3)))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        torch.manual_seed(dist.get_rank())
        for _ in range(2):
            with captured(model):
                optimizer.zero_grad(set_to_none=False)
                model(torch.randn(8, 16)).square().mean().backward()
                optimizer.step()


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_sound_buckets_and_those_of_ddp_and_fsdp_give_no_finding(server, run, task):
    on_ranks(server.config(run, task), 2, sound_buckets)
    rows = server.results(run)
    assert findings(rows) == []
    assert len(of(rows, "c10d::allreduce_")) > 20
