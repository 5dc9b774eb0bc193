"""Healthy calls on saturated values, such as a trained model has, where results cancel.

Each case runs forward and backward. Gradients have a long tail, as real ones do, so that the size
of the whole tensor says little about the size of one element.
"""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F

Function = Callable[[torch.Tensor], torch.Tensor]
ROWS, COLUMNS = 24, 200


def _backward(function: Function, x: torch.Tensor) -> None:
    y = function(x.requires_grad_())
    torch.autograd.backward(y, (torch.randn(y.shape) * (2 * torch.randn(y.shape)).exp()).to(y))


def _activation(function: Function, dtype: torch.dtype) -> None:
    """On a range that spans both flat sides, and on each side alone."""
    for low, high in ((-30, 30), (-7, -3), (3, 12), (-1e-3, 1e-3)):
        _backward(function, torch.empty(ROWS, COLUMNS).uniform_(low, high).to(dtype))


def _classifier(function: Callable[..., torch.Tensor], dtype: torch.dtype) -> None:
    """The model is sure of most rows, and right."""
    for margin in (9, 14, 22):
        logits, labels = torch.randn(ROWS, COLUMNS), torch.randint(COLUMNS, (ROWS,))
        logits[torch.arange(ROWS), labels] = torch.linspace(margin - 3, margin + 3, ROWS)
        _backward(lambda z, labels=labels: function(z, labels), logits.to(dtype))  # type: ignore[misc]


def _language_model(function: Callable[..., torch.Tensor], dtype: torch.dtype) -> None:
    """Likewise over a vocabulary, where most terms of a sum are below its last place."""
    rows, vocabulary = 8, 49152
    logits, labels = torch.randn(rows, vocabulary), torch.randint(vocabulary, (rows,))
    logits[torch.arange(rows), labels] = torch.linspace(12, 22.5, rows)
    _backward(lambda z: function(z, labels), logits.to(dtype))


def _binary(function: Callable[..., torch.Tensor], dtype: torch.dtype) -> None:
    """Likewise, with labels of 0 and 1."""
    for margin in (6, 12, 20):
        labels = torch.randint(2, (ROWS, COLUMNS)).to(dtype)
        logits = (2 * labels - 1) * (margin + torch.randn(ROWS, COLUMNS))
        for reduction in ("none", "mean"):
            _backward(
                functools.partial(function, target=labels, reduction=reduction),
                logits.to(dtype, copy=True),
            )


def _normalisation(function: Callable[..., torch.Tensor], dtype: torch.dtype) -> None:
    """One feature dwarfs the others. The gradients are those to which the result is blind."""
    for outlier in (1, 3000):
        x = torch.randn(ROWS, COLUMNS)
        x[0, 1:] *= outlier
        x[:, 0] *= outlier
        x = x.to(dtype).requires_grad_()
        y = function(x, torch.ones(COLUMNS, dtype=dtype, requires_grad=True))
        for grad in (torch.ones_like(y), y.detach(), torch.randn_like(y)):
            torch.autograd.backward(y, grad, retain_graph=True)


def _attention(z: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    heads = z.view(1, 1, ROWS, COLUMNS)
    return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)


def _ctc(z: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    spoken = labels.unique_consecutive()
    spoken = spoken[spoken != 0][None]
    lengths = torch.tensor([ROWS]), torch.tensor([spoken.numel()])
    return F.ctc_loss(z.float().log_softmax(1)[:, None], spoken, *lengths)


ACTIVATIONS: dict[str, Function] = {
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_by_hand": lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)),
    "softplus_beta": lambda x: F.softplus(x, 3, 15),
    "log_ndtr": lambda x: torch.special.log_ndtr(x.float()),
    "logit": lambda x: torch.logit(x.sigmoid().clamp(0.01, 0.99)),
    "logit_clamped": lambda x: torch.logit(x.float().sigmoid(), 1e-4),
    "logaddexp": lambda x: torch.logaddexp(x, x * 0),
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "glu": lambda x: F.glu(x.float()),  # In 16 bits its gradient is a known inaccuracy.
    "lstm": lambda x: torch.nn.LSTM(COLUMNS, 8)(x.float().view(3, -1, COLUMNS))[0],
    "logsigmoid": F.logsigmoid,
    **{name: getattr(torch, name) for name in ("sigmoid", "tanh", "erf", "erfc", "expm1", "sinc")},
    **{
        name: getattr(F, name)
        for name in (
            *("gelu", "silu", "mish", "softplus", "elu", "selu", "celu", "softsign", "tanhshrink"),
            *("hardswish", "hardsigmoid", "hardtanh", "softshrink", "hardshrink", "leaky_relu"),
        )
    },
}
CLASSIFIERS: dict[str, Callable[..., torch.Tensor]] = {
    "cross_entropy": F.cross_entropy,
    "cross_entropy_smoothed": lambda z, t: F.cross_entropy(z, t, label_smoothing=1e-4),
    "cross_entropy_of_columns": lambda z, t: F.cross_entropy(z.t()[None], t[None]),
    "distillation": lambda z, _: F.kl_div(z.log_softmax(1), z.detach().softmax(1), reduction="sum"),
    "softmax": lambda z, _: z.softmax(1),
    "softmax_picked": lambda z, t: z.softmax(1).gather(1, t[:, None]),
    "softmax_of_columns": lambda z, t: z.t().contiguous().softmax(0).gather(0, t[None]),
    "safe_softmax": lambda z, t: torch.ops.aten._safe_softmax(z, 1).gather(1, t[:, None]),
    "masked_softmax": lambda z, t: torch._masked_softmax(z.float(), z < -2, 1, 2).gather(
        1, t[:, None]
    ),
    "logsumexp": lambda z, _: (z - z.detach().amax(1, keepdim=True)).logsumexp(1),
    "two_classes": lambda z, t: F.cross_entropy(torch.stack([z.amax(1), z[:, 0] * 0], 1), t * 0),
    "attention": _attention,
    "ctc": _ctc,
}
LANGUAGE_MODELS: dict[str, Callable[..., torch.Tensor]] = {
    "vocabulary": F.cross_entropy,
    "vocabulary_smoothed": lambda z, t: F.cross_entropy(z, t, label_smoothing=0.1),
    "vocabulary_in_columns": lambda z, t: F.cross_entropy(
        z.t()[None], t[None], label_smoothing=0.1
    ),
    "vocabulary_softmax": lambda z, _: z.softmax(1),
    "vocabulary_distilled": CLASSIFIERS["distillation"],
}
BINARY: dict[str, Callable[..., torch.Tensor]] = {
    "bce": lambda z, **k: F.binary_cross_entropy(z.sigmoid(), **k),
    "bce_with_logits": F.binary_cross_entropy_with_logits,
    "bce_weighted": lambda z, **k: F.binary_cross_entropy_with_logits(
        z, pos_weight=z.new_full((COLUMNS,), 3), **k
    ),
    "soft_margin": lambda z, target, **k: F.soft_margin_loss(z, 2 * target - 1, **k),
    "multilabel_soft_margin": F.multilabel_soft_margin_loss,
}
NORMALISATIONS: dict[str, Callable[..., torch.Tensor]] = {
    "layer_norm": lambda x, _: F.layer_norm(x, (COLUMNS,)),
    "layer_norm_of_pairs": lambda x, _: F.layer_norm(x.view(-1, 2), (2,)),
    "rms_norm": lambda x, w: F.rms_norm(x, (COLUMNS,), w),
    "batch_norm": lambda x, w: F.batch_norm(x, None, None, w, training=True),
    "group_norm": lambda x, w: F.group_norm(x, 4, w),
    "weight_norm": lambda x, w: torch._weight_norm(x, w[:ROWS, None]),
    "normalize": lambda x, _: F.normalize(x),
    "cosine_similarity": lambda x, _: F.cosine_similarity(x, x.detach() * 2),
}

CASES: dict[str, Callable[[torch.dtype], None]] = {
    name: functools.partial(run, function)
    for run, table in (
        (_activation, ACTIVATIONS),
        (_classifier, CLASSIFIERS),
        (_language_model, LANGUAGE_MODELS),
        (_binary, BINARY),
        (_normalisation, NORMALISATIONS),
    )
    for name, function in table.items()
}
