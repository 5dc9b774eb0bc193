"""Measures the tensors of torch.distributed's calls."""

import functools
import re
from collections.abc import Callable
from types import FrameType

from probe._events.collectives import Collective, CollectiveWatch, frames
from probe.monitor._config import Config
from probe.monitor._error_shield import ErrorShield
from probe.monitor._readings import Stream
from probe.monitor._samples import Key, Sampler


class Communication:
    def __init__(self, config: Config, sampler: Sampler, shield: ErrorShield) -> None:
        self._config, self._sampler, self._shield = config, sampler, shield
        self._patterns = [re.compile(pattern) for pattern in config.cc_codeline]
        self._watch: CollectiveWatch | None = None
        self.stacks: dict[str, dict[str, None]] = {}  # For cc_log_only: each API's, in order.

    def attach(self) -> None:
        self._watch = CollectiveWatch(functools.partial(self._shield.run, self._begin))

    def detach(self) -> None:
        if self._watch is not None:
            self._watch.remove()
        self._watch = None

    def end_step(self) -> None:
        """A call that has not been waited for by now is left out."""
        if self._watch is not None:
            self._watch.forget_pending()

    def _begin(self, call: Collective, caller: FrameType) -> Callable[[], object] | None:
        if any(frame.f_code is ErrorShield.run.__code__ for frame in frames(caller)):
            return None  # It is the monitor's own.
        if self._patterns or self._config.cc_log_only:
            places = [f"{f.f_code.co_filename}[{f.f_lineno}]" for f in frames(caller)]
            if self._config.cc_log_only:
                self.stacks.setdefault(call.api, {})["\n".join(reversed(places))] = None
                return None
            if not any(pattern.search("\n".join(places)) for pattern in self._patterns):
                return None
        if self._config.cc_pre_hook:
            self._measure(call, "pre")
        return self._shield.around(self._measure, call, "post")

    def _measure(self, call: Collective, when: str) -> None:
        for i, tensors in enumerate(call.arguments):
            self._sampler.add(Key(Stream.COMMUNICATION, call.api, f"{when}_{i}"), tensors)
