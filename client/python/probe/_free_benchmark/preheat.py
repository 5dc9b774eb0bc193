"""Learns each API's ratio limit in the first steps, from a few calls that the CPU judges too."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import torch

FIRST_LIMIT = 2.05


@dataclass
class Limit:
    least: float
    value: float = FIRST_LIMIT
    learning: bool = True
    # The ratios of this step's samples, by whether the CPU agreed.
    good: list[float] = field(default_factory=list)
    bad: list[float] = field(default_factory=list)
    sampled: bool = False

    def learn(self) -> None:
        self.sampled = self.sampled or bool(self.good or self.bad)
        if self.good and not self.bad:
            self.value = 1 + (self.value - 1) * (2 if max(self.good) > self.value else 0.5)
        elif self.bad and min(self.bad) > max(self.good, default=0):
            # Just below, so that the call that the CPU found wrong would fail.
            self.value = min(math.nextafter(min(self.bad), 0), self.value)
            self.learning = False
        self.value = max(self.value, self.least)
        self.good, self.bad = [], []


class Preheat:
    """Its steps are those in which calls are checked, from 0, whatever the job numbers them."""

    def __init__(self, steps: int, max_sample: int) -> None:
        self._steps, self._max_sample = steps, max_sample
        self._step = 0
        self._calls: Counter[str] = Counter()  # So far in this step.
        self._calls_per_step: dict[str, int] = {}
        self.limits: defaultdict[str, dict[torch.dtype, Limit]] = defaultdict(dict)

    @property
    def only_counts(self) -> bool:
        return self._step == 0

    def count(self, api: str) -> bool:
        """Says whether this call is one of the step's samples."""
        self._calls[api] += 1
        return self._calls[api] in self._samples(api) and self._is_learning(api)

    def limit(self, api: str, dtype: torch.dtype, least: float) -> Limit:
        # An API that is first called once learning is over has only the usual limit.
        first = FIRST_LIMIT if self._step < self._steps else least
        return self.limits[api].setdefault(dtype, Limit(least, first))

    def end_call(self, api: str) -> None:
        if self._calls[api] == max(self._samples(api), default=0):
            self._learn(api)

    def end_step(self) -> bool:
        """Says whether any limit may have changed in it."""
        if not self._calls:
            return False
        for api, calls in self._calls.items():
            self._learn(api)
            self._calls_per_step.setdefault(api, calls)
        self._calls.clear()
        self._step += 1
        if self._step == self._steps:
            # With no sample, as for a kernel that the CPU lacks, the first limit would stay.
            for limits in self.limits.values():
                for limit in limits.values():
                    if not limit.sampled:
                        limit.value = limit.least
        return 1 < self._step <= self._steps

    def _samples(self, api: str) -> set[int]:
        calls = self._calls_per_step.get(api, 0)
        if self._step >= self._steps:
            return set()
        count = min(math.ceil(calls / self._steps), self._max_sample)
        return {(self._steps * i + self._step) % calls or calls for i in range(count)}

    def _is_learning(self, api: str) -> bool:
        return not self.limits[api] or any(limit.learning for limit in self.limits[api].values())

    def _learn(self, api: str) -> None:
        for limit in self.limits[api].values():
            if limit.learning:
                limit.learn()
