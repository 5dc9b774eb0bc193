"""Random calls are checked for their range and distribution, and never drawn again."""

import pytest
import torch

from tests.comparator.judging import in_one_step, judge, with_fault
from tests.e2e.helpers import findings, of
from trials.more_faults import spoiling


def draws(dtype):
    x = torch.empty(50_000, dtype=dtype)
    (
        x.uniform_(-2, 5),
        x.normal_(100, 2),
        x.bernoulli_(0.3),
        x.exponential_(2),
        x.log_normal_(),
        x.cauchy_(),
    )
    x.geometric_(0.2), x.random_(3, 90), torch.randint(7, (9000,)), torch.randperm(500)
    torch.native_dropout(torch.randn(9000, dtype=dtype), 0.25, True)
    torch.multinomial(torch.rand(4, 50, dtype=dtype), 10)
    torch.bernoulli(torch.linspace(0, 0.9, 9000, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_sound_generators_pass(dtype):
    rows = judge(in_one_step, draws, dtype)
    assert findings(rows) == []
    assert sum(row["reason"].startswith("random; checked") for row in rows) == 15


RANDOM = {
    "dropout_scale": ("aten::native_dropout", spoiling(lambda x: x.mul_(0.75)), "constant_scale"),
    "dropout_mask": ("aten::native_dropout", spoiling(lambda m: m.copy_(m.roll(1)), 1), "unknown"),
    "uniform_range": (
        "aten::uniform_",
        spoiling(lambda x: x[7:8].fill_(5.5)),
        "wrong_distribution",
    ),
    "normal_spread": (
        "aten::normal_",
        spoiling(lambda x: x.sub_(100).mul_(1.2).add_(100)),
        "wrong_distribution",
    ),
    "permutation": ("aten::randperm", spoiling(lambda x: x.clamp_(max=498)), "wrong_distribution"),
}


def bad_draws(name):
    with_fault(*RANDOM[name][:2], draws, torch.float32)


@pytest.mark.parametrize("name", RANDOM)
def test_faulty_generators_fail(name):
    op, _, cause = RANDOM[name]
    assert (of(judge(bad_draws, name), op)[0]["cause"]) == cause


def geometric_counts():
    counts = torch.empty(5000, dtype=torch.int64)
    in_one_step(counts.geometric_, 0.5)
    with_fault("aten::geometric_", lambda sound, x, p: sound(x, 0.8 * p), counts.geometric_, 0.5)


def test_geometric_draws_may_be_integers():
    rows = of(judge(geometric_counts), "aten::geometric_")
    assert [row["verdict"] for row in rows] == ["pass", "fail"]
