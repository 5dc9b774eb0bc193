"""TensorBoard's event files, written with no TensorBoard.

A file is a series of records. Each is an Event message of TensorFlow's event.proto, whose Summary
holds the values of one step. The numbers below are those messages' field numbers.
"""

import array
import functools
import operator
import os
import struct
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from probe import _capture
from probe.monitor import _folders

_FLOAT = struct.Struct("<f")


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


@functools.lru_cache(maxsize=1 << 16)
def scalar_heads(prefix: str, ops: tuple[str, ...]) -> list[bytes]:
    """For the tags that are `prefix` and an op: all of a scalar but its number."""
    content = bytes([2 << 3 | 5]) + bytes(_FLOAT.size)
    return [_value(prefix + op, content)[: -_FLOAT.size] for op in ops]


def scalars(heads: Sequence[bytes], numbers: Sequence[float]) -> bytes:
    rounded = array.array("f", numbers)  # To an infinity, if need be, which struct would refuse.
    return b"".join(map(operator.add, heads, map(_FLOAT.pack, rounded)))


@functools.lru_cache(maxsize=1 << 16)
def _histogram_form(tag: str, bins: int) -> tuple[bytes, struct.Struct]:
    """All that comes before its numbers, and how those are packed."""
    edges = [2 * (i + 1) / bins - 1 for i in range(bins)]
    fields = _double(1, -1) + _double(2, 1) + _nested(6, struct.pack(f"<{bins}d", *edges))
    fields += _nested(7, bytes(8 * bins)) + _double(3, 0)
    numbers = struct.Struct(f"<{bins}dBd")
    return _value(tag, _nested(5, fields))[: -numbers.size], numbers


def histogram(tag: str, counts: Sequence[int]) -> bytes:
    """Of equal bins on [-1, 1]."""
    head, numbers = _histogram_form(tag, len(counts))
    return head + numbers.pack(*counts, 3 << 3 | 1, sum(counts))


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
