"""A job is compared with a plain one on one process, whatever its own layout."""

import dataclasses
import functools
import itertools

import pytest

from tests.e2e import layouts
from tests.e2e.comparisons import compared
from tests.e2e.layouts import FAULTY_LAYER, Layout
from trials.local_server import LocalServer

FAULTS = ("", "forward", "gradient")
PLAIN = Layout()
# The layouts that one job plays in turn, and the reference of them all.
JOBS = {
    "one process": (
        PLAIN,
        [
            Layout(attention="eager"),
            Layout(checkpointing="plain"),
            Layout(checkpointing="reentrant"),
            Layout(optimizer="fused"),
            Layout(micro_batches=2),
        ],
    ),
    "two ranks": (
        PLAIN,
        [
            Layout(replicas=2),
            Layout(replicas=2, dealt=True),
            Layout(shards=2),
            Layout(columns=2),
            Layout(stages=2, micro_batches=2),
        ],
    ),
    "padded": (Layout(padded=True), [Layout(padded=True, attention="eager")]),
    "four ranks": (PLAIN, [Layout(shards=2, columns=2)]),
    "another layout": (Layout(columns=2), [Layout(shards=2)]),
    "bfloat16": (PLAIN, [Layout(autocast=True, attention="eager")]),
    "compiled": (PLAIN, [Layout(compiled=True)]),
    "compiled on two ranks": (PLAIN, [Layout(compiled=True, replicas=2, dealt=True)]),
}
QUICK = {("one process", "L1"), ("two ranks", "L0"), ("padded", "mix")}


def cases():
    for level, (job, (_, played)) in itertools.product(("L0", "L1", "mix"), JOBS.items()):
        if (job, level) == ("bfloat16", "L1"):  # The products alone hardly show the faults.
            continue
        for number, (layout, fault) in enumerate(itertools.product(played, FAULTS)):
            other = [f"{k}={v}" for k, v in vars(layout).items() if v != getattr(PLAIN, k)]
            marks = [] if (job, level) in QUICK else [pytest.mark.slow]
            name = "-".join([level, job, *other, fault or "healthy"])
            yield pytest.param(level, job, number, fault, id=name, marks=marks)


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    with LocalServer(tmp_path_factory.mktemp("layouts"), ["--workers", "0"]) as server:
        names = itertools.count()

        @functools.cache
        def recorded(level, played):
            name = f"run{next(names)}"
            layouts.run(server.config(name, level=level), played)
            return name

        def compare_with_reference(level, job, number):
            reference, played = JOBS[job]
            tested = [dataclasses.replace(x, fault=fault) for x in played for fault in FAULTS]
            runs = recorded(level, tuple(tested)), recorded(level, (reference,) * len(tested))
            return compared(*runs, layouts.steps_of(number), run=server.probe)

        yield compare_with_reference


@pytest.mark.parametrize(("level", "job", "number", "fault"), list(cases()))
def test_healthy_runs_agree_and_an_error_of_2_percent_is_named_first(
    compare, level, job, number, fault
):
    result = compare(level, job, number)
    if not fault:
        assert (result.status, result.findings) == (0, []), result.notes
        return
    assert result.status == 1, result.notes
    first = result.findings[0]
    assert f"layers.{FAULTY_LAYER}." in first["module"], first
    assert first["phase"] == ("forward" if fault == "forward" else "backward"), first
