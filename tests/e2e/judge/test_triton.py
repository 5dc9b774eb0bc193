"""Hand-written Triton kernels, which Triton's interpreter runs on the CPU."""

import inspect
import os
import sys
import types

import pytest
import torch

import probe
from tests.e2e.answers import summary
from tests.e2e.helpers import failed_ops, findings, of, only
from trials import environments, jobs
from trials.jobs import captured
from trials.local_server import LocalServer

pytestmark = pytest.mark.slow

FORWARD, BACKWARD = "Triton.rms_forward", "Triton.rms_backward"
FUNCTION = "Autograd.RmsNorm.backward"
ROWS, COLUMNS, BLOCK = 6, 24, 32

tl = None  # The interpreter looks for triton.language among a kernel's globals.


def define_references():
    """Each gets its kernel's arguments in order, and writes the outputs in place."""

    @probe.reference("Triton.rms_forward")
    def rms_forward(x, weight, y, scales, *_):
        scale = (x.square().mean(-1) + 1e-6).rsqrt()
        scales.copy_(scale)
        y.copy_(x * scale[:, None] * weight)

    @probe.reference("Triton.rms_backward")
    def rms_backward(dy, x, weight, scales, dx, dweights, *_):
        normed, weighted = x * scales[:, None], dy * weight
        shared = (weighted * normed).mean(-1, keepdim=True)
        dx.copy_((weighted - normed * shared) * scales[:, None])
        dweights.copy_(dy * normed)

    @probe.reference("Triton.double")
    def double(x, *_):
        x.mul_(2)

    @probe.reference("Triton.swiglu")
    def swiglu(gate, value, out, *_):
        out.copy_(gate * gate.sigmoid() * value)

    @probe.reference("Triton.swiglu_in_place_backward")
    def swiglu_in_place_backward(dout, gate, value, *_):
        sigmoid = gate.sigmoid()
        dgate = dout * value * sigmoid * (1 + gate * (1 - sigmoid))
        value.copy_(dout * gate * sigmoid)
        gate.copy_(dgate)


def kernels_from(folder):
    os.environ["TRITON_INTERPRET"] = "1"
    sys.path.append(str(folder))
    import triton  # noqa: PLC0415

    globals()["tl"] = triton.language

    @triton.jit
    def rms_forward(x, weight, y, scales, columns, WRONG: tl.constexpr, BLOCK: tl.constexpr):
        row, column = tl.program_id(0), tl.arange(0, BLOCK)
        at, inside = row * columns + column, column < columns
        values = tl.load(x + at, inside, 0.0)
        scale = tl.rsqrt(tl.sum(values * values) / (BLOCK if WRONG else columns) + 1e-6)
        tl.store(scales + row, scale)
        tl.store(y + at, values * scale * tl.load(weight + column, inside), inside)

    @triton.jit
    def rms_backward(
        dy, x, weight, scales, dx, dweights, columns, WRONG: tl.constexpr, BLOCK: tl.constexpr
    ):
        row, column = tl.program_id(0), tl.arange(0, BLOCK)
        at, inside = row * columns + column, column < columns
        scale, incoming = tl.load(scales + row), tl.load(dy + at, inside, 0.0)
        normed = tl.load(x + at, inside, 0.0) * scale
        weighted = incoming * tl.load(weight + column, inside, 0.0)
        shared = 0.0 if WRONG else tl.sum(weighted * normed) / columns
        tl.store(dx + at, (weighted - normed * shared) * scale, inside)
        tl.store(dweights + at, incoming * normed, inside)

    @triton.jit
    def double(x, count, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, 2 * tl.load(x + at, at < count), at < count)

    # Triton's own timer needs an accelerator.
    def launch_once(launch, quantiles):
        launch()
        return [1.0] * len(quantiles)

    sizes = [triton.Config({"BLOCK": size}) for size in (32, 64)]

    @triton.autotune(sizes, key=["count"], do_bench=launch_once)
    @triton.jit
    def swiglu(gate, value, out, count, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        gates, values = tl.load(gate + at, at < count), tl.load(value + at, at < count)
        tl.store(out + at, gates * tl.sigmoid(gates) * values, at < count)

    @triton.jit
    def swiglu_in_place_backward(dout, gate, value, count, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        gates, values = tl.load(gate + at, at < count), tl.load(value + at, at < count)
        incoming, sigmoid = tl.load(dout + at, at < count), tl.sigmoid(gates)
        tl.store(gate + at, incoming * values * sigmoid * (1 + gates * (1 - sigmoid)), at < count)
        tl.store(value + at, incoming * gates * sigmoid, at < count)

    return types.SimpleNamespace(
        rms_forward=rms_forward,
        rms_backward=rms_backward,
        double=double,
        swiglu=swiglu,
        swiglu_in_place_backward=swiglu_in_place_backward,
    )


def grid_over(tensor):
    return lambda constants: (-(-tensor.numel() // constants["BLOCK"]),)


def rms_norm(folder, fault=None, within=captured):
    """Returns the gradients of one step."""
    kernels = kernels_from(folder)

    class RmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            y, scales = torch.empty_like(x), x.new_empty(ROWS)
            kernels.rms_forward[(ROWS,)](x, weight, y, scales, COLUMNS, fault == "forward", BLOCK)
            context.save_for_backward(x, weight, scales)
            return y

        @staticmethod
        def backward(context, dy):
            dx, dweights = dy.new_empty(dy.shape), dy.new_empty(dy.shape)
            tensors = dy.contiguous(), *context.saved_tensors, dx, dweights
            kernels.rms_backward[(ROWS,)](*tensors, COLUMNS, WRONG=fault == "backward", BLOCK=BLOCK)
            return dx, dweights.sum(0)

    x = torch.randn(ROWS, COLUMNS, requires_grad=True)
    weight = torch.nn.Parameter(torch.randn(COLUMNS))
    with within():
        hidden = x * 3
        loss = RmsNorm.apply(hidden, weight).square().sum()
        if fault == "overwrite":
            kernels.double[grid_over(hidden)](hidden, hidden.numel(), BLOCK)
        loss.backward()
    return x.grad.tolist(), weight.grad.tolist()


def tuned_swiglu(folder):
    """Its backward writes the gradients over the saved tensors, as Liger Kernel's does."""
    kernels = kernels_from(folder)

    class Swiglu(torch.autograd.Function):
        @staticmethod
        def forward(context, gate, value):
            out = torch.empty_like(gate)
            kernels.swiglu[grid_over(gate)](gate, value, out, gate.numel())
            context.save_for_backward(gate, value)
            return out

        @staticmethod
        def backward(context, dout):
            gate, value = context.saved_tensors
            launch = kernels.swiglu_in_place_backward[grid_over(gate)]
            launch(dout.contiguous(), gate, value, gate.numel(), BLOCK)
            return gate, value

    x = torch.randn(ROWS, COLUMNS, requires_grad=True)
    with captured():
        Swiglu.apply(x * 2, x + 1).square().sum().backward()


@pytest.fixture(scope="module")
def triton():
    return environments.folder_with("triton", "3.9.0")


@pytest.fixture(scope="module")
def equipped(tmp_path_factory):
    """A server that has the references."""
    folder = tmp_path_factory.mktemp("equipped")
    library = folder / "references.py"
    source = inspect.getsource(define_references)
    library.write_text(f"import probe\n{source}define_references()\n")
    with LocalServer(folder, ["--load-library", str(library), "--workers", "1"]) as server:
        yield server


def rows_of(server, run, *job, **config):
    jobs.run(server.config(run, **config), *job)
    return server.results(run)


def test_kernels_without_a_reference_are_named_in_a_gap(server, run, triton):
    assert findings(rows_of(server, run, rms_norm, triton)) == []
    assert server.probe("results", run).returncode == 2
    missing = " ".join(gap["missing"] for gap in summary(server, run)["gaps"])
    assert all(name in missing for name in (FORWARD, BACKWARD, FUNCTION)), missing


def test_healthy_kernels_and_their_function_pass_by_references(equipped, run, triton):
    rows = rows_of(equipped, run, rms_norm, triton)
    assert [only(rows, op)["verdict"] for op in (FORWARD, BACKWARD, FUNCTION)] == ["pass"] * 3
    assert findings(rows) == []
    assert summary(equipped, run)["gaps"] == []


def test_a_wrong_forward_kernel_fails(equipped, run, triton):
    rows = rows_of(equipped, run, rms_norm, triton, "forward")
    assert only(rows, FORWARD)["verdict"] == "fail"
    assert failed_ops(rows) <= {FORWARD, FUNCTION}


def test_a_wrong_backward_kernel_fails_as_a_wrong_derivative(equipped, run, triton):
    rows = rows_of(equipped, run, rms_norm, triton, "backward")
    assert failed_ops(rows) == {BACKWARD, FUNCTION}
    assert only(rows, FUNCTION)["cause"] == "wrong_derivative"


@pytest.mark.parametrize("fixture", ["server", "equipped"])
def test_a_kernel_that_overwrites_a_saved_tensor_is_found(request, fixture, run, triton):
    rows = rows_of(request.getfixturevalue(fixture), run, rms_norm, triton, "overwrite")
    assert failed_ops(rows) == {FUNCTION}
    assert only(rows, FUNCTION)["cause"] == "saved_tensor_changed"


def test_a_tuned_kernel_and_a_backward_that_works_in_place_pass(equipped, run, triton):
    rows = rows_of(equipped, run, tuned_swiglu, triton)
    assert {row["verdict"] for row in of(rows, "Triton.swiglu")} == {"pass"}
    assert only(rows, "Autograd.Swiglu.backward")["verdict"] == "pass"
    assert findings(rows) == []
    assert summary(equipped, run)["gaps"] == []


@pytest.mark.parametrize(
    ("fault", "verdict", "cause"), [(None, "pass", None), ("backward", "fail", "wrong_derivative")]
)
def test_a_rerun_judges_a_backward_with_no_reference(server, run, triton, fault, verdict, cause):
    row = only(rows_of(server, run, rms_norm, triton, fault, rerun=True), FUNCTION)
    assert (row["verdict"], row["cause"]) == (verdict, cause), row["reason"]


def test_capture_and_reruns_leave_the_gradients_as_they_were(server, run, triton):
    watched = jobs.run(server.config(run, rerun=True), rms_norm, triton)
    plain = jobs.run(None, rms_norm, triton, None, torch.enable_grad)
    assert watched.value == plain.value


def doubles_a_scale(folder):
    """The forward's kernel updates a tensor that is no argument, as float8 recipes do."""
    kernels, scale = kernels_from(folder), torch.ones(1)

    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            kernels.double[(1,)](scale, 1, BLOCK)
            return x * 3

        @staticmethod
        def backward(_, gradient):
            return gradient * 3

    with captured():
        Scaled.apply(torch.randn(COLUMNS, requires_grad=True)).sum().backward()
    return scale.item()


def test_a_rerun_leaves_the_state_that_a_kernel_keeps_as_it_was(server, run, triton):
    assert jobs.run(server.config(run, rerun=True), doubles_a_scale, triton).value == 2


def report_in_process(folder, fault, rerun):
    """The report of a failed check, or an empty text. A rerun takes the place of the references."""
    if not rerun:
        define_references()
    gaps = ["unknown_operator", "unseen_kernel"] if rerun else []
    try:
        rms_norm(folder, fault, lambda: probe.check_operators(rerun=rerun, accept_gaps=gaps))
    except AssertionError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("rerun", [False, True], ids=["references", "rerun"])
def test_a_check_with_no_server_tells_a_wrong_backward_from_a_right_one(triton, rerun):
    assert jobs.run(None, report_in_process, triton, None, rerun).value == ""
    assert "RmsNorm" in jobs.run(None, report_in_process, triton, "backward", rerun).value
