"""Verdicts on torch's own samples, and on real models."""

import pytest

from benchmarks import false_alarms, opinfo_sweep
from tests.e2e.helpers import is_long_norm
from trials import real_models, workloads
from trials.local_server import LocalServer
from trials.torch_inaccuracies import INACCURACIES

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
    unexplained = [
        row
        for row in result.with_verdict("fail")
        if row["op"] not in INACCURACIES or "bfloat16" not in row["sample"]
    ]
    assert unexplained == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bf16"),
    [(name, bf16) for name in workloads.NAMES for bf16 in (False, True)]
    + [(name, False) for name in real_models.NAMES],
)
def test_healthy_training_raises_no_alarm(tmp_path, name, bf16):
    with LocalServer(tmp_path) as server:
        rows = false_alarms.report(server, name, bf16)
    real = is_long_norm if name in real_models.NAMES else lambda _: False
    assert [row for row in rows if row["verdict"] == "fail" and not real(row)] == []
    assert sum(row["verdict"] == "warn" for row in rows) < 0.005 * len(rows)
