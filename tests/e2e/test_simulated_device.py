"""The path for tensors that are not on the CPU, and a bench that is not the CPU."""

import types

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e.dumps import dumped, leaves
from tests.e2e.helpers import failed_ops, of, only, shown
from tests.e2e.test_extensions import LIBRARY
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalServer

DEVICE = LIBRARY.with_name("libprobe_test_simulated_device.so")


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
