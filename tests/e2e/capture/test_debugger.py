"""msprobe's Python interface, and what its records hold."""

import json
import os
import random
import sys
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import probe
from probe import PrecisionDebugger
from tests.e2e import awkward_jobs, npu_stand_in
from tests.e2e.dumps import Dump, dumped, leaves, new_dump
from trials import jobs
from trials.jobs import captured


def with_no_file(folder):
    os.chdir(folder)
    debugger = PrecisionDebugger()
    os.chdir("/")
    x = torch.ones(2, requires_grad=True)
    debugger.start()
    y = x.exp()
    debugger.forward_backward_dump_end()
    after_stop = Dump(folder / "dump_path").names()
    x.sin()
    y.backward(x)
    debugger.start()
    x.exp()
    debugger.stop()
    debugger.step()
    return after_stop, Dump(folder / "dump_path").names()


def test_files_are_there_after_each_stop_and_backward_may_follow_it(tmp_path):
    after_stop, after_step = jobs.run(None, with_no_file, tmp_path).value
    assert after_stop == ["Tensor.exp.0.forward"]
    assert after_step == ["Tensor.exp.0.forward", "Tensor.exp.0.backward", "Tensor.exp.1.forward"]


def resumed():
    PrecisionDebugger.set_init_step(100)
    for _ in range(3):
        PrecisionDebugger.start()
        torch.ones(1).exp()
        PrecisionDebugger.step()
    with pytest.raises(ValueError, match="0 or more"):
        PrecisionDebugger.set_init_step(-1)


def test_steps_count_from_the_initial_one(tmp_path):
    dump = dumped(tmp_path, resumed, step=["101-102"])
    assert dump.steps() == [101, 102]
    assert dump.names(102) == ["Tensor.exp.0.forward"]


def generate():
    models = [nn.Sequential(nn.Tanh()), nn.Sequential(nn.ReLU())]
    for bad in ([2, 1], [0], [0.5, 1], "01"):
        with pytest.raises(ValueError, match="token_range"):
            PrecisionDebugger.start(models, bad)
    with PrecisionDebugger.capture(models, token_range=[2, 3]):
        for token in range(6):
            models[1](models[0](torch.full((1,), float(token))))


def test_token_range_counts_the_first_models_calls(tmp_path):
    records = dumped(tmp_path, generate, level="L0").records()
    assert list(records) == [
        f"Module.{which}.forward.{token}" for token in (2, 3) for which in ("0.0.Tanh", "1.0.ReLU")
    ]
    assert records["Module.0.0.Tanh.forward.3"]["input_args"][0]["Max"] == 3


def save_things():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    for scale in (3, 5):
        y = x * 1
        PrecisionDebugger.save({"a": [y, x], "k": 2, "unused": x * 2}, "h")
        PrecisionDebugger.save("text", "note", save_backward=False)
        PrecisionDebugger.save([object()], "bad")
        (y * scale + x).sum().backward()
        PrecisionDebugger.step()


def test_save_records_values_and_their_gradients(tmp_path):
    dump = dumped(tmp_path, save_things, task="tensor", level="debug")
    assert "'bad': it holds a object" in dump.finished.stderr
    data = dump.file("debug", step=1)["data"]
    assert list(data) == ["h.0.debug", "h_grad.0.debug", "note.0.debug"]
    assert data["h.0.debug"]["k"] == {"type": "int", "value": 2}
    gradients = data["h_grad.0.debug"]
    assert [leaf["Max"] for leaf in gradients["a"]] == [5, 6]
    assert gradients["k"] is gradients["unused"] is None
    assert torch.load(dump.tensor_files(1) / "h_grad.0.debug.a.0.pt").tolist() == [5, 5]
    assert not (dump.root / "step0" / "rank" / "dump.json").exists()


def test_save_does_nothing_at_other_levels(tmp_path):
    assert dumped(tmp_path, save_things).steps() == []


def dump_one_module():
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    with captured():
        x = torch.ones(2, requires_grad=True).tanh()
        probe.module_dump(model, "encoder")
        y = model(x)
        probe.module_dump_end()
        y.tanh().backward(x)


def test_module_dump_records_one_module_in_place_of_its_apis(tmp_path):
    assert dumped(tmp_path, dump_one_module).names() == [
        "Tensor.tanh.0.forward",
        "Module.encoder.Sequential.forward.0",
        "Tensor.tanh.1.forward",
        "Tensor.tanh.1.backward",
        "Module.encoder.Sequential.backward.0",
        "Tensor.tanh.0.backward",
    ]


def custom_api():
    kernels = types.SimpleNamespace(fused=lambda x, *, options: x.sin() * options["scale"])
    x = torch.ones(2, requires_grad=True)
    PrecisionDebugger.register_custom_api(kernels, api_name="fused")
    with captured():
        kernels.fused(x, options={"scale": 2}).backward(x)
        PrecisionDebugger.restore_custom_api(kernels, "fused")
        kernels.fused(x, options={"scale": 2})


def test_a_registered_api_has_both_records(tmp_path):
    records = dumped(tmp_path, custom_api).records()
    assert list(records)[:3] == [
        *("Custom.fused.0.forward", "Custom.fused.0.backward", "Tensor.sin.0.forward")
    ]
    assert records["Custom.fused.0.forward"]["input_kwargs"]["options"]["scale"]["value"] == 2


def two_epochs():
    for _ in range(2):
        for batch in DataLoader(torch.arange(3.0), collate_fn=torch.stack):
            PrecisionDebugger.stop()
            batch.exp()
            PrecisionDebugger.step()
        torch.ones(1).sin()


def test_enable_dataloader_makes_a_step_of_each_batch(tmp_path):
    dump = dumped(tmp_path, two_epochs, enable_dataloader=True, step=["1-9"])
    assert dump.steps() == [1, 2, 3, 4, 5]
    assert [dump.names(step) for step in (2, 3)] == [["Tensor.exp.0.forward"]] * 2
    assert dump.records(4)["Tensor.exp.0.forward"]["input_args"][0]["Max"] == 1
    assert dump.finished.stderr.count("do nothing") == 1


def seeded(config, first):
    if first:
        probe.seed_all(7, mode=True)
    PrecisionDebugger(config)
    if not first:
        probe.seed_all(7, mode=True)
    drawn = random.random(), np.random.rand(), torch.rand(1).item()
    with captured():
        assert nn.Dropout(0.9)(torch.ones(50)).sum() == 50
        assert F.dropout2d(torch.ones(1, 50, 1, 1), p=0.9).sum() == 50
    assert torch.jit.script(nn.Sequential(nn.Dropout(), nn.Dropout2d()))(
        torch.ones(1, 50, 1, 1)
    ).all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        F.dropout(torch.ones(1), 2)
    for bad in ({"seed": -1}, {"seed": True}, {"mode": 1}):
        with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
            probe.seed_all(**bad)
    assert torch.are_deterministic_algorithms_enabled() and os.environ["PYTHONHASHSEED"] == "7"
    return drawn


@pytest.mark.parametrize("first", [True, False])
def test_seed_all_seeds_everything_and_removes_dropout(tmp_path, first):
    config, dump = new_dump(tmp_path, list=["dropout"])
    assert jobs.run(None, seeded, config, first).value == (
        random.Random(7).random(),
        np.random.RandomState(7).rand(),
        torch.rand(1, generator=torch.Generator().manual_seed(7)).item(),
    )
    assert dump.names() == ["Functional.dropout.0.forward", "Functional.dropout2d.0.forward"]
    assert dump.records()["Functional.dropout.0.forward"]["input_args"][1]["value"] == 0.9


class Takes(nn.Module):
    def forward(self, *args, **kwargs):
        return awkward_jobs.Pair(args[0], None)


def pass_everything():
    model = nn.ModuleList([Takes()])
    with captured(model):
        model[0](
            *(True, ..., slice(1, None, 2), torch.Size([4, 8]), 1j, object(), np.int64(5)),
            array=np.array([1, 3], np.float32),
            dtype=torch.half,
            device=torch.device("cpu"),
            format=torch.channels_last,
            nested=awkward_jobs.Output(None, {1: ("a\n模",)}),
        )


def test_leaves_are_msprobes(tmp_path):
    (record,) = dumped(tmp_path, pass_everything, level="L0").records().values()
    assert record["input_args"] == [
        {"type": "bool", "value": True},
        {"type": "ellipsis", "value": "..."},
        {"type": "slice", "value": [1, None, 2]},
        {"type": "torch.Size", "value": [4, 8]},
        None,
        None,
        {"type": "int64", "value": 5},
    ]
    keywords = record["input_kwargs"]
    array = keywords.pop("array")
    assert (array["type"], array["dtype"], array["Mean"]) == ("numpy.ndarray", "float32", 2)
    assert keywords == {
        "dtype": {"type": "torch.dtype", "value": "torch.float16"},
        "device": {"type": "torch.device", "value": "cpu"},
        "format": {"type": "torch.memory_format", "format": "channels_last"},
        "nested": {
            "hidden": None,
            "extra": {"1": [{"type": "str", "value": "a\n模"}]},
            "missing": None,
        },
    }
    assert record["output"] == {"first": {"type": "bool", "value": True}, "unused": None}


class Forks(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.a, self.b, self.same = nn.Linear(4, 4), nn.Linear(4, 4), nn.Identity()
        self.relu = nn.ReLU(inplace)

    def forward(self, x, y):
        return {"sum": self.relu(self.a(x)) + self.b(x) * x, "other": [self.same(y.exp())]}


def module_gradients(with_torchs_hooks):
    """torch's hooks add nodes to the graph, and cannot take a dict or an in-place module."""
    model = nn.ModuleList([Forks(inplace=not with_torchs_hooks)])
    x, y = torch.randn(2, 3, 4, requires_grad=True), torch.randn(3, requires_grad=True)
    seen = {}
    for name, module in model[0].named_children() if with_torchs_hooks else ():
        key = f"Module.0.{name}.{type(module).__name__}.backward.0"
        module.register_full_backward_hook(lambda _, i, o, key=key: seen.update({key: (o, i)}))
    with captured(model):
        out = model[0](x * 1, y)
        (out["sum"].square().sum() + out["other"][0].sum()).backward()
    seen["Module.0.Forks.backward.0"] = ([2 * out["sum"], torch.ones(3)], [x.grad, y.grad])
    return {key: [[g.tolist() for g in side] for side in sides] for key, sides in seen.items()}


def test_a_modules_gradients_are_those_that_pass_through_it(tmp_path):
    expected = dumped(tmp_path, module_gradients, True, level="debug").finished.value
    dump = dumped(tmp_path, module_gradients, False, task="tensor", level="L0")
    assert len(expected) == 5
    for name, sides in expected.items():
        for side, gradients in zip(("input", "output"), sides, strict=True):
            for leaf, gradient in zip(dump.records()[name][side], gradients, strict=True):
                saved = torch.load(dump.tensor_files() / leaf["data_name"])
                torch.testing.assert_close(saved, torch.tensor(gradient), msg=name + side)


def phases(reentrant):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    model[0].bias.requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    x = torch.ones(1, 4, requires_grad=True)
    with captured(model):
        for scale in (1, 0):
            (checkpoint(model, x, use_reentrant=reentrant).sum() * scale).backward()
        nn.utils.clip_grad_value_(model.parameters(), 9, foreach=False)
        optimizer.step()


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_clipping_and_the_optimizer_are_marked(tmp_path, reentrant):
    dump = dumped(tmp_path, phases, reentrant, level="mix")
    records, parents = dump.records(), dump.file("construct")
    for name in ("Functional.linear.{}.forward", "Module.0.Linear.forward.{}"):
        assert [records[name.format(n)]["is_recompute"] for n in range(4)] == [False, True] * 2
    assert parents["Tensor.clamp_.0.forward"] == "clip_grad"
    assert parents["Tensor.add_.0.forward"] == "optimizer"
    ((path, gradient),) = leaves(records["Module.0.Linear.parameters_grad"])
    assert (path, gradient["Norm"]) == (".weight.0", 0), "the last pass's, and not their sum"


STAND_IN = """
import types
import torch
npu_swiglu = torch.ops.npu.npu_swiglu
def npu_dtype_cast(x, dtype):
    return x.to(dtype)
def isend(tensor, dst):
    tensor.add_(1)
distributed = types.SimpleNamespace(distributed_c10d=types.SimpleNamespace(isend=isend))
"""
TRITON = """
class JITFunction:
    def run(self, x):
        x.numpy()[:] *= 2
"""


def import_late(folder):
    (folder / "torch_npu.py").write_text(STAND_IN)
    (folder / "triton" / "runtime").mkdir(parents=True)
    (folder / "triton" / "runtime" / "jit.py").write_text(TRITON)
    sys.path.insert(0, str(folder))
    library = npu_stand_in.register()
    x = torch.ones(2, 4)
    with captured():
        import torch_npu  # noqa: PLC0415
        from triton.runtime.jit import JITFunction  # noqa: PLC0415

        torch_npu.npu_dtype_cast(torch_npu.npu_swiglu(x, -1), torch.half)
        torch_npu.distributed.distributed_c10d.isend(x, 1)
        JITFunction().run(x)
        x.exp()
    del library


def test_torch_npu_and_triton_are_hooked_whenever_they_are_imported(tmp_path):
    dump = dumped(tmp_path, import_late, tmp_path)
    assert dump.names()[:3] == [
        *("NPU.npu_swiglu.0.forward", "NPU.npu_dtype_cast.0.forward", "Distributed.isend.0.forward")
    ]
    assert dump.records()["Distributed.isend.0.forward"]["output"][0]["Max"] == 2
    assert "compiled_kernel" in json.dumps(dump.file("dump")["gaps"])


def lose_the_disk(root):
    with captured():
        torch.ones(1).exp()
    (root / "step1").write_text("in the way")
    for _ in range(2):
        with captured():
            torch.ones(1).exp()


def test_a_folder_that_cannot_be_written_costs_only_its_records(tmp_path):
    config, dump = new_dump(tmp_path, "tensor")
    stderr = jobs.run(config, lose_the_disk, dump.root).stderr
    assert "step1" in stderr and "training goes on" in stderr and "INCOMPLETE" in stderr
    assert dump.names(0) == dump.names(2) == ["Tensor.exp.0.forward"]


def large_and_repeated():
    x = torch.zeros(1_000_000)
    with captured():
        torch.add(x, x.add(torch.arange(1_000_000)))


def test_a_tensor_larger_than_the_queue_reaches_its_file(tmp_path):
    dump = dumped(tmp_path, large_and_repeated, task="tensor", queue_bytes=2**20)
    saved = torch.load(dump.tensor_files() / "Torch.add.0.forward.output.0.pt")
    assert torch.equal(saved, torch.arange(1_000_000.0))
