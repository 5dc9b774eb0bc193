"""Writes readings as TensorBoard's scalars, and Adam's histograms as heat maps too."""

import collections
import math
from pathlib import Path

from probe.monitor import _events, _folders
from probe.monitor._readings import Monitoring, Stream

_MAP_STEPS = 256  # How far back a map goes, and its greatest width in pixels.
_BIN_HEIGHT = 4
# A map is drawn at the 1st, 2nd, 4th... step, then at every this many, and at the end.
_REDRAWN_EVERY = 64
# From white to dark blue.
_PALETTE = bytes(255 - i * fall // 255 for i in range(256) for fall in (247, 207, 148))


class TensorBoardOutput:
    def __init__(self, folder: Path, rank: int) -> None:
        self._rank = rank
        self._path = _events.new_file(folder)
        self._adhoc_calls: collections.Counter[str] = collections.Counter()
        # By tag: a column of shades for each step.
        self._maps: dict[str, collections.deque[bytes]] = {}
        self._mapped_steps = 0
        self._undrawn_step: int | None = None

    def write(self, step: Monitoring) -> None:
        values, records, mapped = [], [], False
        for reading in step.readings:
            tag = reading.tag(self._rank)
            if reading.histogram:
                self._extend_map(tag, reading.histogram)
                values.append(_events.histogram(f"{tag}_histogram", reading.histogram))
                mapped = True
            elif reading.statistics is not None:
                scalars = [
                    _events.scalar(f"{tag}_{op}", reading.value(op))
                    for op in reading.ops or step.ops
                    if op != "id" or reading.shape == ()
                ]
                if reading.stream is Stream.ADHOC:
                    records.append(_events.event(self._adhoc_calls[tag], scalars))
                    self._adhoc_calls[tag] += 1
                else:
                    values += scalars
        _folders.append(self._path, b"".join([*records, _events.event(step.step, values)]))
        if mapped:
            self._undrawn_step, self._mapped_steps = step.step, self._mapped_steps + 1
            if self._mapped_steps.bit_count() == 1 or self._mapped_steps % _REDRAWN_EVERY == 0:
                self._draw()

    def close(self) -> None:
        self._draw()

    def _extend_map(self, tag: str, counts: tuple[int, ...]) -> None:
        if tag not in self._maps:
            self._maps[tag] = collections.deque(maxlen=_MAP_STEPS)
        # By the square root, so that thin tails show.
        scale = 255 * 255 / (max(counts) or 1)
        self._maps[tag].append(bytes([int(math.sqrt(count * scale)) for count in counts]))

    def _draw(self) -> None:
        step, self._undrawn_step = self._undrawn_step, None
        if step is None:
            return
        images = []
        for tag, columns in self._maps.items():
            bins, stretch = len(columns[0]), _MAP_STEPS // len(columns)
            shades = b"".join(column * stretch for column in columns)
            rows = [shades[i::bins] for i in reversed(range(bins)) for _ in range(_BIN_HEIGHT)]
            images.append(_events.image(tag, rows, _PALETTE))
        _folders.append(self._path, _events.event(step, images))
