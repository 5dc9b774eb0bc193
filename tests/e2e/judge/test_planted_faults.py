"""Each planted fault is blamed on its own operator and no other; healthy training on none."""

import pytest

from probe_selftest import workloads
from tests.e2e.helpers import failed_ops, in_one_step
from trials import faults, jobs, training
from trials.more_faults import MORE_FAULTS

CAUSES = {
    "tf32_matmul": "reduced_precision",
    "approximate_gelu": "wrong_argument",
    "tail_not_computed": "tail_not_computed",
    "one_flipped_bit": "isolated_elements",
    "narrow_accumulator": "narrow_accumulator",
    "lost_write": "lost_write",
    "shifted_gradient": "misplaced_elements",
    "wrong_epsilon": "wrong_argument",
    "strides_ignored": "strides_ignored",
    "stale_running_mean": "lost_write",
}
ALL = {name: (fault, CAUSES[name]) for name, fault in faults.FAULTS.items()} | MORE_FAULTS


def train_with(name):
    training.train_with(ALL[name][0])


@pytest.mark.parametrize("name", ALL)
def test_planted_fault_is_named_with_its_cause(judge, name):
    fault, cause = ALL[name]
    rows = judge(train_with, name)
    assert failed_ops(rows) == {fault.op}
    failures = [row for row in rows if row["verdict"] == "fail"]
    if cause is not None:
        assert failures[0]["cause"] == cause, failures[0]
    assert {row["blame"] for row in failures} <= {"device_only", None}
    assert not any(row["known_inaccuracy"] for row in rows)


@pytest.mark.parametrize("name", faults.STOCK)
def test_fault_of_stock_torch_is_named_although_the_bench_shares_it(judge, name):
    op, function = faults.STOCK[name]
    rows = judge(in_one_step, function)
    assert failed_ops(rows) == {op}
    assert {row["blame"] for row in rows if row["verdict"] == "fail"} == {"device_and_bench"}


def test_a_fault_in_one_call_is_said_to_be(judge):
    (failure,) = [row for row in judge(train_with, "one_call_corrupt") if row["verdict"] == "fail"]
    assert failure["spread"] == "one_call"
    assert "in bit 20 alone" in failure["cause_detail"]


@pytest.mark.parametrize(
    ("name", "bf16"),
    [
        pytest.param(
            name,
            bf16,
            id=f"{name}-{'bf16' if bf16 else 'float32'}",
            marks=[pytest.mark.slow] if (name, bf16) == ("wide", True) else [],
        )
        for name in workloads.NAMES
        for bf16 in (False, True)
    ],
)
def test_healthy_training_passes_and_is_bit_identical(server, run, name, bf16):
    steps = 3 if name in ("small", "cnn") else 1
    plain = jobs.run(None, training.train, name, steps, bf16, False).value
    assert jobs.run(server.config(run), training.train, name, steps, bf16).value == plain
    rows = server.results(run)
    assert failed_ops(rows) == set()
    assert sum(row["verdict"] == "warn" for row in rows) < 0.005 * len(rows)
    assert {row["skip"] for row in rows} <= {None, "uninitialised"}
