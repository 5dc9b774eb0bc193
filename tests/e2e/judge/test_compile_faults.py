"""Each fault planted in Inductor is blamed on its call, stage and kernel; sound code passes."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.helpers import failed_ops, only
from tests.e2e.judge.test_repro import write_repro
from trials import compile_faults, jobs
from trials.compile_faults import FAULTS

QUICK = ("alpha_dropped", "wrong_row_stride")
# Its results are as near to the exact ones as those of rounding to even.
MISSED = ("ties_rounded_away",)
PLANTED, SOUND = 0, 1  # The steps of a job.

PLANT_SCRIPT = """
import contextlib
import pathlib
import sys

sys.path.insert(0, {root!r})
from trials import compile_faults

stack = contextlib.ExitStack()
stack.enter_context(compile_faults.private_cache(pathlib.Path({cache!r})))
if {name!r}:
    stack.enter_context(compile_faults.FAULTS[{name!r}].plant())
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """The jobs share their kernels, since many of them compile the same function."""
    return tmp_path_factory.mktemp("inductor")


def with_and_without(name, cache):
    fault = FAULTS[name]
    with compile_faults.private_cache(cache):
        # The fault comes first, so that no freed buffer holds the right values already.
        for planted in (fault.plant(), contextlib.nullcontext()):
            with planted, jobs.captured():
                compile_faults.call(fault)


def marks_of(name):
    missed = pytest.mark.xfail(reason="it is within the allowance", strict=True)
    return [pytest.mark.slow] * (name not in QUICK) + [missed] * (name in MISSED)


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in FAULTS])
def test_planted_fault_is_placed_and_its_sound_twin_passes(judge, cache, name):
    fault = FAULTS[name]
    rows = judge(with_and_without, name, cache)
    planted, sound = ([row for row in rows if row["step"] == step] for step in (PLANTED, SOUND))

    assert only(sound, fault.op)["verdict"] == "pass"
    assert [row for row in sound if row["verdict"] != "pass"] == []

    row = only(planted, fault.op)
    assert (row["verdict"], row["stage"]) == ("fail", fault.stage), row
    assert failed_ops(planted) == {fault.op}
    if fault.kernel is None:
        assert not row["kernel"], row
    else:
        assert fault.kernel in (row["kernel"] or ""), row
    assert Path(compile_faults.__file__).name in (row["source"] or ""), row


def measure_all(cache):
    with compile_faults.private_cache(cache):
        return {name: compile_faults.errors(fault) for name, fault in FAULTS.items()}


@pytest.mark.slow
def test_each_fault_is_far_beyond_rounding_without_probe(cache):
    doubtful = {}
    for name, errors in jobs.run(None, measure_all, cache).value.items():
        eager, sound, planted = errors["eager"], errors["sound"], errors["planted"]
        larger = planted.size > 10 * max(eager.size, sound.size)
        biased = planted.bias > 10 * max(eager.bias, sound.bias)
        if not (larger or biased) or sound.size > 2 * eager.size:
            doubtful[name] = errors
    assert doubtful == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["wrong_row_stride", "scatter_overwrites", "approximate_gelu", "truncating_cast"]
)
def test_repro_fails_only_when_compiled_with_the_fault(server, judge, run, cache, tmp_path, name):
    script = write_repro(server, run, judge(with_and_without, name, cache), tmp_path)
    root = str(Path(compile_faults.__file__).parents[1])

    def outcome(planted, *flags):
        plant = tmp_path / "plant.py"
        plant.write_text(PLANT_SCRIPT.format(root=root, cache=str(cache), name=planted))
        done = subprocess.run(
            [sys.executable, script, "--preload", plant, *flags],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            check=False,
        )
        # A traceback gives status 1 too.
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout.splitlines()[-1].split()[0]

    assert outcome(name) == (1, "FAIL")
    assert outcome("") == (0, "PASS")
    assert outcome(name, "--eager") == (0, "PASS")
