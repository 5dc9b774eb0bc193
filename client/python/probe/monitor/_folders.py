"""The ranks' folders, their time tags, and the private files in them."""

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from probe import _capture
from probe._session import warn

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# msprobe's tags have no year.
_TAG = re.compile(rf"(\d{{4}})?({'|'.join(_MONTHS)})(\d\d)_(\d\d)-(\d\d)-(\d\d)")
_FOLDER = re.compile(rf"(?P<tag>{_TAG.pattern})-rank(?P<rank>\d+)-[0-9a-f]{{8}}")


def make_folder(path: Path) -> None:
    _capture.make_folder(os.fsencode(path))


def write(path: Path, data: bytes) -> None:
    """Replaces the file in one step."""
    _capture.write_file(os.fsencode(path), data, False)


def append(path: Path, data: bytes) -> None:
    _capture.write_file(os.fsencode(path), data, True)


def time_tag() -> str:
    now = time.localtime()
    return f"{now.tm_year}{_MONTHS[now.tm_mon - 1]}{time.strftime('%d_%H-%M-%S', now)}"


def _moment(tag: str) -> tuple[int, ...]:
    """Its year is 0 if it has none."""
    parts = _TAG.fullmatch(tag) if isinstance(tag, str) else None
    if parts is None:
        raise ValueError(f"{tag!r} is not a time tag such as 2026Dec03_21-34-40 or Dec03_21-34-40")
    year, month, *rest = parts.groups()
    return (int(year or 0), _MONTHS.index(month), *map(int, rest))


def _in_order(earlier: tuple[int, ...], later: tuple[int, ...]) -> bool:
    return earlier <= later if earlier[0] and later[0] else earlier[1:] <= later[1:]


class TimeRange:
    """Closed at each end that is given. Raises ValueError."""

    def __init__(self, first: str | None, last: str | None) -> None:
        self._first, self._last = (None if tag is None else _moment(tag) for tag in (first, last))
        if self._first and self._last and not _in_order(self._first, self._last):
            raise ValueError(f"{first} is later than {last}; across a new year, give the years")

    def __contains__(self, tag: str) -> bool:
        at = _moment(tag)
        return _in_order(self._first or at, at) and _in_order(at, self._last or at)


@dataclass(frozen=True)
class RankFolder:
    rank: int
    path: Path


def rank_folders(base: Path, times: TimeRange) -> list[RankFolder]:
    """Oldest first."""
    found = [
        (_moment(parts["tag"]), path.name, RankFolder(int(parts["rank"]), path))
        for path in base.iterdir()
        if (parts := _FOLDER.fullmatch(path.name)) and parts["tag"] in times and path.is_dir()
    ]
    return [folder for *_, folder in sorted(found)]


def new_folder(base: Path, rank: int) -> Path:
    # Not from `random`, whose state is the job's.
    return base / f"{time_tag()}-rank{rank}-{os.urandom(4).hex()}"


def earlier_folder(base: Path, rank: int, tags: list[str]) -> Path | None:
    """The one that `append_output` asks for."""
    folders = rank_folders(base, TimeRange(*tags)) if base.is_dir() else []
    paths = [folder.path for folder in folders if folder.rank == rank]
    if not paths:
        warn(f'"append_output" matches no folder of rank {rank} in {base}, so it gets a new one')
    elif len(paths) > 1:
        names = ", ".join(path.name for path in paths)
        warn(f'"append_output" matches {names}; the last of them is continued')
    return paths[-1] if paths else None
