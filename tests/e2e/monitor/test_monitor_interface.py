"""TrainerMon's methods, and the targets and slots that choose what it watches."""

import math

import pytest
import torch
from torch import nn

from probe import ConfigError
from tests.e2e.monitoring import (
    EVERY_STREAM,
    Net,
    batch,
    make_monitor,
    monitored,
    rows,
    train,
)

pytestmark = pytest.mark.usefixtures("no_failure_of_the_monitor")


class Pair(nn.Linear):
    def forward(self, x, scale, *, shift):
        return super().forward(x) * scale + shift, None, x.sum()


def test_slots_and_their_selectors(tmp_path):
    def names(targets, **keys):
        model = nn.ModuleDict({"pair": Pair(7, 7)})
        config = {"xy_distribution": True, "targets": {"pair": targets}, "format": "api"} | keys
        monitor = monitored(tmp_path, config, model)[2]
        first, _, last = model.pair(batch().requires_grad_(), 2, shift=torch.ones(7))
        (first.sum() + last).backward()
        found = monitor.generate_xy_metrics()
        monitor.stop()
        return [{t.split(".")[1].split(":")[0]: v["norm"] for t, v in m.items()} for m in found]

    forward, backward = names({})
    assert list(forward) == ["input_0", "input_1", "output_0", "output_1", "output_2"]
    assert math.isnan(forward["output_1"]) and backward["output_2"] == 1
    assert set(backward) == {"input_0", "output_0", "output_2"}
    chosen = names({"input": "tuple[2]:1", "output": "tuple[3]:0", "output_grad": "tuple[3]:2"})
    assert list(map(set, chosen)) == [{"input_1", "output_0"}, {"input_0", "output_2"}]
    assert list(map(len, names({}, forward_only=True))) == [5, 0]
    assert list(map(len, names({}, backward_only=True))) == [0, 3]
    assert names({}, forward_only=True, backward_only=True) == [{}, {}]


def test_targets_end_at_a_dot_and_short_names_never_collide(tmp_path):
    def names(**config):
        layers = [nn.ModuleList(nn.Linear(7, 7, False) for _ in range(11)) for _ in range(2)]
        model = nn.ModuleDict(
            {k: nn.ModuleDict({"layers": v}) for k, v in zip("ed", layers, strict=True)}
        )
        config |= {"wg_distribution": True, "xy_distribution": True, "format": "api"}
        monitor = monitored(tmp_path, config, model)[2]
        nn.Sequential(*layers[0], *layers[1])(batch()).sum().backward()
        found = [*monitor.generate_wgrad_metrics()[0], *monitor.generate_xy_metrics()[0]]
        monitor.stop()
        return [tag.split("/")[0] for tag in found if "input" not in tag]

    assert names(targets={"e.layers.1": {}}) == ["0:1.weight", "0:e.layers.1.output:0"]
    assert names(targets={"0:1": {}}) == [
        *("0:1.weight", "0:d.layers.1.weight", "0:1.output:0", "0:d.layers.1.output:0")
    ]
    assert len(set(names())) == len(names(targets={"0:": {}}, all_xy=True)) == 44
    assert names(squash_name=False)[0] == "0:e.layers.0.weight"


def test_the_api_format_returns_values_and_writes_no_file(tmp_path):
    model, optimizer, monitor = monitored(tmp_path, EVERY_STREAM | {"format": "api"})
    for step in range(2):
        output = model(batch(step))
        output.sum().backward()
        monitor.ops = ["max", "mean"]
        reduced, unreduced = monitor.generate_wgrad_metrics()
        assert reduced["0:a.bias/rank0/post_grad"] == unreduced["0:a.bias/rank0/acc_grad"]
        assert reduced["0:a.bias/rank0/post_grad"] == {
            "max": model.a.bias.grad.max(),
            "mean": pytest.approx(model.a.bias.grad.mean().item(), abs=1e-6),
            "shape": (13,),
            "dtype": torch.float32,
        }
        assert monitor.generate_xy_metrics()[0]["0:c.output:0/rank0/actv"]["max"] == output.max()
        optimizer.step()
        assert monitor.generate_xy_metrics()[1]["0:c.output:0/rank0/actv_grad"]["mean"] == 1
    assert monitor.generate_wgrad_metrics({"x": torch.ones(2)})[0]["x"]["mean"] == 1
    monitor.reload_xy(False)
    model(batch()).sum().backward()
    assert monitor.generate_xy_metrics() == ({}, {})
    monitor.stop()
    assert not (tmp_path / "out").exists()


def test_the_older_calls_the_manuals_order_and_bad_arguments(tmp_path, capfd):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    monitor = make_monitor(tmp_path, {"wg_distribution": True, "collect_times": 1}, opt_ty="any")
    monitor.set_wrapped_optimizer(optimizer)
    monitor.monitor_gnorm_with_ad(model, grad_acc_steps=0, start_iteration=5)
    assert "grad_acc_steps must be an integer, 1 or more, not 0" in capfd.readouterr().err
    train(model, optimizer, 1)
    monitor.set_monitor(model, 2, optimizer)
    train(model, optimizer, 1, 2)
    assert [row["step"] for row in rows(tmp_path, "grad_unreduced")] == ["0"] * 6 + ["5"] * 6
    with pytest.raises(ConfigError, match="optimizer must have a step method"):
        monitor.set_monitor(model, None)
    with pytest.raises(ConfigError, match="model must be a module"):
        monitor.set_monitor([], optimizer)


def test_activations_that_are_turned_off_are_not_repeated(tmp_path):
    model, optimizer, monitor = monitored(tmp_path, {"xy_distribution": True, "format": "api"})
    train(model, optimizer, 1)
    monitor.reload_xy(False)
    model(batch()).sum().backward()
    assert monitor.generate_xy_metrics() == ({}, {})
    monitor.stop()
