"""Writes readings as TensorBoard's scalars, and Adam's histograms as heat maps too."""

import collections
from pathlib import Path

from probe.monitor import _events, _folders
from probe.monitor._readings import Monitoring

_MAP_STEPS = 256  # How far back a map goes, and its greatest width in pixels.
_BIN_HEIGHT = 4
# A map is drawn at the 1st, 2nd, 4th... step, then at every this many, and at the end.
_REDRAWN_EVERY = 64
# From white to dark blue, by the square root, so that thin tails show.
_PALETTE = bytes(255 - int((i / 255) ** 0.5 * fall) for i in range(256) for fall in (247, 207, 148))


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
        records, histograms, heads, numbers = [], [], [], []
        of_tensors = tuple(op for op in step.ops if op != "id")
        for reading in step.readings:
            tag = reading.tag(self._rank)
            if reading.histogram:
                self._extend_map(tag, reading.histogram)
                histograms.append(_events.histogram(f"{tag}_histogram", reading.histogram))
            elif reading.ops:
                own = _events.scalar_heads(f"{tag}_", reading.ops), reading.values(reading.ops)
                records.append(_events.event(self._adhoc_calls[tag], [_events.scalars(*own)]))
                self._adhoc_calls[tag] += 1
            elif reading.statistics is not None:
                ops = of_tensors if reading.shape else step.ops
                heads += _events.scalar_heads(f"{tag}_", ops)
                numbers += reading.values(ops)
        records.append(_events.event(step.step, [_events.scalars(heads, numbers), *histograms]))
        _folders.append(self._path, b"".join(records))
        if histograms:
            self._undrawn_step, self._mapped_steps = step.step, self._mapped_steps + 1
            if self._mapped_steps.bit_count() == 1 or self._mapped_steps % _REDRAWN_EVERY == 0:
                self._draw()

    def close(self) -> None:
        self._draw()

    def _extend_map(self, tag: str, counts: tuple[int, ...]) -> None:
        if tag not in self._maps:
            self._maps[tag] = collections.deque(maxlen=_MAP_STEPS)
        most = max(counts) or 1
        self._maps[tag].append(bytes([count * 255 // most for count in counts]))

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
