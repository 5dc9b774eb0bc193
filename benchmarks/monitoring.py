"""How much longer a training step takes under TrainerMon."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import harness, peer
from benchmarks.harness import Options, Row, at_most, benchmark, ratios
from probe import TrainerMon
from probe_selftest import workloads
from trials import jobs

STEPS = 16

GRADIENTS = {"wg_distribution": True, "ops": ["norm", "mean", "min", "max", "nans"]}
TABLES = GRADIENTS | dict.fromkeys(
    ("xy_distribution", "param_distribution", "mv_distribution", "mg_direction"), True
)
EVERYTHING = TABLES | {"ur_distribution": True, "format": "tensorboard"}


def _slowdowns(config: dict[str, Any], rounds: int) -> list[float]:
    plain = workloads.build("wide")[1]
    model, optimizer, watched = workloads.build_with_optimizer("wide")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MONITOR_OUTPUT_DIR"] = folder
        path = Path(folder, "monitor.json")
        path.write_text(json.dumps(config))
        monitor = TrainerMon(path)
        monitor.set_monitor(model, optimizer)
        times = harness.interleave(
            rounds * STEPS,
            3,
            plain=lambda: harness.processor_seconds(plain),
            watched=lambda: harness.processor_seconds(watched),
        )
        monitor.stop()
    starts = range(0, rounds * STEPS, STEPS)
    sums = {side: [sum(times[side][i : i + STEPS]) for i in starts] for side in times}
    return ratios(sums["watched"], sums["plain"])


@benchmark("monitor")
def monitor(options: Options) -> Iterator[Row]:
    """Two copies of `wide` take turns in one process, and one of them is monitored at every step,
    with five statistics. A round is 16 steps of each, and its figure the ratio of their processor
    times, the writing of files included. msprobe has one round. Its TensorBoard writer fails on
    gradients, so it has no figure with the heat maps.
    """
    for label, config, limit in (
        ("wide: every weight's gradient, before and after reduction", GRADIENTS, 1.02),
        ("wide: every stream that CSV can hold", TABLES, 1.08),
        ("wide: those and Adam's heat maps, to TensorBoard", EVERYTHING, 1.08),
    ):
        done = jobs.run(None, _slowdowns, config, options.rounds)
        if done.stderr:
            raise RuntimeError(f"the monitor did not measure everything: {done.stderr}")
        theirs = peer.monitor_slowdown(options, "wide", config)
        yield Row(label, done.value, at_most(limit), peer=theirs)
