"""Readings whose figures may still be on a device, or be those of a shard."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from probe import _capture
from probe.monitor._readings import Reading, Sharing, Statistics, Stream

# See Row in client/capture/meter.h.
Row = list[float] | torch.Tensor | None
Measurement = tuple[Row, int, torch.dtype, tuple[int, ...]]

HISTOGRAMS = (Stream.ADAM_UPDATE, Stream.ADAM_RATIO)
STATISTICS_WIDTH, HISTOGRAM_WIDTH = 8, 32

NOTHING = torch.empty(0, device="cpu")


class Key(NamedTuple):
    """Tells a reading from the others of its step. These are Reading's first fields."""

    stream: Stream
    name: str
    kind: str
    virtual_stage: int = 0
    micro_step: int | None = None


class Shards(NamedTuple):
    """How a tensor is spread over ranks."""

    groups: tuple[Any, ...]
    shape: tuple[int, ...]  # Of the whole.
    sharing: Sharing  # Of its reading, once the parts are put together.


@dataclass(slots=True)
class Sample:
    reading: Reading
    rows: list[Row]  # One for each tensor that it covers.
    combines: bool = True  # With the other shards, if there are any.
    reported: bool = True  # It may be taken only for the other shards' sake.

    def finish(self) -> Reading:
        """Needs the rows on the host."""
        reading = self.reading
        rows = [row for row in self.rows if isinstance(row, list)]
        if not rows:
            return reading
        row = rows[0]
        if len(rows) > 1:
            columns = list(zip(*rows, strict=True))
            row = [*map(max, columns[:2]), *map(sum, columns[2:])]
        if reading.stream in HISTOGRAMS:
            reading.histogram = tuple(map(int, row[2:HISTOGRAM_WIDTH]))
        elif reading.stream is Stream.MOMENTUM_DIRECTION:
            share = (row[2] / reading.elements + 1) / 2 if reading.elements else 1.0
            reading.statistics = Statistics(share, share, share, share * share)
            reading.near_zero_count = int(share == 0)
            reading.dtype, reading.shape, reading.elements = torch.float64, (), 1
        else:
            low, high = (0.0, 0.0) if row[1] == -math.inf else (-row[0], row[1])
            counts = int(row[4]), int(row[5]), int(row[6])
            reading.statistics = Statistics(low, high, row[2], row[3], *counts)
            reading.near_zero_count = None if math.isnan(row[7]) else int(row[7])
        return reading


class Sampler:
    """Holds one step's samples. A later one replaces an earlier one of the same key."""

    def __init__(self, meter: _capture.Meter) -> None:
        self.meter = meter
        self.samples: dict[Key, Sample] = {}

    def put(self, key: Key, measurement: Measurement, sharing: Sharing = Sharing.OWN) -> Sample:
        row, order, dtype, shape = measurement
        reading = Reading(*key, order, dtype, shape, math.prod(shape), None, None, sharing)
        sample = self.samples[key] = Sample(reading, [row])
        return sample

    def take(self, key: Key, tensor: torch.Tensor, sharing: Sharing = Sharing.OWN) -> Sample:
        if not tensor.is_sparse:
            return self.put(key, self.meter.measure(tensor), sharing)
        values = tensor.coalesce()._values()
        row, order, dtype, _ = self.meter.measure(values)
        sample = self.put(key, (row, order, dtype, tuple(tensor.shape)), sharing)
        if zeros := tensor.numel() - values.numel():
            sample.rows.append([0.0] * (STATISTICS_WIDTH - 1) + [float(zeros)])
        return sample

    def add(self, key: Key, tensors: list[torch.Tensor]) -> None:
        """Makes one sample of these and of all that the key already has."""
        for tensor in tensors:
            earlier = self.samples.get(key)
            sample = self.take(key, tensor)
            if earlier is not None:
                earlier.rows += sample.rows
                whole = earlier.reading
                whole.elements += sample.reading.elements
                whole.shape = (whole.elements,)
                self.samples[key] = earlier

    def skip(self, key: Key) -> None:
        """For a slot that holds no tensor."""
        order = self.meter.measure(NOTHING)[1]
        self.samples[key] = Sample(Reading(*key, order), [])
