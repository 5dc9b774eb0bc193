"""What the monitor measures in one process, and that it leaves the job as it was."""

import copy
import io
import math
import sys
import types

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from probe import ConfigError, PrecisionDebugger
from probe.monitor._readings import Stream
from tests.e2e.dumps import dumped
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
from tests.e2e.test_simulated_device import load_device
from trials import jobs, workloads


@pytest.fixture(autouse=True)
def no_failure_of_the_monitor(capfd):
    yield
    assert "left" not in capfd.readouterr().err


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


def test_a_monitored_model_can_be_copied_and_saved(tmp_path):
    model, optimizer, _ = monitored(tmp_path, EVERY_STREAM | {"collect_times": 1})
    torch.save(model, saved := io.BytesIO())
    saved.seek(0)
    for twin in copy.deepcopy(model), torch.load(saved, weights_only=False):
        assert torch.equal(twin(batch()), Net()(batch()))
    optimizer.step()
    assert rows(tmp_path, "actv") == [] != rows(tmp_path, "param_origin")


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


def test_an_older_python_goes_on_without_communication(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("probe.monitor._collection.sys", types.SimpleNamespace())
    config = {"wg_distribution": True, "cc_distribution": {"enable": True, "cc_log_only": True}}
    model, optimizer, monitor = monitored(tmp_path, config)
    train(model, optimizer, 3)
    monitor.stop()
    assert capfd.readouterr().err.count("needs Python 3.12") == 1
    assert len(rows(tmp_path, "grad_reduced")) == 18


def test_it_says_so_if_its_optimizer_never_steps(tmp_path, capfd):
    model, _, monitor = monitored(tmp_path, {"wg_distribution": True})
    train(model, torch.optim.SGD(model.parameters(), 0.1), 2)
    monitor.stop()
    assert "has collected no step" in capfd.readouterr().err


def test_activations_that_are_turned_off_are_not_repeated(tmp_path):
    model, optimizer, monitor = monitored(tmp_path, {"xy_distribution": True, "format": "api"})
    train(model, optimizer, 1)
    monitor.reload_xy(False)
    model(batch()).sum().backward()
    assert monitor.generate_xy_metrics() == ({}, {})
    monitor.stop()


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
