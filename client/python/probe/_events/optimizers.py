"""Tells a subscriber of each step of an optimizer: its start, its gradients and its end."""

import functools
import os
import sys
import threading
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._compile import _disable_dynamo
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]
# Frames of these files may stand between a step's own frame and the code that publishes it.
_COMPILER_FILES = tuple(
    os.path.join(os.path.dirname(torch.__file__), name) for name in ("_dynamo", "_compile.py")
)


@dataclass(frozen=True)
class Step:
    """One call of an optimizer's `step`. A subclass that calls its base's `step` makes just one."""

    optimizer: Any
    # It is made within another step: that of a wrapper of this optimizer, or that of a scaler.
    nested: bool
    # It is `GradScaler.step`, which steps the optimizer only if the gradients are finite.
    by_scaler: bool


class StepSubscriber:
    """Its methods run on the optimizer's thread, uncompiled. What they raise reaches the job."""

    def step_begins(self, step: Step) -> None:
        pass

    def gradients_are_ready(self, step: Step) -> None:
        """Comes before the update, and after the first call of the step's closure if it has one."""

    def step_ends(self, step: Step) -> None:
        """Does not come if the step raises."""


class _Call(NamedTuple):
    """A step in progress. It has only ids, so that a step that raised keeps no tensor alive."""

    frame: tuple[int, types.CodeType]
    optimizer: int
    by_scaler: bool


def _graph_may_break() -> bool:
    """Whether the function that torch.compile is tracing was compiled without `fullgraph`."""
    tracer = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
    return not (tracer.one_graph or getattr(tracer, "error_on_graph_break", False))


# The mark of torch.compiler.assume_constant_result, which would import the compiler.
vars(_graph_may_break)["_dynamo_marked_constant"] = True


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled code stops to call the function, unless stopping would be an error."""

    @_disable_dynamo  # Unlike torch.compiler.disable, it imports nothing until the first call.
    def publish_uncompiled(*args: Any) -> Any:
        return function(*args)

    def publish(*args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() and not _graph_may_break():
            return None
        return publish_uncompiled(*args)

    return publish


def _frames_of_step() -> list[tuple[int, types.CodeType]]:
    """The frame of the step that is being published, and then its callers."""
    found: list[tuple[int, types.CodeType]] = []
    frame: types.FrameType | None = sys._getframe(2)
    while frame is not None:
        code = frame.f_code
        publishes = code.co_filename == __file__ and "publish" in code.co_name
        if found or not (publishes or code.co_filename.startswith(_COMPILER_FILES)):
            found.append((id(frame), code))
        frame = frame.f_back
    return found


class StepWatch:
    """Publishes the steps of `optimizer`, or with None those of every torch optimizer.

    A given optimizer can be of any class, since Megatron's and DeepSpeed's are not torch's: its
    `step` is wrapped, on the object. All others are found through torch's global hooks.
    """

    def __init__(self, subscriber: StepSubscriber, optimizer: Any = None) -> None:
        self._subscriber = subscriber
        self._thread = threading.local()
        self._before, self._after = _uncompiled(self._begin), _uncompiled(self._end)
        self._announce = _uncompiled(self._announce_once)
        self._undo: list[Callable[[], None]] = []
        if optimizer is None:
            self._undo.append(register_optimizer_step_pre_hook(self._before).remove)
            self._undo.append(register_optimizer_step_post_hook(self._after).remove)
        else:
            self._wrap_step(optimizer)

    def include_scalers(self) -> None:
        """Also publishes each `GradScaler.step`, as a step around the optimizer's own."""
        original, before, after = torch.amp.GradScaler.step, self._before, self._after

        @functools.wraps(original)
        def step(scaler: Any, /, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            before(optimizer, (), {}, True)
            result = original(scaler, optimizer, *args, **kwargs)
            after(optimizer)
            return result

        self._replace_step(torch.amp.GradScaler, step)

    def remove(self) -> None:
        self._subscriber = StepSubscriber()
        while self._undo:
            self._undo.pop()()

    def _wrap_step(self, optimizer: Any) -> None:
        original, before, after = optimizer.step, self._before, self._after

        # It has the signature and the marks that GradScaler and the schedulers look for.
        @functools.wraps(getattr(original, "__func__", original))
        def step(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = before(optimizer, args, kwargs) or (args, kwargs)
            result = original(*args[1:], **kwargs)
            after(optimizer)
            return result

        self._replace_step(optimizer, types.MethodType(step, optimizer))

    def _replace_step(self, owner: Any, step: Callable[..., Any]) -> None:
        earlier = vars(owner).get("step")  # A scheduler sets one on its optimizer.
        owner.step = step

        def undo() -> None:
            if vars(owner).get("step") is not step:
                return  # Something has wrapped it since. It stays inside, and tells nobody.
            if earlier is None:
                del owner.step
            else:
                owner.step = earlier

        self._undo.append(undo)

    def _calls_in(self, frames: list[tuple[int, types.CodeType]]) -> list[_Call]:
        """The thread's steps in progress. torch calls no hook for one that raises."""
        calls = [call for call in getattr(self._thread, "calls", ()) if call.frame in frames]
        self._thread.calls = calls
        return calls

    @staticmethod
    def _step(optimizer: Any, call: _Call, outer: list[_Call]) -> Step | None:
        repeated = any(other[1:] == call[1:] for other in outer)
        return None if repeated else Step(optimizer, bool(outer), call.by_scaler)

    def _begin(
        self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], by_scaler: bool = False
    ) -> _Arguments | None:
        """Returns other arguments for the step, if it needs any. The first is the optimizer."""
        own, *callers = _frames_of_step()
        calls, call = self._calls_in(callers), _Call(own, id(optimizer), by_scaler)
        step = self._step(optimizer, call, calls)
        calls.append(call)
        if step is None:
            return None
        self._subscriber.step_begins(step)
        if by_scaler:
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            self._subscriber.gradients_are_ready(step)
            return None
        waiting, announce = [step], self._announce

        def closure_then_announce() -> Any:
            loss = closure()
            announce(waiting)
            return loss

        if "closure" in kwargs:
            return args, kwargs | {"closure": closure_then_announce}
        return (args[0], closure_then_announce, *args[2:]), kwargs

    def _announce_once(self, waiting: list[Step]) -> None:
        if waiting:  # L-BFGS calls its closure many times.
            self._subscriber.gradients_are_ready(waiting.pop())

    def _end(self, optimizer: Any, *_: object) -> None:
        calls = self._calls_in(_frames_of_step())
        if not calls or calls[-1].optimizer != id(optimizer):
            return  # The watch was made during this step.
        call = calls.pop()
        if (step := self._step(optimizer, call, calls)) is not None:
            self._subscriber.step_ends(step)
