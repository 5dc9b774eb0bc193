"""Stands in for torch_npu's fused operators. Each is written with torch's own fused operators or
autograd, and so independently of probe's formulas."""

import torch
import torch.nn.functional as F

OPERATORS = {}


def operator(schema):
    def define(function):
        OPERATORS[function.__name__] = (function.__name__ + schema, function)
        return function

    return define


def register(spoil=None):
    """Defines torch.ops.npu, for as long as the result lives. `spoil` changes each first result."""
    library = torch.library.Library("npu", "DEF")
    for name, (schema, function) in OPERATORS.items():

        def kernel(*args, function=function, **kwargs):
            results = function(*args, **kwargs)
            if spoil:
                spoil(torch.utils._pytree.tree_leaves(results)[0])
            return results

        library.define(schema)
        library.impl(name, kernel, "CPU")
    return library


def gradients(function, grad, *inputs):
    # A kernel runs with autograd's keys excluded.
    with (
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False),
        torch.enable_grad(),
    ):
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*leaves), leaves, grad)


STATE = "*, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v) -> (Tensor(a!), Tensor(b!), Tensor(c!))"


@operator(
    "(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar weight_decay, Scalar beta1,"
    " Scalar beta2, Scalar epsilon, Tensor grad, Tensor? max_grad_norm,"
    f" bool? amsgrad, bool? maximize, {STATE}"
)
def npu_apply_adam_w(
    p1, p2, lr, decay, b1, b2, eps, grad, largest, amsgrad, maximize, *, var, m, v
):
    step = torch.tensor(torch.log(torch.tensor(p1 * b1)) / torch.log(torch.tensor(b1))).round()
    torch._fused_adamw_(
        [var], [grad], [m], [v], [largest.clone()] if amsgrad else [], [step],
        lr=lr, beta1=b1, beta2=b2, weight_decay=decay, eps=eps, amsgrad=amsgrad, maximize=maximize,
    )  # fmt: skip
    return var, m, v


@operator(
    "(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar beta1, Scalar beta2,"
    f" Scalar epsilon, Tensor grad, bool? use_locking, bool? use_nesterov, {STATE}"
)
def npu_apply_adam(p1, p2, lr, b1, b2, eps, grad, _, nesterov, *, var, m, v):
    m.lerp_(grad, 1 - b1)
    v.lerp_(grad * grad, 1 - b2)
    var.addcdiv_(
        grad.lerp(m, b1) if nesterov else m, eps + v.sqrt(), value=-lr * (1 - p2) ** 0.5 / (1 - p1)
    )
    return var, m, v


@operator("(Tensor self, int[] perm, int[] shape, bool transpose_first) -> Tensor")
def npu_confusion_transpose(x, perm, shape, first):
    return (
        x.permute(perm).contiguous().view(shape) if first else x.view(shape).permute(perm)
    ).clone()


@operator("(Tensor grad, int[] perm, int[] shape, bool transpose_first) -> Tensor")
def npu_confusion_transpose_backward(grad, perm, shape, first):
    back = torch.tensor(perm).argsort().tolist()
    return npu_confusion_transpose(grad, back, shape if first else [shape[d] for d in perm], first)


@operator("(Tensor self) -> Tensor")
def npu_fast_gelu(x):
    return x * torch.exp(0.851 * (x - x.abs())) / (1 + torch.exp(-1.702 * x.abs()))


@operator("(Tensor self) -> Tensor")
def fast_gelu(x):
    return npu_fast_gelu(x)


@operator("(Tensor grad, Tensor self) -> Tensor")
def npu_fast_gelu_backward(grad, x):
    return gradients(npu_fast_gelu, grad, x)[0]


@operator(
    "(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None,"
    " float eps=1e-5) -> Tensor"
)
def npu_layer_norm_eval(*args):
    return F.layer_norm(*args)


@operator("(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor")
def npu_linear(*args):
    return F.linear(*args)


@operator("(Tensor grad, Tensor input, Tensor weight) -> (Tensor, Tensor)")
def npu_linear_backward(grad, x, weight):
    return gradients(F.linear, grad, x, weight)


@operator("(Tensor self, Tensor gamma, float epsilon=1e-6) -> (Tensor, Tensor)")
def npu_rms_norm(x, gamma, eps=1e-6):
    return F.rms_norm(x, gamma.shape, gamma, eps), (
        x.float().pow(2).mean(-1, keepdim=True) + eps
    ).rsqrt()


@operator("(Tensor dy, Tensor self, Tensor gamma, Tensor rstd) -> (Tensor, Tensor)")
def npu_rms_norm_backward(grad, x, gamma, _):
    return gradients(lambda *a: npu_rms_norm(*a)[0], grad, x, gamma)


@operator("(Tensor self, Tensor r1, Tensor r2) -> Tensor")
def npu_rotary_mul(x, r1, r2):
    half = x.shape[-1] // 2
    return r1 * x + r2 * x.roll(half, -1) * torch.tensor([-1] * half + [1] * half)


@operator("(Tensor grad, Tensor self, Tensor r1, Tensor r2) -> (Tensor, Tensor, Tensor)")
def npu_rotary_mul_backward(grad, *inputs):
    return gradients(npu_rotary_mul, grad, *inputs)


def softmax_mask(mask, triangle):
    return ~torch.ones_like(mask).tril() if triangle else mask


@operator("(Tensor x, Tensor mask, Scalar scale, bool fixed_triu_mask) -> Tensor")
def npu_scaled_masked_softmax(x, mask, scale, triangle):
    return torch.where(softmax_mask(mask, triangle), -10000, x * scale).softmax(-1)


@operator("(Tensor y_grad, Tensor y, Tensor mask, Scalar scale, bool fixed_triu_mask) -> Tensor")
def npu_scaled_masked_softmax_backward(grad, y, mask, scale, triangle):
    return (
        torch._softmax_backward_data(grad, y, -1, y.dtype) * scale * ~softmax_mask(mask, triangle)
    )


@operator("(Tensor self, int dim=-1) -> Tensor")
def npu_swiglu(x, dim=-1):
    gate, value = x.chunk(2, dim)
    return F.silu(gate) * value


@operator("(Tensor grad_output, Tensor self, int dim=-1) -> Tensor")
def npu_swiglu_backward(grad, x, dim=-1):
    return gradients(lambda x: npu_swiglu(x, dim), grad, x)[0]


@operator(
    "(Tensor input, Tensor? weight, Tensor? bias, int group, float eps) -> (Tensor, Tensor, Tensor)"
)
def npu_group_norm_silu(x, weight, bias, groups, eps):
    out, mean, rstd = torch.native_group_norm(
        x, weight, bias, *x.shape[:2], x[0, 0].numel(), groups, eps
    )
    return F.silu(out), mean, rstd


@operator("(Tensor self) -> Tensor")
def npu_mish(x):
    return F.mish(x)


@operator("(Tensor x, Tensor? finished, int k) -> (Tensor, Tensor, Tensor)")
def npu_moe_gating_top_k_softmax(x, finished, k):
    values, experts = x.float().softmax(-1).topk(k)
    experts[finished] = x.shape[1]
    rows = [[j * len(x) + i for j in range(k)] for i in range(len(x))]
    return values.to(x.dtype), experts.int(), torch.tensor(rows, dtype=torch.int32)


@operator("(Tensor self, int dim=-1, bool descending=False) -> Tensor")
def npu_sort_v2(x, dim=-1, descending=False):
    return x.sort(dim, descending).values


@operator("(Tensor grad, Tensor self, Tensor other, bool[2] mask) -> (Tensor, Tensor)")
def matmul_backward(grad, left, right, mask):
    return tuple(
        g if wanted else None
        for g, wanted in zip(gradients(torch.matmul, grad, left, right), mask, strict=True)
    )


def attend(q, k, v, heads, layout, pse=None, atten_mask=None, scale=1.0, keep_prob=1.0,
           pre_tockens=2**31 - 1, next_tockens=2**31 - 1, sparse_mode=0):  # fmt: skip
    order = {"BSH": "bsnd", "SBH": "sbnd", "BSND": "bsnd", "BNSD": "bnsd"}[layout]
    shape, width = q.shape, q.shape[-1] // heads if len(layout) == 3 else q.shape[-1]
    q, k, v = (torch.einsum(f"{order}->bnsd", x.view(*x.shape[:2], -1, width)) for x in (q, k, v))
    everything = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool)
    if atten_mask is not None and atten_mask.shape != (2048, 2048):
        seen = ~atten_mask
    elif sparse_mode in (2, 3):
        seen = everything.tril(k.shape[2] - q.shape[2] if sparse_mode == 3 else 0)
    else:
        seen = everything.tril(next_tockens).triu(-pre_tockens)
    bias = torch.where(seen, 0.0, -40000.0) + (0 if pse is None else pse * scale)
    scores = q @ k.repeat_interleave(heads // k.shape[1], 1).mT * scale + bias
    out = F.scaled_dot_product_attention(
        q, k, v, bias.to(q.dtype), 1 - keep_prob, scale=scale, enable_gqa=True
    )
    top = scores.amax(-1, keepdim=True)
    statistics = [
        x.detach().repeat(1, 1, 1, 8) for x in (top, (scores - top).exp().sum(-1, keepdim=True))
    ]
    return torch.einsum(f"bnsd->{order}", out).reshape(shape), *statistics


OPTIONS = (
    "int head_num, str input_layout, *, Tensor? pse=None, Tensor? atten_mask=None, float {}=1.,"
    " float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,"
    " int sparse_mode=0) -> (Tensor, Tensor, Tensor)"
)


@operator("(Tensor query, Tensor key, Tensor value, " + OPTIONS.format("scale"))
def npu_fusion_attention(*args, **options):
    return attend(*args, **options)


@operator("(Tensor query, Tensor key, Tensor value, Tensor dy, " + OPTIONS.format("scale_value"))
def npu_fusion_attention_grad(q, k, v, grad, heads, layout, scale_value=1.0, **options):
    return gradients(
        lambda *a: attend(*a, heads, layout, scale=scale_value, **options)[0], grad, q, k, v
    )
