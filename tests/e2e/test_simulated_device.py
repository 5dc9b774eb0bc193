"""The path for tensors that are not on the CPU, and a bench that is not the CPU."""

import types

import pytest
import torch

from tests.e2e.helpers import failed_ops, of, only, shown
from tests.e2e.test_extensions import LIBRARY
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalServer

DEVICE = LIBRARY.with_name("libprobe_test_simulated_device.so")


def tf32_matmul(a, b):
    return faults.truncate(a.cpu(), 13).mm(b.cpu()).to("sim")


def train_on_device(faulty):
    torch.ops.load_library(DEVICE)
    planted = torch.library.Library("aten", "IMPL")
    if faulty:
        planted.impl("mm", tf32_matmul, "PrivateUse1")
    backend = types.SimpleNamespace(
        is_available=lambda: True,
        get_device_properties=lambda _: types.SimpleNamespace(name="Sim 1", driver_version="0.9"),
    )
    torch._register_device_module("sim", backend)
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
