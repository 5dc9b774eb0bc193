"""Kernels that crash, hang or take all the memory, and workers that are killed."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.e2e.helpers import of, only, wait_for
from tests.e2e.judge.test_extensions import LIBRARY, loaded_operators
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


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("whole_service", [False, True])
@pytest.mark.parametrize("for_others", [False, True])
def test_sigterm_while_the_first_worker_compiles_is_a_clean_stop(
    tmp_path, for_others, whole_service
):
    python, pids = tmp_path / "python", tmp_path / "python.pids"
    python.write_text('#!/bin/sh\nsleep 200 & echo $$ $! > "$0.new"; mv "$0.new" "$0.pids"; wait')
    python.chmod(0o755)
    (tmp_path / "empty.py").touch()
    command = ["probe-server", "--tls-path", "", "--workers=1", f"--python={python}"]
    command.append(f"--load-library={tmp_path}/empty.py")
    # With no worker ready, a host dials nobody.
    own = [f"--data={tmp_path}/store", "--port=0"]
    command += ["--work-for=server.invalid"] if for_others else own
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        wait_for(pids.exists)
        worker, compiler = map(int, pids.read_text().split())
        # Held still, so that it finds its own signal and its worker's end together.
        server.send_signal(signal.SIGSTOP)
        server.terminate()
        if whole_service:
            os.kill(worker, signal.SIGTERM)
        server.send_signal(signal.SIGCONT)
        log = server.communicate(timeout=60)[1]
    assert server.returncode == 0, log
    assert "event=stopped" in log
    assert "cannot_start" not in log
    wait_for(lambda: not is_running(worker) and not is_running(compiler))
