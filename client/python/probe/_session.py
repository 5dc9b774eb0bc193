"""The life of this process's capture: its steps, its connection and its end."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch

from probe import (
    _capture,
    _custom_apis,
    _ending,
    _free_benchmark,
    _hooks,
    _identity,
    _local_means,
    _references,
    _replicas,
    _sharding,  # noqa: F401 - Capture calls it, at times when nothing may be imported.
    _under_check,
)
from probe._connection import Connection
from probe._failures import Failure, FailureSchedule, raise_error


class ConfigError(ValueError):
    """The config file, a certificate or an argument is unusable. The message names the cause."""


def warn(text: str) -> None:
    print(f"probe: warning: {text}", file=sys.stderr)


def _speaks_for_no_rank() -> bool:
    """If the config chooses none of the job's ranks, rank 0 connects to say so."""
    return (
        _identity.rank() == 0
        and _identity.knows_world_size()
        and _capture.lowest_rank() >= _identity.world_size()
    )


class Session:
    """There is one at a time: a debugger's takes the place of one that a monitor made.

    The arguments of its methods have been checked, and only `from_config` raises: ConfigError.
    """

    current: ClassVar[Session | None] = None

    @staticmethod
    def from_config(path: bytes | None, overrides: dict[str, Any]) -> Session:
        # Under `probe exec --fix`, neither the script's config nor its stop() has a say.
        imposed = os.environ.get("PROBE_EXEC_FIX")
        if imposed is not None:
            path, overrides = None, json.loads(imposed)
        elif (checks := _under_check.config_path()) is not None:
            path, overrides = checks, {"on_fail": overrides.get("on_fail")}
            _under_check.announce(checks)
        action = overrides.get("on_fail")
        if callable(action):
            overrides = overrides | {"on_fail": "raise"}  # It needs what that needs.
        text = json.dumps(overrides, default=lambda v: list(v) if type(v) is range else str(v))
        try:
            session = Session(Connection(_capture.Link.for_capture(path, text)))
        except ValueError as error:
            raise ConfigError(str(error)) from None
        session._imposed = imposed is not None
        if session.settings["raises_on_fail"]:
            session._on_fail = action if callable(action) else raise_error
        return session

    def __init__(self, connection: Connection, is_monitors: bool = False) -> None:
        """The connection's config says what is captured."""
        earlier = Session.current
        if earlier is not None:
            earlier.stop()
        connection.link.become_session()
        self.settings = _capture.settings()
        self._benchmark = _free_benchmark.create(self.settings)
        _hooks.prepare()
        if earlier is not None:
            earlier._closed = True
        Session.current = self
        self.connection = connection
        connection.verdict_wait_seconds = self.settings["verdict_wait_seconds"]
        self.is_monitors = is_monitors
        self._on_fail: Callable[[list[Failure]], object] | None = None
        self._schedule = FailureSchedule()
        # These two follow the job's calls alone, and so are the same on ranks that capture nothing.
        self._steps_run = 0
        self._step_is_started = self._stays_started = False
        self._ends_check = _under_check.config_path() is not None
        self._imposed = False
        self.roots: dict[str, torch.nn.Module] = {}  # By the prefix of their modules' names.
        self.step = self.settings["first_step"]
        # Under `probe exec` a start is no sign that the job will run the step.
        self.steps_by_optimizer = False
        self.at_end_of_step: list[Callable[[], object]] = []
        self._token_model: torch.nn.Module | None = None
        self._connected_pid: int | None = None
        self._closing_pid: int | None = None  # The process that will call _close at its exit.
        self._began = time.time()
        self._closed: bool = False
        self.started = False
        self.ever_started = False
        self._step_has_files = False

    def usable(self) -> bool:
        # gRPC does not survive a fork, so a forked child must leave the client alone.
        return not self._closed and self._connected_pid in (None, os.getpid())

    def joins_step(self) -> bool:
        """Whether this process captures the present step. It connects, if it has not yet."""
        if not (self.usable() and self._connected()):
            return False
        if self.settings["tool"] != "grad_probe":  # That task counts steps in its own way.
            _capture.open_step(not self.steps_by_optimizer)
        captured = _capture.step_is_captured()
        self._step_has_files |= captured and not self.settings["tool"]
        return captured

    def start(self, token_range: tuple[int, int] | None) -> None:
        self.ever_started = self._step_is_started = self._stays_started = True
        captured = self.joins_step()
        if not self.usable() or self._connected_pid is None:
            return
        self.started = True
        if captured:
            self._name_modules()
        if token_range is None or self._imposed:
            _capture.start()
        else:
            self._token_model = next(iter(self.roots.values()))
            _capture.start_for_tokens(self._token_model, *token_range)

    def stop(self) -> None:
        self._stays_started = False
        if self.usable() and not self._imposed:
            self.started = False
            _capture.stop()
            _capture.forget_modules()
            self._write_files()

    def note_optimizer_step(self) -> None:
        if self.usable():
            _capture.note_optimizer_step()

    def next_step(self, step: int | None = None) -> None:
        """Ends the present step. What `on_fail` raises comes out of this."""
        # A process that ends a step is a trainer, and knows its rank. Even if its chosen steps
        # never come, it must take the place of the earlier job of that name.
        if self.usable() and not self.settings["tool"]:
            self._connected(settled=True)
        self.move_to(self.step + 1 if step is None else step)
        if not self.usable():
            return
        self._steps_run += self._step_is_started
        self._step_is_started = self._stays_started
        if self._on_fail and (due := self._schedule.end_step(self.connection.failures())):
            self._on_fail(due)
        # Ending the job now would hide an exception that is on its way out of this step.
        if self._ends_check and self._chosen_steps_are_over() and sys.exc_info()[0] is None:
            self._ends_check = False
            _under_check.after_last_step()

    def forget_prelude(self) -> None:
        """What ran before the first step, such as a validation, does not use up `first_steps`."""
        if self.usable() and self._steps_run == 0:
            _capture.restart_first_steps()

    def count_steps_anew(self) -> None:
        """The steps that a script marks itself are the ones to check, whatever ran before them."""
        self._steps_run = 0
        self._ends_check = _under_check.config_path() is not None
        self.forget_prelude()

    def _chosen_steps_are_over(self) -> bool:
        settings = self.settings
        return 0 < settings["first_steps"] <= self._steps_run or self.step > settings["last_step"]

    def move_to(self, step: int) -> None:
        self.step = step
        while self.at_end_of_step:
            self.at_end_of_step.pop()()
        if not self.usable():
            return
        if self._benchmark is not None:
            self._benchmark.move_to(step)
        _local_means.at_end_of_step()
        _replicas.at_end_of_step()
        _capture.end_of_step()
        self._write_files()
        self._step_has_files = False
        _capture.set_step(step)
        if self.started and _capture.step_is_captured():
            self._name_modules()

    def drain(self) -> bool:
        _capture.submit_finished()
        return self.connection.drain()

    def connect_for_monitor(self) -> bool:
        """Also on a rank that the config leaves out, which then captures only what is ordered."""
        return self.usable() and self._connected(any_rank=True)

    def raise_alarm(self, reason: str) -> None:
        if self.usable():
            _capture.raise_alarm(reason.encode(errors="replace"))

    def _name_modules(self) -> None:
        _hooks.refresh()
        for prefix, root in self.roots.items():
            _capture.name_modules(root, prefix)

    def _write_files(self) -> None:
        if self.settings["to_folder"] and self._connected_pid and self._benchmark is None:
            _capture.write_files(self._step_has_files)
            self.drain()

    def _connected(self, any_rank: bool = False, settled: bool = False) -> bool:
        """With `settled`, a process that has no process group is not going to get one."""
        if self._connected_pid is not None:
            return True
        if _identity.is_dataloader_worker():
            return False
        rank = _identity.rank()
        settled = not self.settings["tool"] and (settled or _identity.has_process_group())
        if not (any_rank or _capture.selects_rank(rank) or (settled and _speaks_for_no_rank())):
            return False
        # A server may order any step to be captured, so it hears of the rank at the first.
        if self.settings["to_folder"] and not settled and not _capture.selects_step(self.step):
            self._close_at_exit()
            return False
        try:
            _capture.set_rank(rank)
            if self._benchmark is not None:
                self._benchmark.begin()  # It sends nothing, and so needs no connection.
            else:
                self.connection.open(list(self.roots.values()))
        except ValueError as error:
            print(f"probe: capture is off: {error}", file=sys.stderr)
            self._closed = True
            return False
        self._connected_pid = os.getpid()
        self._close_at_exit()
        return True

    def _close_at_exit(self) -> None:
        if self._closing_pid != os.getpid():
            self._closing_pid = os.getpid()
            _ending.at_exit(_ending.Stage.CAPTURE, self._close)

    def _left_dump_to_children(self) -> bool:
        """Whether this is a launcher, whose children have written the dump since it began."""
        steps = Path(os.fsdecode(self.settings["dump_path"])).glob("step*")
        with contextlib.suppress(OSError):
            return _identity.is_unranked() and any(s.stat().st_mtime > self._began for s in steps)
        return False

    def _close(self) -> None:
        if not self.usable():
            return
        if self._connected_pid is None and (
            self._left_dump_to_children() or not self._connected(settled=True)
        ):
            self._closed = True
            if self._benchmark is not None:
                _capture.report_shortfall()
            return
        _capture.stop()
        for doubt in (*_custom_apis.doubts(), *_references.doubts()):
            warn(doubt)
        if self._benchmark is not None:
            self._closed = True
            _capture.report_shortfall()
            return self._benchmark.close()
        if (failure := _ending.failure()) is not None:
            self.raise_alarm(f"the job is ending with {failure}")
        self._closed = True
        _capture.write_files(self._step_has_files)
        _capture.submit_finished()
