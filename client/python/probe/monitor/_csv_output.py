"""Writes readings as CSV files, one for each stream and stretch of steps."""

import collections
import csv
import functools
import io
import operator
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from probe._text import csv_text
from probe.monitor import _folders
from probe.monitor._readings import Monitoring, Reading, Stream

PREFIXES = {
    Stream.ACTIVATION: "actv",
    Stream.ACTIVATION_GRADIENT: "actv_grad",
    Stream.UNREDUCED_GRADIENT: "grad_unreduced",
    Stream.REDUCED_GRADIENT: "grad_reduced",
    Stream.EXP_AVG: "exp_avg",
    Stream.EXP_AVG_SQ: "exp_avg_sq",
    Stream.WEIGHT_BEFORE: "param_origin",
    Stream.WEIGHT_AFTER: "param_updated",
    Stream.MOMENTUM_DIRECTION: "other",
    Stream.COMMUNICATION: "other",
    Stream.ADHOC: "adhoc",
}
KEY_COLUMNS = ("vpp_stage", "name", "step", "micro_step")


@functools.lru_cache(maxsize=1 << 12)
def _description(shape: tuple[int, ...], dtype: torch.dtype | None) -> tuple[str, str]:
    return ("nan", "nan") if dtype is None else (csv_text(str(list(shape))), str(dtype))


@functools.lru_cache
def _arrangement(
    header: tuple[str, ...], ops: tuple[str, ...]
) -> Callable[[list[str]], tuple[str, ...]]:
    """Puts a row's cells in the header's order. The last of them fills any other column."""
    cells = [*KEY_COLUMNS, "shape", "dtype", *ops]
    return operator.itemgetter(*(cells.index(name) if name in cells else -1 for name in header))


class CsvOutput:
    def __init__(self, folder: Path, digits: int, steps_a_file: int) -> None:
        self._folder, self._digits, self._steps_a_file = folder, digits, steps_a_file
        self._headers: dict[str, tuple[Path, list[str]]] = {}  # Of each prefix's last file.
        _folders.make_folder(folder)

    def write(self, step: Monitoring) -> None:
        by_prefix = collections.defaultdict(list)
        for reading in step.readings:
            if reading.stream in PREFIXES:
                by_prefix[PREFIXES[reading.stream]].append(reading)
        first = step.step // self._steps_a_file * self._steps_a_file
        for prefix, readings in by_prefix.items():
            columns = list(KEY_COLUMNS[: 3 if readings[0].micro_step is None else 4])
            own = [op for reading in readings if reading.ops for op in reading.ops]
            columns += [*dict.fromkeys(own), "shape", "dtype"] if own else step.columns
            path = self._folder / f"{prefix}_{first}-{first + self._steps_a_file - 1}.csv"
            header, text = self._open(prefix, path, columns)
            text += "".join(self._rows(readings, step, header))
            _folders.append(path, text.encode())

    def close(self) -> None:
        pass

    def _open(self, prefix: str, path: Path, columns: list[str]) -> tuple[list[str], str]:
        """The file's columns, widened if `ops` has changed, and its first line if it is new."""
        known, header = self._headers.get(prefix, (None, []))
        if known == path and set(header).issuperset(columns):
            return header, ""
        text = path.read_text("utf-8-sig") if path.exists() else ""
        old, *rows = list(csv.reader(io.StringIO(text))) or [[]]
        added = [column for column in columns if column not in old]
        header = [*old, *added]
        if old and added:
            wide = io.StringIO()
            writer = csv.writer(wide, lineterminator="\n")
            writer.writerows([header, *(row + [""] * len(added) for row in rows)])
            _folders.write(path, wide.getvalue().encode())
        self._headers[prefix] = path, header
        return header, "" if old else ",".join(header) + "\n"

    def _rows(self, readings: list[Reading], step: Monitoring, header: list[str]) -> Iterator[str]:
        digits, number = self._digits, str(step.step)
        # A small value keeps as many significant digits, and is never rounded to 0.
        small, columns = f"%.{digits}g", tuple(header)
        usual = _arrangement(columns, step.ops)
        for reading in readings:
            talks, ops = reading.stream is Stream.COMMUNICATION, reading.ops or step.ops
            cells = [
                str(reading.virtual_stage),
                csv_text(f"{reading.name}.{reading.kind}" if talks else reading.name),
                number,
                "" if reading.micro_step is None else str(reading.micro_step),
                *_description(reading.shape, reading.dtype),
                *[small % x if -1 < x < 1 else repr(round(x, digits)) for x in reading.values(ops)],
                "",
            ]
            arrange = _arrangement(columns, ops) if reading.ops else usual
            yield ",".join(arrange(cells)) + "\n"
