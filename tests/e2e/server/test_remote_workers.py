"""Workers on another host, which take turns at several servers."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch

from tests.e2e.helpers import failed_ops, of, one_line, only, wait_for, with_fault
from tests.e2e.judge.test_extensions import LIBRARY, loaded_operators
from trials import jobs
from trials.local_server import LocalServer

REMOTE = ["--workers=0", "--remote-workers"]


@contextlib.contextmanager
def worker_host(certs, addresses, *flags):
    log = certs / "workers.log"
    command = [
        "probe-server",
        "--work-for",
        ",".join(addresses),
        "--tls-path",
        certs,
        "--workers=1",
    ]
    with log.open("w") as file, subprocess.Popen([*command, *flags], stderr=file) as process:
        try:
            yield process, log
        finally:
            process.terminate()


def wrong_tanh(seed):
    torch.manual_seed(seed)
    with_fault("aten::tanh", lambda _, x: -x, lambda: torch.randn(300, 300).tanh().sum())


def test_one_worker_serves_two_servers_while_a_third_is_away(tmp_path, run):
    (tmp_path / "b").mkdir()
    with LocalServer(tmp_path, REMOTE) as first:
        (tmp_path / "b/certs").symlink_to(first.certs)
        with LocalServer(tmp_path / "b", REMOTE) as away:
            pass
        with LocalServer(tmp_path / "b", REMOTE) as second:
            assert "no remote worker is connected" in first.probe("status").stdout
            addresses = [away.address, first.address, second.address]
            with worker_host(first.add_client("w", "worker"), addresses) as (host, log):
                # Both runs have the same id, and different tensors.
                for seed, server in enumerate((first, second)):
                    jobs.run(server.config(run), wrong_tanh, seed)
                    rows = server.results(run)
                    assert failed_ops(rows) == {"aten::tanh"}
                    assert only(rows, "aten::sum")["verdict"] == "pass"
                call = only(rows, "aten::tanh")["id"]
                assert second.probe("repro", run, call, "-o", tmp_path).returncode == 0
                assert f"no work from {away.address}" in log.read_text()
                assert "1 running" in second.probe("status").stdout
                second.process.send_signal(signal.SIGSTOP)
                host.terminate()
                stopped = host.wait(60)
                second.process.send_signal(signal.SIGCONT)
                assert stopped == 0


def test_a_crash_and_a_hang_are_reported_as_under_the_server(tmp_path, run):
    flags = ["--load-library", LIBRARY, "--call-seconds=3", "--give-up-seconds=1"]
    with (
        LocalServer(tmp_path, REMOTE) as server,
        worker_host(server.add_client("w", "worker"), [server.address], *flags),
    ):
        jobs.run(server.config(run), loaded_operators, "triple", "crash", "hang", "triple")
        rows = server.results(run)
    assert [row["verdict"] for row in of(rows, "probe_test::triple")] == ["pass", "pass"]
    assert (
        "crashed with signal 6 (Aborted); it was tried 2"
        in only(rows, "probe_test::crash")["reason"]
    )
    assert "ran out of time: --call-seconds is 3" in only(rows, "probe_test::hang")["reason"]


def test_a_host_whose_workers_can_no_longer_start_exits_with_the_cause(tmp_path):
    library = Path(shutil.copy(LIBRARY, tmp_path))
    flags = ["--load-library", library, "--give-up-seconds=1"]
    with (
        LocalServer(tmp_path, REMOTE) as server,
        worker_host(server.add_client("w", "worker"), [server.address], *flags) as (host, log),
    ):
        wait_for(lambda: "working for" in log.read_text())
        library.unlink()
        threads = Path(f"/proc/{host.pid}/task").glob("*/children")
        os.kill(int("".join(thread.read_text() for thread in threads)), signal.SIGKILL)
        assert host.wait(60) == 2
    cause, last = log.read_text().splitlines()[-2:]
    assert f"cannot load {library}" in cause
    assert "no replay worker has been able to start for 1 s" in last


def test_a_host_or_a_server_that_dies_over_a_call_costs_no_verdict(tmp_path, run, monkeypatch):
    gate = tmp_path / "gate"
    gate.mkdir()
    monkeypatch.setenv("PROBE_TEST_GATE", str(gate))

    def await_worker():
        wait_for(lambda: any(gate.iterdir()))
        next(gate.iterdir()).unlink()

    with LocalServer(tmp_path, REMOTE) as server:
        host = (server.add_client("w", "worker"), [server.address], "--load-library", LIBRARY)
        jobs.run(server.config(run), loaded_operators, "triple", "gated", "triple")
        with worker_host(*host) as (process, _):
            await_worker()
            process.kill()
        with worker_host(*host):
            await_worker()
            server.stop(signal.SIGKILL)
            server.start()
            (gate / "open").touch()
            rows = server.results(run)
    assert len(of(rows, "probe_test::gated")) == 1
    assert {row["verdict"] for row in rows} == {"pass"}


@pytest.mark.parametrize(
    ("flags", "role", "words"),
    [
        (REMOTE, "trainer,operator", "Lease needs the role worker"),
        (["--workers=0"], "worker", "it was not started with --remote-workers"),
    ],
)
def test_a_host_that_gets_no_work_says_why(tmp_path, flags, role, words):
    with (
        LocalServer(tmp_path, flags) as server,
        worker_host(server.add_client("w", role), [server.address]) as (_, log),
    ):
        wait_for(lambda: words in log.read_text())


def test_a_worker_may_do_nothing_else_and_its_answers_are_checked(tmp_path, run):
    with LocalServer(tmp_path, REMOTE) as server:
        certs = server.add_client("w", "worker")
        asked = ["probe", "--server", server.address, "--tls-path", certs]
        done = subprocess.run([*asked, "runs"], capture_output=True, text=True, check=False)
        one_line(done, "needs the role reader")
        assert subprocess.run([*asked, "health"], check=False).returncode == 0
        jobs.run(server.config(run), wrong_tanh, 0)
        answers = '{"ready": true} {"answer": {"ticket": 1, "verdict": {"outcome": 77}}}'
        done = server.grpcurl(certs, "probe.v1.RemoteReplayService/Lease", flags=["-d", answers])
        assert "a verdict has no outcome" in done.stderr
        assert str(server.store) not in done.stdout
        assert " 0 checked " in server.probe("results", run).stdout
    one_line(server.probe("health"), server.address)
