"""Turns a step's samples into readings: puts shards together, and fetches from the device once.

The figures go into one table. Which of its lines a group reduces follows from the config and the
model alone, so ranks stay in step whatever each has or has failed to measure.
"""

import collections
import math
from typing import Any

import torch
import torch.distributed as dist

from probe import _capture
from probe.monitor._agreement import Agreement
from probe.monitor._error_shield import ErrorShield
from probe.monitor._readings import Reading, Sharing, Stream
from probe.monitor._samples import (
    HISTOGRAM_WIDTH,
    HISTOGRAMS,
    NOTHING,
    STATISTICS_WIDTH,
    Key,
    Sample,
    Shards,
)

# A line is the dtype's place here, a row, and the count of elements. A rank that holds nothing of a
# tensor learns the first and the last from the others.
_DTYPES = sorted({d for d in vars(torch).values() if isinstance(d, torch.dtype)}, key=str)
_DTYPE_NUMBERS = {dtype: float(i) for i, dtype in enumerate(_DTYPES)}
_MAXIMA = 3
# What is measured around the update comes after the passes, with causes before their effects.
_LATENESS = {
    Stream.REDUCED_GRADIENT: 1,
    **dict.fromkeys((Stream.EXP_AVG, Stream.EXP_AVG_SQ, Stream.MOMENTUM_DIRECTION, *HISTOGRAMS), 2),
    Stream.WEIGHT_BEFORE: 3,
    Stream.WEIGHT_AFTER: 4,
}


def _device_for(group: Any, preferred: torch.device) -> torch.device:
    kinds = [device.type for device in group._device_types]
    if preferred.type in kinds or not kinds:
        return preferred
    if "cpu" in kinds:
        return torch.device("cpu")
    return torch.device(kinds[0], torch.get_device_module(kinds[0]).current_device())


class Pending:
    """A step whose figures may be on their way from the device."""

    def __init__(
        self,
        samples: dict[Key, Sample],
        shards: dict[Key, Shards],
        places: list[tuple[int, Sample, int]],
        fetch: _capture.Fetch | None,
    ) -> None:
        self._samples, self._shards, self._places, self._fetch = samples, shards, places, fetch

    def arrived(self) -> bool:
        return self._fetch is None or self._fetch.arrived()

    def readings(self) -> list[Reading]:
        """Waits for the device, if need be. In order."""
        table = NOTHING if self._fetch is None else self._fetch.wait()
        lines, rounding = table.tolist(), 16 * torch.finfo(table.dtype).eps
        for line, sample, index in self._places:
            width = HISTOGRAM_WIDTH if sample.reading.stream in HISTOGRAMS else STATISTICS_WIDTH
            sample.rows[index] = lines[line][1 : 1 + width]
        combined = lines[len(lines) - len(self._shards) :]
        for (key, shards), line in zip(self._shards.items(), combined, strict=False):
            found = self._samples.get(key)
            count = math.prod(shards.shape)
            # Otherwise a part is missing, and this rank's own is reported as such.
            if found is not None and count and math.isclose(line[-1], count, rel_tol=rounding):
                reading, found.rows = found.reading, [line[1:-1]]
                reading.dtype, reading.shape = _DTYPES[int(line[0])], shards.shape
                reading.elements, reading.sharing = count, shards.sharing
        readings = [
            sample.finish()
            for sample in self._samples.values()
            if sample.reported
            and (sample.reading.elements or sample.reading.sharing is not Sharing.PART)
        ]
        readings.sort(key=lambda reading: (_LATENESS.get(reading.stream, 0), reading.order))
        for position, reading in enumerate(readings):
            reading.order = position
        return readings


class Exchange:
    """Every rank of a group must call `start` at the same points, or none of them at all."""

    def __init__(
        self,
        shards: dict[Key, Shards],
        histograms: bool,
        device: torch.device,
        purpose: str,
        shield: ErrorShield,
    ) -> None:
        self._shards, self._device, self._shield = shards, device, shield
        self._width = HISTOGRAM_WIDTH if histograms else STATISTICS_WIDTH
        self._lines: dict[Any, list[int]] = collections.defaultdict(list)  # By group.
        for line, spread in enumerate(shards.values()):
            for group in spread.groups:
                self._lines[group].append(line)
        keys = list(shards)
        self._agreements = {
            group: Agreement(group, repr((purpose, histograms, [keys[line] for line in lines])))
            for group, lines in self._lines.items()
        }
        if shards:
            self._device = _device_for(next(iter(self._lines)), device)

    def start(self, samples: dict[Key, Sample]) -> Pending:
        """Queues two collectives for each group, and one copy from the device."""
        built = self._shield.run(self._table, samples)
        if built is None:
            samples = {}
            built = self._table(samples)
        table, places = built
        if table is None:
            return Pending(samples, {}, [], None)
        whole = table[: len(self._shards)].clone()
        for group, lines in self._lines.items():
            if self._agreements[group].holds():
                self._reduce(whole, lines, group)
        return Pending(samples, self._shards, places, _capture.Fetch(torch.cat([table, whole])))

    def _table(
        self, samples: dict[Key, Sample]
    ) -> tuple[torch.Tensor | None, list[tuple[int, Sample, int]]]:
        """The shards' lines, and then the rows that are on a device, with whose each is."""
        on_device = [
            (sample, index, row)
            for sample in samples.values()
            for index, row in enumerate(sample.rows)
            if isinstance(row, torch.Tensor)
        ]
        if not on_device and not self._shards:
            return None, []
        width = self._width
        blank = [-1.0, -math.inf, -math.inf] + [0.0] * (width - 1)
        lines = [blank] * (len(self._shards) + len(on_device))
        rows = collections.defaultdict(list)  # By width, each with its line.
        for line, key in enumerate(self._shards):
            sample = samples.get(key)
            if sample is None or not sample.combines or len(sample.rows) != 1:
                continue
            row, reading = sample.rows[0], sample.reading
            if row is None or reading.dtype is None or not reading.elements:
                continue
            if isinstance(row, torch.Tensor):
                rows[len(row)].append((line, row))
                row = []
            padding = [0.0] * (width - len(row))
            lines[line] = [_DTYPE_NUMBERS[reading.dtype], *row, *padding, reading.elements]
        places = []
        for line, (sample, index, row) in enumerate(on_device, len(self._shards)):
            rows[len(row)].append((line, row))
            places.append((line, sample, index))
        device = self._device if self._shards else on_device[0][2].device
        table = _send(lines, _capture.widest_float(device), device)
        for length, placed in rows.items():
            block = torch.stack([row.to(table) for _, row in placed])
            where = _send([line for line, _ in placed], torch.int64, device)
            table[:, 1 : 1 + length] = table[:, 1 : 1 + length].index_copy(0, where, block)
        return table, places

    def _reduce(self, whole: torch.Tensor, lines: list[int], group: Any) -> None:
        where = _send(lines, torch.int64, whole.device)
        chosen = whole.index_select(0, where)
        maxima, sums = chosen[:, :_MAXIMA].contiguous(), chosen[:, _MAXIMA:].contiguous()
        dist.all_reduce(maxima, dist.ReduceOp.MAX, group)
        dist.all_reduce(sums, dist.ReduceOp.SUM, group)
        whole.index_copy_(0, where, torch.cat([maxima, sums], 1))


def _send(values: list[Any], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)
