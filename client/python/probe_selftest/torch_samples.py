"""The samples of torch's own tests: of its operators, its modules and its optimizers."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

Transform = Callable[[Callable[..., Any]], Callable[..., Any]]
# It may be given a Transform, such as torch.compile, to apply to what it runs.
Sample = Callable[..., object]


@dataclass(frozen=True)
class Entry:
    name: str
    # Nothing for a dtype that the entry does not support.
    samples: Callable[[torch.dtype], Iterator[Sample]]


def _forward_and_backward(
    function: Any, args: Any, kwargs: Any, transform: Transform | None = None
) -> None:
    results = tree_leaves((transform(function) if transform else function)(*args, **kwargs))
    outputs = [x for x in results if torch.is_tensor(x) and x.requires_grad]
    torch.autograd.backward(outputs, [torch.randn_like(x) for x in outputs])


def _of_operator(op: Any, device: torch.device, dtype: torch.dtype) -> Iterator[Sample]:
    if dtype not in op.supported_dtypes(device.type):
        return
    grad = op.supports_autograd and dtype in op.supported_backward_dtypes(device.type)
    for given in op.sample_inputs(str(device), dtype, requires_grad=grad):
        yield functools.partial(_forward_and_backward, op, (given.input, *given.args), given.kwargs)


def _of_module(info: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for training in (True, False) if info.train_and_eval_differ else (True,):
        for given in info.module_inputs_func(
            info, device="cpu", dtype=dtype, requires_grad=True, training=training
        ):
            made, called = given.constructor_input, given.forward_input
            if called is None:
                continue
            module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
            yield functools.partial(_forward_and_backward, module, called.args, called.kwargs)


def _take_steps(
    optimizer: torch.optim.Optimizer,
    weights: list[torch.Tensor],
    transform: Transform | None = None,
) -> None:
    def closure() -> Any:
        optimizer.zero_grad()
        loss = torch.stack([weight.sin().sum() for weight in weights]).sum()
        torch.autograd.backward(loss)
        return loss

    step = transform(optimizer.step) if transform else optimizer.step
    for _ in range(3):
        step(closure)


def _of_optimizer(info: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for given in info.optim_inputs_func(device="cpu"):
        for form in ({}, *({name: True} for name in info.supported_impls)):
            if "fused" in form and "cpu" not in info.supports_fused_on:
                continue
            if "differentiable" in form or given.kwargs.get("capturable"):
                continue
            weights = [torch.randn(n, 33, dtype=dtype, requires_grad=True) for n in (5, 40)]
            optimizer = info.optim_cls(weights, **given.kwargs | form)
            yield functools.partial(_take_steps, optimizer, weights)


def operators(device: torch.device | str = "cpu") -> list[Entry]:
    from torch.testing._internal.common_methods_invocations import op_db  # noqa: PLC0415

    return [
        Entry(op.full_name, functools.partial(_of_operator, op, torch.device(device)))
        for op in op_db
    ]


def modules() -> list[Entry]:
    from torch.testing._internal.common_modules import module_db  # noqa: PLC0415

    return [Entry(info.name, functools.partial(_of_module, info)) for info in module_db]


def optimizers() -> list[Entry]:
    from torch.testing._internal.common_optimizers import optim_db  # noqa: PLC0415

    return [Entry(info.name, functools.partial(_of_optimizer, info)) for info in optim_db]


SOURCES = {"operators": operators, "modules": modules, "optimizers": optimizers}
