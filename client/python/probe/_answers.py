"""What a Client's questions are answered with. docs/cli.md and alerts.md describe the fields."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

Verdict = Literal["fail", "warn", "pass", "skip", "pending"]


@dataclass(frozen=True)
class Run:
    """One job of a run. `calls` counts those that are stored, and `lost` those that are not."""

    name: str
    created_unix_seconds: int
    ranks: int
    calls: int
    failed: int
    warned: int
    passed: int
    skipped: int
    pending: int
    lost: int
    size_bytes: int
    readings: int = 0
    alerts: int = 0
    job: str = ""


@dataclass(frozen=True)
class Gap:
    """Something that should have been checked and was not."""

    kind: str
    missing: str
    remedy: str
    detail: str | None
    accepted: bool


@dataclass(frozen=True)
class Summary:
    """What `probe results` concludes. `status` is its exit status, and only 0 is a pass."""

    run: str
    job: str
    status: int
    conclusion: str
    failed: int
    warned: int
    passed: int
    views: int
    skipped: int
    pending: int
    lost: int
    judged_arithmetic: float | None
    gaps: tuple[Gap, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Place:
    run: str
    id: str
    name: str
    op: str
    rank: int
    attempt: int
    step: int
    phase: str
    api: str | None
    module: str | None
    source: str | None


@dataclass(frozen=True)
class Result(_Place):
    """One call's verdict. `score` is its error as a multiple of what is allowed."""

    verdict: Verdict
    reason: str
    score: float | None
    cause: str | None
    cause_detail: str | None
    blame: str | None
    spread: str | None
    skip: str | None
    overflow: str | None
    view: bool
    accepted: bool
    host: str
    device: str
    known_inaccuracy: str | None = None
    tensors: tuple[str, ...] = ()
    last_passed_step: int | None = None


@dataclass(frozen=True)
class TensorSummary:
    """`stored` says whether its values were captured, and not just its statistics."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    min: float | None
    max: float | None
    mean: float | None
    norm: float | None
    stored: bool


@dataclass(frozen=True)
class Call(_Place):
    """A record of an operator, an API, a module or a saved value."""

    tensors: tuple[TensorSummary, ...]
    stack: tuple[str, ...]


@dataclass(frozen=True)
class _Monitored:
    run: str
    step: int
    rank: int
    attempt: int
    stream: str
    name: str
    kind: str
    pipeline_stage: int
    virtual_stage: int
    micro_step: int | None


@dataclass(frozen=True)
class Reading(_Monitored):
    """What the monitor measured of one tensor. `zeros` is None unless its `ops` had that."""

    norm: float
    mean: float
    min: float
    max: float
    zeros: float | None
    nans: int
    infinities: int


@dataclass(frozen=True)
class Alert(_Monitored):
    """A rule fired on one statistic of a reading. `expected` is what `value` was held against."""

    rule: str
    statistic: str
    value: float
    expected: float | None
    message: str


_Answer = TypeVar("_Answer", Run, Gap, Summary, Result, TensorSummary, Call, Reading, Alert)


def _fill(kind: type[_Answer], row: Mapping[str, Any], **own: Any) -> _Answer:
    """A later program may give more fields than this package knows."""
    fields = {**row, **own}
    return kind(**{field.name: fields[field.name] for field in dataclasses.fields(kind)})


def _floats(row: Mapping[str, Any], *keys: str) -> dict[str, float]:
    """Those that are not finite come as text."""
    return {key: float(row[key]) for key in keys if row[key] is not None}


def run_from(row: Mapping[str, Any]) -> Run:
    return _fill(Run, row)


def summary_from(row: Mapping[str, Any]) -> Summary:
    gaps = tuple(_fill(Gap, gap) for gap in row["gaps"])
    return _fill(Summary, row, gaps=gaps, notes=tuple(row["notes"]))


def result_from(run: str, row: Mapping[str, Any]) -> Result:
    # JSON has no infinity.
    score = float("inf") if row["score"] == 1e308 else row["score"]
    return _fill(Result, row, run=run, score=score, tensors=tuple(row["tensors"]))


def _tensor_from(row: Mapping[str, Any]) -> TensorSummary:
    numbers = _floats(row, "min", "max", "mean", "norm")
    return _fill(TensorSummary, row, shape=tuple(row["shape"]), **numbers)


def call_from(run: str, row: Mapping[str, Any]) -> Call:
    tensors = tuple(map(_tensor_from, row["tensors"]))
    return _fill(Call, row, run=run, tensors=tensors, stack=tuple(row["stack"]))


def reading_from(run: str, row: Mapping[str, Any]) -> Reading:
    return _fill(Reading, row, run=run, **_floats(row, "norm", "mean", "min", "max", "zeros"))


def alert_from(run: str, row: Mapping[str, Any]) -> Alert:
    return _fill(Alert, row, run=run, **_floats(row, "value", "expected"))
