"""What the record says of each call, and that capture leaves the job alone."""

import collections
import inspect
import json
import os
import socket
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from probe import PrecisionDebugger
from probe_selftest import workloads
from tests.e2e.dumps import Dump, dumped
from tests.e2e.helpers import findings, in_one_step, of, only, shown
from trials import jobs, training
from trials.jobs import captured


def named_calls():
    x, w = torch.randn(3, 4), torch.randn(5, 4, requires_grad=True)
    with captured():
        x += 1
        x.add_(1)
        y = x + x
        y[0] = 2
        y.view(*[4, 3])
        F.layer_norm(x, (4,))
        F.linear(x, w).sum().backward()
        F.linear(x, w)
        torch.ops.aten.cos.default(x)
        _ = 1 - x
    with captured():
        F.linear(x, w)


def test_apis_have_msprobes_names_and_counters(judge):
    rows = judge(named_calls)
    assert [row["api"] for row in of(rows, "aten::add_.Tensor")] == [
        "Tensor.__iadd__.0.forward",
        "Tensor.add_.0.forward",
    ]
    assert only(rows, "aten::add.Tensor")["name"] == "Tensor.__add__.0.forward/add.0"
    assert only(rows, "aten::native_layer_norm")["api"] == "Functional.layer_norm.0.forward"
    assert only(rows, "aten::cos")["api"] == "Aten.cos.0.forward"
    assert only(rows, "aten::rsub.Scalar")["api"] == "Tensor.__rsub__.0.forward"
    assert {"Tensor.__setitem__.0.forward", "Tensor.view.0.forward"} <= {r["api"] for r in rows}
    assert [(row["step"], row["api"], row["phase"]) for row in of(rows, "aten::mm")] == [
        (0, "Functional.linear.0.forward", "forward"),
        (0, "Functional.linear.0.backward", "backward"),
        (0, "Functional.linear.1.forward", "forward"),
        (1, "Functional.linear.0.forward", "forward"),
    ]
    assert len({(row["step"], row["name"]) for row in rows}) == len(rows)


def test_calls_know_their_module_source_phase_and_host(judge, server, run):
    rows = judge(training.train, "small", 1)
    lines, first = inspect.getsourcelines(workloads.Block.forward)
    line = first + next(i for i, text in enumerate(lines) if "F.gelu" in text)
    forward, backward = only(rows, "aten::gelu"), only(rows, "aten::gelu_backward")
    assert forward["source"] == backward["source"] == f"{workloads.__file__}:{line}"
    assert forward["module"] == "Module.blocks.0.Block.forward.0"
    assert backward["module"] == "Module.blocks.0.Block.backward.0"
    assert of(rows, "aten::addmm")[0]["module"] == "Module.blocks.0.qkv.Linear.forward.0"
    assert {row["phase"] for row in of(rows, "aten::addcdiv_")} == {"optimizer"}
    assert all(row["source"] for row in rows)
    call = shown(server, run, backward)
    assert call["call"]["node"]["text"] == "GeluBackward0"
    assert "F.gelu" in call["stack"][0]["source"]["text"]
    environment = call["environment"]
    assert (environment["host"], environment["device"]) == (socket.gethostname(), "cpu")
    assert environment["torch_version"] == torch.__version__
    assert environment["device_name"] and environment["driver"]


class Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = collections.Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "aten":
            self.calls[func.name()] += 1
        return func(*args, **(kwargs or {}))


def count_both_ways():
    model, step = workloads.build("cnn", bf16=True)
    with captured(model), Counter() as counter:
        step()
    return counter.calls


def test_every_kernel_that_a_dispatch_mode_sees_is_recorded_once(server, run):
    seen = jobs.run(server.config(run), count_both_ways).value
    recorded = collections.Counter(row["op"] for row in server.results(run))
    # torch.tensor and detach_ make calls that no mode sees.
    for name in ("aten::empty.memory_format", "aten::detach_", "aten::detach"):
        del recorded[name], seen[name]
    assert recorded == seen


def checkpointed(reentrant):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    with captured(model):
        x = torch.randn(2, 4, requires_grad=True)
        checkpoint(model, x, use_reentrant=reentrant).sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_marked(judge, reentrant):
    rows = judge(checkpointed, reentrant)
    assert [(row["phase"], row["module"]) for row in of(rows, "aten::tanh")] == [
        ("forward", "Module.1.Tanh.forward.0"),
        ("recompute", "Module.1.Tanh.forward.1"),
    ]
    assert only(rows, "aten::tanh_backward")["phase"] == "backward"
    assert findings(rows) == []


def optimize(name, options):
    model = nn.Linear(6, 5)
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01, **options)
    for _ in range(3):
        with captured(model):
            model(torch.randn(4, 6)).square().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()


@pytest.mark.parametrize(
    ("name", "options", "op"),
    [
        ("AdamW", {"foreach": True}, "aten::_foreach_addcdiv_.ScalarList"),
        ("AdamW", {"fused": True, "amsgrad": True}, "aten::_fused_adamw_"),
        ("Adam", {"fused": True, "weight_decay": 0.1, "maximize": True}, "aten::_fused_adam_"),
        (
            "SGD",
            {"fused": True, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
            "aten::_fused_sgd_",
        ),
        ("Adagrad", {"fused": True, "lr_decay": 0.1, "weight_decay": 0.1}, "aten::_fused_adagrad_"),
    ],
)
def test_list_operators_of_optimizers_are_judged(judge, name, options, op):
    rows = judge(optimize, name, options)
    assert [(row["phase"], row["verdict"]) for row in of(rows, op)] == [("optimizer", "pass")] * 3
    assert {row["phase"] for row in of(rows, "aten::_foreach_norm.Scalar")} == {"optimizer"}
    assert findings(rows) == []


def writes_and_aliases():
    base = torch.arange(24.0).view(4, 6)
    out = torch.empty(0)
    values = torch.tensor([1.0, -3.0, torch.nan, torch.inf])
    with captured():
        base[:, :3].mul_(base[:, 3:])
        torch.neg(values, out=out)
        F.batch_norm(base, torch.zeros(6), torch.ones(6), training=True)
        base.to(torch.float64, memory_format=torch.contiguous_format)
        torch.div(base, 2, rounding_mode="floor")


def test_record_has_inputs_as_they_were_with_layout_aliasing_and_statistics(judge, server, run):
    rows = judge(writes_and_aliases)
    assert findings(rows) == []
    call = shown(server, run, only(rows, "aten::mul_.Tensor"))["call"]
    before, other, after = call["tensors"][:3]
    assert (before["shape"], before["strides"], other["storage_offset"]) == ([4, 3], [6, 1], 3)
    assert before["storage"] == other["storage"] == after["storage"]
    assert (before["statistics"]["max"], after["statistics"]["max"]) == (20, 20 * 23)
    assert call["writes"][0] == {"before": 0, "after": 2, "declared": True}
    assert call["results"] == [{"tensor": 2}]

    values, out_before, out_after = shown(server, run, only(rows, "aten::neg.out"))["call"][
        "tensors"
    ]
    assert (out_before["shape"], out_after["shape"]) == ([0], [4])
    assert values["statistics"] == {
        "min": -3, "max": 1, "sum": -2, "sum_of_squares": 10,
        "nan_count": 1, "positive_infinity_count": 1, "negative_infinity_count": 0,
    }  # fmt: skip

    checks = shown(server, run, only(rows, "aten::native_batch_norm"))["outputs"]
    assert {"running_mean", "running_var"} <= {check["name"] for check in checks}

    def arguments(op):
        call = shown(server, run, only(rows, op))["call"]
        return {argument["name"]["text"]: argument["value"] for argument in call["arguments"]}

    cast = arguments("aten::_to_copy")
    assert (cast["dtype"], cast["memory_format"]) == (
        {"dtype": "DTYPE_FLOAT64"},
        {"memory_format": 0},
    )
    assert arguments("aten::div.Tensor_mode")["rounding_mode"]["text"]["text"] == "floor"


def test_autocast_records_the_cast_inputs(judge, server, run):
    call = shown(server, run, of(judge(training.train, "small", 1, True), "aten::addmm")[0])["call"]
    assert {tensor["dtype"] for tensor in call["tensors"]} == {"DTYPE_BFLOAT16"}
    assert call["precision"]["autocast"] == "DTYPE_BFLOAT16"


def odd_tensors():
    x = torch.randn(4, 4)
    x.to_sparse().mul(2)
    torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize()
    torch.nested.nested_tensor([x, x[:2]]).relu()
    torch.ones(3, device="meta").sin()
    torch.randn(0, 3).sum()
    torch.randn(3, 1).expand(3, 500).exp()
    torch.randn(200, 200)[:, 7].cos()
    torch.randn(3, dtype=torch.cfloat).conj().mul(2)
    with torch.inference_mode():
        F.linear(x, x)
    with pytest.raises(RuntimeError):
        torch.mm(x, x[:3])
    torch.func.vmap(torch.tanh)(x)


def test_unusual_tensors_and_errors_never_reach_training(judge):
    rows = judge(in_one_step, odd_tensors)
    assert findings(rows) == []
    for op in ("aten::sum", "aten::exp", "aten::cos", "aten::tanh"):
        assert only(rows, op)["verdict"] == "pass"
    assert [row["skip"] for row in of(rows, "aten::mm")] == [None, "raised"]
    assert "sparse" in only(rows, "aten::_to_sparse")["reason"]
    assert of(rows, "aten::sin") == []


def identities():
    def look():
        return [
            (f, hash(f)) for f in (F.gelu, F.relu, torch.add, torch.Tensor.add_, nn.Module.__call__)
        ]

    before = look()
    with captured():
        assert look() == before
        assert not torch.overrides.has_torch_function((torch.ones(1),))


def test_torchs_functions_stay_the_same_objects(server, run):
    jobs.run(server.config(run), identities)


def warm_loop():
    x = torch.ones(2)

    def loop():
        for _ in range(200):
            F.relu(x.abs())

    loop()
    with captured():
        loop()
    loop()


def test_calls_that_the_interpreter_has_specialised_are_still_named(judge):
    rows = judge(warm_loop)
    assert [row["api"] for row in of(rows, "aten::relu")] == [
        f"Functional.relu.{i}.forward" for i in range(200)
    ]
    assert [row["api"] for row in of(rows, "aten::abs")] == [
        f"Tensor.abs.{i}.forward" for i in range(200)
    ]


class Doubles(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.full((2,), float(index)).sinh()


def threads_and_forks():
    torch.set_num_threads(2)
    table = torch.randn(4000, 64, requires_grad=True)
    with captured():
        thread = threading.Thread(target=lambda: torch.ones(3).cosh())
        thread.start()
        thread.join()
        assert len(list(DataLoader(Doubles(), num_workers=2, multiprocessing_context="fork"))) == 4
        F.embedding(torch.arange(4000), table).sum().backward()


def test_other_threads_are_captured_but_not_forked_workers_or_a_kernels_helpers(judge):
    rows = judge(threads_and_forks)
    assert only(rows, "aten::cosh")["verdict"] == "pass"
    assert of(rows, "aten::sinh") == of(rows, "aten::add_.Tensor") == []


def four_steps():
    for _ in range(4):
        with captured():
            torch.ones(2).exp()


def test_only_the_selected_steps_and_ranks_are_captured(judge, server, run):
    assert {row["step"] for row in judge(four_steps, step=[0, "2-3"], rank=[0])} == {0, 2, 3}
    jobs.run(server.config(run + "-other", rank=[1]), four_steps)
    assert server.results(run + "-other") == []


def transpose():
    in_one_step(torch.t, torch.ones(2, 2))


def test_statistics_task_sends_no_bytes_and_passes_no_values(judge, server, run):
    row = only(judge(four_steps, task="statistics", step=[0]), "aten::exp")
    assert (row["verdict"], row["skip"]) == ("skip", "no_data")
    tensor = shown(server, run, row)["call"]["tensors"][0]
    assert "content" not in tensor
    assert tensor["statistics"]["sum"] == 2
    assert only(judge(transpose, task="statistics"), "aten::t")["verdict"] == "pass"
    assert server.probe("results", run).returncode == 2, "a view's pass checks no value"


def named_by_environment(config, name):
    os.environ["PROBE_RUN"] = name
    assert PrecisionDebugger(config, step=[1]) is PrecisionDebugger("ignored.json")
    four_steps()


def test_arguments_override_the_file_and_the_environment_names_the_run(server, run):
    config = server.config(run, step=[0])
    config.write_text(
        json.dumps({k: v for k, v in json.loads(config.read_text()).items() if k != "run"})
    )
    jobs.run(None, named_by_environment, config, run)
    assert {row["step"] for row in server.results(run)} == {1}


def write_through_a_callback():
    torch.zeros(100).map_(torch.ones(100), lambda a, b: 7.0)


def test_a_write_that_no_operator_makes_is_in_the_apis_record(server, run, tmp_path):
    jobs.run(server.config(run), in_one_step, write_through_a_callback)
    server.probe("export", run, "-o", tmp_path)
    assert Dump(tmp_path).records()["Tensor.map_.0.forward"]["output"][0]["Max"] == 7


# As accelerate 1.16 clips: with the halves of torch's function, and operators of its own between.
ACCELERATE = """
import torch
class Accelerator:
    def clip_grad_norm_(self, parameters, max_norm):
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters])
        total = torch.linalg.vector_norm(torch.stack([norm]))
        torch.nn.utils.clip_grads_with_norm_(parameters, max_norm, total)
"""


def clip(folder, way):
    (folder / "accelerate").mkdir()
    (folder / "accelerate/__init__.py").touch()
    (folder / "accelerate/accelerator.py").write_text(ACCELERATE)
    sys.path.insert(0, str(folder))
    weight = torch.ones(3, requires_grad=True)
    weight.sum().backward()
    with captured():
        if way == "halves":
            nn.utils.clip_grads_with_norm_([weight], 1, nn.utils.get_total_norm([weight.grad]))
        else:
            from accelerate.accelerator import Accelerator  # noqa: PLC0415

            Accelerator().clip_grad_norm_([weight], 1)


@pytest.mark.parametrize("way", ["halves", "accelerate"])
def test_clipping_belongs_to_the_optimizer_however_it_is_done(judge, tmp_path, way):
    assert {row["phase"] for row in judge(clip, tmp_path, way)} == {"optimizer"}


class Nested(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.wrapped = inner

    def forward(self, x):
        return self.wrapped(x)


def deeply_nested(depth):
    sys.setrecursionlimit(20 * depth)
    model = nn.Tanh()
    for _ in range(depth):
        model = Nested(model)
    with captured(model):
        model(torch.ones(2))


def test_each_of_800_nested_modules_has_a_record(tmp_path):
    assert len(dumped(tmp_path, deeply_nested, 800, level="L0").names()) == 800


def modules_whose_names_differ_late():
    twins = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model = nn.ModuleDict({"long" * 1100: twins})
    with captured(model):
        twins(torch.ones(2)).sum().backward()


def test_modules_with_very_long_paths_keep_their_own_records(tmp_path):
    names = dumped(tmp_path, modules_whose_names_differ_late, level="L0").names()
    assert sorted(name[-29:] for name in names if name.endswith("parameters_grad")) == [
        f"long.{number}.Linear.parameters_grad" for number in (0, 1)
    ]
