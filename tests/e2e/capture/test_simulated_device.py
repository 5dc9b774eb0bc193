"""The path for tensors that are not on the CPU, and a bench that is not the CPU."""

import contextlib
import ctypes
import resource
import types

import pytest
import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef

from probe import PrecisionDebugger
from tests.e2e.dumps import dumped, leaves
from tests.e2e.helpers import failed_ops, of, only, shown, with_section
from tests.e2e.judge.test_extensions import LIBRARY
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalServer

DEVICE = LIBRARY.with_name("libprobe_test_simulated_device.so")
RING_BYTES = 128 << 20
M_MMAP_THRESHOLD = -3  # Of glibc's mallopt.


def tf32_matmul(a, b):
    return faults.truncate(a.cpu(), 13).mm(b.cpu()).to("sim")


def load_device():
    torch.ops.load_library(DEVICE)
    backend = types.SimpleNamespace(
        is_available=lambda: True,
        get_device_properties=lambda _: types.SimpleNamespace(name="Sim 1", driver_version="0.9"),
    )
    torch._register_device_module("sim", backend)


def train_on_device(faulty):
    load_device()
    planted = torch.library.Library("aten", "IMPL")
    if faulty:
        planted.impl("mm", tf32_matmul, "PrivateUse1")
    model = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.Tanh()).to("sim")
    x = torch.randn(32, 64).to("sim")
    with captured(model):
        y = model(x)
        y.square().sum().backward()
        y.detach()[:, 3].exp()
        x.view(-1)[100:300].mul_(2)
    del planted
    return torch.ops.sim.synchronisations()


@pytest.mark.parametrize(("faulty", "blamed"), [(False, set()), (True, {"aten::mm"})])
def test_device_tensors_are_judged_with_no_synchronisation(server, run, faulty, blamed):
    done = jobs.run(server.config(run), train_on_device, faulty)
    assert done.value == 0
    assert "LOST" not in done.stderr
    rows = server.results(run)
    assert failed_ops(rows) == blamed
    for op in ("aten::addmm", "aten::tanh_backward", "aten::exp", "aten::mul_.Tensor"):
        assert only(rows, op)["verdict"] == "pass"
    # Backward runs on the device's own thread.
    assert {row["module"] for row in of(rows, "aten::mm")} == {"Module.0.Linear.backward.0"}
    call = shown(server, run, only(rows, "aten::addmm"))
    assert call["call"]["writes"] == []
    assert [call["environment"][key] for key in ("device", "device_name", "driver")] == [
        "sim:0",
        "Sim 1",
        "0.9",
    ]


def test_any_device_of_libtorch_can_be_the_bench(tmp_path, run):
    with LocalServer(tmp_path, ["--load-library", str(DEVICE), "--bench-device", "sim"]) as server:
        jobs.run(server.config(run), train_on_device, True)
        rows = server.results(run)
    assert {(row["op"], row["blame"]) for row in rows if row["verdict"] == "fail"} == {
        ("aten::mm", "device_only")
    }


def residual_step(device):
    """Returns the synchronisations before stop(), and after it."""
    load_device()
    model = torch.nn.ModuleList([Residual()]).to(device)
    x = torch.randn(32, 64).to(device).requires_grad_()
    large = torch.randn(3 << 22).bfloat16()
    large[[5, 6, 7, -1]] = torch.tensor([torch.nan, torch.inf, torch.inf, -torch.inf]).bfloat16()
    large = large.to(device)
    with captured(model):
        model[0](x).square().sum().backward()
        x.detach()[:, 3].neg()
        large.view(3, -1).t()
        during = torch.ops.sim.synchronisations()
    return during, torch.ops.sim.synchronisations()


class Residual(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 64)

    def forward(self, x):
        return x + super().forward(x).tanh()


@pytest.mark.parametrize(
    "keys", [{}, {"summary_mode": "md5"}, {"task": "tensor", "async_dump": True}], ids=str
)
def test_a_device_gives_the_folder_that_the_host_does_and_waits_only_at_stop(tmp_path, keys):
    host, device = (dumped(tmp_path, residual_step, d, level="mix", **keys) for d in ("cpu", "sim"))
    during, after = device.finished.value
    assert during == 0 and after <= 1
    assert device.names() == host.names()
    pairs = zip(leaves(device.records()), leaves(host.records()), strict=True)
    for (path, ours), (_, expected) in pairs:
        assert ours == pytest.approx(expected, rel=1e-6, nan_ok=True), path
    large = device.records()["Tensor.t.0.forward"]["output"][0]
    assert (large["nan_count"], large["inf_count"]) == (1, 3)


def test_statistics_reach_a_server_with_no_synchronisation(server, run):
    config = server.config(run, "statistics", level="mix")
    assert jobs.run(config, residual_step, "sim").value == (0, 0)


def copy_to_host():
    load_device()
    x, host = torch.ones(64, 64).to("sim"), torch.zeros(64, 64)
    with captured():
        x.to("cpu", non_blocking=True)
        host.copy_(x, non_blocking=True)
        x.to("cpu")


def test_a_copy_that_has_yet_to_arrive_is_not_read(judge, tmp_path):
    assert [row["verdict"] for row in judge(copy_to_host)] == ["skip", "skip", "pass"]
    records = dumped(tmp_path, copy_to_host).records().values()
    assert [record["output"][0]["Max"] for record in records] == [None, 1]


def chain_on_device(value):
    load_device()
    x = torch.full((64,), value).to("sim")
    with captured():
        x.neg().log().sin().cos().tanh().exp().abs().sqrt()
        if value < 0:
            PrecisionDebugger.alert()


@pytest.mark.parametrize("value", [1.0, -1.0], ids=["nan", "alert"])
def test_the_recorder_sends_the_calls_that_were_still_on_their_way(judge, value):
    assert len(judge(chain_on_device, value, flight_recorder=True)) == 8


def layouts_of_several_pieces(device):
    """A piece is 8 MiB, which is 2 ** 20 of these elements."""
    load_device()
    count = (1 << 20) + (1 << 17)
    base = torch.rand(6 * count, dtype=torch.float64).add(1).to(device)
    views = [
        base[3 : (1 << 20) + 5],  # A remainder that is too short to be a chunk.
        base[:count].view(-1, 8).t(),  # Dense, and not row-major.
        base[: 2 * count].view(-1, 2)[:, 1],  # It has gaps.
        base[:count].expand(2, -1),  # Its elements overlap, and its rows are longer than a piece.
        base.view(-1, 3, 6)[:, :, 0],  # It is packed, and a piece ends within a row.
    ]
    with captured():
        for view in views:
            view.amax()
        base[5 : count + 5].neg_()  # It has margins.


def test_large_tensors_of_any_layout_are_read_in_pieces_as_they_are_on_the_host(server, run):
    def tensors(device):
        config = with_section(server.config(run + device), {"summary_mode": "md5"})
        jobs.run(config, layouts_of_several_pieces, device)
        return [
            [
                tensor | {"device": None}
                for tensor in shown(server, run + device, row)["call"]["tensors"]
            ]
            for row in server.results(run + device)
            if row["op"] in ("aten::amax", "aten::neg_") and row["verdict"] == "pass"
        ]

    host, device = tensors("cpu"), tensors("sim")
    assert len(host) == len(device) == 6
    for ours, expected in zip(device, host, strict=True):
        # The device's input is read a second time, which gives it an entry that the host's lacks.
        for tensor in expected:
            statistics = pytest.approx(tensor["statistics"], rel=1e-12)
            assert tensor | {"statistics": statistics} in ours


def test_checksums_of_large_tensors_are_those_of_the_host(tmp_path):
    host, device = (
        dumped(tmp_path, layouts_of_several_pieces, where, summary_mode="md5").records().values()
        for where in ("cpu", "sim")
    )
    checksums = [record["input_args"][0]["md5"] for record in host]
    assert len(set(checksums)) == 6
    assert [record["input_args"][0]["md5"] for record in device] == checksums


def one_large_call(count, elements, optimizer, capture=True):
    """Returns the pinned bytes, and the peak of the process's memory."""
    # The simulated device stages each copy in host memory, which would fragment the heap.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)
    load_device()
    weights = [torch.full((elements,), 1.0 + i).to("sim").requires_grad_() for i in range(count)]
    if optimizer:
        for weight in weights:
            weight.grad = torch.full((elements,), 0.5).to("sim")
        with captured() if capture else contextlib.nullcontext():
            torch.optim.AdamW(weights, foreach=True).step()
    else:
        with torch.no_grad(), captured():
            torch._foreach_neg_(weights)
    return torch.ops.sim.pinned_bytes(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def test_a_call_that_is_larger_than_the_ring_pins_no_more(server, run):
    done = jobs.run(server.config(run), one_large_call, 5, 5 << 20, False)
    assert done.value[0] == RING_BYTES
    assert only(server.results(run), "aten::_foreach_neg_")["verdict"] == "pass"


@pytest.mark.slow
def test_adamw_over_2_gib_pins_only_the_ring_and_takes_little_other_memory(tmp_path):
    _, plain = jobs.run(None, one_large_call, 64, 8 << 20, True, False).value
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        done = jobs.run(server.config("adamw"), one_large_call, 64, 8 << 20, True)
    pinned, peak = done.value
    print(f"pinned {pinned >> 20} MiB; peak {peak >> 20} MiB, and {plain >> 20} MiB without probe")
    assert "calls stored" in done.stderr and "LOST" not in done.stderr
    assert pinned == RING_BYTES
    assert peak - plain < 4 * RING_BYTES


def join_simulated_group():
    """This process is rank 2 of 4, and the others do not exist."""
    from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: PLC0415

    load_device()
    dist.init_process_group("fake", rank=2, world_size=4, store=FakeStore())
    group = dist.new_group([0, 2])
    torch.ops.sim.take_over_group(group.boxed())
    return group


def send_in_a_batch():
    group = join_simulated_group()
    with captured():
        sent = torch.ones(64).to("sim")
        storage = StorageWeakRef(sent.untyped_storage())
        dist.batch_isend_irecv([dist.P2POp(dist.isend, sent, 0, group)])
        del sent
        return storage.expired()


def test_a_batched_send_is_recorded_and_holds_no_device_memory(server, run):
    assert jobs.run(server.config(run), send_in_a_batch).value
    call = shown(server, run, only(server.results(run), "c10d::send"))["call"]
    assert call["tensors"][0]["statistics"]["max"] == 1


def broadcast_in_a_subgroup():
    group = join_simulated_group()
    with captured():
        dist.broadcast(torch.ones(4).to("sim"), src=2, group=group)


def test_a_backend_with_no_options_has_its_true_ranks(tmp_path):
    records = dumped(tmp_path, broadcast_in_a_subgroup).records(rank=2)
    collective = records["Distributed.broadcast.0.forward"]["collective"]
    assert (collective["group_ranks"], collective["peer"]) == ([0, 2], 2)
