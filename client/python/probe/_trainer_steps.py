"""Makes capture follow the steps of a framework's trainer. The callbacks share this."""

from __future__ import annotations

import inspect
import os
import sys
from typing import Any

import torch

from probe import _dataloader
from probe._debugger import PrecisionDebugger
from probe._session import ConfigError, Session


class TrainerSteps:
    """It can be pickled, since a trainer that spawns its ranks sends them its callbacks."""

    def __init__(self, arguments: dict[str, Any] | None) -> None:
        """The arguments are PrecisionDebugger's, or None if `probe exec` adds the callback."""
        inspect.signature(PrecisionDebugger).bind(**arguments or {})
        self._arguments = arguments
        self._drives = False

    def attach(self, model: torch.nn.Module) -> None:
        """As training begins, and so in the process of a rank."""
        driver = getattr(sys.modules.get("probe._exec"), "driver", None)
        if self._arguments is not None:
            self._make_debugger(dict(self._arguments))
        yields = driver is not None and driver.yield_to_trainer()
        session = Session.current
        if session is not None and (yields or self._arguments is not None):
            self._drives = not _dataloader.is_in_charge(session)
            session.roots = {"": model}
            PrecisionDebugger.monitor(model)

    def begin(self, step: int) -> None:
        """Before each batch. The batches that are accumulated for one step have its number."""
        if (session := self._session()) is not None:
            if session.step != step:
                session.forget_prelude()
                PrecisionDebugger.set_init_step(step)
            session.start(None)

    def end(self, next_step: int) -> None:
        """After each batch, or after the last of a step."""
        if (session := self._session()) is not None:
            session.stop()
            if session.step != next_step:
                session.next_step(next_step)

    def _session(self) -> Session | None:
        return Session.current if self._drives else None

    @staticmethod
    def _make_debugger(arguments: dict[str, Any]) -> None:
        path = arguments.pop("config_path") or os.environ.get("PROBE_EXEC_CONFIG")
        has_destination = path or "dump_path" in arguments or os.environ.get("PROBE_SERVER")
        if not has_destination and PrecisionDebugger._instance is None:
            raise ConfigError(
                "ProbeCallback has nowhere to send calls: give it a config file, set PROBE_SERVER, "
                "or run the job under `probe check`"
            )
        PrecisionDebugger(path, **arguments)
