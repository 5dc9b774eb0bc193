"""Knows the job's DistributedDataParallel wrappers, which it may never call or show to probe."""

import functools
import weakref
from typing import Any

import torch

from probe._imports import when_imported

# In the order in which they were made, which is the same on every rank.
wrappers: "weakref.WeakKeyDictionary[Any, None]" = weakref.WeakKeyDictionary()
# Each averages the ranks' weights now and then, as local SGD does.
averagers: "weakref.WeakKeyDictionary[Any, None]" = weakref.WeakKeyDictionary()


def _collect(kind: type[Any], instances: "weakref.WeakKeyDictionary[Any, None]") -> None:
    original = kind.__init__

    @functools.wraps(original)
    def made(self: Any, /, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        instances[self] = None

    kind.__init__ = made


@functools.cache
def install() -> None:
    _collect(torch.nn.parallel.DistributedDataParallel, wrappers)
    when_imported(
        "torch.distributed.algorithms.model_averaging.averagers",
        lambda module: _collect(module.ModelAverager, averagers),
    )
