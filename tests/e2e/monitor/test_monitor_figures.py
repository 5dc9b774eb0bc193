"""The monitor's figures against float64, for each kind of tensor, device and gradient."""

import math
import sys
import types

import pytest
import torch
from torch import nn

from tests.e2e.capture.test_simulated_device import load_device
from tests.e2e.monitoring import (
    EVERY_STREAM,
    EXACT,
    Keeper,
    Net,
    assert_agree,
    batch,
    figures,
    make_monitor,
    monitored,
    rows,
    step_and_note,
    table,
    tensors_of,
    train,
)
from trials import jobs

pytestmark = pytest.mark.usefixtures("no_failure_of_the_monitor")


def by_hand(model, x, step, micro, answers):
    """One pass of a Net, with a view for each edge of each module."""
    edges = {}

    def call(name, value):
        edges[f"{name}.input"] = value = value.view_as(value)
        edges[f"{name}.output"] = result = getattr(model, name)(value)
        return result

    hidden = call("act", call("a", x))
    edges[".input"], edges[".output"] = x, call("c", hidden + call("b", hidden).tanh())
    for edge in edges.values():
        if edge.requires_grad:
            edge.retain_grad()
    edges[".output"].square().mean().backward()
    for name, edge in edges.items():
        answers["actv"][name, step, micro] = figures(edge)
        if edge.requires_grad:
            answers["actv_grad"][name, step, micro] = figures(edge.grad)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_stream_agrees_with_float64(tmp_path, in_place, dtype):
    config = EVERY_STREAM | EXACT | {"monitor_mbs_grad": True}
    model, optimizer, monitor = monitored(
        tmp_path, config, Net(in_place).to(dtype), grad_acc_steps=2
    )
    answers = {"actv": {}, "actv_grad": {}, "grad_unreduced": {}}
    for step in range(3):
        twin = Net().to(dtype)
        twin.load_state_dict(model.state_dict())
        for micro in range(2):
            model(batch(step, micro).to(dtype)).square().mean().backward()
            by_hand(twin, batch(step, micro).to(dtype), step, micro, answers)
            for name, parameter in model.named_parameters():
                answers["grad_unreduced"][name, step, micro] = figures(parameter.grad)
        step_and_note(optimizer, tensors_of(model, optimizer), step, answers)
        optimizer.zero_grad()
    monitor.stop()
    assert len(answers) == 9
    for prefix, expected in answers.items():
        assert_agree(table(tmp_path, prefix), expected)


AWKWARD = {
    "bfloat16": lambda x: x.bfloat16(),
    "float16 whose squares overflow": lambda x: (x * 1e4).half(),
    "float8": lambda x: x.to(torch.float8_e4m3fn),
    "integers": lambda x: (x * 9).long(),
    "strided": lambda x: x[::2, 1::3].t(),
    "expanded": lambda x: x[:1].expand(4, -1),
    "tiny": lambda x: x * 1e-30,
    "NaN": lambda x: x.masked_fill(x > 2, math.nan),
    "infinity": lambda x: x.masked_fill(x > 2, math.inf),
    "both infinities": lambda x: x * math.inf,
    "sparse": lambda x: x.relu().to_sparse(),
    "negated lazily": torch._neg_view,
}


def awkward_tensors(folder, device):
    if device == "sim":
        load_device()
    x = torch.randn(67, 41, generator=torch.Generator().manual_seed(0)) * 1.5
    x[::5] /= 1000
    monitor = monitored(folder, EXACT)[2]
    answers = {}
    for name, make in AWKWARD.items():
        tensor = make(x)
        if device == "cpu" or not tensor.is_sparse:
            monitor.adhoc_check(tensor.to(device), "t", name, [], EXACT["ops"])
            answers[f"t.{name}", 0, 0] = figures(tensor.to_dense())
    monitor.stop()
    return answers


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_any_kind_of_tensor(tmp_path, device):
    answers = jobs.run(None, awkward_tensors, tmp_path, device).value
    assert_agree(table(tmp_path, "adhoc"), answers)


def on_device(folder, device):
    load_device()
    config = EVERY_STREAM | EXACT | {"ur_distribution": True, "format": "tensorboard"}
    model, optimizer, monitor = monitored(folder, config, Net().to(device))
    kept, waits = Keeper(monitor), 0
    for step in range(7):
        model(batch(step).to(device)).square().mean().backward()
        before = torch.ops.sim.synchronisations()
        optimizer.step()
        waits += torch.ops.sim.synchronisations() - before
        optimizer.zero_grad()
    waits, written = torch.ops.sim.synchronisations(), len(kept.steps)
    monitor.stop()
    return waits, written, [(s.step, r) for s in kept.steps for r in s.readings]


def test_a_device_gives_what_the_host_does_and_is_never_waited_for(tmp_path):
    (_, _, host), (waits, written, device) = (
        jobs.run(None, on_device, tmp_path, d).value for d in ("cpu", "sim")
    )
    assert waits == 0 and 3 <= written < 7
    assert [(s, r.tag(0)) for s, r in device] == [(s, r.tag(0)) for s, r in host]
    for (_, ours), (_, expected) in zip(device, host, strict=True):
        assert ours.histogram == pytest.approx(expected.histogram, abs=2)
        for op in EXACT["ops"]:
            assert ours.value(op) == pytest.approx(expected.value(op), 1e-3, 1e-6, nan_ok=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_adams_histograms_use_each_groups_own_settings(tmp_path, dtype):
    model = Net().to(dtype)
    odd = {"params": model.b.parameters(), "betas": (0.5, 0.7), "eps": 1e-2}
    optimizer = torch.optim.Adam([{"params": model.a.parameters()}, odd])
    monitor = make_monitor(tmp_path, {"ur_distribution": True, "format": "tensorboard"})
    monitor.set_monitor(model, optimizer)
    kept, expected = Keeper(monitor), {}
    for step in range(5):
        model(batch(step).to(dtype)).square().mean().backward()
        for name, group in zip("ab", optimizer.param_groups if step == 4 else (), strict=False):
            state, (beta1, beta2) = optimizer.state[group["params"][0]], group["betas"]
            mean = state["exp_avg"].double() / (1 - beta1**4)
            root = (state["exp_avg_sq"].double() / (1 - beta2**4)).sqrt()
            for kind, x in ("update", mean / (root + group["eps"])), ("ratio", mean / root):
                expected[f"{name}.weight", f"adam_{kind}"] = (
                    x[x.abs() <= 1 + 1e-6].clamp(-1, 1).histc(30, -1, 1)
                )
        optimizer.step()
        optimizer.zero_grad()
    monitor.stop()
    assert kept.steps[0].readings == []
    assert [sum(r.histogram) for r in kept.steps[1].readings if r.name == "b.weight"] == [169] * 2
    found = {(r.name, r.kind): list(r.histogram) for r in kept.steps[4].readings}
    assert {key: found[key] for key in expected} == {k: v.tolist() for k, v in expected.items()}
    assert found["b.weight", "adam_update"] != found["b.weight", "adam_ratio"]


def test_having_megatron_installed_changes_nothing(tmp_path, monkeypatch):
    for name in ("megatron", "megatron.core", "megatron.core.distributed.param_and_grad_buffer"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    model, optimizer, _ = monitored(tmp_path, {"wg_distribution": True, "collect_times": 1})
    train(model, optimizer, 1)
    assert table(tmp_path, "grad_unreduced") == table(tmp_path, "grad_reduced") != {}


def test_a_variant_of_megatrons_optimizer_with_no_group_gives_its_shards(tmp_path):
    model = Net()
    held = [model.a.weight, model.a.bias, model.b.weight]
    shards = [torch.zeros(length) for length in (11, 13, 40)]
    optimizer = types.SimpleNamespace(step=lambda: None, optimizer=torch.optim.Adam(shards))
    optimizer.model_float16_groups, optimizer.shard_fp32_from_float16_groups = [held], [shards]
    config = {"wg_distribution": True, "collect_times": 1} | EXACT
    make_monitor(tmp_path, config).set_monitor(model, optimizer)
    model(batch()).sum().backward()
    optimizer.step()
    first, middle, last = (parameter.grad.flatten() for parameter in held)
    parts = {"a.weight": first[-11:], "a.bias": middle, "b.weight": last[:40]}
    assert_agree(table(tmp_path, "grad_reduced"), {(n, 0): figures(x) for n, x in parts.items()})


@pytest.mark.parametrize("moved", ["never", "by a hook", "after backward", "by the kernel"])
def test_each_way_in_which_a_gradient_reaches_main_grad(tmp_path, moved):
    weight = nn.Parameter(torch.ones(4))
    weight.main_grad = torch.zeros(4)

    def move(_=None):
        weight.main_grad += weight.grad if moved != "by the kernel" else 0
        weight.grad = None

    if moved == "by a hook":
        weight.register_post_accumulate_grad_hook(move)
    config = {"wg_distribution": True, "monitor_mbs_grad": True, "ops": ["max"], "collect_times": 1}
    optimizer = monitored(tmp_path, config, nn.ParameterList([weight]), grad_acc_steps=3)[1]
    for micro in range(3):
        if moved == "by the kernel":
            weight.main_grad += 10**micro
            weight.grad_added_to_main_grad = True
        (weight * 10**micro).sum().backward()
        if moved == "never":
            weight.main_grad = weight.grad.clone()
        elif moved != "by a hook":
            move()
    optimizer.step()
    assert [float(row["max"]) for row in rows(tmp_path, "grad_unreduced")] == [1, 11, 111]
    assert [float(row["max"]) for row in rows(tmp_path, "grad_reduced")] == [111]
