"""Custom operators, registered APIs and users' references."""

import os
import shutil
import types
from pathlib import Path

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e.cli.test_bad_input import serve
from tests.e2e.helpers import findings, of, only
from trials import jobs
from trials.jobs import captured
from trials.local_server import LocalServer

REFERENCES = Path(__file__).resolve().parents[3] / "examples/references.py"
LIBRARY = Path(shutil.which("probe")).parents[1] / "lib/libprobe_test_custom_operators.so"


@pytest.fixture(scope="module")
def equipped(tmp_path_factory):
    flags = ["--load-library", str(REFERENCES), "--load-library", str(LIBRARY), "--workers", "1"]
    with LocalServer(tmp_path_factory.mktemp("equipped"), flags) as server:
        yield server


def own_kernels(faulty):
    @torch.library.custom_op("mylib::swiglu", mutates_args=())
    def swiglu(x: torch.Tensor, dim: int) -> torch.Tensor:
        gate, value = x.chunk(2, dim)
        return (torch.nn.functional.gelu if faulty else torch.nn.functional.silu)(gate) * value

    def scale_rows_(x, scales, bias=0.0):  # As a Triton kernel does, it bypasses the dispatcher.
        if not faulty:
            x.numpy()[:] = x.numpy() * scales.numpy()[:, None] + bias

    kernels = types.ModuleType("kernels")
    kernels.scale_rows_ = scale_rows_
    PrecisionDebugger.register_custom_api(kernels, "scale_rows_")
    with captured():
        swiglu(torch.randn(8, 32, dtype=torch.bfloat16), -1)
        kernels.scale_rows_(torch.randn(5, 7), torch.rand(5), bias=0.5)
        PrecisionDebugger.restore_custom_api(kernels, "scale_rows_")
        assert kernels.scale_rows_ is scale_rows_


@pytest.mark.parametrize(("faulty", "verdict"), [(False, "pass"), (True, "fail")])
def test_python_references_judge_an_operator_and_a_registered_api(equipped, run, faulty, verdict):
    jobs.run(equipped.config(run), own_kernels, faulty)
    rows = equipped.results(run)
    api = only(rows, "kernels.scale_rows_")
    assert only(rows, "mylib::swiglu")["verdict"] == api["verdict"] == verdict
    assert (api["name"], api["cause"]) == (
        "kernels.scale_rows_.0.forward",
        "lost_write" if faulty else None,
    )


def test_without_a_reference_they_are_skipped_as_unknown(judge):
    rows = judge(own_kernels, True)
    assert findings(rows) == []
    for op in ("mylib::swiglu", "kernels.scale_rows_"):
        assert only(rows, op)["skip"] == "unknown_operator"


def loaded_operators(*names):
    os.environ["PROBE_TEST_JOB"] = "1"
    torch.ops.load_library(LIBRARY)
    with captured():
        for name in names:
            getattr(torch.ops.probe_test, name)(torch.ones(4).exp()).sin()


def test_a_python_worker_loads_shared_libraries_too(equipped, run):
    jobs.run(equipped.config(run), loaded_operators, "triple")
    assert only(equipped.results(run), "probe_test::triple")["verdict"] == "pass"


def test_a_file_that_cannot_be_loaded_stops_the_server_with_the_cause(tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_module")
    done = serve(tmp_path, "--tls-path", "", "--load-library", tmp_path / "broken.py")
    assert done.returncode == 2
    assert "broken.py: ModuleNotFoundError: No module named 'no_such_module'" in done.stderr


def test_nothing_that_a_client_sends_is_loaded(server, judge, run, tmp_path):
    judge(own_kernels, True)
    (tmp_path / "policy.json").write_text(f'{{"run_ut": {{"load_library": ["{REFERENCES}"]}}}}')
    done = server.probe("recheck", run, "--config", tmp_path / "policy.json")
    assert (done.returncode, "there is no reference for" in done.stdout) == (2, True)
    assert only(server.results(run), "mylib::swiglu")["skip"] == "unknown_operator"


def differentiable_custom_operator():
    @torch.library.custom_op("mylib::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x * x

    @torch.library.custom_op("mylib::square_backward", mutates_args=())
    def square_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return 2 * x * grad

    square.register_autograd(
        lambda ctx, grad: square_backward(grad, x=ctx.saved_tensors[0]),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    x = torch.arange(3.0, requires_grad=True)
    with captured():
        square(x).sum().backward()
    assert x.grad.tolist() == [0, 2, 4]


def test_custom_operators_are_recorded_whole_forward_and_backward(judge):
    rows = judge(differentiable_custom_operator)
    assert [only(rows, f"mylib::square{end}")["phase"] for end in ("", "_backward")] == [
        "forward",
        "backward",
    ]
    assert of(rows, "aten::mul.Tensor") == []
