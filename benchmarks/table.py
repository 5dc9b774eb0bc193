"""Prints the benchmarks' rows."""

import statistics
from collections.abc import Sequence

from benchmarks.harness import Row


def _number(value: float) -> str:
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{digits}f}"


def _spread(values: Sequence[float]) -> str:
    middle = _number(statistics.median(values))
    if len(values) == 1:
        return middle
    return f"{middle} ({_number(min(values))} to {_number(max(values))})"


def _beside(values: Sequence[float] | str) -> str:
    return values if isinstance(values, str) else _number(statistics.median(values))


def _print(label: str, measured: str, target: str, floor: str, peer: str) -> None:
    print(f"{label:59} {measured:29} {target:16} {floor:7} {peer}".rstrip(), flush=True)


def print_heading(name: str) -> None:
    print()
    _print(f"[{name}]", "probe", "target", "floor", "msprobe")


def print_row(row: Row) -> None:
    target = f"{row.target} {'MISSED' if row.missed else 'met'}" if row.target else ""
    _print(row.label, _spread(row.values), target, _beside(row.floor), _beside(row.peer))
