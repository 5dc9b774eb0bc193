"""The task's lines on standard error, and its CSV files."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from probe import _identity
from probe._text import csv_text, printable


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(text: str) -> None:
    sys.stderr.write(f"probe: rank {_identity.rank()}: free_benchmark: {printable(text)}\n")


def append_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Begins the file if there is none. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="", encoding="utf-8") as file:
        for row in [header, *rows] if file.tell() == 0 else rows:
            file.write(
                ",".join("" if cell is None else csv_text(str(cell)) for cell in row) + "\r\n"
            )
