"""The life of this process's capture: its steps, its connection and its end."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from probe import _capture, _ending, _free_benchmark, _hooks, _identity

# Waits are cut into slices this long, in seconds, so that Ctrl-C is heard.
_SLICE = 0.2


class ConfigError(ValueError):
    """The config file, a certificate or an argument is unusable. The message names the cause."""


def warn(text: str) -> None:
    print(f"probe: warning: {text}", file=sys.stderr)


class Session:
    """There can be only one. Its arguments have been checked, and it raises only ConfigError."""

    def __init__(self, config_path: bytes | None, overrides: dict[str, Any]) -> None:
        # Under `probe exec --fix`, neither the script's config nor its stop() has a say.
        self._imposed = "PROBE_EXEC_FIX" in os.environ
        if self._imposed:
            config_path, overrides = None, json.loads(os.environ["PROBE_EXEC_FIX"])
        text = json.dumps(overrides, default=lambda v: list(v) if type(v) is range else str(v))
        try:
            self.settings = _capture.create(config_path, text)
            self._benchmark = _free_benchmark.create(self.settings)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        _hooks.prepare()
        self.roots: dict[str, torch.nn.Module] = {}  # By the prefix of their modules' names.
        self.step = 0
        self.at_end_of_step: list[Callable[[], object]] = []
        self._token_model: torch.nn.Module | None = None
        self._connected_pid: int | None = None
        self._closed = False
        self._started = False
        self._step_has_files = False

    def usable(self) -> bool:
        # gRPC does not survive a fork, so a forked child must leave the client alone.
        return not self._closed and self._connected_pid in (None, os.getpid())

    def joins_step(self) -> bool:
        """Whether this process captures the present step. It connects, if it has not yet."""
        if not (self.usable() and self._connected()):
            return False
        captured = _capture.step_is_captured()
        self._step_has_files |= captured and not self.settings["tool"]
        return captured

    def start(self, token_range: tuple[int, int] | None) -> None:
        captured = self.joins_step()
        if not self.usable() or self._connected_pid is None:
            return
        self._started = True
        if captured:
            self._name_modules()
        if token_range is None or self._imposed:
            _capture.start()
        else:
            self._token_model = next(iter(self.roots.values()))
            _capture.start_for_tokens(self._token_model, *token_range)

    def stop(self) -> None:
        if self.usable() and not self._imposed:
            self._started = False
            _capture.stop()
            _capture.forget_modules()
            self._write_files()

    def move_to(self, step: int) -> None:
        self.step = step
        while self.at_end_of_step:
            self.at_end_of_step.pop()()
        if not self.usable():
            return
        if self._benchmark is not None:
            self._benchmark.move_to(step)
        _capture.end_of_step()
        self._write_files()
        self._step_has_files = False
        _capture.set_step(step)
        if self._started and _capture.step_is_captured():
            self._name_modules()

    def drain(self, goodbye: bool = False) -> bool:
        while (state := _capture.drain(_SLICE, goodbye)) == 0:
            pass
        return state > 0

    def raise_alarm(self, reason: str) -> None:
        if self.usable():
            _capture.raise_alarm(reason.encode(errors="replace"))

    def _name_modules(self) -> None:
        for prefix, root in self.roots.items():
            _capture.name_modules(root, prefix)

    def _write_files(self) -> None:
        if self.settings["to_folder"] and self._connected_pid and self._benchmark is None:
            _capture.write_files(self._step_has_files)
            self.drain()

    def _connected(self) -> bool:
        if self._connected_pid is not None:
            return True
        # A server may order any step to be captured, so it hears of the rank at the first.
        waits = self.settings["to_folder"] and not _capture.selects_step(self.step)
        rank = _identity.rank()
        if waits or not _capture.selects_rank(rank) or _identity.is_dataloader_worker():
            return False
        try:
            if self._benchmark is not None:
                self._benchmark.begin()  # It sends nothing, and so needs no sink.
            else:
                environment = json.dumps(_identity.environment(list(self.roots.values())))
                _capture.connect(os.fsencode(_identity.default_run()), rank, environment)
        except ValueError as error:
            print(f"probe: capture is off: {error}", file=sys.stderr)
            self._closed = True
            return False
        self._connected_pid = os.getpid()
        _ending.at_exit(self._close)
        return True

    def _close(self) -> None:
        if not self.usable():
            return
        _capture.stop()
        if self._benchmark is not None:
            self._closed = True
            return self._benchmark.close()
        if (failure := _ending.failure()) is not None:
            self.raise_alarm(f"the job is ending with {failure}")
        self._closed = True
        try:
            _capture.write_files(self._step_has_files)
            self.drain(goodbye=True)
        finally:
            _capture.close()
