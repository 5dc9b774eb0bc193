"""Which passes and calls the monitor counts towards a step and a micro-batch."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.e2e.monitoring import (
    EVERY_STREAM,
    EXACT,
    Net,
    assert_agree,
    batch,
    figures,
    make_monitor,
    monitored,
    rows,
    table,
    train,
)

pytestmark = pytest.mark.usefixtures("no_failure_of_the_monitor")


def test_a_gradient_that_is_gone_is_not_repeated(tmp_path):
    model, optimizer, _ = monitored(tmp_path, {"wg_distribution": True, "collect_times": 2})
    train(model, optimizer, 1)
    model.a(batch()).sum().backward()
    optimizer.step()
    for prefix in ("grad_reduced", "grad_unreduced"):
        assert {name for name, step in table(tmp_path, prefix) if step} == {"a.weight", "a.bias"}


def test_an_iteration_that_skips_the_optimizer_does_not_count(tmp_path):
    config = EVERY_STREAM | {"collect_times": 1}
    model, optimizer, _ = monitored(tmp_path, config, grad_acc_steps=2)
    for _ in range(2):
        model(batch() * math.nan).sum().backward()
    optimizer.zero_grad()
    train(model, optimizer, 1, 2)
    for prefix, count in ("actv", 20), ("actv_grad", 16), ("grad_unreduced", 6):
        assert [math.isfinite(float(r["norm"])) for r in rows(tmp_path, prefix)] == [True] * count


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = nn.Linear(7, 7)

    def forward(self, x):
        return self.shared(self.shared(x))


def test_a_module_called_twice_keeps_its_micro_step(tmp_path):
    config = {"xy_distribution": True, "targets": {"shared": {}}, "collect_times": 1} | EXACT
    model, optimizer, _ = monitored(tmp_path, config, Twice(), grad_acc_steps=2)
    twin, expected = copy.deepcopy(model).shared, {}
    for micro in range(2):
        x = batch(0, micro)
        for name in ("shared", "shared.call_1"):
            expected[f"{name}.input", 0, micro] = figures(x)
            expected[f"{name}.output", 0, micro] = figures(x := twin(x))
    train(model, optimizer, 1, 2)
    assert_agree(table(tmp_path, "actv"), expected)


def test_a_pipeline_runs_its_forward_passes_first(tmp_path):
    chunks = [Twice(), Net()]
    optimizer = torch.optim.SGD(nn.ModuleList(chunks).parameters(), 0.1)
    config = {"xy_distribution": True, "collect_times": 1, "targets": {"1:c": {}, "0:": {}}}
    make_monitor(tmp_path, config).set_monitor(chunks, optimizer, 3)
    outputs = [chunks[1](chunks[0](batch(micro))) for micro in range(3)]
    for micro, output in enumerate(outputs):
        (output.sum() * (micro + 1)).backward()
    optimizer.step()
    found = table(tmp_path, "actv_grad")
    assert [float(found["c.output", 0, m]["norm"]) / 15**0.5 for m in range(3)] == pytest.approx(
        [1, 2, 3]
    )
    assert {(r["name"], r["vpp_stage"]) for r in found.values()} == {
        (".output", "0"),
        ("c.input", "1"),
        ("c.output", "1"),
    }


class Checkpointed(Net):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant

    def forward(self, x):
        x = self.act(self.a(x))
        return self.c(x + checkpoint(lambda y: self.b(y).tanh(), x, use_reentrant=self.reentrant))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_recomputation_and_evaluation_change_no_row(tmp_path, reentrant):
    for name, net in ("plain", Net()), ("other", Checkpointed(reentrant)):
        (tmp_path / name).mkdir()
        config = EVERY_STREAM | {"collect_times": 1, "ndigits": 4}
        model, optimizer, _ = monitored(tmp_path / name, config, net, grad_acc_steps=2)
        if name == "other":
            model.eval()(batch() + 1)
            with torch.no_grad():
                model.train()(batch() + 1)
        train(model, optimizer, 1, 2)
    for prefix in ("actv", "actv_grad", "grad_unreduced"):
        assert table(tmp_path / "other", prefix) == table(tmp_path / "plain", prefix) != {}


@pytest.mark.parametrize("scheduler_first", [False, True])
@pytest.mark.filterwarnings("error")
def test_schedulers_closures_and_subclasses(tmp_path, scheduler_first):
    class Derived(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    model = Net()
    torch.optim.SGD(model.parameters())
    optimizer = Derived(model.parameters(), 0.1)
    monitor = make_monitor(tmp_path, {"wg_distribution": True, "collect_times": 2})
    for schedules in (scheduler_first, not scheduler_first):
        if schedules:
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        else:
            monitor.set_monitor(model, optimizer)
    for _ in range(3):
        assert optimizer.step(closure=lambda: model(batch()).sum().backward() or 7) == 7
        optimizer.zero_grad()
        scheduler.step()
    assert [row["step"] for row in rows(tmp_path, "grad_reduced")] == ["0"] * 6 + ["1"] * 6


def test_it_says_so_if_its_optimizer_never_steps(tmp_path, capfd):
    model, _, monitor = monitored(tmp_path, {"wg_distribution": True})
    train(model, torch.optim.SGD(model.parameters(), 0.1), 2)
    monitor.stop()
    assert "has collected no step" in capfd.readouterr().err
