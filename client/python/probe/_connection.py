"""A stream from this process to a server or a folder. Calls and the monitor's readings go by it."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from probe import _capture, _ending, _identity
from probe._failures import Failure, failure_from

# Waits are cut into slices this long, in seconds, so that Ctrl-C is heard.
_SLICE = 0.2


class Connection:
    """Making one connects nothing. Once open, it lasts until the process ends, and closes itself.

    gRPC does not survive a fork, so in a forked child an open connection is not usable.
    """

    _all: ClassVar[list[Connection]] = []

    def __init__(self, link: _capture.Link) -> None:
        self.link = link
        self.run = link.run  # Until it is open, that of its config, which may be empty.
        self._pid: int | None = None
        self._closed = False
        self._failures: list[Failure] = []
        self.verdict_wait_seconds = 0.0  # At exit.
        Connection._all.append(self)

    @property
    def usable(self) -> bool:
        return not self._closed and self._pid in (None, os.getpid())

    def open(self, models: Sequence[torch.nn.Module], run: str = "", **environment: Any) -> None:
        """Does nothing if it is open. Raises ValueError, after which it is not usable.

        If its config names no run, it takes the name that another connection to the same place has,
        or else `run`, or else the default.
        """
        if self._pid is not None:
            return
        self._pid = os.getpid()
        shared = [other.run for other in Connection._all if self.link.goes_with(other.link)]
        self.run = next(filter(None, [self.run, *shared, run]), None) or _identity.default_run()
        described = json.dumps(_identity.environment(models) | environment)
        _ending.follow_signal_handlers()
        try:
            self.link.connect(os.fsencode(self.run), _identity.rank(), described)
        except ValueError:
            self._closed = True
            raise
        _ending.at_exit(_ending.Stage.CONNECTIONS, self._close)

    def drain(self, goodbye: bool = False) -> bool:
        """Waits for the acknowledgements of all that was submitted, and says whether they came."""
        while (state := self.link.drain(_SLICE, goodbye)) == 0:
            pass
        return state > 0

    def await_verdicts(self, seconds: float) -> None:
        """After `drain`, waits until its calls are judged, unless no verdicts can come."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if self.link.await_verdicts(min(left, _SLICE)) != 0:
                return

    def failures(self) -> list[Failure]:
        """Those of the whole job that the server has told of so far."""
        while self.usable and (text := self.link.failure(len(self._failures))) is not None:
            self._failures.append(failure_from(json.loads(text)))
        return list(self._failures)

    def _close(self) -> None:
        """Ctrl-C ends the wait, and what was not sent goes to the spool."""
        self._closed = True
        with contextlib.suppress(KeyboardInterrupt):
            try:
                if self.drain(goodbye=True):
                    self.await_verdicts(self.verdict_wait_seconds)
            finally:
                self.link.close()
