"""Sends each step's readings to probe-server, and sets off a capture when a rule fires."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from probe import _capture
from probe._session import warn
from probe.monitor._readings import Monitoring
from probe.monitor._route import Route

# An alert sets off a capture only after this many steps without one, as it does in the server.
_QUIET_STEPS = 8


@dataclass(frozen=True)
class ServerKeys:
    """What a config says of the server. common/config/monitor_config.cc checks it."""

    route: Route
    peer_threshold: float  # 0: never.
    capture_steps: int
    max_captures: int
    send_recorder: bool


class ServerOutput:
    """Closing it leaves the connection, which the next config or monitor may use."""

    def __init__(self, keys: ServerKeys, models: Sequence[torch.nn.Module]) -> None:
        self._keys, self._route, self._models = keys, keys.route, models
        self._quiet = _QUIET_STEPS
        self._warned = False
        self._captures = 0
        self._ordered_steps = _capture.ordered_steps()
        self._in_capture = False

    def write(self, step: Monitoring) -> None:
        link = self._route.link(self._models)
        if link is None:
            return
        keys, session = self._keys, self._route.capturer()
        if session is None and keys.capture_steps and not self._warned:
            self._warned = True
            warn('"capture_steps" has no effect, while no calls can go to a server')
        steps = keys.capture_steps if session and self._captures < keys.max_captures else 0
        recorder = bool(session and session.settings["samples"] and keys.send_recorder)
        link.send(step, keys.peer_threshold, steps, recorder)
        if session and step.alerts and self._quiet >= _QUIET_STEPS:
            if recorder:
                session.raise_alarm(f"the monitor raised an alert at step {step.step}")
            if steps:
                self._route.order_capture(steps)
        self._quiet = 0 if step.alerts else self._quiet + 1

    def begin_step(self, step: int) -> None:
        """After every step of the optimizer, collected or not. `step` is the next."""
        if self._route.link(self._models) is None:
            return
        self._route.begin_step(step)
        # The server's orders go straight to capture, so captures are counted as they happen.
        before, self._ordered_steps = self._ordered_steps, _capture.ordered_steps()
        self._captures += self._ordered_steps > before and not self._in_capture
        self._in_capture = self._ordered_steps > before

    def close(self) -> None:
        self._route.pause()
