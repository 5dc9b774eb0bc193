"""The monitor leaves the job as it was, and its failures do not reach the job."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

from probe import PrecisionDebugger
from probe.monitor._readings import Stream
from probe_selftest import workloads
from tests.e2e.dumps import dumped
from tests.e2e.monitoring import (
    EVERY_STREAM,
    EXACT,
    Keeper,
    Net,
    batch,
    make_monitor,
    monitored,
    rows,
    train,
)
from trials import jobs

pytestmark = pytest.mark.usefixtures("no_failure_of_the_monitor")


@pytest.mark.parametrize(("workload", "bf16"), [("small", False), ("small", True), ("cnn", False)])
def test_training_is_bit_identical(tmp_path, workload, bf16):
    def trained(watch):
        model, optimizer, step = workloads.build_with_optimizer(workload, bf16)
        monitor = make_monitor(tmp_path, EVERY_STREAM | EXACT)
        if watch:
            monitor.set_monitor(model, optimizer)
        results = [step().detach() for _ in range(3)]
        monitor.stop()
        return [*results, *model.state_dict().values(), torch.get_rng_state()]

    assert all(map(torch.equal, trained(False), trained(True)))
    assert rows(tmp_path, "actv_grad")


def graph_of(tensor):
    nodes, names = [tensor.grad_fn], []
    while nodes:
        if node := nodes.pop():
            names.append(node.name())
            nodes += [edge for edge, _ in node.next_functions]
    return names


def hooks_on(model):
    count = sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules())
    return count + sum(len(p._post_accumulate_grad_hooks or ()) for p in model.parameters())


def test_it_adds_no_node_hooks_only_collected_steps_and_undoes_everything(tmp_path):
    classes = torch.optim.Adam, torch.utils.hooks.BackwardHook, nn.Module
    torch.optim.Adam(Net().parameters())
    before = [dict(vars(kind)) for kind in classes]
    schedule = {"start_step": 11, "step_interval": 2, "collect_times": 2}
    model, optimizer, _ = monitored(tmp_path, EVERY_STREAM | schedule, start_iteration=10)
    hooked = []
    for _ in range(6):
        hooked.append(hooks_on(model) > 0)
        assert graph_of(model(batch())) == graph_of(Net()(batch()))
        assert [dict(vars(kind)) for kind in classes] == before
        train(model, optimizer, 1)
    assert hooked == [False, True, False, True, False, False]
    assert "step" not in vars(optimizer)
    assert {row["step"] for row in rows(tmp_path, "grad_reduced")} == {"11", "13"}


def test_it_keeps_no_copy_of_a_gradient_and_walks_no_stack(tmp_path, monkeypatch):
    model, _, monitor = monitored(tmp_path, EVERY_STREAM)
    for name in ("inspect.stack", "traceback.extract_stack", "sys._getframe"):
        monkeypatch.setattr(name, None)
    model(batch()).sum().backward()
    monkeypatch.undo()
    samples = monitor._collection._sampler.samples
    assert sum(key.stream is Stream.UNREDUCED_GRADIENT for key in samples) == 6
    assert {type(row) for sample in samples.values() for row in sample.rows} == {list}
    monitor.stop()


def test_collect_times_of_zero_collects_nothing(tmp_path):
    model, optimizer, _ = monitored(tmp_path, EVERY_STREAM | {"collect_times": 0})
    train(model, optimizer, 2)
    assert hooks_on(model) == 0 and list(tmp_path.rglob("*.csv")) == []


def test_a_monitored_model_can_be_copied_and_saved(tmp_path):
    model, optimizer, _ = monitored(tmp_path, EVERY_STREAM | {"collect_times": 1})
    torch.save(model, saved := io.BytesIO())
    saved.seek(0)
    for twin in copy.deepcopy(model), torch.load(saved, weights_only=False):
        assert torch.equal(twin(batch()), Net()(batch()))
    optimizer.step()
    assert rows(tmp_path, "actv") == [] != rows(tmp_path, "param_origin")


def test_the_hook_in_a_released_checkpoint_still_loads():
    hook = pickle.loads(b"cprobe.monitor._guest\nModuleHook\n)R.")
    model = Net()
    model.register_forward_hook(hook)
    assert torch.equal(model(batch()), Net()(batch()))


def test_compiled_code_is_not_broken_up(tmp_path):
    model = torch.compile(Net(), backend="eager", fullgraph=True)
    _, optimizer, _ = monitored(tmp_path, EVERY_STREAM | {"collect_times": 1}, model)
    train(model, optimizer, 1)
    assert len(rows(tmp_path, "grad_unreduced")) == 6
    assert {row["name"] for row in rows(tmp_path, "actv")} == {".input", ".output"}


def test_a_lazy_parameter_is_named_and_the_rest_is_monitored(tmp_path, capfd):
    model = nn.Sequential(nn.LazyLinear(4, bias=False), nn.Linear(4, 4))
    _, optimizer, _ = monitored(tmp_path, EVERY_STREAM | {"collect_times": 1}, model)
    train(model, optimizer, 1)
    assert "0.weight is not monitored" in capfd.readouterr().err
    assert [row["name"] for row in rows(tmp_path, "grad_reduced")] == ["1.weight", "1.bias"]


def test_a_failure_of_the_monitor_is_said_once_and_training_goes_on(tmp_path, capfd):
    model, optimizer, monitor = monitored(tmp_path, EVERY_STREAM)
    kept = Keeper(monitor)
    (folder,) = (tmp_path / "out").iterdir()
    (folder / "actv_1-1.csv").mkdir()
    model.a.weight.main_grad = "no tensor"
    train(model, optimizer, 3)
    monitor.stop()
    errors = capfd.readouterr().err
    assert errors.count("outputs ends at step 1") == 1 and 1 <= errors.count("left something") <= 4
    reduced = [r for r in kept.steps[2].readings if r.stream is Stream.REDUCED_GRADIENT]
    assert len(reduced) == 5


def debugged(folder):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    model.double()
    monitor = None
    if folder is not None:
        config = EVERY_STREAM | EXACT | {"ur_distribution": True, "format": "tensorboard"}
        monitor = make_monitor(folder, config)
        monitor.set_monitor(model, optimizer)

    def train_double():  # For which the monitor uses torch's operators.
        model(batch().double()).sum().backward()
        optimizer.step()

    train_double()
    kept = monitor and Keeper(monitor)
    PrecisionDebugger.start(model)
    train_double()
    PrecisionDebugger.stop()
    return kept and len(kept.steps[0].readings)


def test_a_debugger_in_the_same_process_sees_nothing_of_it(tmp_path, judge, server, run):
    alone, both = (dumped(tmp_path, debugged, folder, level="mix") for folder in (None, tmp_path))
    assert both.finished.value == 10 + 8 + 6 * 9
    assert both.records() == alone.records()
    operators = [row["op"] for row in judge(debugged, None)]
    jobs.run(server.config(run + "-both"), debugged, tmp_path)
    assert sorted(row["op"] for row in server.results(run + "-both")) == sorted(operators)
