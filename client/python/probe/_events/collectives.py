"""Tells subscribers of the job's calls of torch.distributed, and of when each has completed.

The calls are seen through capture's own hooks, so no function is replaced: a reference that a
library took earlier is seen too, and P2POp, which compares functions by identity, goes on working.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from probe import _capture

_APIS = (
    *("send", "recv", "isend", "irecv", "batch_isend_irecv", "broadcast", "all_reduce", "reduce"),
    *("scatter", "reduce_scatter", "reduce_scatter_tensor", "_reduce_scatter_base", "all_gather"),
    *("gather", "all_gather_into_tensor", "_all_gather_base", "all_to_all", "all_to_all_single"),
    *("all_gather_single", "reduce_scatter_single", "gather_single", "gather_into_tensor"),
)
# A work that the job never waits for must not keep its tensors for ever.
_MOST_WORKS = 256


@dataclass(frozen=True)
class Collective:
    """One call. A call that is made by another, as `irecv` is by `recv`, is part of that one."""

    api: str
    # The arguments that have tensors. A list of tensors, or of P2POps, counts as one argument.
    arguments: list[list[torch.Tensor]]


# It gets a call before that runs, with the caller's frame. It may return an action, which is run
# when the call has completed: as it returns, or as the job's `wait` for its last work does.
Subscriber = Callable[[Collective, FrameType], Callable[[], object] | None]


@dataclass
class _Pending:
    action: Callable[[], object]
    works: set[Any] = field(default_factory=set)


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


class CollectiveWatch:
    def __init__(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber
        self._pending: dict[Any, _Pending] = {}  # By work.
        found = {inspect.unwrap(getattr(dist, api)): api for api in _APIS if hasattr(dist, api)}
        self._apis = {
            function: api for function, api in found.items() if inspect.isfunction(function)
        }
        self._codes = {function.__code__ for function in self._apis}
        self._listener = torch.compiler.disable(self._begin)
        self._follower = torch.compiler.disable(self._returned)
        for function in self._apis:
            _capture.add_listener(function, self._listener)
        _wait_hook.add(self)

    def remove(self) -> None:
        for function in self._apis:
            _capture.remove_listener(function, self._listener)
        _wait_hook.remove(self)
        self.forget_pending()

    def forget_pending(self) -> None:
        """The calls that have not been waited for by now will not be reported as complete."""
        self._pending.clear()

    def _begin(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
    ) -> Callable[[Any], None] | None:
        if torch.compiler.is_compiling() or any(f.f_code in self._codes for f in frames(caller)):
            return None
        code = function.__code__
        named = [kwargs.get(name) for name in code.co_varnames[len(args) : code.co_argcount]]
        arguments = [tensors for value in (*args, *named) if (tensors := _tensors_in(value))]
        action = self._subscriber(Collective(self._apis[function], arguments), caller)
        # Inside a coalescing manager the call is only noted, and runs later.
        if action is None or dist.distributed_c10d._world.pg_coalesce_state:
            return None
        return functools.partial(self._follower, _Pending(action))

    def _returned(self, pending: _Pending, result: Any) -> None:
        results = result if isinstance(result, list) else [result]
        pending.works = {work for work in results if isinstance(work, dist.Work)}
        self._pending.update(dict.fromkeys(pending.works, pending))
        while len(self._pending) > _MOST_WORKS:
            del self._pending[next(iter(self._pending))]
        if not pending.works:
            pending.action()

    def _waited(self, work: Any) -> None:
        if (pending := self._pending.pop(work, None)) is not None:
            pending.works.discard(work)
            if not pending.works:
                pending.action()


def _tensors_in(value: Any) -> list[torch.Tensor]:
    items = value if isinstance(value, list | tuple) else [value]
    unpacked = [item.tensor if isinstance(item, dist.P2POp) else item for item in items]
    return [item for item in unpacked if isinstance(item, torch.Tensor)]


class _WaitHook:
    """Replaces `Work.wait` while there is any watch. It is C++, which capture cannot hook."""

    def __init__(self) -> None:
        self._watches: tuple[CollectiveWatch, ...] = ()
        self._original: Any = None

    def add(self, watch: CollectiveWatch) -> None:
        if not self._watches:
            self._original = original = vars(dist.Work)["wait"]

            def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
                done = original.__get__(work)(*args, **kwargs)
                if done is not False:
                    for each in self._watches:
                        each._waited(work)
                return done

            dist.Work.wait = wait  # type: ignore[method-assign,assignment]
        self._watches += (watch,)

    def remove(self, watch: CollectiveWatch) -> None:
        self._watches = tuple(each for each in self._watches if each is not watch)
        if not self._watches:
            dist.Work.wait = self._original  # type: ignore[method-assign]


_wait_hook = _WaitHook()
