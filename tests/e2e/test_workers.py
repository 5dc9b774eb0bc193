"""Kernels that crash, hang or take all the memory, and workers that are killed."""

import os
import signal
import time

from tests.e2e.helpers import of, only
from tests.e2e.test_extensions import LIBRARY, loaded_operators
from trials import jobs
from trials.local_server import LocalServer

ONE_WORKER = ["--load-library", str(LIBRARY), "--workers", "1"]


def test_a_crash_a_hang_and_a_hoard_each_cost_only_that_calls_verdict(tmp_path, run):
    names = ["triple", "crash", "spread", "hang", "hoard", "triple"]
    with LocalServer(tmp_path, [*ONE_WORKER, "--call-seconds=3", "--call-mib=64"]) as server:
        jobs.run(server.config(run), loaded_operators, *names)
        rows = server.results(run)
    assert [row["verdict"] for row in of(rows, "probe_test::triple")] == ["pass", "pass"]
    assert only(rows, "probe_test::spread")["verdict"] == "pass"
    others = [(row["op"], row["skip"], row["reason"]) for row in rows if row["verdict"] != "pass"]
    assert others == [
        (
            f"probe_test::{name}",
            "worker_lost",
            f"the worker that replayed it {how}; it was tried 2 times",
        )
        for name, how in [
            ("crash", "crashed with signal 6 (Aborted)"),
            ("hang", "ran out of time: --call-seconds is 3"),
            ("hoard", "ran out of memory: --call-mib is 64"),
        ]
    ]


def test_a_worker_killed_again_and_again_over_one_call_costs_no_verdict(tmp_path, run, monkeypatch):
    gate = tmp_path / "gate"
    gate.mkdir()
    monkeypatch.setenv("PROBE_TEST_GATE", str(gate))
    with LocalServer(tmp_path, ONE_WORKER) as server:
        jobs.run(server.config(run), loaded_operators, "triple", "gated", "triple")
        deadline = time.monotonic() + 120
        for how in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
            while not (waiting := list(gate.iterdir())):
                assert time.monotonic() < deadline, server.log.read_text()
                time.sleep(0.02)
            waiting[0].unlink()
            os.kill(int(waiting[0].name), how)
        (gate / "open").touch()
        rows = server.results(run)
    assert len(of(rows, "probe_test::gated")) == 1
    assert {row["verdict"] for row in rows} == {"pass"}
    assert server.log.read_text().count("was killed by signal") == 3
