"""Records each launch of a hand-written Triton kernel as a call, named "Triton.<kernel>"."""

from __future__ import annotations

from typing import Any

import torch

from probe import _capture
from probe._capture import Region
from probe._regions.forward_tape import as_one_node
from probe._regions.watching import Run, ending

# The functions that launch a kernel, by their modules.
LAUNCHERS = {
    "triton.runtime.jit": "JITFunction.run",
    "triton.runtime.interpreter": "InterpretedFunction.run",
}


def _arguments(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """In the kernel's order, with None for what a reference cannot take, such as a dtype."""
    function = kernel.fn
    names = list(kernel.arg_names)
    defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
    given = defaults | dict(zip(names, args, strict=False)) | kwargs
    # Both a constant and a pointer of another type come wrapped.
    values = [given.get(name) for name in names]
    values = [
        x if isinstance(x, torch.Tensor) else getattr(x, "base", getattr(x, "value", x))
        for x in values
    ]
    return [x if isinstance(x, torch.Tensor | int | float | str) else None for x in values]


def watch_launch(run: Run, kernel: Any, *args: Any, **kwargs: Any) -> None:
    """For `run` of JITFunction and of InterpretedFunction."""
    if kwargs.get("warmup"):  # It only compiles.
        return
    if not Region.wanted() or _capture.in_registered_api():
        _capture.count_unseen_kernel()
        run(observed=False)  # The interpreter copies tensors with torch's operators.
        return
    _capture.note_unseen_kernel()
    name = f"Triton.{kernel.fn.__name__}"
    values = _arguments(kernel, args, kwargs)
    region = Region.begin(name, False, values)
    with ending(region), as_one_node(name, values, {}):
        before = [region.read(value) for value in values] if region else []
        run(observed=False)
        if region is None:
            return
        region.forget_readings()
        for read, value in zip(before, values, strict=True):
            region.read_again(read, value, False)
        region.finish(before, [region.read(None)])
