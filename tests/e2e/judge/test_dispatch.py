"""PtdbgDispatch and check_operators: the judge inside the training process."""

import contextlib
import csv
import json
import os
import re
import stat
import threading
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import probe
from benchmarks import in_process
from probe import ConfigError, PrecisionDebugger, PtdbgDispatch, check_operators
from probe_selftest import workloads
from tests.e2e.capture.test_simulated_device import load_device, tf32_matmul
from trials import faults, jobs, training
from trials.more_faults import spoiling


def job(function, *args):
    return jobs.run(None, function, *args)


def narrow_fault(op, change):
    """A kernel that is wrong in every type but float64."""
    wrong = spoiling(change)
    return faults.plant(
        faults.Fault(
            op,
            "",
            lambda sound, x, *a, **k: (
                sound(x, *a, **k) if x.dtype == torch.float64 else wrong(sound, x, *a, **k)
            ),
        )
    )


def table(folder, kind):
    (path,) = folder.glob(f"accuracy_checking_{kind}_*.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))


def failing(result):
    return {finding.op for finding in result.findings if finding.verdict == "fail"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("narrow_accumulator", "narrow_accumulator"),
        ("strides_ignored", None),
        ("truncating_cast", "reduced_precision"),
        ("wrong_epsilon", "wrong_argument"),
        ("stale_running_mean", "lost_write"),
        ("input_as_scratch", None),
        ("dropout_keeps_too_few", "wrong_distribution"),
    ],
)
def test_a_fault_that_the_reference_avoids_is_found(name, cause):
    result = job(in_process.with_fault, name).value
    op = in_process.PLANTED[name].op
    assert op in failing(result)
    assert cause in {None} | {finding.cause for finding in result.findings if finding.op == op}


def test_a_sum_that_is_wrong_in_the_judges_own_arithmetic_does_not_end_the_job():
    assert job(in_process.with_fault, "float32_sum_in_bf16").value.failed > 0


@pytest.mark.parametrize("name", faults.STOCK)
def test_a_fault_of_stock_torch_is_found(name):
    assert failing(job(in_process.with_fault, name).value) == {faults.STOCK[name][0]}


def train_checked(name, bf16):
    plain = training.train(name, 2, bf16, False)
    with check_operators() as check:
        checked = training.train(name, 2, bf16, False)
    return plain, checked, check.result


@pytest.mark.parametrize(("name", "bf16"), [("small", True), ("cnn", False)])
def test_healthy_training_passes_and_is_bit_identical(name, bf16):
    plain, checked, result = job(train_checked, name, bf16).value
    assert plain == checked
    assert result.checked > 200
    assert (result.failed, result.unseen) == (0, 0)


def one_step_both_ways(folder):
    _, step = workloads.build("cnn")
    with jobs.captured():
        step()
    _, step = workloads.build("cnn")
    with PtdbgDispatch(dump_path=folder) as check:
        step()
    return check.result.folder


def test_each_call_gets_the_verdict_that_a_server_gives(server, run, tmp_path):
    folder = jobs.run(server.config(run), one_step_both_ways, tmp_path).value
    rows = sorted(server.results(run), key=lambda row: int(row["id"].split(":")[2]))
    assert len(rows) > 150
    assert [row["Message"] for row in table(folder, "result")] == [
        f"{row['name']}: {row['reason']}" for row in rows
    ]


def dump(folder, mode, names=None, process_num=0):
    planted = narrow_fault("aten::sin", lambda x: x[1:2].add_(0.25))
    x = torch.arange(6.0).reshape(2, 3)
    half = x.bfloat16()
    with PtdbgDispatch(mode, names, False, folder, "my-tag", process_num) as check:
        x.sin()
        torch.cat([half, half])
        torch.sort(x)
        torch.add(x, 2, out=torch.empty(2, 3))
        torch.add(x, x)
    del planted
    return check.result


def test_the_files_have_msprobes_names_and_their_headers(tmp_path):
    done = job(dump, tmp_path, "all", None, 1)
    folder = done.value.folder
    assert re.fullmatch(r"msprobe_my-tag_rank0_\d{14}", folder.name)
    results = table(folder, "result")
    assert ",".join(results[0]) == "API name,Forward Test Success,Backward Test Success,Message"
    assert [tuple(row.values())[:3] for row in results] == [
        ("sin_1_output", "False", "Nan"),
        ("cat_1_output", "True", "Nan"),
        ("sort_1_output", "True", "Nan"),
        ("empty_1_output", "SKIP", "Nan"),
        ("add_1_output", "True", "Nan"),
        ("add_2_output", "True", "Nan"),
    ]
    details = {row["Npu Name"]: row for row in table(folder, "details")}
    wrong = details["sin_1_output.forward.output.0"]
    assert ",".join(wrong) == (
        "Npu Name,Bench Dtype,NPU Dtype,Shape,error_balance,max_abs_diff,max_abs_idx,max_rel_diff,"
        "max_rel_idx,eb_thd,error_thd,Status,Message"
    )
    assert tuple(wrong.values())[1:4] == ("torch.float64", "torch.float32", "[2, 3]")
    assert float(wrong["max_abs_diff"]) == pytest.approx(0.25, abs=1e-6)
    assert float(wrong["error_balance"]) == pytest.approx(0.125, abs=1e-6)
    assert float(wrong["max_rel_diff"]) == pytest.approx(0.25 / np.sin(3), rel=1e-5)
    assert (wrong["max_rel_idx"], wrong["Status"]) == ("3", "False")
    assert details["sort_1_output.forward.output.1"]["NPU Dtype"] == "torch.int64"

    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(np.load(folder / "npu/sin_1_input.0.npy"), x)
    np.testing.assert_allclose(np.load(folder / "cpu/sin_1_output.npy"), np.sin(x), rtol=1e-15)
    assert np.load(folder / "npu/sin_1_output.npy")[1, 0] == pytest.approx(np.sin(3) + 0.25)
    np.testing.assert_array_equal(np.load(folder / "npu/cat_1_input.0.1.npy"), x)
    assert {"npu/add_1_input_out.npy", "cpu/sort_1_output.1.npy"} <= set(saved(folder))
    for path in (folder, *folder.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o750 if path.is_dir() else 0o640)
    assert "FAIL  aten::sin  1 of 1 call" in done.stderr
    assert "test_dispatch.py:" in done.value.findings[0].source


@pytest.mark.parametrize(
    ("mode", "names", "rows"),
    [
        ("OFF", None, set()),
        ("auto", None, {"sin_1"}),
        ("list", ["aten.cat", "add", "no_such"], {"cat_1", "add_1", "add_2"}),
    ],
)
def test_the_dump_mode_says_whose_tensors_are_saved(tmp_path, mode, names, rows):
    done = job(dump, tmp_path, mode, names)
    assert {re.match(r"\w+/(\w+_\d)_", name)[1] for name in saved(done.value.folder)} == rows
    assert done.value.failed == 1
    assert ("no operator is called 'no_such'" in done.stderr) == (mode == "list")


def outcomes_of_msprobes_weaknesses():
    def fails(op, change, function, x):
        planted = narrow_fault(op, change)
        with contextlib.suppress(AssertionError), check_operators() as check:
            function(x)
        del planted
        assert check.result.checked > 0
        return check.result.failed > 0

    def keep(_):
        pass

    x = torch.rand(4096) + 1
    image = torch.randn(2, 3, 4, 4, requires_grad=True)

    def without_weights(x):
        F.batch_norm(x, None, None, training=True).square().sum().backward()

    return {
        "rounded half": fails("aten::exp", keep, torch.exp, x.half()),
        "rounded bfloat16": fails("aten::exp", keep, torch.exp, x.bfloat16()),
        "large values": fails("aten::exp", keep, torch.exp, x * 20),
        "tuples and None": fails("aten::exp", keep, without_weights, image),
        "one small value": fails("aten::sin", lambda y: y[7:8].mul_(2), torch.sin, x * 1e-6),
        "negative bias": fails("aten::sin", lambda y: y.sub_(1e-5), torch.sin, x),
        "close by cosine": fails("aten::sin", lambda y: y[:1].add_(5e-4), torch.sin, x),
        "add_": fails("aten::add_.Tensor", lambda y: y[:1].zero_(), lambda y: y.add_(y), x.clone()),
    }


def test_msprobes_weaknesses_get_the_right_answer():
    outcomes = job(outcomes_of_msprobes_weaknesses).value
    assert [name for name, failed in outcomes.items() if failed] == [
        "one small value",
        "negative bias",
        "close by cosine",
        "add_",
    ]


def unit_tests():
    x = torch.rand(5)
    with pytest.raises(AssertionError, match="no value was checked"), check_operators():
        x.view(5, 1)
    planted = narrow_fault("aten::sin", lambda y: y.mul_(2))
    with pytest.raises(AssertionError, match=r"FAIL  aten::sin(.|\n)*constant scale"):
        check_operators()(x.sin)()
    with check_operators(verdicts=[{"op": "aten::sin", "accept": "known"}]) as check:
        x.sin()
    assert "1 accepted" in check.result.report
    with pytest.raises(KeyError), check_operators():
        {}[x.sin()]
    del planted
    with check_operators() as check:
        with pytest.raises(RuntimeError, match="only one"), check_operators():
            pass
        with pytest.raises(RuntimeError, match="size"):
            x @ x[:2]
        x.sin()
    assert (check.result.checked, check.result.skipped) == (1, 1)


def test_the_context_manager_raises_with_the_report():
    said = job(unit_tests).stderr
    assert said.count("FAIL  aten::sin") == 1  # Beside the KeyError.
    assert "Skipped: 1 " in said


def custom_operator():
    calls = []

    @torch.library.custom_op("mylib::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        calls.append(x.dtype)
        return x * 2.01

    x = torch.rand(8)
    with (
        pytest.raises(AssertionError, match="no reference for 1 call of mylib::twice"),
        check_operators(),
    ):
        twice(x)
    probe.reference("mylib::twice")(lambda x: x * 2 + torch.rand(1) * 0)
    state = torch.get_rng_state()
    with pytest.raises(AssertionError, match="FAIL  mylib::twice"), check_operators():
        twice(x)
    assert torch.equal(state, torch.get_rng_state())
    return calls


def test_a_custom_operator_is_judged_by_its_reference_and_never_run_again():
    assert job(custom_operator).value == [torch.float32] * 2


def registered_function():
    kernels = types.ModuleType("kernels")
    kernels.scale = lambda x: torch.from_numpy(x.numpy() * 2.01)
    probe.reference("kernels.scale")(lambda x: x * 2)
    probe.PrecisionDebugger.register_custom_api(kernels, "scale")
    with pytest.raises(AssertionError, match=r"FAIL  kernels\.scale"), check_operators():
        kernels.scale(torch.rand(8))


def test_a_registered_function_is_judged_with_no_debugger():
    job(registered_function)


def under_the_jobs_state():
    class Seen(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **(kwargs or {}))

    def watch(sound, x):
        defaults.add(torch.get_default_dtype())
        return sound(x)

    seen, defaults = [], set()
    planted = faults.plant(faults.Fault("aten::cos", "", watch))
    x, whole = torch.rand(8, 8), torch.arange(1, 9)
    with check_operators() as check:
        with torch.inference_mode():
            x.clone().mul_(3).cos()
            assert torch.is_inference_mode_enabled()
        with torch.autocast("cpu", torch.bfloat16):
            assert (x @ x).dtype == torch.bfloat16
            assert (x @ x).dtype == torch.bfloat16
        with Seen():
            x.tanh()
        with torch.profiler.profile() as profile:
            x.exp()
        torch.vmap(torch.sin)(x)
        torch.linspace(0, 1, 7), whole / 7, whole.log()
        assert torch.is_grad_enabled()
        thread = threading.Thread(target=x.erf)
        thread.start()
        thread.join()
    del planted
    assert (seen, defaults) == (["aten.tanh.default"], {torch.float32})
    assert [event.name for event in profile.events()] == ["aten::exp"]
    return check.result


def test_the_judge_neither_feels_nor_changes_the_state_of_the_job():
    result = job(under_the_jobs_state).value
    assert (result.checked, result.warned, result.skipped) == (16, 0, 0), result.report


def beside_a_debugger(folder):
    x = torch.rand(4)
    again = PtdbgDispatch(dump_path=folder, debug=True)
    with again, pytest.raises(RuntimeError, match="before or after"):
        x.sin(), PrecisionDebugger(task="statistics", dump_path=folder / "dump")
    debugger = PrecisionDebugger(task="statistics", dump_path=folder / "dump")
    debugger.start()
    x.sin()
    with pytest.raises(RuntimeError, match=r"call its stop\(\) first"), again:
        pass
    debugger.stop()
    with again:
        x.sin()
        with pytest.raises(RuntimeError, match="before or after"):
            debugger.start()
        if (child := os.fork()) == 0:
            x.cos()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    with PtdbgDispatch(dump_path=folder) as other:
        x.cos()
    with debugger.capture():
        x.sin()
    return again.result.folder, other.result.folder


def test_checks_and_a_debugger_take_turns_in_one_process(tmp_path):
    done = job(beside_a_debugger, tmp_path)
    names = [[row["API name"] for row in table(folder, "result")] for folder in done.value]
    assert names == [["sin_1_output", "sin_2_output"], ["cos_1_output"]]
    data = json.loads((tmp_path / "dump/step0/rank/dump.json").read_text())["data"]
    assert list(data) == ["Tensor.sin.0.forward", "Tensor.sin.1.forward"]
    assert re.search(r"sin_2: checked in [\d.]+ s, peak memory \d+ MiB", done.stderr)


def on_device(folder):
    load_device()
    planted = torch.library.Library("aten", "IMPL")
    planted.impl("mm", tf32_matmul, "PrivateUse1")
    model = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.Tanh()).to("sim")
    x = torch.randn(32, 64).to("sim")
    with PtdbgDispatch(dump_path=folder) as check:
        model(x).square().sum().backward()
    del planted
    return check.result


def test_a_devices_fault_is_found_in_its_own_backward_thread(tmp_path):
    (finding,) = job(on_device, tmp_path).value.findings
    assert (finding.op, finding.phase, finding.cause) == (
        "aten::mm",
        "backward",
        "reduced_precision",
    )
    assert finding.module == "Module.0.Linear.backward.0"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"dump_path": None}, "dump_path is needed"),
        ({"dump_path": "/no/such/folder"}, "must be a folder that exists"),
        ({"dump_mode": "off"}, "OFF, all, list or auto"),
        ({"api_list": "mm"}, "api_list must be a list"),
        ({"tag": "../up"}, "tag must be"),
        ({"tag": "line\n"}, "tag must be"),
        ({"debug": 1}, "True or False"),
        ({"process_num": -1}, "process_num"),
        ({"verdicts": [{"dtype": "float33"}]}, "must name a dtype"),
        ({"verdicts": [{"ops": "sin", "accept": "known"}]}, "is not a known key"),
        ({"verdicts": [{"op": "", "accept": "known"}]}, "is empty"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, arguments, words):
    with pytest.raises(ConfigError, match=words):
        PtdbgDispatch(**{"dump_path": tmp_path} | arguments)
    assert not any(tmp_path.iterdir())
