"""A call may write only what it declares, and its results must have the right layout."""

import pytest
import torch

from tests.comparator.judging import in_one_step, judge, with_fault
from tests.e2e.helpers import findings, only


def overrun(where):
    flat = torch.zeros(1_000_000)
    view = flat[1000:1400].view(20, 20)[:, :10] if where == 1015 else flat[1000:1400]

    def kernel(sound, *args, **kwargs):
        result = sound(*args, **kwargs)
        flat[where] = 9
        return result

    with_fault("aten::exp_", kernel, view.exp_)


@pytest.mark.parametrize(
    ("where", "words"), [(999, "before its first"), (1400, "after its last"), (1015, "between")]
)
def test_a_write_beside_the_output_fails(where, words):
    row = only(judge(overrun, where), "aten::exp_")
    assert (row["verdict"], row["cause"]) == ("fail", "out_of_bounds_write")
    assert words in row["reason"]


def neighbours():
    flat = torch.randn(400)
    torch._foreach_mul_(list(flat.split(10)), 2)
    flat.view(20, 20)[:, :10].add_(flat.view(20, 20)[:, 10:])
    flat.add_(flat)
    torch.add(flat, 1, out=flat)


def test_outputs_and_inputs_that_share_a_buffer_are_no_trespass():
    assert findings(judge(in_one_step, neighbours)) == []


def wrong_view():
    x = torch.randn(4, 6)
    with_fault("aten::select.int", lambda sound, x, dim, i: sound(x, dim, i + 1), x.select, 0, 1)


def test_a_view_at_the_wrong_offset_fails():
    row = only(judge(wrong_view), "aten::select.int")
    assert (row["verdict"], row["cause"]) == ("fail", "wrong_shape")


def narrower_result():
    with_fault(
        "aten::mm", lambda sound, a, b: sound(a, b).bfloat16(), torch.mm, *torch.randn(2, 8, 8)
    )


def test_a_result_of_a_narrower_dtype_fails():
    assert "where the bench gives float32" in only(judge(narrower_result), "aten::mm")["reason"]
