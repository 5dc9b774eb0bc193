"""An inaccuracy of torch's own is said to be a known one, with its cause. No fault is."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import probe
from tests.e2e.helpers import findings, in_one_step, of, only, with_fault
from trials import faults, jobs
from trials.local_server import LocalServer
from trials.more_faults import narrow_accumulator, spoiling
from trials.torch_inaccuracies import INACCURACIES

CAUSES = dict.fromkeys(INACCURACIES, "reduced_precision") | {
    "aten::_foreach_norm.Scalar": "narrow_accumulator",
    "aten::convolution_backward": "narrow_accumulator",
    "aten::embedding_dense_backward": "narrow_accumulator",
    "aten::native_layer_norm_backward": "narrow_accumulator",
    "aten::hardtanh_backward": "nan_swallowed",
    "aten::linalg_matrix_exp": "nan_made",
    "aten::soft_margin_loss": "nan_made",
    "aten::soft_margin_loss_backward": "nan_made",
}


def every_inaccuracy(threads=1):
    torch.set_num_threads(threads)
    for function in INACCURACIES.values():
        in_one_step(function)


def own_rows(rows):
    ops = list(INACCURACIES)
    return {row["op"]: row for row in rows if row["op"] == ops[row["step"]]}


@pytest.mark.parametrize("threads", [1, 3])
def test_each_listed_inaccuracy_is_known_and_has_its_cause(judge, threads):
    rows = own_rows(judge(every_inaccuracy, threads))
    assert {op: row["cause"] for op, row in rows.items() if row["known_inaccuracy"]} == CAUSES


# A fault that the bench shares, on the very calls that show the inaccuracies.
SHARED_FAULTS = """
from trials import faults
from trials.torch_inaccuracies import INACCURACIES

def doubling(op):
    import torch
    # The float64 kernel stays sound, since it is the reference, unless probe has a formula.
    dtypes = [torch.float32, torch.bfloat16, torch.float16, *[torch.float64] * ("sigmoid" in op)]
    def kernel(sound, *args, **kwargs):
        results = sound(*args, **kwargs)
        for result in torch.utils._pytree.tree_leaves(results):
            if result is not None and result.dtype in dtypes:
                result.mul_(2).add_(1).nan_to_num_()
        return results
    return kernel

planted = [faults.plant(faults.Fault(op, "", doubling(op))) for op in INACCURACIES]
"""


def with_shared_faults():
    scope = {}
    exec(SHARED_FAULTS, scope)
    every_inaccuracy()


def test_another_error_of_the_same_kernel_is_not_known_although_the_bench_shares_it(tmp_path):
    library = tmp_path / "faulty.py"
    root = str(Path(faults.__file__).parents[1])
    library.write_text(f"import sys\nsys.path.append({root!r})\n{SHARED_FAULTS}")
    with LocalServer(tmp_path, ["--workers", "1", "--load-library", str(library)]) as server:
        jobs.run(server.config("shared"), with_shared_faults)
        rows = own_rows(server.results("shared"))
    assert {op: (r["verdict"], r["blame"], r["known_inaccuracy"]) for op, r in rows.items()} == (
        dict.fromkeys(INACCURACIES, ("fail", "device_and_bench", None))
    )


def beside_a_long_norm():
    tensors = [torch.randn(8_000_000), torch.randn(10)]

    def kernel(sound, *args, **kwargs):
        first, second = sound(*args, **kwargs)
        return [first, second * 2]

    with_fault("aten::_foreach_norm.Scalar", kernel, torch._foreach_norm, tensors)


def test_a_known_inaccuracy_does_not_hide_a_fault_in_another_output(judge):
    row = only(judge(beside_a_long_norm), "aten::_foreach_norm.Scalar")
    assert (row["cause"], row["known_inaccuracy"]) == ("constant_scale", None)
    assert row["reason"].startswith("output 1: the value is ")


def norms_of_growing_length():
    x = torch.randn(4_000_000)
    for length in range(1_600_000, 4_000_001, 400_000):
        in_one_step(torch.linalg.vector_norm, x[:length])


def test_a_known_inaccuracy_within_the_allowance_passes_without_a_warning(judge):
    rows = of(judge(norms_of_growing_length), "aten::linalg_vector_norm")
    close = [row for row in rows if 0.5 < row["score"] <= 1]
    assert {(row["verdict"], bool(row["known_inaccuracy"])) for row in close} == {("pass", True)}


def stalled_sums():
    in_one_step(faults.frequent_token)
    ones = torch.ones(1000, 4, dtype=torch.bfloat16)
    with_fault("aten::sum.dim_IntList", narrow_accumulator, ones.sum, 0)


def test_a_sum_that_sticks_at_256_has_a_narrow_accumulator(judge):
    rows = judge(stalled_sums)
    of_torch = only(rows, "aten::embedding_dense_backward")
    of_device = only(rows, "aten::sum.dim_IntList")
    assert of_torch["cause"] == of_device["cause"] == "narrow_accumulator"
    assert "frequent token" in of_torch["known_inaccuracy"]
    assert of_device["known_inaccuracy"] is None
    assert of_device["cause_detail"].endswith("in bfloat16 stopped growing at a power of two")


def among_other_failures():
    """Two worse findings come first, so `results` gives the known one a single line."""
    for op in (torch.sin, torch.cos):
        with_fault(f"aten::{op.__name__}", spoiling(torch.Tensor.neg_), op, torch.ones(3))
    in_one_step(faults.frequent_token)


def checked_in_the_process():
    with pytest.raises(AssertionError) as raised, probe.check_operators():
        faults.frequent_token()
    return str(raised.value)


def test_every_answer_says_that_an_inaccuracy_is_known(server, run, tmp_path):
    op = "aten::embedding_dense_backward"
    jobs.run(server.config(run), among_other_failures)
    row = only(server.results(run), op)
    page, junit, script = (tmp_path / name for name in ("report.html", "junit.xml", "repro.py"))
    server.probe("report", run, "-o", page, "--junit", junit)
    server.probe("repro", run, row["id"], "-o", script)
    (result,) = probe.Client(server.address, server.certs).results(run, op=op)
    answers = {
        "--json": row["known_inaccuracy"],
        "results": server.probe("results", run, "--op", op).stdout,
        "show": server.probe("show", run, row["id"]).stdout,
        "report": page.read_text(),
        "JUnit": junit.read_text(),
        "repro": script.read_text(),
        "Client": result.known_inaccuracy,
        "check_operators": jobs.run(None, checked_in_the_process).value,
    }
    assert [name for name, text in answers.items() if "frequent token is" not in text] == []
    (line,) = (line for line in server.probe("results", run).stdout.splitlines() if op in line)
    assert "narrow accumulator; a known inaccuracy of PyTorch" in line


def one_of_many_calls():
    for _ in range(4):
        table = torch.zeros(3, 8, requires_grad=True)
        in_one_step(F.embedding(torch.tensor([1]), table).sum().backward)
    in_one_step(faults.frequent_token)


def test_an_error_that_the_bench_repeats_is_not_put_down_to_hardware(server, run):
    jobs.run(server.config(run), one_of_many_calls)
    report = server.probe("results", run, "--wait").stdout
    assert "one call only, of 5: the error depends on that call's shapes or values" in report
    assert "flaky" not in report


QUIRKS = {
    "aten::hardtanh_backward": F.hardtanh,
    "aten::elu_backward": F.elu,
    "aten::hardswish_backward": F.hardswish,
    "aten::softshrink_backward": F.softshrink,
    "aten::hardshrink_backward": F.hardshrink,
    "aten::logit_backward": lambda x: torch.logit(x, 1e-3),
}


def gradients_at_nan(length, spots):
    """Returns the operators whose gradient is not what their scalar loop gives."""
    x = torch.randn(length)
    x[spots] = torch.nan
    x.requires_grad_()
    wrong = set()
    for op, function in (QUIRKS | {"leaky": F.leaky_relu, "sigmoid": F.hardsigmoid}).items():
        (alone,) = torch.autograd.grad(function(x[spots[0]]), x)
        with jobs.captured():
            (grad,) = torch.autograd.grad(function(x), x, torch.ones(length))
        if not grad[spots].allclose(alone[spots[0]], equal_nan=True):
            wrong.add(op)
    return wrong


@pytest.mark.parametrize(
    ("length", "spots"), [(75, [0, 74]), (75, [0, 70]), (90, [70]), (128, [127]), (3, [1])]
)
def test_a_gradient_at_a_nan_is_judged_wherever_the_nan_lies(server, run, length, spots):
    wrong = jobs.run(server.config(run), gradients_at_nan, length, spots).value
    rows = server.results(run)
    assert {op for op, _, _ in findings(rows)} == wrong
    assert all("NaN input" in row["known_inaccuracy"] for row in rows if findings([row]))
    assert 0 not in spots or wrong >= set(list(QUIRKS)[:3])
