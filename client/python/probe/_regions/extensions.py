"""Counts, as a gap, each call that gives a tensor to a compiled extension."""

import ctypes
import inspect
import os
import sys
import weakref
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType
from typing import Any

import torch

from probe import _capture
from probe._regions.forward_tape import OUTSIDE, TAPES
from probe._regions.program import flatten
from probe._regions.watching import Run

# Their kernels go through the dispatcher, or are recorded in some other way.
_KNOWN = {"torch", "functorch", "torch_npu", "triton", "probe"}

_examined: set[str] = set()
_last_count = 0
# torch.utils.cpp_extension does not put what it builds into sys.modules.
BUILT: weakref.WeakSet[ModuleType] = weakref.WeakSet()


def _watch(run: Run, *args: Any, **kwargs: Any) -> None:
    if any(isinstance(arg, torch.Tensor) for arg in flatten([*args, *kwargs.values()])):
        _capture.count_unseen_kernel()
        for tape in TAPES.items:
            tape.flaw = tape.flaw or ("" if tape.muted else OUTSIDE)


def _takes_tensors(path: str) -> bool:
    """Whether the loaded library is linked to torch's Python bindings."""
    try:
        return hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD), "THPVariableClass")
    except OSError:
        return False


def _watch_module(module: ModuleType) -> None:
    for item in list(vars(module).values()):
        if inspect.isbuiltin(item):
            _capture.add_watcher(item, _watch)
        elif inspect.ismodule(item) and item.__name__.startswith(module.__name__ + "."):
            _watch_module(item)


def watch_loaded() -> None:
    """For the extensions that have been loaded since the last call."""
    global _last_count  # noqa: PLW0603
    if _last_count == (count := len(sys.modules) + len(BUILT)):
        return
    _last_count = count
    modules = {**{module.__name__: module for module in BUILT}, **sys.modules}
    for name in modules.keys() - _examined:
        _examined.add(name)
        # Inductor loads each of its kernels as a module called "<key>.kernel".
        if name.partition(".")[0] in _KNOWN or name.endswith(".kernel"):
            continue
        module = modules[name]
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if (
            isinstance(path, str)
            and path.endswith(tuple(EXTENSION_SUFFIXES))
            and _takes_tensors(path)
        ):
            _watch_module(module)
