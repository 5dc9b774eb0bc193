"""The backward of a custom autograd function is held against the derivative of its forward."""

import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing._internal.two_tensor import TwoTensor

import probe
from probe import _custom_apis, _references


@pytest.fixture(autouse=True)
def _own_references(monkeypatch):
    monkeypatch.setattr(_references, "REGISTRY", {})
    monkeypatch.setattr(_custom_apis, "CALLED", {})
    torch.manual_seed(0)


def function_of(forward, backward, name="Custom"):
    """`backward` gets the incoming gradient, and then the arguments."""

    def keep(ctx, *args):
        ctx.save_for_backward(*args)
        return forward(*args)

    def go_back(ctx, gradient):
        return backward(gradient, *ctx.saved_tensors)

    methods = {"forward": staticmethod(keep), "backward": staticmethod(go_back)}
    return type(name, (torch.autograd.Function,), methods)


def check(apply, *inputs, **options):
    """The result of checking one forward and one backward pass."""
    inputs = [x.requires_grad_() if x.is_floating_point() else x for x in inputs]
    try:
        with probe.check_operators(**options) as checked:
            output = apply(*inputs)
            output.backward(torch.randn_like(output))
    except AssertionError:
        pass
    return checked.result


def causes(result):
    return [(finding.op, finding.verdict, finding.cause) for finding in result.findings]


def silu_slope(x, k=1.0):
    s = x.sigmoid()
    return s + k * x * s * (1 - s)


def in_place_softmax(x):
    y = x - x.amax(-1, True)
    torch.exp(y, out=y)
    return y.div_(y.sum(-1, True))


def softmax_backward(g, x, k=1.0):
    p = x.softmax(-1)
    return p * (g - k * (g * p).sum(-1, True))


def filled(x):
    out = torch.empty_like(x)
    out[:4], out[4:] = x[:4] * 2, x[4:].sin()
    return out


def filled_backward(g, x, k=1.0):
    return torch.cat([g[:4] * 2, k * g[4:] * x[4:].cos()])


# Each backward is right for k = 1.
FORMULAS = {
    "silu": (lambda x: x * x.sigmoid(), lambda g, x, k: g * silu_slope(x, k)),
    "in place, and with out": (in_place_softmax, softmax_backward),
    "written into an empty tensor": (filled, filled_backward),
    "through .data and detach": (lambda x: x.data * x.detach(), lambda g, x, k: g * x * 2 * k),
    "a mask": (lambda x: x * (x > 0), lambda g, x, k: g * (x > 0) * k),
    "a signed logarithm": (
        lambda x: x.sign() * x.abs().log1p(),
        lambda g, x, k: g * k / (1 + x.abs()),
    ),
    "a transpose": (lambda x: x.t().clone(), lambda g, x, k: g.t() * k),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(("dtype", "wrong"), [(torch.float32, 0.999), (torch.bfloat16, 0.7)])
def test_a_backward_must_be_the_derivative(name, dtype, wrong):
    forward, backward = FORMULAS[name]
    for k, expected in (
        (1.0, []),
        (wrong, [("Autograd.Custom.backward", "fail", "wrong_derivative")]),
    ):
        function = function_of(forward, lambda g, x, k=k: backward(g, x, k))
        result = check(function.apply, torch.randn(8, 16, dtype=dtype))
        assert (causes(result), result.gaps) == (expected, ()), result.report


@pytest.mark.parametrize("forward", [F.silu, F.relu, lambda x: x * (x > 0)])
def test_an_activation_may_not_pass_its_gradient_straight_through(forward):
    assert check(function_of(forward, lambda g, x: g).apply, torch.randn(64)).status == 1


@pytest.mark.parametrize(("k", "status"), [(1.0, 0), (0.99, 1)])
@pytest.mark.parametrize("way", ["recorded", "reference", "rerun"])
def test_a_tensor_that_is_given_twice_has_the_sum_of_its_gradients(way, k, status):
    def opaque(a, b):
        return torch.from_numpy(np.sin(a.detach().numpy()) * b.detach().numpy())

    if way == "reference":
        probe.reference("Autograd.Custom")(lambda a, b: a.sin() * b)
    function = function_of(
        (lambda a, b: a.sin() * b) if way == "recorded" else opaque,
        lambda g, a, b: (g * a.cos() * b, (2 * k - 1) * g * a.sin()),
    )
    result = check(lambda x: function.apply(x, x), torch.randn(256), rerun=way == "rerun")
    assert result.status == status, result.report


@pytest.mark.parametrize(("reference", "status"), [(False, 2), (True, 0)])
def test_a_tensor_and_its_detached_self_need_a_reference(reference, status):
    if reference:
        probe.reference("Autograd.Custom")(lambda a, b: a.sin() * b)
    function = function_of(lambda a, b: a.sin() * b, lambda g, a, b: (g * a.cos() * b, None))
    assert check(lambda x: function.apply(x, x.detach()), torch.randn(64)).status == status


class Square(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


def under_a_transform():
    torch.func.grad(lambda x: Square.apply(x).sum())(torch.randn(8))


def of_a_subclass():
    pair = TwoTensor(torch.randn(8), torch.randn(8)).requires_grad_()
    Square.apply(pair).sum().backward()


@pytest.mark.parametrize(
    ("job", "why"), [(under_a_transform, "torch.func"), (of_a_subclass, "given a TwoTensor")]
)
def test_a_backward_whose_derivative_cannot_be_taken_is_a_gap(job, why):
    with pytest.raises(AssertionError, match=why), probe.check_operators() as checked:
        job()
    assert checked.result.status == 2


@pytest.mark.parametrize(("k", "status"), [(2, 0), (3, 1)])
def test_a_function_that_writes_to_a_view_is_judged(k, status):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, g):
            return g * k

    assert check(lambda x: Double.apply((x * 1)[4:]), torch.randn(64)).status == status


def test_an_apply_that_was_bound_before_the_check_is_seen():
    silu = function_of(F.silu, lambda g, x: g * 0 + 7).apply
    assert check(silu, torch.randn(8)).failed == 1


def test_a_missing_gradient_is_named():
    function = function_of(torch.mul, lambda g, x, weight: (g * weight, None))
    (finding,) = check(function.apply, torch.randn(8), torch.randn(8)).findings
    assert (finding.cause, finding.reason) == (
        "missing_gradient",
        "the gradient of argument 1: it is missing",
    )


def test_a_gradient_may_be_broadcast_and_an_unused_input_needs_none():
    function = function_of(
        lambda x, bias, _: x.sin() + bias, lambda g, x, *_: (g * x.cos(), g, None)
    )
    assert check(function.apply, torch.randn(8, 4), torch.randn(4), torch.randn(1)).status == 0


@pytest.mark.parametrize("at_zero", [torch.gt, torch.ge])
def test_either_slope_passes_at_a_bend(at_zero):
    x = torch.randn(64).masked_fill(torch.arange(64) % 4 == 0, 0)
    assert check(function_of(torch.relu, lambda g, x: g * at_zero(x, 0)).apply, x).status == 0


def test_a_backward_may_stay_finite_where_the_derivative_is_not():
    safe = function_of(torch.sqrt, lambda g, x: torch.where(x > 0, g / (2 * x.sqrt()), 0))
    assert check(safe.apply, torch.tensor([0.0, 1, 4])).status == 0


@pytest.mark.parametrize("same_mask", [True, False])
def test_a_random_draw_is_taken_from_the_record(same_mask):
    class Drop(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mask = torch.empty_like(x).bernoulli_(0.5)
            return x * ctx.mask

        @staticmethod
        def backward(ctx, g):
            return g * (ctx.mask if same_mask else torch.empty_like(g).bernoulli_(0.5))

    assert check(Drop.apply, torch.randn(64)).status == (0 if same_mask else 1)


BY_DESIGN = {
    "rounding": (lambda x: (x * 8).round() / 8, lambda g, x: g),
    "integers": (lambda x: (x / x.abs().max() * 7).to(torch.int8) * x.abs().max(), lambda g, x: g),
    "float8": (lambda x: x.to(torch.float8_e4m3fn).float(), lambda g, x: g * (x.abs() < 1)),
    "a threshold": (lambda x: (x > 0).float(), lambda g, x: g * x.sigmoid()),
    "scaled signs": (lambda x: x.sign() * x.abs().mean(), lambda g, x: g),
    "a clamp": (lambda x: x.clamp(-1, 1), lambda g, x: g),
    "the top few": (lambda x: x * (x >= x.topk(4).values[:, -1:]), lambda g, x: g),
    "reversal after a product with 1": (lambda x: x * 1.0, lambda g, x: g * -0.5),
    "gradient reversal": (lambda x: x.view_as(x), lambda g, x: -g),
    "gradient clipping": (torch.clone, lambda g, x: g.clamp(-0.1, 0.1)),
    "the input itself": (lambda x: x, lambda g, x: g / 2),
}


@pytest.mark.parametrize("name", BY_DESIGN)
def test_what_differs_on_purpose_is_neither_a_failure_nor_a_gap(name):
    result = check(function_of(*BY_DESIGN[name]).apply, torch.randn(8, 16))
    assert result.status == 0, result.report
    assert "1 whose backward is by design" in result.report


def logs_its_loss(x):
    loss = x.square().mean()
    loss.item()
    return loss


# Each is wrong, and looks in some way like one that differs on purpose.
NOT_BY_DESIGN = {
    "a scale that is still 1": (torch.mul, lambda g, x, w: (g * w, g), (8,), torch.ones(8)),
    "a loss that is logged": (logs_its_loss, lambda g, x: g * 2 * x, (8,)),
    "a forgotten mask after a bias": (
        lambda x, b: (x + b).relu(),
        lambda g, *_: (g, g),
        (64,),
        (64,),
    ),
    "a maximum": (torch.maximum, lambda g, *_: (g, g), (64,), (64,)),
    "a comparison with 0": (lambda x: x * x * x.bool(), lambda g, x: g * x, (8,)),
}


@pytest.mark.parametrize("name", NOT_BY_DESIGN)
@pytest.mark.parametrize("called", ["Custom", "CheckpointedCustom"])
def test_a_likeness_to_those_excuses_nothing(name, called):
    forward, backward, *given = NOT_BY_DESIGN[name]
    inputs = [x.clone() if torch.is_tensor(x) else torch.randn(x) for x in given]
    assert check(function_of(forward, backward, called).apply, *inputs).status == 1


def two_outputs(forward, backward):
    methods = {"forward": lambda _, x: forward(x), "backward": lambda _, *g: backward(*g)}
    function = type(
        "Pair", (torch.autograd.Function,), {k: staticmethod(v) for k, v in methods.items()}
    )
    return lambda x: torch.mul(*function.apply(x))


def test_an_output_that_is_passed_on_does_not_excuse_the_other():
    assert check(two_outputs(lambda x: (x * 2, x.clone()), torch.add), torch.randn(8)).status == 1


def test_an_output_with_no_derivative_makes_the_backward_a_surrogate():
    spiking = two_outputs(lambda x: ((x > 0).float(), x * 2), torch.add)
    assert check(spiking, torch.randn(64)).status == 0


@pytest.mark.parametrize(("k", "status"), [(1, 0), (2, 1)])
def test_a_cast_that_autocast_has_kept_is_traced_to_its_weight(k, status):
    def backward(g, x, weight):
        return g @ weight.t().bfloat16(), x.t() @ g * k

    def twice(x, weight):
        with torch.autocast("cpu"):
            return function_of(torch.mm, backward).apply(x @ weight, weight)

    result = check(twice, torch.randn(8, 8), torch.randn(8, 8))
    assert (result.status, result.skipped) == (status, 0)


def bisected_root(x):
    low = torch.zeros_like(x)
    for halvings in range(24):
        middle = low + 2.0**-halvings
        low = torch.where(middle * middle <= x, middle, low)
    return (low + x / low) / 2 + low


DOUBTED = {
    "a number that comes back": (
        lambda x: x / x.norm().tolist(),
        lambda g, x: g / x.norm() - x * (g @ x) / x.norm() ** 3,
    ),
    "a bisection": (bisected_root, lambda g, x: g / x.sqrt()),
}


@pytest.mark.parametrize("name", DOUBTED)
@pytest.mark.parametrize(("rerun", "status"), [(False, 2), (True, 0)])
def test_operators_that_may_have_another_derivative_cannot_fail_a_backward(name, rerun, status):
    result = check(function_of(*DOUBTED[name]).apply, torch.rand(16) + 0.5, rerun=rerun)
    assert result.status == status, result.report


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "forward",
    [lambda x: (x * 8).softmax(-1), lambda x: F.scaled_dot_product_attention(x, x, x)],
    ids=["a peaked softmax", "attention"],
)
def test_torchs_own_backward_passes(forward, dtype):
    def backward(g, x):
        with torch.enable_grad():
            return torch.autograd.grad(forward(x := x.detach().requires_grad_()), x, g)

    result = check(function_of(forward, backward).apply, torch.randn(2, 2, 64, 24, dtype=dtype))
    assert (causes(result), result.gaps) == ([], ()), result.report


@pytest.mark.parametrize(("k", "status"), [(1.0, 0), (0.9, 1)])
def test_a_gradient_that_goes_to_main_grad_is_left_out_and_the_other_is_checked(k, status):
    weight = torch.nn.Parameter(torch.randn(4, 16))
    weight.main_grad = torch.zeros(4, 16)

    def backward(g, x, saved):
        weight.main_grad += g.t() @ x
        return g @ saved * k, torch.zeros_like(saved)

    assert check(function_of(F.linear, backward).apply, torch.randn(8, 16), weight).status == status


def opaque_cube(k=1.0):
    def forward(x):
        return torch.from_numpy(x.detach().float().numpy() ** 3).to(x.dtype)

    return function_of(forward, lambda g, x: k * g * 3 * x * x, "Cube")


def partly_opaque(k=1.0):
    def forward(x):
        return x * torch.from_numpy(np.square(x.detach().float().numpy())).to(x.dtype)

    return function_of(forward, lambda g, x: k * g * 3 * x * x, "Cube")


@pytest.mark.parametrize("make", [opaque_cube, partly_opaque])
def test_an_opaque_forward_is_a_gap_that_says_what_to_do(make):
    result = check(make().apply, torch.randn(64))
    (gap,) = result.gaps
    assert (result.status, gap.kind) == (2, "unseen_kernel")
    assert '@probe.reference("Autograd.Cube")' in gap.detail
    assert "rerun=True" in gap.remedy


@pytest.mark.parametrize(("k", "status"), [(1.0, 0), (0.99, 1)])
def test_the_functions_own_reference_is_differentiated(k, status):
    probe.reference("Autograd.Cube")(lambda x: x**3)
    assert check(opaque_cube(k).apply, torch.randn(64)).status == status


def test_the_forward_is_held_against_that_reference_too():
    probe.reference("Autograd.Cube")(lambda x: x**3 + 0.01)
    (finding,) = check(opaque_cube().apply, torch.randn(64)).findings
    assert finding.reason.startswith("its forward's output 0")


@pytest.mark.parametrize(("k", "status"), [(1.0, 0), (0.99, 1)])
def test_the_reference_of_a_registered_api_around_the_function_is_differentiated(k, status):
    kernels = types.ModuleType("kernels")
    kernels.cube = opaque_cube(k).apply
    probe.reference("kernels.cube")(lambda x: x**3)
    _custom_apis.register(kernels, "cube", None)
    try:
        assert check(kernels.cube, torch.randn(64)).status == status
    finally:
        _custom_apis.restore(kernels, "cube")


@pytest.mark.parametrize(("k", "status"), [(1.0, 0), (0.99, 1)])
def test_register_autograd_is_held_against_the_operators_reference(k, status):
    @torch.library.custom_op(f"derivatives::cube{status}", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.detach().numpy() ** 3)

    cube.register_autograd(
        lambda ctx, g: k * g * 3 * ctx.saved_tensors[0] ** 2,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    probe.reference(f"derivatives::cube{status}")(lambda x: x**3)
    result = check(cube, torch.randn(64))
    assert result.status == status, result.report


@pytest.mark.parametrize(("k", "status"), [(1.0, 0), (0.99, 1)])
def test_so_is_that_of_an_operator_with_lists(k, status):
    @torch.library.custom_op(f"derivatives::scale{status}", mutates_args=())
    def scale(xs: list[torch.Tensor], by: float) -> list[torch.Tensor]:
        return [x * by for x in xs]

    scale.register_autograd(lambda ctx, gs: ([gs[0] * 3, gs[1] * 3 * k], None))
    probe.reference(f"derivatives::scale{status}")(lambda xs, by: [x * by for x in xs])
    result = check(lambda a, b: torch.mul(*scale([a, b], 3.0)), torch.randn(64), torch.randn(64))
    assert result.status == status, result.report


@pytest.mark.parametrize(
    ("dtype", "k", "status"),
    [
        (torch.float32, 1.0, 0),
        (torch.float32, 0.98, 1),
        (torch.bfloat16, 1.0, 0),
        (torch.bfloat16, 0.3, 1),
    ],
)
def test_with_rerun_the_job_takes_finite_differences(dtype, k, status):
    result = check(opaque_cube(k).apply, torch.randn(256, dtype=dtype), rerun=True)
    assert result.status == status, result.report


def test_finite_differences_leave_the_random_state_and_the_buffers_as_they_were():
    def run(**options):
        torch.manual_seed(1)
        calls, seen = torch.zeros(()), []

        def forward(x):
            calls.add_(1)
            seen.append(torch.rand_like(x))
            return torch.from_numpy(x.detach().numpy() * seen[-1].numpy())

        function = function_of(forward, lambda g, x: g * seen[0])
        result = check(function.apply, torch.randn(64), **options)
        return result.status, (int(calls), len(seen), torch.get_rng_state().tolist())

    assert run(rerun=True) == (0, run()[1])


def test_an_opaque_function_must_give_a_parameter_a_gradient():
    def forward(x, weight):
        return torch.from_numpy(x.detach().numpy() * weight.detach().numpy())

    function = function_of(forward, lambda g, x, weight: (g * weight, None))
    result = check(function.apply, torch.randn(8), torch.nn.Parameter(torch.randn(8)))
    assert causes(result) == [("Autograd.Custom.backward", "fail", "missing_gradient")]


@pytest.mark.parametrize("is_read", [True, False])
def test_a_saved_tensor_that_was_overwritten_fails_unless_the_gradient_is_right(is_read):
    function = function_of(
        *(
            (torch.sin, lambda g, x: g * x.cos())
            if is_read
            else (lambda x: x * 2, lambda g, x: g * 2)
        )
    )

    def apply(x):
        hidden = x * 1
        output = function.apply(hidden)
        hidden.data.zero_()
        return output

    expected = [("Autograd.Custom.backward", "fail", "saved_tensor_changed")] * is_read
    assert causes(check(apply, torch.randn(64))) == expected


def test_a_backward_may_overwrite_what_it_is_given():
    function = function_of(torch.sin, lambda g, x: g.mul_(x.data.cos_()))
    assert check(lambda x: function.apply(x * 1) * 1, torch.randn(64)).status == 0


def test_a_graph_may_be_gone_through_twice():
    x = torch.randn(64, requires_grad=True)
    with probe.check_operators() as checked:
        loss = function_of(torch.sin, lambda g, x: g * x.cos()).apply(x).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert checked.result.skipped == 0


def test_a_rule_accepts_a_backward_that_is_meant_to_differ():
    rule = {"op": "Autograd.Custom.backward", "accept": "a surrogate gradient"}
    assert (
        check(function_of(torch.sin, lambda g, x: g).apply, torch.randn(8), verdicts=[rule]).status
        == 0
    )


@pytest.mark.parametrize("half", ["forward", "backward"])
def test_an_exception_reaches_the_job_as_it_is(half):
    def broken(*_):
        raise KeyError("the job's own")

    function = function_of(*((broken, None) if half == "forward" else (torch.sin, broken)))
    with pytest.raises(KeyError, match="the job's own"):
        check(function.apply, torch.randn(8))
