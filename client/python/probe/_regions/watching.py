"""What the watchers of one thread share. See client/capture/watchers.h for what a watcher is."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

from probe._capture import Region

T = TypeVar("T")

# The attribute of an autograd node that holds what its backward needs of its forward.
FORWARD = "_probe_forward"


class Run(Protocol):
    """Makes the call that is watched, and returns its result."""

    def __call__(self, observed: bool = True) -> Any: ...


class Open(threading.local, Generic[T]):
    """What is being recorded on this thread, the innermost last."""

    def __init__(self) -> None:
        self.items: list[T] = []

    @property
    def innermost(self) -> T | None:
        return self.items[-1] if self.items else None

    @contextlib.contextmanager
    def pushed(self, item: T) -> Iterator[T]:
        self.items.append(item)
        try:
            yield item
        finally:
            self.items.pop()


@contextlib.contextmanager
def ending(region: Region | None) -> Iterator[None]:
    """Drops the region, unless the body has finished it."""
    try:
        yield
    finally:
        if region is not None:
            region.discard()


def node_of_function(function: Any, outputs: Sequence[Any], context: object = None) -> Any:
    """The autograd node that a custom function has made, or None.

    Where it has written to a view, the node of its output is one of torch's around its `context`.
    """
    nodes = [context, *(getattr(output, "grad_fn", None) for output in outputs)]
    return next((x for x in nodes if getattr(x, "_forward_cls", None) is function), None)
