"""What the watchers of one thread share. See client/capture/watchers.h for what a watcher is."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from probe._capture import Region

if TYPE_CHECKING:
    from probe._regions.checkpoints import Recomputing
    from probe._regions.compiled_call import CompiledCall
    from probe._regions.forward_tape import ForwardTape

T = TypeVar("T")

# The attribute of an autograd node that holds what its backward needs of its forward.
FORWARD = "_probe_forward"


class Run(Protocol):
    """Makes the call that is watched, and returns its result."""

    def __call__(self, observed: bool = True) -> Any: ...


class _Open(threading.local):
    """What is being recorded on this thread. Each list has the innermost last."""

    def __init__(self) -> None:
        self.compiled_calls: list[CompiledCall] = []
        self.tapes: list[ForwardTape] = []
        self.reruns: list[Region] = []
        self.checkpoints: list[Recomputing] = []


OPEN = _Open()


@contextlib.contextmanager
def pushed(stack: list[T], item: T) -> Iterator[T]:
    stack.append(item)
    try:
        yield item
    finally:
        stack.pop()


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
