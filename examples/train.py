"""Trains a small model: `python examples/train.py [CONFIG] [--fault NAME]`.

With a config it captures its own steps. With none, it is a script for `probe check` to run.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from probe import PrecisionDebugger

sys.path.append(str(Path(__file__).resolve().parents[1]))
from probe_selftest import workloads
from trials import faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?")
    parser.add_argument("--workload", choices=workloads.NAMES, default="small")
    parser.add_argument("--bf16", action="store_true", help="train under autocast")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--fault", choices=faults.FAULTS, help="swap in a faulty kernel")
    options = parser.parse_args()

    planted = faults.plant(faults.FAULTS[options.fault]) if options.fault else None
    model, train_step = workloads.build(options.workload, options.bf16)
    debugger = PrecisionDebugger(options.config) if options.config else None
    for step in range(options.steps):
        with debugger.capture(model) if debugger else contextlib.nullcontext():
            loss = train_step()
        print(f"step {step}: loss {loss.item():.4f}", flush=True)
    del planted


if __name__ == "__main__":
    main()
