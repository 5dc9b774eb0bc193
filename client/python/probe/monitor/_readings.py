"""What the monitor measures in a step, and what takes it from there.

The classes mirror Reading, Alert and Monitoring of record.proto, which documents the fields.
"""

import enum
import math
from dataclasses import dataclass, field
from typing import Protocol

import torch


class Stream(enum.IntEnum):
    """Numbered as Reading.Stream."""

    ACTIVATION = 1
    ACTIVATION_GRADIENT = 2
    UNREDUCED_GRADIENT = 3
    REDUCED_GRADIENT = 4
    EXP_AVG = 5
    EXP_AVG_SQ = 6
    WEIGHT_BEFORE = 7
    WEIGHT_AFTER = 8
    MOMENTUM_DIRECTION = 9
    COMMUNICATION = 10
    ADAM_UPDATE = 11
    ADAM_RATIO = 12
    ADHOC = 13


class Sharing(enum.IntEnum):
    """Numbered as Reading.Sharing."""

    OWN = 0
    WHOLE = 1
    PART = 2


@dataclass(slots=True)
class Statistics:
    """The first four cover the finite elements only, and are 0 when there is none."""

    min: float = 0.0
    max: float = 0.0
    sum: float = 0.0
    sum_of_squares: float = 0.0
    nan_count: int = 0
    positive_infinity_count: int = 0
    negative_infinity_count: int = 0

    @property
    def non_finite_count(self) -> int:
        return self.nan_count + self.positive_infinity_count + self.negative_infinity_count


@dataclass(slots=True)
class Reading:
    """One tensor, as sums and counts from which each statistic follows."""

    stream: Stream
    name: str
    kind: str
    virtual_stage: int = 0
    micro_step: int | None = None
    order: int = 0
    dtype: torch.dtype | None = None
    shape: tuple[int, ...] = ()
    elements: int = 0
    # None where there were no values to read, and for a histogram.
    statistics: Statistics | None = None
    near_zero_count: int | None = None
    sharing: Sharing = Sharing.OWN
    histogram: tuple[int, ...] = ()
    # In place of the step's, for adhoc_check(). The message has no such field.
    ops: tuple[str, ...] | None = None

    def tag(self, rank: int) -> str:
        """Its name in events, in alerts and in what the generate methods return."""
        staged = self.stream not in (Stream.COMMUNICATION, Stream.ADHOC)
        stage = f"{self.virtual_stage}:" if staged else ""
        micro = f":{self.micro_step}" if staged and self.micro_step is not None else ""
        return f"{stage}{self.name}{micro}/rank{rank}/{self.kind}"

    def values(self, ops: tuple[str, ...]) -> list[float]:
        """As `value` gives each, but sooner for the thousands of ordinary tensors in a step."""
        s, count = self.statistics, self.elements
        if s is None or not count or s.non_finite_count:
            return [self.value(op) for op in ops]
        norm = math.sqrt(s.sum_of_squares)
        usual = {"norm": norm, "mean": s.sum / count, "min": s.min, "max": s.max, "nans": 0.0}
        return [usual[op] if op in usual else self.value(op) for op in ops]

    def value(self, op: str) -> float:
        """A numeric statistic, as torch would give it: NaN and infinities propagate."""
        figures = self.statistics
        if figures is None:
            return math.nan
        if op == "nans":
            return figures.nan_count
        above, below = figures.positive_infinity_count, figures.negative_infinity_count
        if op == "zeros":
            counted = self.near_zero_count is not None and self.elements > 0
            return (self.near_zero_count or 0) / self.elements if counted else math.nan
        if figures.nan_count:
            return math.nan
        if op == "norm":
            return math.inf if above or below else math.sqrt(figures.sum_of_squares)
        if self.elements == 0:
            return math.nan
        if op == "min":
            return -math.inf if below else math.inf if above == self.elements else figures.min
        if op == "max":
            return math.inf if above else -math.inf if below == self.elements else figures.max
        if op == "mean" or (op == "id" and self.shape == ()):
            if above or below:
                return math.nan if above and below else math.inf if above else -math.inf
            return figures.sum / self.elements
        return math.nan


@dataclass(slots=True)
class Alert:
    """A rule that fired on one statistic of `Monitoring.readings[reading]`."""

    reading: int
    rule: str
    statistic: str
    value: float
    expected: float | None
    message: str


@dataclass(slots=True)
class Monitoring:
    """One collected step of one rank. Its readings are in the order of their `order`."""

    step: int
    # The numeric statistics that the job asks for now.
    ops: tuple[str, ...] = ("norm",)
    readings: list[Reading] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    pipeline_stage: int = 0
    tensor_rank: int = 0
    monitored_ranks: int = 1
    # `ops`, with "shape" and "dtype" in their places. The message has no such field.
    columns: tuple[str, ...] = ("norm", "shape", "dtype")


class Output(Protocol):
    """Where a rank's steps go. An output that raises is reported, closed and dropped."""

    def write(self, step: Monitoring) -> None:
        """Called on the training thread, for each step in order. Leaves `step` as it is."""

    def close(self) -> None:
        """Called once: when monitoring ends, the config is replaced, or the process exits."""
