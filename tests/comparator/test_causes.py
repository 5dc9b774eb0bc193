"""Each kind of wrong result is given its own cause."""

import pytest
import torch

from tests.comparator.judging import judge, with_fault
from tests.e2e.helpers import only
from trials.faults import one_flipped_bit, truncate
from trials.more_faults import spoiling

# Faulty kernels of tanh, by the cause that each must get.
KERNELS = {
    "lost_write": spoiling(lambda y: y.zero_()),
    "nan_made": spoiling(lambda y: y[5, 5:6].fill_(torch.nan)),
    "flushed_to_zero": spoiling(lambda y: y.masked_fill_(y.abs() < 0.05, 0)),
    "tail_not_computed": spoiling(lambda y: y.view(-1)[-7:].zero_()),
    "block_not_computed": spoiling(lambda y: y[8:16, 16:32].zero_()),
    "isolated_elements": one_flipped_bit,
    "reduced_precision": lambda sound, x: sound(truncate(x, 16)),
    "constant_scale": spoiling(lambda y: y.mul_(1.01)),
    "constant_offset": spoiling(lambda y: y.add_(0.01)),
    "misplaced_elements": lambda sound, x: sound(x).roll(1, -1),
    "wrong_shape": lambda sound, x: sound(x)[1:],
    "unknown": lambda _, x: x.sin(),
}


def row_of(op, kernel, function, *args):
    return only(judge(with_fault, op, kernel, function, *args), op)


def values():
    return torch.randn(40, 48, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("cause", KERNELS)
def test_a_pattern_in_the_errors_names_the_cause(cause):
    row = row_of("aten::tanh", KERNELS[cause], torch.tanh, values())
    assert (row["verdict"], row["cause"]) == ("fail", cause)


def test_a_nan_that_vanishes_is_swallowed():
    x = values().fill_diagonal_(torch.nan)
    row = row_of("aten::tanh", spoiling(torch.nan_to_num_), torch.tanh, x)
    assert row["cause"] == "nan_swallowed"


def test_an_input_that_is_read_as_if_contiguous_has_its_strides_ignored():
    def kernel(sound, x):
        return sound(x.as_strided(x.shape, (x.shape[1], 1)))

    assert row_of("aten::tanh", kernel, torch.tanh, values()[:, ::2])["cause"] == "strides_ignored"


def test_a_result_that_another_argument_gives_names_that_argument():
    def kernel(sound, x, **_):
        return sound(x, approximate="tanh")

    row = row_of("aten::gelu", kernel, torch.nn.functional.gelu, values())
    assert row["cause"] == "wrong_argument" and "approximate" in row["cause_detail"]
