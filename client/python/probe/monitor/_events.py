"""TensorBoard's event files, written with no TensorBoard.

A file is a series of records. Each is an Event message of TensorFlow's event.proto, whose Summary
holds the values of one step. The numbers below are those messages' field numbers.
"""

import functools
import math
import os
import struct
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from probe import _capture
from probe.monitor import _folders

_FLOAT = struct.Struct("<f")
_GREATEST_FLOAT = 3.4028234663852886e38


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(digits) + bytes([number])


def _integer(field: int, number: int) -> bytes:
    return bytes([field << 3]) + _varint(number)


def _double(field: int, number: float) -> bytes:
    return struct.pack("<Bd", field << 3 | 1, number)


def _nested(field: int, data: bytes) -> bytes:
    return bytes([field << 3 | 2]) + _varint(len(data)) + data


def _value(tag: str, content: bytes) -> bytes:
    return _nested(1, _nested(1, tag.encode(errors="replace")) + content)


@functools.lru_cache(maxsize=1 << 17)
def _scalar_head(tag: str) -> bytes:
    return _value(tag, bytes([2 << 3 | 5]) + bytes(_FLOAT.size))[: -_FLOAT.size]


def scalar(tag: str, number: float) -> bytes:
    if abs(number) > _GREATEST_FLOAT:
        number = math.copysign(math.inf, number)
    return _scalar_head(tag) + _FLOAT.pack(number)


@functools.cache
def _limits(bins: int) -> bytes:
    edges = [2 * (i + 1) / bins - 1 for i in range(bins)]
    return _double(1, -1) + _double(2, 1) + _nested(6, struct.pack(f"<{bins}d", *edges))


def histogram(tag: str, counts: Sequence[int]) -> bytes:
    """Of equal bins on [-1, 1]."""
    buckets = _nested(7, struct.pack(f"<{len(counts)}d", *counts))
    return _value(tag, _nested(5, _limits(len(counts)) + _double(3, sum(counts)) + buckets))


def image(tag: str, rows: Sequence[bytes], palette: bytes) -> bytes:
    """Each byte of a row is a place in `palette`, which has three bytes for each colour."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    width, height = len(rows[0]), len(rows)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">II5B", width, height, 8, 3, 0, 0, 0))
    png += chunk(b"PLTE", palette) + chunk(b"IDAT", zlib.compress(b"\0" + b"\0".join(rows), 1))
    png += chunk(b"IEND", b"")
    size = _integer(1, height) + _integer(2, width) + _integer(3, 3)
    return _value(tag, _nested(4, size + _nested(4, png)))


def _checksum(data: bytes) -> bytes:
    crc = _capture.crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _record(fields: bytes) -> bytes:
    event = _double(1, time.time()) + fields
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def event(step: int, values: Sequence[bytes]) -> bytes:
    return _record(_integer(2, step) + _nested(5, b"".join(values)))


def new_file(folder: Path) -> Path:
    """Events are then appended to it. TensorBoard reads a folder's files in the order of names."""
    seconds, rest = divmod(time.time_ns(), 10**9)
    path = folder / f"events.out.tfevents.{seconds}.{rest:09}.probe.{os.getpid()}"
    _folders.append(path, _record(_nested(3, b"brain.Event:2")))
    return path
