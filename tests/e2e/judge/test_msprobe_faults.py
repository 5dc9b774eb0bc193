"""Inputs on which msprobe 8.1.1 gives the wrong verdict, each with the right one, under probe's own
rule and under the corrected two-way and three-way standards."""

import json
import socket

import pytest
import torch
import torch.nn.functional as F

from tests.e2e.helpers import findings, in_one_step, of, only, shown, with_fault
from trials import jobs
from trials.jobs import captured
from trials.more_faults import spoiling

STANDARDS = ["probe", "two-way", "three-way"]
T = torch.tensor
HALF, BF16 = torch.float16, torch.bfloat16


def both(first, second):
    def kernel(sound, *args, **kwargs):
        results = sound(*args, **kwargs)
        results[0].mul_(first), results[1].mul_(second)
        return results

    return kernel


# name: operator, faulty kernel, call.
WRONG = {
    "all_nan_softmax": (
        "aten::_softmax",
        spoiling(lambda x: x.fill_(torch.nan)),
        lambda: torch.randn(4, 50).softmax(1),
    ),
    "half_softmax_of_halves": (
        "aten::_softmax",
        spoiling(lambda x: x.fill_(0.5)),
        lambda: torch.zeros(3000, dtype=HALF).softmax(0),
    ),
    "small_values_times_four": (
        "aten::neg",
        spoiling(lambda x: x.mul_(4)),
        lambda: -T([-1e-4, -2e-4]),
    ),
    "small_scalar_with_wrong_sign": (
        "aten::sum",
        spoiling(lambda x: x.neg_()),
        lambda: T([1e-4, 3e-4]).sum(),
    ),
    "fifty_outliers_in_a_million": (
        "aten::exp",
        spoiling(lambda x: x[::20000].fill_(10)),
        lambda: torch.zeros(10**6).exp(),
    ),
    "four_percent_zeroed": (
        "aten::mm",
        spoiling(lambda x: x.view(-1)[::25].zero_()),
        lambda: torch.rand(50, 50) @ torch.rand(50, 50),
    ),
    "zero_for_infinity": (
        "aten::div.Tensor",
        spoiling(lambda x: x.zero_()),
        lambda: torch.ones(4) / torch.zeros(4),
    ),
    "error_then_warning": (
        "aten::var_mean.correction",
        both(2, 1.0005),
        lambda: torch.var_mean(torch.rand(500, 9) * 99, 1),
    ),
    "wrong_shape": ("aten::cos", lambda sound, x: sound(x)[1:], lambda: torch.rand(5).cos()),
    "wrong_python_int": (
        "aten::_local_scalar_dense",
        lambda sound, x: sound(x) + 1,
        lambda: T(7).item(),
    ),
    "missing_output": (
        "aten::unbind_copy.int",
        lambda sound, *a: sound(*a)[:-1],
        lambda: torch.unbind_copy(torch.rand(3, 2)),
    ),
    "dropout_scale": (
        "aten::native_dropout",
        spoiling(lambda x: x.mul_(0.9)),
        lambda: torch.native_dropout(torch.rand(900), 0.1, True),
    ),
    "wrong_output_before_a_float64_one": (
        "aten::_foreach_neg",
        both(2, 1),
        lambda: torch._foreach_neg([torch.rand(9), torch.rand(9).double()]),
    ),
}

# name: operator, call.
RIGHT = {
    "matching_infinities": (
        "aten::masked_fill.Scalar",
        lambda: torch.ones(2).masked_fill(T([False, True]), -torch.inf),
    ),
    "int8": ("aten::neg", lambda: -T([1, 2], dtype=torch.int8)),
    "int16": ("aten::neg", lambda: -T([1, 2], dtype=torch.int16)),
    "empty_result": ("aten::nonzero", lambda: torch.zeros(3).nonzero()),
    "rounded_bf16_convolution": (
        "aten::convolution",
        lambda: F.conv2d(
            T([[[[1.0, 1.0]], [[0.003, 0.003]]]], dtype=BF16), torch.ones(1, 2, 1, 1, dtype=BF16)
        ),
    ),
    "small_bf16_product": (
        "aten::mul.Tensor",
        lambda: T([31 / 1024], dtype=BF16) * T([31 / 1024], dtype=BF16),
    ),
    "half_filled_with_a_tenth": (
        "aten::masked_fill.Scalar",
        lambda: torch.ones(2, dtype=HALF).masked_fill(T([False, True]), 0.1),
    ),
    "nan_passed_through": ("aten::clone", lambda: T([[1, torch.nan], [2, 3]]).t().reshape(4)),
    "correct_underflow": (
        "aten::mul.Tensor",
        lambda: T([1e-5, 1e-5], dtype=HALF) * T([1e-5, 1e-5], dtype=HALF),
    ),
    "in_place": ("aten::add_.Tensor", lambda: torch.ones(2).add_(1)),
    "autocast": (
        "aten::mm",
        lambda: torch.autocast("cpu", BF16)(F.linear)(torch.rand(8, 8), torch.rand(8, 8)),
    ),
    "multinomial": ("aten::multinomial", lambda: torch.rand(50).multinomial(5)),
    "linalg_norm": ("aten::linalg_vector_norm", lambda: torch.linalg.norm(torch.rand(4, 4))),
    "linalg_inv": (
        "aten::linalg_inv_ex",
        lambda: torch.linalg.inv(torch.rand(4, 4) + 4 * torch.eye(4)),
    ),
    "lstm": ("aten::mkldnn_rnn_layer", lambda: torch.nn.LSTM(4, 4)(torch.rand(3, 2, 4))),
}


def run_all():
    for op, kernel, call in WRONG.values():
        with_fault(op, kernel, call)
    for _, call in RIGHT.values():
        in_one_step(call)


@pytest.fixture(scope="module")
def verdicts(server):
    """By standard, then by case; each case took one step."""
    jobs.run(server.config("msprobe-faults"), run_all)
    found = {}
    for standard in STANDARDS:
        server.probe("recheck", "msprobe-faults", "--standard", standard)
        rows = server.results("msprobe-faults")
        found[standard] = {
            name: {row["verdict"] for row in of(rows, op) if row["step"] == step}
            for step, (name, (op, *_)) in enumerate((WRONG | RIGHT).items())
        }
    return found


@pytest.mark.parametrize("standard", STANDARDS)
def test_no_false_pass_and_no_hidden_error(verdicts, standard):
    assert {name: verdicts[standard][name] for name in WRONG} == {name: {"fail"} for name in WRONG}


@pytest.mark.parametrize("standard", STANDARDS)
def test_no_false_alarm(verdicts, standard):
    assert {name: verdicts[standard][name] for name in RIGHT} == {name: {"pass"} for name in RIGHT}


def exp_off_by_800_ulp():
    with_fault("aten::exp", spoiling(lambda x: x.add_(1e-4)), torch.exp, torch.randn(500) / 100)
    in_one_step(lambda: -T([1 + 2j]))


def test_float32_errors_are_not_lost_under_the_ratio_floor_and_complex_is_no_error(
    server, judge, run
):
    rows = judge(exp_off_by_800_ulp)
    for op, verdict, rule in (("aten::exp", "fail", "three_way"), ("aten::neg", "pass", "two_way")):
        row = only(rows, op)
        assert row["verdict"] == verdict
        assert (
            shown(server, run, row)["outputs"][0]["standards"][rule] == f"OUTCOME_{verdict.upper()}"
        )


@pytest.mark.parametrize(
    "standard", ["absolute-threshold", "binary", "ulp", "thousandth", "accumulative", "benchmark"]
)
def test_each_standard_can_be_chosen(server, judge, run, standard):
    judge(wrong_and_exact)
    server.probe("recheck", run, "--standard", standard)
    rows = server.results(run)
    assert [only(rows, op)["verdict"] for op in ("aten::exp", "aten::neg")] == ["fail", "pass"]
    check = shown(server, run, only(rows, "aten::neg"))["outputs"][0]
    assert check["tolerance"].endswith(standard.replace("-", "_"))


def wrong_and_exact():
    with_fault("aten::exp", spoiling(lambda x: x.mul_(1.005)), lambda: torch.rand(500).neg().exp())


def several_steps():
    x = torch.rand(3, requires_grad=True)
    for _ in range(3):
        with captured():
            x.add(1).sin().sum().backward()


def test_a_lone_process_with_no_step_list_loses_and_repeats_nothing(judge):
    rows = judge(several_steps)
    assert findings(rows) == []
    for op in ("aten::sin", "aten::cos"):
        assert [(row["rank"], row["step"], row["verdict"]) for row in of(rows, op)] == [
            (0, s, "pass") for s in range(3)
        ]


def test_a_call_outside_the_list_does_not_silence_the_later_ones(server, run):
    config = server.config(run)
    keys = json.loads(config.read_text())
    keys["tensor"]["list"] = ["sin"]
    config.write_text(json.dumps(keys))
    jobs.run(config, several_steps)
    assert len(of(server.results(run), "aten::sin")) == 3


def test_the_server_listens_only_on_its_host(server):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", server.port))
