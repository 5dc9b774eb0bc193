"""Trains under msprobe, in msprobe's environment; benchmarks/peer.py starts it."""

import importlib
import json
import statistics
import sys
from pathlib import Path

import numpy
import torch

from benchmarks.harness import seconds
from probe_selftest import workloads


def main(workload: str, task: str, folder: Path) -> None:
    torch.set_num_threads(1)
    model, step = workloads.build(workload)
    # Before msprobe is imported, since it wraps torch's functions for good.
    plain = statistics.median([seconds(step) for _ in range(7)][2:])
    config = {"task": task, "dump_path": str(folder / "dump"), "level": "L1", task: {}}
    path = folder / "config.json"
    path.write_text(json.dumps(config))
    path.chmod(0o640)
    vars(numpy).setdefault("unicode_", numpy.str_)  # msprobe uses this name of NumPy 1's.
    debugger = importlib.import_module("msprobe.pytorch").PrecisionDebugger(config_path=str(path))

    def captured_step() -> None:
        debugger.start(model)
        step()
        debugger.stop()
        debugger.step()

    captured_step()
    (folder / "slowdown.json").write_text(json.dumps(seconds(captured_step) / plain))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
