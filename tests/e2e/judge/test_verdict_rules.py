"""What the rule allows and what it does not, one property at a time."""

import pytest
import torch
import torch.nn.functional as F

from tests.e2e.helpers import failed_ops, findings, in_one_step, of, only, with_fault
from trials import faults, jobs
from trials.local_server import LocalServer
from trials.more_faults import ATTENTION, spoiling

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
def test_sound_kernels_pass_in_every_dtype(judge, dtype):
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
def test_one_last_bit_of_a_copy_fails_in_every_dtype(judge, dtype):
    row = only(judge(spoil_cast, dtype), "aten::_to_copy")
    assert (row["verdict"], row["cause"]) == ("fail", "isolated_elements")


def large_integers():
    with_fault(
        "aten::mul.Tensor",
        spoiling(lambda x: x.add_(1)),
        lambda: torch.tensor([2**61]) * torch.tensor([2]),
    )


def test_integers_beyond_a_doubles_reach_are_exact(judge):
    assert failed_ops(judge(large_integers)) == {"aten::mul.Tensor"}


def tiny_row_wrong():
    a = torch.randn(8, 64)
    a[3] *= 1e-12
    with_fault("aten::mm", spoiling(lambda x: x[3].mul_(1.001)), torch.mm, a, torch.randn(64, 64))


def test_tiny_values_are_judged_at_their_own_scale(judge):
    assert failed_ops(judge(tiny_row_wrong)) == {"aten::mm"}


def ill_conditioned():
    x = torch.randn(64, 4096)
    (x - x.mean(1, keepdim=True)).sum(1)
    F.layer_norm(x * 0.01 + 300, (4096,))
    torch.full((1, 5000), 0.1) @ torch.full((5000, 3), 0.3)
    (x * 1e4).sin(), (x * 40).softmax(1), F.gelu(x * 4), (x * 30).log_softmax(1)
    torch.full((3,), 1e-10).half(), torch.full((3,), 1e30) * 1e30, x * 1e-44


def test_cancellation_conditioning_and_range_are_allowed_for(judge):
    assert findings(judge(in_one_step, ill_conditioned)) == []


def in_sequence(length):
    def kernel(_, x, dim, *args, **kwargs):
        return torch.from_numpy(x.numpy().cumsum(1)[:, -1].copy())

    with_fault("aten::sum.dim_IntList", kernel, lambda: torch.full((4, length), 0.1).sum(1))


@pytest.mark.parametrize(("length", "verdict"), [(500, "pass"), (1_000_000, "fail")])
def test_a_block_may_be_summed_in_sequence_but_not_a_million_terms(judge, length, verdict):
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
def test_tf32_passes_only_when_declared(judge, precision, verdict):
    assert only(judge(tf32, precision), "aten::mm")["verdict"] == verdict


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
def test_ties_accept_any_valid_answer_and_no_other(judge, name):
    assert only(judge(tie, name), TIES[name][0])["verdict"] == TIES[name][3]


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
def test_sound_generators_pass(judge, dtype):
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
def test_faulty_generators_fail(judge, name):
    op, _, cause = RANDOM[name]
    assert (of(judge(bad_draws, name), op)[0]["cause"]) == cause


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
def test_a_write_beside_the_output_fails(judge, where, words):
    row = only(judge(overrun, where), "aten::exp_")
    assert (row["verdict"], row["cause"]) == ("fail", "out_of_bounds_write")
    assert words in row["reason"]


def neighbours():
    flat = torch.randn(400)
    torch._foreach_mul_(list(flat.split(10)), 2)
    flat.view(20, 20)[:, :10].add_(flat.view(20, 20)[:, 10:])
    flat.add_(flat)
    torch.add(flat, 1, out=flat)


def test_outputs_and_inputs_that_share_a_buffer_are_no_trespass(judge):
    assert findings(judge(in_one_step, neighbours)) == []


def wrong_view():
    x = torch.randn(4, 6)
    with_fault("aten::select.int", lambda sound, x, dim, i: sound(x, dim, i + 1), x.select, 0, 1)


def test_a_view_at_the_wrong_offset_fails(judge):
    row = only(judge(wrong_view), "aten::select.int")
    assert (row["verdict"], row["cause"]) == ("fail", "wrong_shape")


def attention_with_nan_ahead():
    q, k, v = torch.randn(3, 1, 2, 700, 8).unbind()
    v[:, :, 600:] = torch.nan
    F.scaled_dot_product_attention(q, k, v, is_causal=True)
    hidden = torch.zeros(700, 700, dtype=torch.bool).tril_().logical_not_().tril_(-1)
    F.scaled_dot_product_attention(q.requires_grad_(), k, k, hidden).sum().backward()


def test_attention_may_hide_a_nan_or_a_whole_row(judge):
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
def test_wholly_masked_rows_do_not_loosen_the_check_of_the_others(judge, spoil, verdict):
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


def test_a_nan_is_not_excused_by_one_elsewhere_or_by_an_infinity(judge):
    assert failed_ops(judge(nan_in_one_sample)) == {ATTENTION, "aten::_log_softmax"}


def narrower_result():
    with_fault(
        "aten::mm", lambda sound, a, b: sound(a, b).bfloat16(), torch.mm, *torch.randn(2, 8, 8)
    )


def test_a_result_of_a_narrower_dtype_fails(judge):
    assert "where the bench gives float32" in only(judge(narrower_result), "aten::mm")["reason"]


def trespasses_with_no_reference():
    @torch.library.custom_op("mylib::untidy", mutates_args=())
    def untidy(x: torch.Tensor) -> torch.Tensor:
        x.numpy()[0] = 7
        return x + 1

    flat = torch.zeros(64)
    in_one_step(untidy, torch.ones(4))
    with_fault("aten::uniform_", spoiling(lambda _: flat[40:41].fill_(1)), flat[8:40].uniform_)


def test_memory_is_checked_even_where_values_cannot_be(judge):
    rows = judge(trespasses_with_no_reference)
    assert only(rows, "mylib::untidy")["cause"] == "input_changed"
    assert only(rows, "aten::uniform_")["cause"] == "out_of_bounds_write"


def scratch_space():
    @torch.library.custom_op("mylib::lent", mutates_args=())
    def lent(x: torch.Tensor, workspace: torch.Tensor) -> torch.Tensor:
        workspace.numpy()[0] = 7
        return x + 1

    for dtype in (torch.uint8, torch.float32):
        in_one_step(lent, torch.ones(4), torch.zeros(4, dtype=dtype))
    layer, x = torch.nn.LSTM(8, 8), torch.randn(5, 2, 8)
    in_one_step(lambda: layer(x)[0].sum().backward())


def test_a_kernel_may_write_to_the_bytes_that_it_is_lent(judge):
    rows = judge(scratch_space)
    assert only(rows, "aten::mkldnn_rnn_layer_backward")["verdict"] == "pass"
    failed = [row for row in rows if row["verdict"] in ("fail", "warn")]
    assert [(row["step"], row["cause"]) for row in failed] == [(1, "input_changed")]


def tiny_gradients():
    """As without a loss scale: their partial sums are subnormal."""
    layer = torch.nn.Conv2d(32, 32, 7, padding=3, groups=32, dtype=torch.float16)
    x = torch.randn(4, 32, 4, 4, dtype=torch.float16, requires_grad=True)
    grad = (torch.randn(x.shape) * 1e-5).half()

    def flushing(sound, *args):
        return tuple(y * (y.abs() >= 2**-14) for y in sound(*args))

    in_one_step(lambda: layer(x).backward(grad))
    with_fault("aten::convolution_backward", flushing, lambda: layer(x).backward(grad))


def test_partial_sums_in_float16_may_underflow_and_may_not_be_flushed(judge):
    sound, flushed = of(judge(tiny_gradients), "aten::convolution_backward")
    assert sound["verdict"] != "fail" == flushed["verdict"]


def nested_transforms(name):
    inner = {"vmap": torch.vmap(torch.sin), "grad": torch.func.grad(lambda x: x.sin().sum())}[name]
    with_fault("aten::sin", lambda sound, x: -sound(x), torch.vmap(inner), torch.randn(3, 4))


@pytest.mark.parametrize("name", ["vmap", "grad"])
def test_kernels_under_nested_transforms_are_judged(judge, name):
    rows = judge(nested_transforms, name)
    assert failed_ops(rows) == {"aten::sin"}
    assert [row["op"] for row in rows if row["skip"] == "unsupported"] == []


def overflow_of_both_signs():
    left, right = torch.tensor([[-1e30, 3e30]]), torch.full((2, 1), 1e24)
    with_fault("aten::mm", lambda *_: torch.tensor([[-torch.inf]]), torch.mm, left, right)
    with_fault("aten::mul.Tensor", lambda sound, a, b: -sound(a, b), torch.mul, left, right.T)


def test_a_sum_that_overflows_may_have_either_sign_and_a_product_may_not(judge):
    rows = judge(overflow_of_both_signs)
    assert only(rows, "aten::mm")["overflow"] == "mathematics"
    assert failed_ops(rows) == {"aten::mul.Tensor"}


def geometric_counts():
    counts = torch.empty(5000, dtype=torch.int64)
    in_one_step(counts.geometric_, 0.5)
    with_fault("aten::geometric_", lambda sound, x, p: sound(x, 0.8 * p), counts.geometric_, 0.5)


def test_geometric_draws_may_be_integers(judge):
    rows = of(judge(geometric_counts), "aten::geometric_")
    assert [row["verdict"] for row in rows] == ["pass", "fail"]


def functions_of_integers():
    small, large = torch.arange(-50, 50), torch.arange(2**25, 2**25 + 100)
    in_one_step(lambda: (torch.sinc(small), torch.sinc(small > 0), torch.cos(large)))
    with_fault("aten::exp", lambda sound, x: sound(x) * 1.001, torch.exp, small // 5)
    with_fault("aten::sin", lambda sound, x: sound(x) * 1.001, torch.sin, small)


def test_integers_that_a_kernel_turns_into_floats_have_the_allowance_of_floats(judge):
    rows = judge(functions_of_integers)
    sound = [*of(rows, "aten::sinc"), only(rows, "aten::cos")]
    assert [row["verdict"] for row in sound] == ["pass"] * 3
    assert failed_ops(rows) == {"aten::exp", "aten::sin"}


def one_branch_scaled():
    def kernel(sound, x):
        return torch.where(x > 1, sound(x) * 1.01, sound(x))

    with_fault("aten::hardswish", kernel, F.hardswish, torch.linspace(-4, 4, 200))


def test_a_scale_of_some_values_is_not_taken_for_rounding(judge):
    row = only(judge(one_branch_scaled), "aten::hardswish")
    assert row["cause"] == "constant_scale"
    assert row["cause_detail"] == "75 of 200 values are 1.01 times the right ones"


def large_foreach():
    tensors = [torch.ones(9_000_000) for _ in range(3)]

    def kernel(sound, tensors, scalar):
        return sound(tensors[:2], scalar)

    with_fault("aten::_foreach_mul_.Scalar", kernel, torch._foreach_mul_, tensors, 3.0)


def test_a_large_foreach_call_is_judged_to_its_last_item(judge):
    row = only(judge(large_foreach), "aten::_foreach_mul_.Scalar")
    assert (row["cause"], row["reason"].partition(":")[0]) == ("lost_write", "self[2]")


def effects(path):
    torch.from_file(str(path), shared=True, size=4)
    path.unlink()
    torch.ops.aten._print("printed by the job")
    torch.empty(3)
    torch.distributions.Gamma(1.0, 1.0).sample()


def test_what_cannot_be_checked_is_skipped_with_the_reason_and_never_run(judge, server, tmp_path):
    rows = judge(in_one_step, effects, tmp_path / "file")
    for op, skip in {
        "aten::from_file": "side_effects",
        "aten::_print": "side_effects",
        "aten::empty.memory_format": "uninitialised",
        "aten::_standard_gamma": "random",
    }.items():
        assert {row["skip"] for row in of(rows, op)} == {skip}
    assert not (tmp_path / "file").exists()
    assert "printed by the job" not in server.log.read_text()


def just_beyond_the_limit():
    """A zero may be off by twice the least normal number."""
    with_fault("aten::sqrt", spoiling(lambda out: out.fill_(1.001 * 2**-125)), torch.zeros(1).sqrt)


BROKEN_REFERENCES = """
import probe

@probe.reference("aten::sin")
def _(x):
    raise ValueError("\\nthe width must be even")

@probe.reference("aten::cos")
def _(x):
    x.cos()

@probe.reference("aten::tan")
def _(x):
    assert (x == 1).all(), "only ones will do"
    return x
"""


def trigonometry():
    x = torch.ones(3)
    x.sin(), x.cos(), x.tan()


def test_a_reason_gives_the_references_exception_and_tells_error_from_allowance(tmp_path):
    library = tmp_path / "references.py"
    library.write_text(BROKEN_REFERENCES)
    with LocalServer(tmp_path, ["--workers", "1", "--load-library", str(library)]) as server:
        jobs.run(server.config("broken"), in_one_step, trigonometry)
        jobs.run(server.config("close"), just_beyond_the_limit)
        rows = server.results("broken") + server.results("close")
        report = server.probe("results", "close").stdout
    raising, silent, fussy = (only(rows, f"aten::{name}") for name in ("sin", "cos", "tan"))
    assert raising["skip"] == silent["skip"] == "replay_error"
    assert "the width must be even" in raising["reason"]
    assert "neither returned nor wrote" in silent["reason"]
    assert "only ones will do" in fussy["reason"]
    assert "off by 2.353e-38 where 2.351e-38 is allowed" in only(rows, "aten::sqrt")["reason"]
    assert "1 of 1 call on rank 0, just over the allowed error" in report
