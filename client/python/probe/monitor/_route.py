"""Chooses the connection that carries the readings, and sets off the captures that alerts ask for.

The choice is made as the first step ends, so it does not matter whether TrainerMon or
PrecisionDebugger is made first. The readings join the Session's connection if that goes to the same
place, and otherwise use the one of the monitor's config. If the job has no Session, one is made on
that connection, and its steps are the optimizer's.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

import torch

from probe import _capture, _dispatch
from probe._connection import Connection
from probe._session import ConfigError, Session, warn

_routes: list[Route] = []


class Route:
    """It lives until the process ends, through new configs and new monitors."""

    @staticmethod
    def to(config: bytes, origin: os.PathLike[str]) -> Route:
        """Checks the file's keys and certificates, and connects nothing. Raises ConfigError."""
        try:
            link = _capture.Link.for_monitor(config, os.fsencode(origin))
        except ValueError as error:
            raise ConfigError(str(error)) from None
        for route in _routes:
            if route._own.link.goes_with(link) and route._own.link.run == link.run:
                return route
        _routes.append(Route(Connection(link)))
        return _routes[-1]

    def __init__(self, own: Connection) -> None:
        self._own = own
        # The first and the last of each range of ranks that the server is to expect. Empty: all.
        self.chosen_ranks: list[list[int]] = []
        self._chosen: Connection | None = None

    def link(self, models: Sequence[torch.nn.Module]) -> _capture.Link | None:
        """Connects, if it has not yet. None in a forked child, and once the process is ending."""
        if self._chosen is None:
            self._chosen = self._joined() or self._own
            spans = [{"first": first, "last": last} for first, last in self.chosen_ranks]
            run = Session.current.connection.run if Session.current else ""
            self._chosen.open(models, run, chosen_ranks=spans)
        if not self._chosen.usable:
            return None
        if Session.current is None and not _dispatch.in_progress():
            prefixes = [""] if len(models) == 1 else [f"{i}." for i in range(len(models))]
            Session(self._own, is_monitors=True).roots = dict(zip(prefixes, models, strict=True))
        return self._chosen.link

    def capturer(self) -> Session | None:
        """The session that can capture a step for a server, if there is one."""
        session = Session.current
        if session is None or not session.usable() or _dispatch.in_progress():
            return None
        settings = session.settings
        return None if settings["to_folder"] or settings["tool"] or settings["saves"] else session

    def begin_step(self, step: int) -> None:
        """Between two steps of the optimizer."""
        if (session := self.capturer()) is None:
            return
        if session.connection is self._own:
            session.move_to(step)
            if not session.started:
                session.start(None)
        elif self._chosen is self._own:  # Its server's orders do not reach the session by itself.
            whole, recorder = self._own.link.take_orders()
            if whole:
                self.order_capture(1)
            if recorder:
                session.raise_alarm("it was asked for")

    def order_capture(self, steps: int) -> None:
        if (session := self.capturer()) is not None and session.connect_for_monitor():
            session.connection.link.order_capture(steps)

    def pause(self) -> None:
        """Nobody counts the steps any more, so one that is being captured would never end."""
        session = Session.current
        if session is not None and session.connection is self._own and session.started:
            session.stop()

    def _joined(self) -> Connection | None:
        """The debugger's connection, opened, if the readings can go by it."""
        session = Session.current
        # Tasks free_benchmark and grad_probe have no stream to share.
        if session is None or session.is_monitors or session.settings["tool"]:
            return None
        theirs = session.connection
        if not (self._own.link.goes_with(theirs.link) and session.connect_for_monitor()):
            return None
        if self._own.run not in ("", theirs.run):
            warn(
                f"the monitor's readings join PrecisionDebugger's run {theirs.run!r}, "
                f"and do not go to {self._own.run!r}"
            )
        return theirs
