"""Runs code around one optimizer's step.

torch's own hooks would not do: Megatron's and DeepSpeed's optimizers have none, and they fire
twice for a subclass that calls its base, and before a closure has made the gradients.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch


class StepWatch:
    """Sets `step` on the object, and not on its class."""

    def __init__(
        self, optimizer: Any, before: Callable[[], None], after: Callable[[], None]
    ) -> None:
        self._optimizer = optimizer
        self._own = vars(optimizer).get("step")  # As a scheduler sets.
        self._actions: tuple[Callable[[], None], ...] = (before, after)
        original = optimizer.step
        act = torch.compiler.disable(self._act)

        # With the signature and the marks that GradScaler and the schedulers look for.
        @functools.wraps(getattr(original, "__func__", original))
        def step(_: Any, /, *args: Any, **kwargs: Any) -> Any:
            closure = kwargs.get("closure", args[0] if args else None)
            if not callable(closure):
                act(0)
            else:
                first = [True]

                def then_measure() -> Any:
                    loss = closure()
                    if first and first.pop():
                        act(0)
                    return loss

                if "closure" in kwargs:
                    kwargs["closure"] = then_measure
                else:
                    args = (then_measure, *args[1:])
            result = original(*args, **kwargs)
            act(1)
            return result

        optimizer.step = self._step = types.MethodType(step, optimizer)

    def remove(self) -> None:
        """If something has wrapped the step since, this one stays inside it and does nothing."""
        self._actions = ()
        if vars(self._optimizer).get("step") is not self._step:
            return
        if self._own is None:
            del self._optimizer.step
        else:
            self._optimizer.step = self._own

    def _act(self, which: int) -> None:
        if self._actions:
            self._actions[which]()
