"""The way from this process to one server, and the capture that alerts can set off along it.

A process has one Session. Which client carries the readings is settled as the first step ends, so
it does not matter whether TrainerMon or PrecisionDebugger is made first:

- With a debugger that sends to the same place, readings join its stream. Its run name counts, and
  it says where a captured step begins and ends.
- With none, the monitor's client becomes the Session, whose steps are then the optimizer's.
- With one that sends elsewhere, or is made later, the monitor keeps a client of its own, and passes
  orders on to the debugger.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence

import torch

from probe import _capture, _dispatch, _ending, _identity
from probe._session import ConfigError, Session, finish, warn

_routes: list[Route] = []


class Route:
    """It lives until the process ends, through new configs and new monitors."""

    @staticmethod
    def to(config: bytes, origin: os.PathLike[str]) -> Route:
        """Checks the file's keys and certificates, and connects nothing. Raises ConfigError."""
        try:
            link = _capture.Link(config, os.fsencode(origin))
        except ValueError as error:
            raise ConfigError(str(error)) from None
        for route in _routes:
            if route._own.goes_with(link) and route._own.run == link.run:
                return route
        _routes.append(Route(link))
        return _routes[-1]

    def __init__(self, own: _capture.Link) -> None:
        self._own = own
        # The first and the last of each range of ranks that the server is to expect. Empty: all.
        self.chosen_ranks: list[list[int]] = []
        self._shared: _capture.Link | None = None
        self._session: Session | None = None  # The one that was made of `_own`.
        self._pid: int | None = None
        self._closed = False
        if Session.monitor is None:
            Session.monitor = (own, own.run)

    def link(self, models: Sequence[torch.nn.Module]) -> _capture.Link | None:
        """Connects, if it has not yet. None in a forked child, and once the process is ending."""
        if self._pid is None:
            self._pid = os.getpid()
            self._connect(models)
        if self._closed or self._pid != os.getpid():
            return None
        if Session.current is None and not _dispatch.in_progress():
            self._session = Session(None, {}, self._own)
            prefixes = [""] if len(models) == 1 else [f"{i}." for i in range(len(models))]
            self._session.roots = dict(zip(prefixes, models, strict=True))
        return self._shared or self._own

    def capturer(self) -> Session | None:
        """The session that can capture a step for a server, if there is one."""
        session = Session.current
        if session is None or not session.usable() or _dispatch.in_progress():
            return None
        settings = session.settings
        return None if settings["to_folder"] or settings["tool"] or settings["saves"] else session

    def begin_step(self, step: int) -> None:
        """Between two steps of the optimizer."""
        if _dispatch.in_progress():
            return
        if self._session is not None and self._session is Session.current:
            self._session.move_to(step)
            if not self._session.started:
                self._session.start(None)
        elif self._shared is None and (session := self.capturer()) is not None:
            whole, recorder = self._own.take_orders()
            if whole:
                self.order_capture(1)
            if recorder:
                session.raise_alarm("it was asked for")

    def order_capture(self, steps: int) -> None:
        if (session := self.capturer()) is not None and session.connect_for_monitor():
            _capture.Link.of_session().order_capture(steps)

    def pause(self) -> None:
        """Nobody counts the steps any more, so one that is being captured would never end."""
        if self._session is not None and self._session.started:
            self._session.stop()

    def _connect(self, models: Sequence[torch.nn.Module]) -> None:
        session = Session.current
        if session is not None and self._joins(session):
            self._shared = _capture.Link.of_session()
            return
        run = self._own.run or (session.run if session else "") or _identity.default_run()
        spans = [{"first": first, "last": last} for first, last in self.chosen_ranks]
        environment = json.dumps(_identity.environment(models) | {"chosen_ranks": spans})
        _ending.follow_signal_handlers()
        try:
            self._own.connect(os.fsencode(run), _identity.rank(), environment)
        except ValueError:
            self._closed = True
            raise
        _ending.at_exit(self._close)
        if session is None:
            Session.monitor = (self._own, run)

    def _joins(self, session: Session) -> bool:
        # Tasks free_benchmark and grad_probe have no stream to share.
        if session.settings["tool"]:
            return False
        if session.is_monitors or not self._own.goes_with(_capture.Link.of_session()):
            return False
        if not session.connect_for_monitor():
            return False
        if self._own.run not in ("", session.run):
            warn(
                f"the monitor's readings join PrecisionDebugger's run {session.run!r}, "
                f"and do not go to {self._own.run!r}"
            )
        return True

    def _close(self) -> None:
        if self._closed or self._pid != os.getpid():
            return
        Session.stop_monitors()
        self._closed = True
        finish(self._own.drain, self._own.close)
