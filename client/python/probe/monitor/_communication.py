"""Measures the tensors of torch.distributed's calls.

The interpreter reports the calls, so no function is replaced: a reference that a library took
earlier is seen too, and P2POp, which compares functions by identity, goes on working.
"""

import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
import torch.distributed as dist

from probe import _tool_ids
from probe.monitor._config import Config
from probe.monitor._error_shield import ErrorShield
from probe.monitor._readings import Stream
from probe.monitor._samples import Key, Sampler

_APIS = (
    *("send", "recv", "isend", "irecv", "batch_isend_irecv", "broadcast", "all_reduce", "reduce"),
    *("scatter", "reduce_scatter", "reduce_scatter_tensor", "_reduce_scatter_base", "all_gather"),
    *("gather", "all_gather_into_tensor", "_all_gather_base", "all_to_all", "all_to_all_single"),
    *("all_gather_single", "reduce_scatter_single", "gather_single", "gather_into_tensor"),
)
# A work that the job never waits for must not keep its tensors for ever.
_MOST_WORKS = 256


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _tensor_arguments(frame: FrameType) -> list[list[torch.Tensor]]:
    """A list of tensors, or of P2POps, counts as one."""
    code, found = frame.f_code, []
    for value in map(frame.f_locals.get, code.co_varnames[: code.co_argcount]):
        items = value if isinstance(value, list | tuple) else [value]
        unpacked = [item.tensor if isinstance(item, dist.P2POp) else item for item in items]
        if tensors := [item for item in unpacked if isinstance(item, torch.Tensor)]:
            found.append(tensors)
    return found


@dataclass
class _Call:
    api: str
    arguments: list[list[torch.Tensor]]
    unfinished: int = 0  # Of its works.


class Communication:
    def __init__(self, config: Config, sampler: Sampler, shield: ErrorShield) -> None:
        self._config, self._sampler, self._shield = config, sampler, shield
        self._patterns = [re.compile(pattern) for pattern in config.cc_codeline]
        functions = {api: inspect.unwrap(getattr(dist, api)) for api in _APIS if hasattr(dist, api)}
        self._apis = {f.__code__: api for api, f in functions.items() if inspect.isfunction(f)}
        self._tool: int | None = None
        self._wait: Any = None
        self._open: dict[int, _Call] = {}  # By thread.
        self._works: dict[Any, _Call] = {}
        self.stacks: dict[str, dict[str, None]] = {}  # For cc_log_only: each API's, in order.

    def attach(self) -> None:
        monitoring = sys.monitoring
        self._tool = _tool_ids.claim("probe.monitor")
        if self._tool is None:
            raise RuntimeError("communication cannot be watched: sys.monitoring has no free tool")
        events = monitoring.events
        monitoring.register_callback(self._tool, events.PY_START, self._callback(self._enter))
        monitoring.register_callback(self._tool, events.PY_RETURN, self._callback(self._leave))
        for code in self._apis:
            monitoring.set_local_events(self._tool, code, events.PY_START | events.PY_RETURN)
        self._wait = original = vars(dist.Work)["wait"]

        def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
            done = original.__get__(work)(*args, **kwargs)
            if done is not False and work in self._works:
                self._shield.run(self._waited, work)
            return done

        dist.Work.wait = wait  # type: ignore[method-assign,assignment]

    def detach(self) -> None:
        if self._tool is None:
            return
        monitoring = sys.monitoring
        for code in self._apis:
            monitoring.set_local_events(self._tool, code, 0)
        for event in (monitoring.events.PY_START, monitoring.events.PY_RETURN):
            monitoring.register_callback(self._tool, event, None)
        monitoring.free_tool_id(self._tool)
        dist.Work.wait = self._wait  # type: ignore[method-assign]
        self._tool = None

    def end_step(self) -> None:
        """A call that has not been waited for by now is left out."""
        self._open.clear()
        self._works.clear()

    def _callback(self, action: Callable[..., None]) -> Callable[..., None]:
        def callback(_code: CodeType, _offset: int, *result: Any) -> None:
            if not torch.compiler.is_compiling():
                self._shield.run(action, sys._getframe(1), *result)

        return callback

    def _is_the_jobs(self, frame: FrameType) -> bool:
        """And not a part of another call, or the monitor's own."""
        return not any(
            caller.f_code in self._apis or caller.f_code is ErrorShield.run.__code__
            for caller in frames(frame.f_back)
        )

    def _enter(self, frame: FrameType) -> None:
        if not self._is_the_jobs(frame):
            return
        self._open.pop(threading.get_ident(), None)  # It has raised.
        api = self._apis[frame.f_code]
        if self._patterns or self._config.cc_log_only:
            places = [f"{f.f_code.co_filename}[{f.f_lineno}]" for f in frames(frame.f_back)]
            if self._config.cc_log_only:
                self.stacks.setdefault(api, {})["\n".join(reversed(places))] = None
                return
            if not any(pattern.search("\n".join(places)) for pattern in self._patterns):
                return
        call = _Call(api, _tensor_arguments(frame))
        if self._config.cc_pre_hook:
            self._measure(call, "pre")
        # Inside a coalescing manager the call is only noted, and runs later.
        if not dist.distributed_c10d._world.pg_coalesce_state:
            self._open[threading.get_ident()] = call

    def _leave(self, frame: FrameType, result: Any) -> None:
        if threading.get_ident() not in self._open or not self._is_the_jobs(frame):
            return
        call = self._open.pop(threading.get_ident())
        results = result if isinstance(result, list) else [result]
        works = [work for work in results if isinstance(work, dist.Work)]
        call.unfinished = len(works)
        self._works.update(dict.fromkeys(works, call))
        while len(self._works) > _MOST_WORKS:
            del self._works[next(iter(self._works))]
        if not works:
            self._measure(call, "post")

    def _waited(self, work: Any) -> None:
        call = self._works.pop(work)
        call.unfinished -= 1
        if call.unfinished == 0:
            self._measure(call, "post")

    def _measure(self, call: _Call, when: str) -> None:
        for i, tensors in enumerate(call.arguments):
            self._sampler.add(Key(Stream.COMMUNICATION, call.api, f"{when}_{i}"), tensors)
