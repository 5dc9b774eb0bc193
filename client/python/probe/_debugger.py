"""PrecisionDebugger: the training script's handle on capture."""

from __future__ import annotations

import atexit
import functools
import inspect
import json
import multiprocessing.util
import os
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from probe import _capture, _hooks, _identity

type Models = torch.nn.Module | Sequence[torch.nn.Module] | None

# Waits are cut into slices this long, in seconds, so that Ctrl-C is heard.
_SLICE = 0.2


class ConfigError(ValueError):
    """The config file, a certificate or an argument is unusable. The message names the cause."""


def _named_roots(model: Models) -> dict[str, torch.nn.Module]:
    """Each model, by the prefix of its modules' names."""
    if model is None:
        return {}
    if isinstance(model, torch.nn.Module):
        return {"": model}
    if isinstance(model, list | tuple) and all(isinstance(m, torch.nn.Module) for m in model):
        return {f"{position}.": module for position, module in enumerate(model)}
    raise TypeError(f"model must be a module, or a list of modules, not {type(model).__name__}")


class PrecisionDebugger:
    """Captures the operators that run between `start` and `stop`, and sends them to probe-server.

    There is one for each process: constructing it again returns the first and ignores the
    arguments. Every method may be called on the class, from any file. Only the constructor and bad
    arguments raise; trouble with the server is reported on standard error, and training goes on.
    """

    _instance: ClassVar[PrecisionDebugger | None] = None

    _roots: dict[str, torch.nn.Module]
    _step: int
    _rank: int
    _connected_pid: int | None
    _closed: bool
    _originals: dict[tuple[int, str], Any]

    def __new__(
        cls,
        config_path: str | os.PathLike[str] | None = None,
        task: str | None = None,
        dump_path: str | os.PathLike[str] | None = None,
        level: str | None = None,
        model: Models = None,
        step: Sequence[int | str] | None = None,
    ) -> PrecisionDebugger:
        """The arguments override the file's keys of the same names. Raises ConfigError."""
        if PrecisionDebugger._instance is not None:
            return PrecisionDebugger._instance
        self = super().__new__(cls)
        self._roots = _named_roots(model)
        overrides = {"task": task, "dump_path": dump_path, "level": level, "step": step}
        try:
            _capture.create(
                None if config_path is None else os.fsencode(config_path),
                json.dumps(overrides, default=lambda v: list(v) if type(v) is range else str(v)),
            )
        except ValueError as error:
            raise ConfigError(str(error)) from None
        _hooks.prepare()
        self._step = self._rank = 0
        self._connected_pid = None
        self._closed = False
        self._originals = {}
        PrecisionDebugger._instance = self
        return self

    @classmethod
    def start(cls, model: Models = None) -> None:
        """Turns capture on, if the config selects this rank and step.

        `model` gives calls their module names. Without one, here or earlier, each module that is
        called from outside any other is taken as a model.
        """
        self = cls._get()
        if model is not None:
            self._roots = _named_roots(model)
        if not self._usable():
            return
        if self._connected_pid is None:
            self._rank = _identity.rank()
        if not _capture.selects(self._rank, self._step):
            return
        if self._connected_pid is None and not self._connect():
            return
        for prefix, root in self._roots.items():
            _capture.name_modules(root, prefix)
        _capture.start()

    @classmethod
    def stop(cls) -> None:
        """Turns capture off. It does not wait for the server."""
        if cls._get()._usable():
            _capture.stop()

    @classmethod
    def step(cls) -> None:
        """Moves to the next step. Capture stays as it is, unless that step is not selected."""
        self = cls._get()
        self._step += 1
        if self._usable():
            _capture.set_step(self._step)
            if not _capture.selects(self._rank, self._step):
                _capture.stop()

    @classmethod
    def flush(cls) -> bool:
        """Waits until the server has stored all that was captured, and says whether it has.

        Gives up once the server has been silent for `exit_wait_seconds`. Exit does this by itself.
        """
        self = cls._get()
        return self._usable() and self._drain(goodbye=False)

    @classmethod
    def register_custom_api(cls, module: object, api: str, api_prefix: str | None = None) -> None:
        """Records each call of `module.api` whole, as `<api_prefix>.<api>`.

        This makes a kernel that bypasses the dispatcher, such as a Triton one, visible. The server
        judges it if it has a reference of that name. The prefix defaults to the module's name.
        """
        self = cls._get()
        function = getattr(module, api)
        prefix = getattr(module, "__name__", "Custom") if api_prefix is None else api_prefix
        if not isinstance(prefix, str):
            raise TypeError(f"api_prefix must be a string, not {type(prefix).__name__}")
        if (id(module), api) in self._originals:
            return

        @functools.wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return function(*args, **kwargs)
            return _capture.call_api(f"{prefix}.{api}", function, args, kwargs)

        # None stands for an attribute that is inherited, and so is restored by deleting ours.
        self._originals[id(module), api] = vars(module).get(api)
        bound = isinstance(inspect.getattr_static(module, api, None), staticmethod | classmethod)
        setattr(
            module, api, staticmethod(recorded) if bound and inspect.isclass(module) else recorded
        )

    @classmethod
    def restore_custom_api(cls, module: object, api: str) -> None:
        """Undoes `register_custom_api`. Nothing happens if it was never registered."""
        originals = cls._get()._originals
        if (id(module), api) not in originals:
            return
        if (original := originals.pop((id(module), api))) is None:
            delattr(module, api)
        else:
            setattr(module, api, original)

    @staticmethod
    def _get() -> PrecisionDebugger:
        if PrecisionDebugger._instance is None:
            raise RuntimeError("construct PrecisionDebugger(config_path) first")
        return PrecisionDebugger._instance

    def _usable(self) -> bool:
        # gRPC does not survive a fork, so a forked child must leave the client alone.
        return not self._closed and self._connected_pid in (None, os.getpid())

    def _connect(self) -> bool:
        environment = _identity.environment(list(self._roots.values()))
        try:
            run = os.fsencode(_identity.default_run())
            _capture.connect(run, self._rank, json.dumps(environment))
        except ValueError as error:
            print(f"probe: capture is off: {error}", file=sys.stderr)
            self._closed = True
            return False
        self._connected_pid = os.getpid()
        atexit.register(self._close)
        # A multiprocessing child may leave without running atexit.
        multiprocessing.util.Finalize(None, self._close, exitpriority=0)
        return True

    def _drain(self, goodbye: bool) -> bool:
        while (state := _capture.drain(_SLICE, goodbye)) == 0:
            pass
        return state > 0

    def _close(self) -> None:
        if not self._usable():
            return
        _capture.stop()
        self._closed = True
        try:
            self._drain(goodbye=True)
        finally:
            _capture.close()
