"""Verdicts on torch's own samples, and on real models."""

import pytest

from benchmarks import false_alarms, opinfo_sweep
from probe_selftest import workloads
from trials import real_models
from trials.local_server import LocalServer

DTYPES = ["float32", "bfloat16"]


@pytest.mark.parametrize(
    ("source", "entries", "samples", "least"),
    [
        ("operators", 150, 5, 150),
        ("modules", None, 2, 150),
        pytest.param("operators", None, None, 550, marks=pytest.mark.slow),
        pytest.param("modules", None, None, 190, marks=pytest.mark.slow),
        pytest.param("optimizers", None, None, 90, marks=pytest.mark.slow),
    ],
)
def test_torchs_samples_are_judged_and_fail_only_where_it_is_wrong(
    tmp_path, source, entries, samples, least
):
    with LocalServer(tmp_path) as server:
        result = opinfo_sweep.sweep(server, DTYPES, entries, samples, source=source)
        assert server.process.poll() is None
        assert "starting another" not in server.log.read_text()
    reached, judged = result.operators()
    assert len(judged) >= 0.97 * len(reached) > least
    assert false_alarms.false_alarms(result.rows, "fail") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision"),
    [run for name in (*workloads.NAMES, *real_models.NAMES) for run in false_alarms.runs(name)],
)
def test_healthy_training_raises_no_alarm(tmp_path, name, precision):
    if name == "whisper-tiny" and not real_models.SPEECH.exists():
        pytest.skip("it needs the speech in Debian's package pocketsphinx-testdata")
    with LocalServer(tmp_path) as server:
        rows = false_alarms.report(server, name, precision)
    assert false_alarms.false_alarms(rows, "fail") == []
    assert len(false_alarms.false_alarms(rows, "warn")) < 0.001 * len(rows)
    assert {row["skip"] for row in rows} <= {None, "uninitialised"}
