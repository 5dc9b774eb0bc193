"""Miscompilations of the kinds that Inductor really ships, planted in its CPU back end.

A fault lies in the generated code, a lowering, a post-grad pass or a decomposition. Plant one only
inside `private_cache`, since no key of torch's caches tells a planted graph from a sound one.
"""

import contextlib
import functools
import os
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten
Planted = contextlib.AbstractContextManager[object]
Plant = Callable[[], Planted]
Shape = tuple[int, ...]

# No vector width divides 70, so each row has a tail.
ROWS: Shape = (48, 70)
ROW: Shape = (70,)
SQUARE: Shape = (32, 32)


@dataclass(frozen=True)
class Fault:
    plant: Plant
    function: Callable[..., Any]  # Is compiled, and called with random tensors.
    shapes: Sequence[Shape]
    dtype: torch.dtype = torch.float32
    backward: bool = False  # Whether the wrong call is the backward one.
    trains: bool = False  # Whether a backward call follows a wrong forward call.
    stage: str = "inductor"
    # Part of the name of the generated kernel that must be blamed, or None if none is named.
    kernel: str | None = "cpp_fused"

    @property
    def op(self) -> str:
        """The call that must fail."""
        return f"Compiled.{self.function.__name__}{'.backward' if self.backward else ''}"


@contextlib.contextmanager
def private_cache(folder: Path) -> Iterator[None]:
    """Caches no graph, and keeps kernels in `folder`, where their source is their key.

    Precompiled headers hold no generated code, and stay in torch's usual place.
    """
    settings = {
        "fx_graph_cache": False,
        "fx_graph_remote_cache": False,
        "compile_threads": 1,
        "cpp.vec_isa_ok": True,  # Trying each instruction set takes seconds in a new folder.
    }
    with mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=str(folder)):
        from torch._functorch import config as aot_config  # noqa: PLC0415
        from torch._inductor import config  # noqa: PLC0415

        with (
            config.patch(settings),
            aot_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False),
        ):
            yield


def call(fault: Fault, compiled: bool = True, dtype: torch.dtype | None = None) -> list[Tensor]:
    """Returns the outputs and the inputs as they end up, or the gradients for a backward fault.

    The inputs are always the same values of the fault's dtype, and are then converted to `dtype`.
    """
    generator = torch.Generator().manual_seed(0)

    def draw(shape: Sequence[int]) -> Tensor:
        return torch.randn(shape, generator=generator).to(fault.dtype).to(dtype or fault.dtype)

    trains = fault.backward or fault.trains
    inputs = [draw(shape).requires_grad_(trains) for shape in fault.shapes]
    if compiled:
        torch.compiler.reset()
    result = (torch.compile(fault.function) if compiled else fault.function)(*inputs)
    outputs = list(result) if isinstance(result, tuple) else [result]
    if trains:
        gradients = torch.autograd.grad(outputs, inputs, [draw(x.shape) for x in outputs])
    return list(gradients) if fault.backward else [x.detach() for x in outputs + inputs]


@dataclass(frozen=True)
class Error:
    """The distance from eager in float64, as a share of the values, in the worst tensor."""

    size: float
    bias: float  # The part of the error that scales all values alike, which rounding lacks.


def _error(actual: list[Tensor], exact: list[Tensor]) -> Error:
    sizes, biases = [], []
    for got, wanted in zip(actual, exact, strict=True):
        difference = (got.double() - wanted).nan_to_num(nan=torch.inf)
        difference[got.isnan() & wanted.isnan()] = 0
        values = wanted.double().nan_to_num()
        sizes.append(float(difference.norm() / values.norm()))
        biases.append(float((difference * values).nansum().abs() / values.square().sum()))
    return Error(max(sizes), max(biases))


def errors(fault: Fault) -> dict[str, Error]:
    """Measures "eager", "sound" and "planted" code with torch alone."""
    with fault.plant():
        planted = call(fault)
    results = {"eager": call(fault, compiled=False), "sound": call(fault), "planted": planted}
    exact = call(fault, compiled=False, dtype=torch.float64)
    return {name: _error(result, exact) for name, result in results.items()}


# The ways to plant a fault. Each imports Inductor only when it is used, which takes seconds.


def replacing(target: str, around: Callable[..., Any]) -> Plant:
    """`around(sound, *args, **kwargs)` takes the place of a function below torch._inductor."""

    def plant() -> Planted:
        name = f"torch._inductor.{target}"
        sound = pkgutil.resolve_name(name)
        return mock.patch(name, lambda *args, **kwargs: around(sound, *args, **kwargs))

    return plant


def in_kernels(pattern: str, replacement: str, backward: bool = False) -> Plant:
    """Rewrites the C++ of the forward graph's kernels, or of the backward graph's."""

    def around(sound: Callable[..., str], *args: Any, **kwargs: Any) -> str:
        from torch._inductor.virtualized import V  # noqa: PLC0415

        source = sound(*args, **kwargs)
        return re.sub(pattern, replacement, source) if V.graph.is_backward == backward else source

    return replacing("codegen.cpp.KernelGroup.codegen_group", around)


def in_wrapper(pattern: str, replacement: str) -> Plant:
    """Rewrites the Python that allocates the buffers and launches the kernels."""

    def around(sound: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        wrapper, kernels = sound(*args, **kwargs)
        wrapper.value = re.sub(pattern, replacement, wrapper.value)
        return wrapper, kernels

    return replacing("graph.GraphLowering.codegen", around)


def in_lowering(op: Any, around: Callable[..., Any]) -> Plant:
    """`around` is called with the sound lowering, then the operator's arguments."""

    def plant() -> Planted:
        from torch._inductor.lowering import lowerings  # noqa: PLC0415

        return mock.patch.dict(lowerings, {op: functools.partial(around, lowerings[op])})

    return plant


def lowered(op: Any, *args: Any) -> Any:
    from torch._inductor.lowering import lowerings  # noqa: PLC0415

    return lowerings[op](*args)


def in_pass(op: Any, rewrite: Callable[[Any], None], backward: bool = False) -> Plant:
    """A post-grad pass gives `rewrite` each call of `op` in the forward or the backward graph."""

    def around(sound: Callable[..., None], module: Any, *args: Any, **kwargs: Any) -> None:
        sound(module, *args, **kwargs)
        inputs = module.graph.find_nodes(op="placeholder")
        if any(node.name.startswith("tangents") for node in inputs) == backward:
            for node in module.graph.find_nodes(op="call_function", target=op):
                rewrite(node)
            module.recompile()

    return replacing("compile_fx.post_grad_passes", around)


def in_decomposition(op: Any, decomposition: Callable[..., Any]) -> Plant:
    def plant() -> Planted:
        from torch._inductor.decomposition import select_decomp_table  # noqa: PLC0415

        return mock.patch.dict(select_decomp_table(), {op: decomposition})

    return plant


# The functions that are compiled.


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def bias_relu(x: Tensor, bias: Tensor) -> Tensor:
    return F.relu(x + bias)


def residual_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x + residual, weight.shape, weight, bias)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    small = x * 0.125
    return small * torch.rsqrt(small.square().mean(-1, keepdim=True) + 1e-6) * weight


def softmax(x: Tensor) -> Tensor:
    return (x * 0.125).softmax(-1)


def causal_softmax(x: Tensor) -> Tensor:
    allowed = torch.ones(x.shape, dtype=torch.bool).tril(1)
    return x.masked_fill(~allowed, -torch.inf).softmax(-1)


def energy(x: Tensor) -> Tensor:
    return (x * x).sum(-1)


def best_log_probability(x: Tensor) -> Tensor:
    return F.logsigmoid(x).amax(-1)


def quantise(x: Tensor) -> Tensor:
    return (x * 16).round() / 16


def clipped_log(x: Tensor) -> Tensor:
    return (x + 3).log().clamp(min=-1)


def gated(x: Tensor, gate: Tensor) -> Tensor:
    return F.silu(gate) * x


def leaky(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.02)


def two_branches(x: Tensor, weight: Tensor) -> Tensor:
    left, right = x @ weight, weight @ x
    return left.tanh() * right


def mlp(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (F.gelu(x @ first * 0.25) @ second * 0.125).tanh()


def scaled_addmm(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return torch.addmm(bias, x, weight, alpha=0.5)


def project(x: Tensor, weight: Tensor) -> Tensor:
    return (x @ weight * 0.125).tanh()


def look_up(table: Tensor) -> Tensor:
    return F.embedding(torch.arange(50) * 7 % table.shape[0], table).tanh()


def differences(x: Tensor) -> Tensor:
    return x[:, 2:-1] - x[:, :-3]


def pool(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def phase(x: Tensor) -> Tensor:
    return torch.remainder(x, 2.0)


# What the faults do.


def each_lane(vector: str, expression: str) -> str:
    """C++ that replaces each float `v` of a vector with `expression`."""
    return f"({vector}).map([](float v) -> float {{ return {expression}; }})"


def truncated(bits: int) -> str:
    return f"c10::bit_cast<float>(c10::bit_cast<uint32_t>(v) >> {bits} << {bits})"


def accumulating_in(cpp_type: str, backward: bool = False) -> Plant:
    rounded = each_lane(r"\1 + \2", f"{cpp_type}(v)")
    return in_kernels(r"(tmp_acc\d+_vec) = \1 \+ (tmp\d+);", rf"\1 = {rounded};", backward)


def max_starts_at_zero(sound: Callable[..., Any], kind: str, dtype: torch.dtype) -> Any:
    return 0 if kind == "max" else sound(kind, dtype)


def unbiased(sound: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return sound(*args, **kwargs | {"correction": 1})


def overwriting(
    sound: Callable[..., Any], x: Any, indices: Any, values: Any, _: bool, *args: Any, **kwargs: Any
) -> Any:
    return sound(x, indices, values, False, *args, **kwargs)


def one_early(
    sound: Callable[..., Any], x: Any, dim: int, start: int, end: int, *args: Any, **kwargs: Any
) -> Any:
    shift = 1 if start > 0 else 0
    return sound(x, dim, start - shift, end - shift, *args, **kwargs)


def drop_scale(node: Any) -> None:
    if node.args[1] == 0.25:
        node.replace_all_uses_with(node.args[0])
        node.graph.erase_node(node)


def round_scale(node: Any) -> None:
    if isinstance(node.args[1], float):
        node.update_arg(1, float(torch.tensor(node.args[1]).half()))


def swap_operands(node: Any) -> None:
    node.args = node.args[::-1]


def drop_alpha(node: Any) -> None:
    node.kwargs = {}


def tanh_gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def softmax_backward_by_mean(gradient: Tensor, output: Tensor, dim: int, _: Any) -> Tensor:
    product = gradient * output
    return product - output * product.mean(dim, keepdim=True)


def default_slope(gradient: Tensor, x: Tensor, *_: Any) -> Tensor:
    return torch.where(x > 0, gradient, gradient * 0.01)


BF16 = torch.bfloat16
NORM = (ROWS, ROWS, ROW, ROW)
MASKED_SUM = r"sum_masked_reduce\((\w+), (\w+), static_cast<int64_t>\(\w+\)\)"

FAULTS = {
    # These lie in the generated code.
    "tail_not_computed": Fault(
        in_kernels(r"if\(C10_UNLIKELY\(", "if(false && C10_UNLIKELY("), bias_gelu, (ROWS, ROW)
    ),
    "tail_left_out_of_sum": Fault(
        in_kernels(MASKED_SUM, r"\1", backward=True), softmax, (ROWS,), BF16, backward=True
    ),
    "padding_lanes_summed": Fault(
        in_kernels(MASKED_SUM, r"\1 + \2"), softmax, (ROWS,), trains=True
    ),
    "bfloat16_accumulator": Fault(
        accumulating_in("c10::BFloat16", backward=True),
        bias_relu,
        ((1024, 64), (64,)),
        BF16,
        backward=True,
    ),
    "float16_accumulator": Fault(accumulating_in("c10::Half"), energy, ((48, 1024),)),
    "wrong_row_stride": Fault(
        in_kernels(r"(in_ptr0 \+ static_cast<int64_t>\(x1 \+ )70L", r"\g<1>64L"),
        bias_gelu,
        (ROWS, ROW),
        BF16,
    ),
    "truncating_cast": Fault(
        in_kernels(
            r"(convert<at::BFloat16[^>]*>)\((tmp\d+)\)",
            r"\1(" + each_lane(r"\2", truncated(16)) + ")",
        ),
        gated,
        ((256, 128), (256, 128)),
        BF16,
    ),
    "max_starts_at_zero": Fault(
        replacing("codegen.cpp.reduction_init", max_starts_at_zero), best_log_probability, (ROWS,)
    ),
    "erf_of_14_bits": Fault(
        in_kernels(r"(tmp\d+\.erf\(\))", each_lane(r"\1", truncated(10))),
        mlp,
        (SQUARE, SQUARE, SQUARE),
        trains=True,
        kernel="gelu",
    ),
    "ties_rounded_away": Fault(
        in_kernels(r"(tmp\d+)\.round\(\)", each_lane(r"\1", "std::round(v)")),
        quantise,
        (ROWS,),
        BF16,
    ),
    "maximum_drops_nan": Fault(
        in_kernels(r"at::vec::maximum\((\w+), (\w+)\)", r"decltype(\1)::blendv(\2, \1, \1 > \2)"),
        clipped_log,
        (ROWS,),
    ),
    "exp2_for_exp": Fault(
        in_kernels(r"\.exp\(\)", ".exp2()", backward=True),
        bias_gelu,
        (ROWS, ROW),
        BF16,
        backward=True,
    ),
    "buffer_reused_too_early": Fault(
        in_wrapper(r"buf1 = empty_strided_cpu\(.*", "buf1 = buf0"), two_branches, (SQUARE, SQUARE)
    ),
    "input_overwritten": Fault(
        in_wrapper(r"buf0 = empty_strided_cpu\(.*", "buf0 = arg0_1"),
        gated,
        (ROWS, ROWS),
        kernel=None,
    ),
    # These lie in lowerings.
    "epsilon_added_twice": Fault(
        in_lowering(aten.rsqrt.default, lambda sound, x: sound(lowered(aten.add.Tensor, x, 1e-6))),
        rms_norm,
        (ROWS, ROW),
    ),
    "unbiased_variance": Fault(
        in_lowering(aten.var_mean.correction, unbiased),
        residual_norm,
        ((16, 2048), (16, 2048), (2048,), (2048,)),
        trains=True,
    ),
    "unbiased_variance_in_bf16": Fault(
        in_lowering(aten.var_mean.correction, unbiased), residual_norm, NORM, BF16
    ),
    "scatter_overwrites": Fault(
        replacing("lowering.index_put_impl_", overwriting), look_up, (ROWS,), backward=True
    ),
    "slice_off_by_one": Fault(in_lowering(aten.slice.Tensor, one_early), differences, (ROWS,)),
    "mask_off_by_one": Fault(
        in_lowering(aten.le.Scalar, lambda _, x, limit: lowered(aten.lt.Scalar, x, limit)),
        causal_softmax,
        (ROWS,),
        BF16,
    ),
    "padding_counted": Fault(
        in_lowering(aten.avg_pool2d.default, lambda sound, *args: sound(*args[:5], True)),
        pool,
        ((2, 3, 12, 12),),
    ),
    "fmod_for_remainder": Fault(
        in_lowering(aten.remainder.Scalar, lambda _, x, y: lowered(aten.fmod.Scalar, x, y)),
        phase,
        (ROWS,),
    ),
    # These lie in post-grad passes.
    "scale_dropped": Fault(
        in_pass(aten.mul.Tensor, drop_scale), mlp, (SQUARE, SQUARE, SQUARE), BF16, kernel="gelu"
    ),
    "constants_in_float16": Fault(
        in_pass(aten.mul.Tensor, round_scale, backward=True), bias_gelu, (ROWS, ROW), backward=True
    ),
    "operands_swapped": Fault(
        in_pass(aten.sub.Tensor, swap_operands, backward=True),
        project,
        (SQUARE, SQUARE),
        backward=True,
        kernel="tanh",
    ),
    "alpha_dropped": Fault(
        in_pass(aten.addmm.default, drop_alpha), scaled_addmm, ((32,), SQUARE, SQUARE), kernel=None
    ),
    "factors_swapped": Fault(
        in_pass(aten.mm.default, swap_operands, backward=True),
        project,
        (SQUARE, SQUARE),
        BF16,
        backward=True,
        kernel=None,
    ),
    # These lie in decompositions.
    "approximate_gelu": Fault(
        in_decomposition(aten.gelu.default, tanh_gelu),
        bias_gelu,
        (ROWS, ROW),
        stage="aot_autograd",
        kernel=None,
    ),
    "softmax_backward_by_mean": Fault(
        in_decomposition(aten._softmax_backward_data.default, softmax_backward_by_mean),
        softmax,
        (ROWS,),
        backward=True,
        stage="aot_autograd",
        kernel=None,
    ),
    "default_slope": Fault(
        in_decomposition(aten.leaky_relu_backward.default, default_slope),
        leaky,
        (ROWS,),
        BF16,
        backward=True,
        stage="aot_autograd",
        kernel=None,
    ),
}
