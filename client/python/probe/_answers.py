"""What a Client's questions are answered with. docs/cli.md describes the fields."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

Verdict = Literal["fail", "warn", "pass", "skip", "pending"]


@dataclass(frozen=True)
class Run:
    """`calls` counts those that are stored, and `lost` those that are not."""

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


_Answer = TypeVar("_Answer", Run, Result, TensorSummary, Call)


def _fill(kind: type[_Answer], row: Mapping[str, Any], **own: Any) -> _Answer:
    """A later program may give more fields than this package knows."""
    fields = {**row, **own}
    return kind(**{field.name: fields[field.name] for field in dataclasses.fields(kind)})


def run_from(row: Mapping[str, Any]) -> Run:
    return _fill(Run, row)


def result_from(run: str, row: Mapping[str, Any]) -> Result:
    # JSON has no infinity.
    return _fill(
        Result, row, run=run, score=float("inf") if row["score"] == 1e308 else row["score"]
    )


def _tensor_from(row: Mapping[str, Any]) -> TensorSummary:
    numbers = {
        key: float(row[key]) for key in ("min", "max", "mean", "norm") if row[key] is not None
    }
    return _fill(TensorSummary, row, shape=tuple(row["shape"]), **numbers)


def call_from(run: str, row: Mapping[str, Any]) -> Call:
    tensors = tuple(map(_tensor_from, row["tensors"]))
    return _fill(Call, row, run=run, tensors=tensors, stack=tuple(row["stack"]))
