"""What task free_benchmark costs, and how far handler `fix` brings a faulty job back."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Options, Row, at_most, benchmark, ratios, timed
from probe import PrecisionDebugger
from probe_selftest import workloads
from trials import jobs, mending

STEPS = 8
_SECTIONS: dict[str, dict[str, object]] = {
    "add_noise": {"pert_mode": "add_noise"},
    "bit_noise": {"pert_mode": "bit_noise"},
    "change_value": {"pert_mode": "change_value"},
    "no_change": {"pert_mode": "no_change"},
    "add_noise, backward": {"pert_mode": "add_noise", "fuzz_stage": "backward"},
    "fix aten::gelu": {"fix_ops": ["aten::gelu"]},
    "fix aten::mm": {"fix_ops": ["aten::mm"]},
}


def _slowdown(rounds: int) -> list[float]:
    model, step = workloads.build("wide")

    def debugged() -> None:
        with PrecisionDebugger.capture(model):
            step()

    times = harness.interleave(rounds, plain=timed(step), debugged=timed(debugged))
    return ratios(times["debugged"], times["plain"])


@benchmark("free_benchmark", by_default=False)
def free_benchmark(options: Options) -> Iterator[Row]:
    """Steps of `wide`, plain and with the task in turns, in one process.

    The checks take every API, the optimizer's too.
    """
    with tempfile.TemporaryDirectory() as folder:
        for label, section in _SECTIONS.items():
            config = mending.config_for(Path(folder), None, **section)
            yield Row(f"{label}: slowdown", jobs.run(config, _slowdown, options.rounds).value)


@benchmark("mending", by_default=False)
def mend(_: Options) -> Iterator[Row]:
    """Trains for 8 steps with each planted fault, and again with "fix_ops" naming its operator.

    The figure is the largest gap to the healthy job's loss, in millionths. Beside it, as the floor,
    is the gap of a job with no fault and the same operator fixed; and the label has the gap that
    the fault leaves if nothing is fixed. A mended job is no further off than the floor.
    """
    with tempfile.TemporaryDirectory() as folder:
        for name, fault in mending.EVERY_FAULT.items():
            config = mending.config_for(Path(folder), fix_ops=[fault.op])
            healthy = mending.healthy(fault.workload, fault.bf16, STEPS)
            floor, faulty, fixed = (
                1e6 * mending.beside(name, STEPS, *how).value.loss_distance(healthy)
                for how in ((config, False), (None, True), (config, True))
            )
            yield Row(f"{name}, from {faulty:,.0f}", [fixed], at_most(floor), [floor])
