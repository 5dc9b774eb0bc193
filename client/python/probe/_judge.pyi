import enum
from collections.abc import Callable
from typing import Any, TypedDict

from torch import Tensor

class Dump(enum.Enum):
    NONE = ...
    ALL = ...
    LISTED = ...
    FAILED = ...

class _Summary(TypedDict):
    checked: int
    failed: int
    warned: int
    skipped: int
    unseen: int
    findings: list[dict[str, Any]]
    report: str
    status: int
    gaps: list[dict[str, Any]]
    folder: bytes
    problem: str

class Checker:
    def __init__(self, dump: Dump, listed: list[str], debug: bool, /) -> None: ...
    def set_policy(self, json: str, /) -> list[str]: ...
    def use_references(
        self, has: Callable[[str], bool], call: Callable[[str, list[str], list[Any]], Any], /
    ) -> None: ...
    def accept_gap(self, kind: str, /) -> None: ...
    def open(self, root: bytes | None, tag: str, rank: int, /) -> None: ...
    def receiver(self) -> object: ...
    def summary(self) -> _Summary: ...

def knows_operator(pattern: str, /) -> bool: ...
def wrong_results(
    name: str,
    reference: Callable[[str, list[str], list[Any]], list[Tensor]],
    operands: list[Tensor],
    results: list[Tensor],
    /,
) -> list[bool] | None: ...
