"""Where a NaN or an infinity is allowed, and where it is not."""

import pytest
import torch
import torch.nn.functional as F

from tests.comparator.judging import in_one_step, judge, with_fault
from tests.e2e.helpers import failed_ops, findings, only
from trials.more_faults import ATTENTION, spoiling


def attention_with_nan_ahead():
    q, k, v = torch.randn(3, 1, 2, 700, 8).unbind()
    v[:, :, 600:] = torch.nan
    F.scaled_dot_product_attention(q, k, v, is_causal=True)
    hidden = torch.zeros(700, 700, dtype=torch.bool).tril_().logical_not_().tril_(-1)
    F.scaled_dot_product_attention(q.requires_grad_(), k, k, hidden).sum().backward()


def test_attention_may_hide_a_nan_or_a_whole_row():
    rows = judge(in_one_step, attention_with_nan_ahead)
    assert findings(rows) == []
    assert {row["verdict"] for row in rows if "attention" in row["op"]} == {"pass"}


def attention_with_padding(spoil):
    q, k, v = torch.randn(3, 2, 2, 16, 8).unbind()
    mask = torch.zeros(2, 1, 16, 16)
    mask[0, :, :3] = torch.finfo().min
    with_fault(ATTENTION, spoiling(spoil), F.scaled_dot_product_attention, q, k, v, mask)


def off_by_a_thousandth(out):
    out[1].mul_(1.001)


@pytest.mark.parametrize(("spoil", "verdict"), [(id, "pass"), (off_by_a_thousandth, "fail")])
def test_wholly_masked_rows_do_not_loosen_the_check_of_the_others(spoil, verdict):
    assert only(judge(attention_with_padding, spoil), ATTENTION)["verdict"] == verdict


def nan_in_one_sample():
    x = torch.randn(2, 2, 4, 8)
    x[0, 0, 0, 0] = torch.nan
    with_fault(
        ATTENTION,
        spoiling(lambda out: out.fill_(torch.nan)),
        F.scaled_dot_product_attention,
        x,
        x,
        x,
    )
    masked = torch.tensor([0.0, 1.0, -torch.inf])
    with_fault(
        "aten::_log_softmax", spoiling(lambda out: out[2:].fill_(torch.nan)), masked.log_softmax, 0
    )


def test_a_nan_is_not_excused_by_one_elsewhere_or_by_an_infinity():
    assert failed_ops(judge(nan_in_one_sample)) == {ATTENTION, "aten::_log_softmax"}


def overflow_of_both_signs():
    left, right = torch.tensor([[-1e30, 3e30]]), torch.full((2, 1), 1e24)
    with_fault("aten::mm", lambda *_: torch.tensor([[-torch.inf]]), torch.mm, left, right)
    with_fault("aten::mul.Tensor", lambda sound, a, b: -sound(a, b), torch.mul, left, right.T)


def test_a_sum_that_overflows_may_have_either_sign_and_a_product_may_not():
    rows = judge(overflow_of_both_signs)
    assert only(rows, "aten::mm")["overflow"] == "mathematics"
    assert failed_ops(rows) == {"aten::mul.Tensor"}
