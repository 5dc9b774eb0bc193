"""Trains under msprobe's monitor, in msprobe's environment; benchmarks/peer.py starts it."""

import importlib
import json
import os
import statistics
import sys
from pathlib import Path

import numpy
import torch

from benchmarks.harness import processor_seconds
from probe_selftest import workloads


def main(workload: str, folder: Path) -> None:
    torch.set_num_threads(1)
    model, optimizer, step = workloads.build_with_optimizer(workload)

    def seconds_a_step() -> float:
        return statistics.mean([processor_seconds(step) for _ in range(11)][3:])

    # Before msprobe is imported, since it changes torch for good.
    plain = seconds_a_step()
    os.environ["MONITOR_OUTPUT_DIR"] = str(folder / "output")
    vars(numpy).setdefault("unicode_", numpy.str_)  # msprobe uses this name of NumPy 1's.
    kind = importlib.import_module("msprobe.pytorch").TrainerMon
    kind(str(folder / "monitor.json"), params_have_main_grad=False).set_monitor(model, optimizer)
    (folder / "slowdown.json").write_text(json.dumps(seconds_a_step() / plain))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
