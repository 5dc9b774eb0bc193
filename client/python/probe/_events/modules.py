"""Tells subscribers of the calls of modules. Calls inside compiled code are left out."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle


class _Hook:
    """Calls `action` with what torch gives a hook, if the call is of `module` and not of a copy."""

    def __init__(self, module: torch.nn.Module, action: Callable[..., object]) -> None:
        self._module, self._action = module, action

    def __call__(self, module: torch.nn.Module, *given: Any) -> None:
        # Running the action would break the compiled graph at each module.
        if not torch.compiler.is_compiling() and module is self._module:
            self._action(*given)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return importlib.import_module("probe.monitor._guest").ModuleHook, ()


class ModuleWatch:
    """Publishes the calls of chosen modules, as their `forward` gets them.

    That is inside the pre-hooks with which FSDP and tensor parallelism cast and split the inputs.
    Capture's records, by contrast, are of the whole call.
    """

    def __init__(self) -> None:
        self._handles: list[RemovableHandle] = []

    def before(self, module: torch.nn.Module, action: Callable[..., object]) -> None:
        """Calls `action(args, kwargs)`."""
        hook = _Hook(module, action)
        self._handles.append(module.register_forward_pre_hook(hook, with_kwargs=True))

    def after(
        self, module: torch.nn.Module, action: Callable[..., object], even_if_raised: bool = False
    ) -> None:
        """Calls `action(args, kwargs, result)`. The result of a call that raised is None."""
        hook = _Hook(module, action)
        self._handles.append(
            module.register_forward_hook(hook, with_kwargs=True, always_call=even_if_raised)
        )

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()


class NextModuleCall:
    """Runs an action once, before the next call of any module, and then leaves no trace.

    The action runs outside the call, so capture that it turns on records that call whole. A call in
    a DataLoader's worker does not count.
    """

    def __init__(self) -> None:
        self._original: Callable[..., Any] | None = None

    def arm(self, action: Callable[[], None]) -> None:
        """The action takes the place of any that is waiting."""
        self.disarm()
        self._original = original = torch.nn.Module.__call__

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            counts = not torch.compiler.is_compiling() and self._original is not None
            if counts and torch.utils.data.get_worker_info() is None:
                self.disarm()
                action()
            return original(*args, **kwargs)

        torch.nn.Module.__call__ = call  # type: ignore[method-assign]

    def disarm(self) -> None:
        if self._original is not None:
            torch.nn.Module.__call__ = self._original  # type: ignore[method-assign]
            self._original = None
