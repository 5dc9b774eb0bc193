"""Task free_benchmark with handler fix, and `probe exec --fix`."""

import json
import os
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from probe import ConfigError, PrecisionDebugger
from tests.e2e.capture.test_simulated_device import load_device, tf32_matmul
from tests.e2e.dumps import folder_config, probe
from tests.e2e.helpers import in_one_step, one_line, with_fault
from trials import faults, jobs, mending, more_faults, training
from trials.jobs import captured
from trials.mending import EVERY_FAULT, config_for

STEPS = 6
# Forward, backward, the optimizer, a write that no schema declares, and a random draw.
QUICK = [
    *("causal_mask_ignored", "shifted_gradient", "lost_write"),
    *("stale_running_mean", "dropout_keeps_too_few"),
]


def course(name, config=None, planted=True):
    done = mending.beside(name, STEPS, config, planted)
    assert "warning" not in done.stderr
    return done.value


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in EVERY_FAULT]
)
def test_fixing_the_faulty_operator_brings_training_back(tmp_path, name):
    fault = EVERY_FAULT[name]
    healthy = mending.healthy(fault.workload, fault.bf16, STEPS)
    config = config_for(tmp_path, fix_ops=[fault.op])
    fixed = course(name, config)
    assert course(name) != healthy or name == "input_as_scratch"  # Nothing reads that again.
    assert fixed.loss_distance(healthy) < (5e-3 if fault.bf16 else 1e-5)
    # Not one bit of the fault is left; what remains is the reference's better rounding.
    assert fixed == course(name, config, planted=False)
    assert not (tmp_path / "dump").exists()


def test_fixing_an_innocent_operator_leaves_the_loss_wrong(tmp_path):
    fixed = course("lost_write", config_for(tmp_path, fix_ops=["aten::mm", "aten::gelu"]))
    assert fixed.loss_distance(mending.healthy("small", False, STEPS)) > 0.1
    assert fixed.loss_distance(course("lost_write")) < 1e-5


def test_an_operator_that_is_never_called_leaves_every_bit_and_is_reported(tmp_path):
    done = jobs.run(config_for(tmp_path, fix_ops=["aten::erfinv"]), training.train, "cnn", 1)
    assert done.value == jobs.run(None, training.train, "cnn", 1, False, False).value
    assert "aten::erfinv was never called" in done.stderr


@pytest.fixture(scope="module")
def failed_run(server):
    mending.beside("halved_update", 1, server.config("to-fix"))
    return "to-fix"


def test_the_config_takes_its_operators_from_a_runs_failures(tmp_path, server, failed_run):
    place = {"host": server.host, "port": server.port, "tls_path": str(server.certs)}
    fixed = course("halved_update", config_for(tmp_path, fix_from=failed_run, **place))
    healthy = mending.healthy("small", False, STEPS)
    assert (
        fixed.loss_distance(healthy) < 1e-5 < 0.1 < course("halved_update").loss_distance(healthy)
    )
    listed = server.probe("suspects", failed_run, "--json")
    assert listed.returncode == 1
    assert [json.loads(line)["op"] for line in listed.stdout.splitlines()] == ["aten::addcdiv_"]


SCRIPT = """
import json, sys
sys.path.insert(0, {root!r})
from probe_selftest import workloads
from trials import faults, mending
debugger = {debugger}
model, step = workloads.build("small")
planted = faults.plant(mending.EVERY_FAULT["halved_update"])
losses = []
for number in range({steps}):
    if debugger and number == 0:
        debugger.start(model)
    losses.append(step().item())
    if debugger:
        debugger.stop()
        debugger.step()
print(json.dumps(losses))
"""


def exec_script(tmp_path, command, debugger=None):
    root = str(Path(__file__).parents[3])
    (tmp_path / "train.py").write_text(SCRIPT.format(root=root, debugger=debugger, steps=STEPS))
    done = subprocess.run(
        [*command, "--", sys.executable, tmp_path / "train.py"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == pytest.approx(
        mending.healthy("small", False, STEPS).losses, abs=1e-5
    )
    return done.stderr


@pytest.mark.parametrize("has_debugger", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_one_command_confirms_a_suspect(tmp_path, server, failed_run, has_debugger):
    # The script's own config would capture step 0, and add to the run.
    own = f"__import__('probe').PrecisionDebugger({str(server.config(failed_run))!r})"
    stderr = exec_script(
        tmp_path, server.command("exec", "--fix", failed_run), own if has_debugger else None
    )
    assert "fixed 102 calls of aten::addcdiv_" in stderr
    assert len(server.attempts(failed_run)) == 1


def activation():
    F.gelu(torch.linspace(-3, 3, 64))


def is_exact():
    x = torch.linspace(-3, 3, 64)
    assert torch.allclose(F.gelu(x), x * (1 + torch.erf(x / 2**0.5)) / 2, atol=1e-6)


@pytest.mark.slow
def test_the_folder_of_a_check_names_the_api_whose_dumped_results_were_wrong(tmp_path):
    config = folder_config(tmp_path / "made", "tensor", "L1")
    jobs.run(config, with_named_fault, "approximate_gelu", activation)
    assert (
        probe("check", tmp_path / "made", "-o", tmp_path, "--python", sys.executable).returncode
        == 1
    )
    (kept,) = tmp_path.glob("probe_check_*")
    done = jobs.run(
        config_for(tmp_path, fix_from=str(kept)), with_named_fault, "approximate_gelu", is_exact
    )
    assert "fixed 1 call of Functional.gelu" in done.stderr


def with_named_fault(name, function):
    with_fault(EVERY_FAULT[name].op, EVERY_FAULT[name].kernel, function)


def test_a_run_with_nothing_to_fix_stops_the_command(server, run):
    jobs.run(server.config(run), in_one_step, activation)
    one_line(server.probe("exec", "--fix", run, "--", "true"), run, "nothing to fix")
    one_line(server.probe("exec", "--fix", "no-such-run", "--", "true"), "no-such-run")
    one_line(probe("exec", "--", "true"), "--config", "--fix")
    one_line(probe("exec", "--fix-op", "mm", "--", "true"), '"mm" is not valid')
    assert server.probe("suspects", run).returncode == 0


def refused(config):
    with pytest.raises(ConfigError) as raised:
        PrecisionDebugger(config)
    return str(raised.value)


def test_operators_that_cannot_be_had_stop_the_job_at_once(tmp_path, server):
    place = {"host": server.host, "port": server.port, "tls_path": str(server.certs)}
    for section, words in [
        ({"fix_ops": ["aten::mmm"]}, '"aten::mmm", which this torch lacks'),
        ({"fix_from": "-absent", **place}, 'fix_from" gives no operator'),
        ({"fix_ops": ["my::op"], "load_library": ["absent.py"]}, 'absent.py", which is no file'),
    ]:
        assert words in jobs.run(None, refused, config_for(tmp_path, **section)).value


def uses_its_gradient_again():
    gradient, x = torch.ones(16), torch.zeros(16, requires_grad=True)
    F.gelu(x).backward(gradient)
    assert (gradient.tolist(), x.grad.tolist()) == ([1] * 16, [0.5] * 16)


def test_an_input_that_the_kernel_spoilt_is_restored(tmp_path):
    config = config_for(tmp_path, fix_ops=["aten::gelu_backward"])
    jobs.run(config, with_named_fault, "input_as_scratch", uses_its_gradient_again)


def checkpointed_and_raising():
    planted = faults.plant(faults.Fault("aten::exp", "", more_faults.spoiling(torch.Tensor.neg_)))
    x = torch.zeros(64, requires_grad=True)
    with captured():
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            torch.mm(x[None], x[None])
        checkpoint(torch.exp, x, use_reentrant=False).sum().backward()
    del planted
    return x.grad.unique().tolist()


def test_a_recomputed_result_is_fixed_and_a_call_that_raises_is_passed_over(tmp_path):
    done = jobs.run(
        config_for(tmp_path, fix_ops=["aten::exp", "aten::mm"]), checkpointed_and_raising
    )
    assert done.value == [1]
    assert "fixed 2 calls of aten::exp" in done.stderr


def stock_faults():
    with captured():
        table = torch.zeros(3, 8, dtype=torch.bfloat16, requires_grad=True)
        F.embedding(torch.full((1000,), 2), table).sum().backward()
        weight = torch.nn.Parameter(torch.zeros(2, 3))
        weight.grad = torch.tensor([[1.0, -1.0]] * 3).t()
        torch.optim.Adam([weight], lr=1, fused=True).step()
        key = torch.randn(1, 1, 3, 8)
        attended = F.scaled_dot_product_attention(key * torch.nan, key, key)
        total = torch.ones(2).sum().item()
    return table.grad[2, 0].item(), weight.round().tolist(), attended.isnan().all().item(), total


def test_torchs_own_faults_are_mended_and_a_number_is_reported(tmp_path):
    names = [op for op, _ in faults.STOCK.values()] + ["aten::_local_scalar_dense"]
    done = jobs.run(config_for(tmp_path, fix_ops=names), stock_faults)
    assert done.value == (1000, [[-1] * 3, [1] * 3], True, 2)
    assert "cannot fix aten::_local_scalar_dense: it returns a number" in done.stderr


REFERENCES = """
import probe

@probe.reference("my::double")
def double(x):
    return x * 2

@probe.reference("My.scale_")
def scale_(x, by):
    x.mul_(by)
    return x.sum()
"""


def own_kernels():
    @torch.library.custom_op("my::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 3

    my = types.SimpleNamespace(scale_=lambda x, by: x.sum(), other=torch.neg)
    for name in ("scale_", "other"):
        PrecisionDebugger.register_custom_api(my, name, "My")
    x = torch.ones(2)
    with captured():
        return double(x).tolist(), my.scale_(x, by=5).item(), x.tolist(), my.other(x).tolist()


def test_users_kernels_are_fixed_with_their_references(tmp_path):
    (tmp_path / "references.py").write_text(REFERENCES)
    names, library = ["my::double", "My.scale_", "My.other"], str(tmp_path / "references.py")
    done = jobs.run(config_for(tmp_path, fix_ops=names, load_library=[library]), own_kernels)
    assert done.value == ([2, 2], 10, [5, 5], [-5, -5])
    assert "cannot fix My.other: it is not ATen's" in done.stderr


def losing_the_worker():
    with captured():
        first = torch.ones(2).exp()
        worker = PrecisionDebugger()._session._benchmark._worker
        os.kill(worker.pid, signal.SIGKILL)
        return torch.equal(first, torch.ones(2).exp())


def test_training_outlives_the_worker_and_says_what_was_not_fixed(tmp_path):
    done = jobs.run(config_for(tmp_path, fix_ops=["aten::exp"]), losing_the_worker)
    assert done.value
    assert "the worker that computes references has gone" in done.stderr
    assert "fixed 1 of 2 calls of aten::exp" in done.stderr


def product_on_device():
    load_device()
    planted = torch.library.Library("aten", "IMPL")
    planted.impl("mm", tf32_matmul, "PrivateUse1")
    a, b = torch.randn(32, 64), torch.randn(64, 16)
    with captured():
        product = torch.mm(a.to("sim"), b.to("sim"))
    return (product.cpu() - a.double() @ b.double()).abs().max().item()


@pytest.mark.parametrize(
    "section",
    [{"fix_ops": ["aten::mm"]}, {"handler_type": "fix", "pert_mode": "to_cpu", "list": ["mm"]}],
    ids=["operator", "api"],
)
def test_a_devices_kernel_is_fixed(tmp_path, section):
    assert jobs.run(config_for(tmp_path, **section), product_on_device).value < 2e-5


def in_bfloat16_only(sound, x, *args, **kwargs):
    return sound(x, *args, **kwargs) * (1.5 if x.dtype == torch.bfloat16 else 1)


def train_with_narrow_fault(debugged):
    planted = faults.plant(faults.Fault("aten::addmm", "small", in_bfloat16_only))
    course = mending.train("small", True, STEPS, None, debugged)
    del planted
    return course


def test_an_api_in_float32_mends_a_fault_of_bfloat16_under_autocast(tmp_path):
    config = config_for(tmp_path, handler_type="fix", list=["linear"])
    healthy = mending.healthy("small", True, STEPS)
    fixed = jobs.run(config, train_with_narrow_fault, True)
    assert "fixed 30 calls with improve_precision: Functional.linear (30)" in fixed.stderr
    faulty = jobs.run(None, train_with_narrow_fault, False).value
    assert fixed.value.loss_distance(healthy) < 0.002 < 0.05 < faulty.loss_distance(healthy)


def api_writes():
    def accumulate_(total, rows):
        for row in rows:
            total += row

    my = types.SimpleNamespace(accumulate_=accumulate_, parts=lambda x: x[: x.element_size()] + 0)
    for name in ("accumulate_", "parts"):
        PrecisionDebugger.register_custom_api(my, name, "My")
    total, ones = torch.zeros(2).bfloat16(), torch.ones(400, 2).bfloat16().requires_grad_()
    with captured():
        my.accumulate_(total, ones.detach())
        kept = my.parts(total.repeat(4))
        result = torch.exp(ones.expand(2, 400, 2))
        result.sum().backward()  # It would raise if autograd had seen the write.
    return total.tolist(), len(kept), result.grad_fn.name()


def test_an_apis_writes_are_fixed_and_its_node_stays(tmp_path):
    done = jobs.run(config_for(tmp_path, handler_type="fix"), api_writes)
    assert done.value == ([400, 400], 2, "ExpBackward0")
    assert "My.parts again raised ValueError: its results do not match" in done.stderr
