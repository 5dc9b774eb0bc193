"""What the allowance covers and what it does not, one property at a time."""

import pytest
import torch
import torch.nn.functional as F

from tests.comparator.judging import in_one_step, judge, with_fault
from tests.e2e.helpers import failed_ops, findings, of, only
from trials import faults
from trials.more_faults import spoiling

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.cfloat, torch.cdouble]


INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool]


def arithmetic(dtype):
    x = (torch.randn(40, 40) * 3).to(dtype)
    if dtype in FLOAT8:
        one = torch.ones(())
        torch._scaled_mm(
            x[:32, :32].contiguous(),
            x[:32, :32].contiguous().t(),
            one,
            one,
            out_dtype=torch.float32,
        )
        (torch.randn(99) * 1e5).to(dtype).float()
        return
    x = x * (1 + 2j) if dtype.is_complex else x
    (x * x + x).sum(0), x.cumsum(1), x.t().contiguous(), x == x.t()
    if dtype in FLOATS:
        x @ x, x.exp(), x.tanh(), x.mean()


@pytest.mark.parametrize("dtype", FLOATS + FLOAT8 + INTEGERS, ids=str)
def test_sound_kernels_pass_in_every_dtype(dtype):
    rows = judge(in_one_step, arithmetic, dtype)
    assert findings(rows) == []
    assert {row["skip"] for row in rows} == {None}


def spoil_cast(dtype):
    def nudge(out):
        out.view(torch.uint8).numpy()[0] ^= 1

    with_fault(
        "aten::_to_copy",
        spoiling(nudge),
        lambda: torch.full((500,), 1.0, dtype=torch.uint16).to(dtype),
    )


@pytest.mark.parametrize("dtype", FLOATS + FLOAT8 + INTEGERS, ids=str)
def test_one_last_bit_of_a_copy_fails_in_every_dtype(dtype):
    row = only(judge(spoil_cast, dtype), "aten::_to_copy")
    assert (row["verdict"], row["cause"]) == ("fail", "isolated_elements")


def large_integers():
    with_fault(
        "aten::mul.Tensor",
        spoiling(lambda x: x.add_(1)),
        lambda: torch.tensor([2**61]) * torch.tensor([2]),
    )


def test_integers_beyond_a_doubles_reach_are_exact():
    assert failed_ops(judge(large_integers)) == {"aten::mul.Tensor"}


def tiny_row_wrong():
    a = torch.randn(8, 64)
    a[3] *= 1e-12
    with_fault("aten::mm", spoiling(lambda x: x[3].mul_(1.001)), torch.mm, a, torch.randn(64, 64))


def test_tiny_values_are_judged_at_their_own_scale():
    assert failed_ops(judge(tiny_row_wrong)) == {"aten::mm"}


def ill_conditioned():
    x = torch.randn(64, 4096)
    (x - x.mean(1, keepdim=True)).sum(1)
    F.layer_norm(x * 0.01 + 300, (4096,))
    torch.full((1, 5000), 0.1) @ torch.full((5000, 3), 0.3)
    (x * 1e4).sin(), (x * 40).softmax(1), F.gelu(x * 4), (x * 30).log_softmax(1)
    torch.full((3,), 1e-10).half(), torch.full((3,), 1e30) * 1e30, x * 1e-44


def test_cancellation_conditioning_and_range_are_allowed_for():
    assert findings(judge(in_one_step, ill_conditioned)) == []


def in_sequence(length):
    def kernel(_, x, dim, *args, **kwargs):
        return torch.from_numpy(x.numpy().cumsum(1)[:, -1].copy())

    with_fault("aten::sum.dim_IntList", kernel, lambda: torch.full((4, length), 0.1).sum(1))


@pytest.mark.parametrize(("length", "verdict"), [(500, "pass"), (1_000_000, "fail")])
def test_a_block_may_be_summed_in_sequence_but_not_a_million_terms(length, verdict):
    assert only(judge(in_sequence, length), "aten::sum.dim_IntList")["verdict"] == verdict


def tf32(precision):
    torch.set_float32_matmul_precision(precision)
    with_fault(
        "aten::mm",
        faults.FAULTS["tf32_matmul"].kernel,
        torch.mm,
        torch.randn(64, 96),
        torch.rand(96, 64),
    )


@pytest.mark.parametrize(("precision", "verdict"), [("high", "pass"), ("highest", "fail")])
def test_tf32_passes_only_when_declared(precision, verdict):
    assert only(judge(tf32, precision), "aten::mm")["verdict"] == verdict


def tiny_gradients():
    """As without a loss scale: their partial sums are subnormal."""
    layer = torch.nn.Conv2d(32, 32, 7, padding=3, groups=32, dtype=torch.float16)
    x = torch.randn(4, 32, 4, 4, dtype=torch.float16, requires_grad=True)
    grad = (torch.randn(x.shape) * 1e-5).half()

    def flushing(sound, *args):
        return tuple(y * (y.abs() >= 2**-14) for y in sound(*args))

    in_one_step(lambda: layer(x).backward(grad))
    with_fault("aten::convolution_backward", flushing, lambda: layer(x).backward(grad))


def test_partial_sums_in_float16_may_underflow_and_may_not_be_flushed():
    sound, flushed = of(judge(tiny_gradients), "aten::convolution_backward")
    assert sound["verdict"] != "fail" == flushed["verdict"]


def nested_transforms(name):
    inner = {"vmap": torch.vmap(torch.sin), "grad": torch.func.grad(lambda x: x.sin().sum())}[name]
    with_fault("aten::sin", lambda sound, x: -sound(x), torch.vmap(inner), torch.randn(3, 4))


@pytest.mark.parametrize("name", ["vmap", "grad"])
def test_kernels_under_nested_transforms_are_judged(name):
    rows = judge(nested_transforms, name)
    assert failed_ops(rows) == {"aten::sin"}
    assert [row["op"] for row in rows if row["skip"] == "unsupported"] == []


def functions_of_integers():
    small, large = torch.arange(-50, 50), torch.arange(2**25, 2**25 + 100)
    in_one_step(lambda: (torch.sinc(small), torch.sinc(small > 0), torch.cos(large)))
    with_fault("aten::exp", lambda sound, x: sound(x) * 1.001, torch.exp, small // 5)
    with_fault("aten::sin", lambda sound, x: sound(x) * 1.001, torch.sin, small)


def test_integers_that_a_kernel_turns_into_floats_have_the_allowance_of_floats():
    rows = judge(functions_of_integers)
    sound = [*of(rows, "aten::sinc"), only(rows, "aten::cos")]
    assert [row["verdict"] for row in sound] == ["pass"] * 3
    assert failed_ops(rows) == {"aten::exp", "aten::sin"}


def one_branch_scaled():
    def kernel(sound, x):
        return torch.where(x > 1, sound(x) * 1.01, sound(x))

    with_fault("aten::hardswish", kernel, F.hardswish, torch.linspace(-4, 4, 200))


def test_a_scale_of_some_values_is_not_taken_for_rounding():
    row = only(judge(one_branch_scaled), "aten::hardswish")
    assert row["cause"] == "constant_scale"
    assert row["cause_detail"] == "75 of 200 values are 1.01 times the right ones"


def large_foreach():
    tensors = [torch.ones(9_000_000) for _ in range(3)]

    def kernel(sound, tensors, scalar):
        return sound(tensors[:2], scalar)

    with_fault("aten::_foreach_mul_.Scalar", kernel, torch._foreach_mul_, tensors, 3.0)


def test_a_large_foreach_call_is_judged_to_its_last_item():
    row = only(judge(large_foreach), "aten::_foreach_mul_.Scalar")
    assert (row["cause"], row["reason"].partition(":")[0]) == ("lost_write", "self[2]")
