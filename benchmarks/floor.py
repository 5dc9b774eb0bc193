"""The floor under capture: a bare dispatcher hook that only reads or copies tensors."""

import ctypes
import functools
from collections.abc import Callable
from typing import Literal

import torch  # noqa: F401  The library needs libtorch to be loaded.

from benchmarks import harness

Work = Literal["read", "copy"]


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(harness.native("libprobe_bench_floor.so")))
    library.probe_floor_attach.argtypes = [ctypes.c_bool]
    library.probe_floor_detach.restype = ctypes.c_uint64
    return library


def seconds(work: Work, step: Callable[[], object]) -> float:
    """Times `step` under the hook, in this process. It must train on one thread.

    "read" is the floor of statistics, and "copy" that of capturing tensors.
    """
    _library().probe_floor_attach(work == "copy")
    try:
        taken = harness.seconds(step)
    finally:
        touched = _library().probe_floor_detach()
    if touched == 0:
        raise RuntimeError("the floor's hook saw no tensor")
    return taken
