"""PrecisionDebugger: the training script's handle on capture, as msprobe has it."""

from __future__ import annotations

import contextlib
import math
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import torch

from probe import _capture, _custom_apis, _dataloader, _dispatch, _saving
from probe._failures import Failure
from probe._grad_probe import GradProbe
from probe._session import Session, warn

Models = torch.nn.Module | Sequence[torch.nn.Module] | None


def _named_roots(model: Models) -> dict[str, torch.nn.Module]:
    """Each model, by the prefix of its modules' names."""
    if model is None:
        return {}
    if isinstance(model, torch.nn.Module):
        return {"": model}
    if isinstance(model, list | tuple) and all(isinstance(m, torch.nn.Module) for m in model):
        return {f"{position}.": module for position, module in enumerate(model)}
    raise TypeError(f"model must be a module, or a list of modules, not {type(model).__name__}")


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and 0 <= value < 2**62


def _checked_range(token_range: Sequence[int], has_model: bool) -> tuple[int, int]:
    match token_range:
        case [first, last] if _is_count(first) and _is_count(last) and first <= last:
            if not has_model:
                raise ValueError("token_range counts the calls of a model, so start() needs one")
            return first, last
    raise ValueError(f"token_range must be two integers with 0 <= a <= b, not {token_range!r}")


class PrecisionDebugger:
    """Captures what runs between `start` and `stop`, for probe-server or for a dump folder.

    There is one for each process: constructing it again returns the first and ignores the
    arguments. Every method may be called on the class, from any file. Only the constructor, bad
    arguments, a call within PtdbgDispatch and `on_fail` raise; trouble with the server or the disk
    is reported on standard error, and training goes on.
    """

    _instance: ClassVar[PrecisionDebugger | None] = None

    _session: Session
    _grad_probe: ClassVar[GradProbe | None] = None

    def __new__(
        cls,
        config_path: str | os.PathLike[str] | None = None,
        task: str | None = None,
        dump_path: str | os.PathLike[str] | None = None,
        level: str | None = None,
        model: Models = None,
        step: Sequence[int | str] | None = None,
        *,
        run: str | None = None,
        first_steps: int | None = None,
        budget: float | None = None,
        on_fail: str | Callable[[list[Failure]], object] | None = None,
    ) -> PrecisionDebugger:
        """The arguments override the file's keys of the same names. Raises ConfigError."""
        if PrecisionDebugger._instance is not None:
            return PrecisionDebugger._instance
        _refuse_within_check()
        self = super().__new__(cls)
        roots = _named_roots(model)
        self._session = Session.from_config(
            None if config_path is None else os.fsencode(config_path),
            {"task": task, "dump_path": dump_path, "level": level, "step": step}
            | {"run": run, "first_steps": first_steps, "budget": budget, "on_fail": on_fail},
        )
        self._session.roots = roots
        if (settings := self._session.settings)["tool"] == "grad_probe":
            PrecisionDebugger._grad_probe = GradProbe(
                settings["tool_section"], settings["dump_path"], settings["first_step"]
            )
        if self._session.settings["follows_dataloader"]:
            _dataloader.follow(self._session)
        PrecisionDebugger._instance = self
        return self

    @classmethod
    def start(cls, model: Models = None, token_range: Sequence[int] | None = None) -> None:
        """Turns capture on, if the config selects this rank and step.

        `model` gives calls their module names. Without one, here or earlier, each module that is
        called from outside any other is taken as a model. With `token_range=[a, b]` capture is on
        only from the model's call a until the one after call b, counted from 0.
        """
        session = _session()
        if model is not None:
            session.roots = _named_roots(model)
        tokens = None if token_range is None else _checked_range(token_range, bool(session.roots))
        if not _dataloader.is_in_charge(session):
            session.start(tokens)

    @classmethod
    def stop(cls) -> None:
        """Turns capture off. It waits for a folder's files, and does not wait for a server."""
        if not _dataloader.is_in_charge(session := _session()):
            session.stop()

    @classmethod
    def forward_backward_dump_end(cls) -> None:
        """An older name of `stop`."""
        cls.stop()

    @classmethod
    def step(cls) -> None:
        """Moves to the next step. Capture stays as it is, unless that step is not selected."""
        if not _dataloader.is_in_charge(session := _session()):
            session.next_step()

    @classmethod
    def set_init_step(cls, step: int) -> None:
        """Gives the present step this number, as after resuming from a checkpoint."""
        if not _is_count(step):
            raise ValueError(f"the step must be an integer, 0 or more, not {step!r}")
        _session().move_to(step)
        if cls._grad_probe is not None:
            cls._grad_probe.move_to(step)

    @classmethod
    @contextlib.contextmanager
    def capture(
        cls, model: Models = None, token_range: Sequence[int] | None = None
    ) -> Iterator[None]:
        """One step: `start`, the body, and then `stop` and `step`, even if the body raises."""
        cls.start(model, token_range)
        try:
            yield
        except Exception as error:
            cls.alert(f"the step raised {type(error).__name__}")
            raise
        finally:
            cls.stop()
            cls.step()

    @classmethod
    def save(cls, variable: object, name: str, save_backward: bool = True) -> None:
        """At level debug, records a value as `name`, and its gradient as `<name>_grad`.

        It takes tensors, numbers and strings, and lists, tuples and dicts of them.
        """
        _saving.save(_session(), variable, name, save_backward)

    @classmethod
    def alert(cls, reason: str = "the job raised an alert") -> None:
        """Sends the flight recorder's calls. Under a budget, favours the calls that follow."""
        _session().raise_alarm(str(reason))

    @classmethod
    def flush(cls) -> bool:
        """Waits until all that was captured is stored, and says whether it is.

        Gives up once the server has been silent for `exit_wait_seconds`. Exit does this by itself.
        """
        session = _session()
        return session.usable() and session.drain()

    @classmethod
    def findings(cls, wait: bool = False) -> list[Failure]:
        """The kinds of failure that the server has found so far, on any rank of this job.

        With `wait`, it first waits until all that this rank has captured is judged. An empty list
        is no proof that everything was checked; `probe.Client.summary` gives that.
        """
        session = _session()
        if wait and session.usable() and session.drain():
            session.connection.await_verdicts(math.inf)
        return session.connection.failures()

    @classmethod
    def register_custom_api(
        cls,
        module: object,
        api: str | None = None,
        api_prefix: str | None = None,
        *,
        api_name: str | None = None,
    ) -> None:
        """Records each call of `module.api` whole, as `<api_prefix>.<api>`.

        This makes a kernel that bypasses the dispatcher, such as a Triton one, visible. The server
        judges it if it has a reference of that name. The prefix defaults to the module's name.
        `api_name` is what msprobe's manual calls `api`. It needs no debugger, so it also serves
        `check_operators`.
        """
        _custom_apis.register(module, api or api_name, api_prefix)

    @classmethod
    def restore_custom_api(
        cls, module: object, api: str | None = None, *, api_name: str | None = None
    ) -> None:
        """Undoes `register_custom_api`. Nothing happens if it was never registered."""
        _custom_apis.restore(module, api or api_name)

    @classmethod
    def monitor(cls, model: Models) -> None:
        """Under task grad_probe, records the model's gradients whenever its optimizer steps.

        It needs no `start`, `stop` or `step`. Under any other task it does nothing.
        """
        session = _session()
        if cls._grad_probe is not None:
            if not (roots := _named_roots(model) or session.roots):
                raise TypeError("monitor() needs the model whose gradients are to be recorded")
            cls._grad_probe.watch(roots)


def _refuse_within_check() -> None:
    if _dispatch.in_progress():
        raise RuntimeError(
            "PrecisionDebugger cannot be used within PtdbgDispatch or check_operators, since there "
            "is one capture; use it before or after"
        )


def _session() -> Session:
    _refuse_within_check()
    if PrecisionDebugger._instance is None:
        raise RuntimeError("construct PrecisionDebugger(config_path) first")
    return PrecisionDebugger._instance._session


_dump_names: weakref.WeakKeyDictionary[torch.nn.Module, str] = weakref.WeakKeyDictionary()


def module_dump(
    module: torch.nn.Module, dump_name: str | None = None, *, module_name: str | None = None
) -> None:
    """Until `module_dump_end`, records `module` as `Module.<dump_name>.<Class>`, and no API.

    A module keeps the first name that it is given. `module_name` is the manual's word for that.
    """
    name = dump_name or module_name
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a module, not {type(module).__name__}")
    if not isinstance(name, str):
        raise TypeError(f"dump_name must be a string, not {type(name).__name__}")
    if _session().usable():
        if _dump_names.setdefault(module, name) != name:
            warn(f"module_dump: this module keeps its first name, {_dump_names[module]!r}")
        _capture.begin_module_dump(module, _dump_names[module])


def module_dump_end() -> None:
    """Ends `module_dump`. The module's backward is still recorded."""
    _capture.end_module_dump()
