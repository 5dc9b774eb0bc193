"""Where several answers are right, any of them passes, and no other."""

import pytest
import torch
import torch.nn.functional as F

from tests.comparator.judging import judge, with_fault
from tests.e2e.helpers import only
from trials.more_faults import spoiling


def from_the_end(sound, x, *args, **kwargs):
    """Breaks ties the other way, which is as right."""
    *values, indices = torch.utils._pytree.tree_leaves(sound(x.flip(-1), *args, **kwargs))
    return (*values, x.shape[-1] - 1 - indices) if values else x.shape[-1] - 1 - indices


def repeated_index(sound, *args, **kwargs):
    values, indices = sound(*args, **kwargs)
    indices[:, 1] = indices[:, 0]
    return values, indices


def unsorted(sound, *args, **kwargs):
    return tuple(x.flip(-1) for x in sound(*args, **kwargs))


TIES = {
    "max": ("aten::max.dim", from_the_end, lambda x: x.max(1), "pass"),
    "argmax": ("aten::argmax", from_the_end, lambda x: x.argmax(1), "pass"),
    "topk": ("aten::topk", from_the_end, lambda x: x.topk(5), "pass"),
    "topk_in_any_order": ("aten::topk", unsorted, lambda x: x.topk(15, sorted=False), "pass"),
    "sort": ("aten::sort.stable", from_the_end, lambda x: x.sort(dim=1, stable=False), "pass"),
    "stable_sort": (
        "aten::sort.stable",
        from_the_end,
        lambda x: x.sort(dim=1, stable=True),
        "fail",
    ),
    "topk_repeats": ("aten::topk", repeated_index, lambda x: x.topk(5), "fail"),
    "topk_out_of_order": ("aten::topk", unsorted, lambda x: x.topk(15), "fail"),
    "pool_outside_window": (
        "aten::max_pool2d_with_indices",
        spoiling(lambda indices: indices.zero_(), 1),
        lambda x: F.max_pool2d(x[None] * 0, 2, return_indices=True),
        "fail",
    ),
    "pool_inside_window": (
        "aten::max_pool2d_with_indices",
        spoiling(lambda indices: indices.add_(1), 1),
        lambda x: F.max_pool2d(x[None] * 0, 2, return_indices=True),
        "pass",
    ),
}


def tie(name):
    op, kernel, function, _ = TIES[name]
    with_fault(op, kernel, function, torch.randint(3, (6, 30)).float())


@pytest.mark.parametrize("name", TIES)
def test_ties_accept_any_valid_answer_and_no_other(name):
    assert only(judge(tie, name), TIES[name][0])["verdict"] == TIES[name][3]
