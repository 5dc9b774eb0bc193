"""What SIGTERM and Ctrl-C do to a job that is being captured."""

import datetime
import faulthandler
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest
import torch
import torch.distributed as dist

from probe import PrecisionDebugger
from tests.e2e import monitoring
from tests.e2e.dumps import new_dump
from tests.e2e.helpers import numbered_calls, of, wait_for, with_section
from tests.e2e.monitored_jobs import keys, lines
from trials import jobs
from trials.jobs import captured

KILLED = -signal.SIGTERM
# With these, a wait that a signal fails to end outlasts the test.
ENDLESS = {"block_seconds": 3600, "exit_wait_seconds": 3600}


def ending(job):
    """The job's exit status and standard error."""
    try:
        wait_for(lambda: not job.process.is_alive())
        return job.process.exitcode, job.stderr()
    finally:
        job.process.kill()


def said_goodbye(server, run):
    return [attempt.get("finished", False) for attempt in server.attempts(run)]


def terminate(*_):
    # Sent to the process, it might be taken by another thread, a moment after this one has gone on.
    signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def away(server, run, tmp_path):
    """Writes a config whose server refuses every connection."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield lambda **more: with_section(
            server.config(run, spool_path=str(tmp_path / "spool"), **ENDLESS, **more),
            {"port": deaf.getsockname()[1]},
        )


def die_of_it(*_):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    terminate()


INSTALLERS = {
    "none": lambda: None,
    "exit": lambda: signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)),
    "_exit": lambda: signal.signal(signal.SIGTERM, lambda *_: os._exit(8)),
    "again": lambda: signal.signal(signal.SIGTERM, die_of_it),
    # It saves the handler that it finds, and calls that from C.
    "chained": lambda: faulthandler.register(signal.SIGTERM, 2, chain=True),
}


def terminated_in_a_step(handler, early):
    if early:
        INSTALLERS[handler]()
    with captured():
        torch.ones(2).exp()
    PrecisionDebugger.start()
    if not early:
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        INSTALLERS[handler]()
    torch.zeros(2).log()
    terminate()
    os.write(2, b"outlived")


@pytest.mark.parametrize(
    ("handler", "early", "status", "goodbye"),
    [
        ("none", True, KILLED, True),
        ("exit", True, 7, True),
        ("exit", False, 7, True),
        ("_exit", False, 8, False),
        ("again", False, KILLED, True),
        ("chained", False, KILLED, True),
    ],
)
def test_the_open_step_is_sent_and_the_job_ends_as_it_would_have(
    server, run, handler, early, status, goodbye
):
    code, stderr = ending(jobs.Job(server.config(run), terminated_in_a_step, handler, early))
    assert (code, "outlived" in stderr) == (status, False), stderr
    assert sorted(row["step"] for row in server.results(run)) == [0, 0, 1, 1]
    assert said_goodbye(server, run) == [goodbye]


def train_on_after_sigterm(action):
    heard = []
    for step in range(3):
        with captured():
            torch.ones(2).exp()
            if step == 1:
                ignores = action == "ignore"
                signal.signal(
                    signal.SIGTERM, signal.SIG_IGN if ignores else lambda *_: heard.append(1)
                )
                terminate()
                at_once = len(heard)
            torch.ones(2).sin()
    return at_once, len(heard)


@pytest.mark.parametrize(("action", "heard"), [("flag", (1, 1)), ("ignore", (0, 0))])
def test_a_job_that_trains_on_is_still_captured(server, run, action, heard):
    assert jobs.run(server.config(run), train_on_after_sigterm, action).value == heard
    assert len(server.results(run)) == 12


def sleep_after_a_call(mark, where):
    def work():
        PrecisionDebugger.start()
        torch.ones(2).exp()

    if where == "thread":
        (thread := threading.Thread(target=work)).start()
        thread.join()
    else:
        INSTALLERS["exit"]()
        work()
    mark.touch()
    time.sleep(3600)


@pytest.mark.parametrize(("where", "status"), [("thread", KILLED), ("main", 7)])
def test_a_sleeping_job_sends_its_recorder_and_ends(server, run, tmp_path, where, status):
    config = server.config(run, flight_recorder=True)
    job = jobs.Job(config, sleep_after_a_call, tmp_path / "asleep", where)
    wait_for((tmp_path / "asleep").exists)
    job.process.terminate()
    code, stderr = ending(job)
    assert code == status and "sending the flight recorder: the job got a SIGTERM" in stderr
    assert len(of(server.results(run), "aten::exp")) == 1


def wait_for_a_peer(folder, rank):
    dist.init_process_group(
        "gloo", f"file://{folder}/meeting", datetime.timedelta(hours=1), 2, rank
    )
    if rank == 1:
        time.sleep(3600)
    PrecisionDebugger.start()
    work = dist.all_reduce(torch.ones(2).exp(), async_op=True)
    (folder / "waiting").touch()
    work.wait()


def test_a_rank_that_is_blocked_in_a_collective_sends_that_too(server, run, tmp_path):
    job, peer = (jobs.Job(server.config(run), wait_for_a_peer, tmp_path, rank) for rank in (0, 1))
    try:
        wait_for((tmp_path / "waiting").exists)
        job.process.terminate()
        assert ending(job)[0] == KILLED
    finally:
        peer.process.kill()
    rows = server.results(run)
    assert {row["op"] for row in rows} >= {"aten::exp", "c10d::allreduce_"}
    assert said_goodbye(server, run) == [True]


@pytest.mark.parametrize(("handler", "status"), [("none", KILLED), ("_exit", 8)])
def test_with_the_server_away_it_goes_to_the_spool(server, run, away, tmp_path, handler, status):
    assert ending(jobs.Job(away(), terminated_in_a_step, handler, False))[0] == status
    server.probe("upload", tmp_path / "spool")
    assert len(server.results(run)) == 4
    assert said_goodbye(server, run) == [handler == "none"]


def test_a_dump_folder_gets_the_files_of_the_open_step(tmp_path):
    config, dump = new_dump(tmp_path, "tensor")
    assert ending(jobs.Job(config, terminated_in_a_step, "none", True))[0] == KILLED
    assert "Tensor.log.0.forward" in dump.names(step=1)
    assert (dump.tensor_files(step=1) / "Tensor.log.0.forward.output.0.pt").exists()


def terminated_while_monitored(folder, config):
    model, optimizer, monitor = monitoring.monitored(folder, config)
    monitoring.train(model, optimizer, 3)
    monitor.adhoc_check(torch.ones(2), "last", "words")
    terminate()


def test_the_monitors_readings_are_sent(server, run, tmp_path):
    job = jobs.Job(None, terminated_while_monitored, tmp_path, keys(server, run))
    assert ending(job)[0] == KILLED
    assert {row["step"] for row in lines(server, "metrics", run)} == {0, 1, 2, 3}
    assert said_goodbye(server, run) == [True]


def terminate_a_child():
    with captured():
        torch.ones(2).exp()
        child = multiprocessing.get_context("fork").Process(target=terminate)
        child.start()
        child.join()
        torch.ones(2).sin()
    return child.exitcode


def test_a_forked_child_dies_of_its_own_sigterm_and_leaves_the_job_alone(server, run):
    done = jobs.run(server.config(run, flight_recorder=True), terminate_a_child)
    assert (done.value, "SIGTERM" in done.stderr) == (KILLED, False)


UNDER_TORCHRUN = """
import os, sys, time, torch, torch.distributed as dist
from probe import PrecisionDebugger
dist.init_process_group("gloo")
PrecisionDebugger(sys.argv[1]).start()
dist.all_reduce(torch.zeros(2).log())
dist.barrier()
if dist.get_rank() == 1:
    os._exit(3)
time.sleep(3600)
"""


@pytest.mark.slow
def test_the_rank_that_torchrun_ends_sends_its_recorder(server, run, tmp_path):
    (tmp_path / "job.py").write_text(UNDER_TORCHRUN)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        launcher += ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    done = subprocess.run(
        [*launcher, tmp_path / "job.py", server.config(run, flight_recorder=True)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Signal 15 (SIGTERM)" in done.stderr or "-15" in done.stderr, done.stderr
    assert 0 in {row["rank"] for row in of(server.results(run), "aten::log")}
    assert said_goodbye(server, run)[0]


def wait_in(place):
    try:
        numbered_calls(50 if place == "queue" else 1, 100_000)
        if place == "flush":
            PrecisionDebugger.flush()
    except KeyboardInterrupt:
        os._exit(9)  # The wait at exit is a case of its own.


@pytest.mark.parametrize(
    ("place", "notice", "status"),
    [
        ("queue", "training is being held", 9),
        ("flush", "waiting up to", 9),
        ("exit", "waiting up to", 0),
    ],
)
def test_a_job_that_waits_says_why_and_ctrl_c_ends_the_wait(away, place, notice, status):
    job = jobs.Job(away(queue_bytes=2 << 20, spool_bytes=0), wait_in, place)
    wait_for(lambda: notice in job.stderr())
    os.kill(job.process.pid, signal.SIGINT)
    code, stderr = ending(job)
    assert (code, stderr.count(notice), "Traceback" in stderr) == (status, 1, False), stderr
    if place == "queue":
        assert "because the server is not taking calls" in stderr


def test_one_ctrl_c_ends_a_held_job_and_its_exit(away):
    job = jobs.Job(away(queue_bytes=2 << 20, spool_bytes=0), numbered_calls, 50, 100_000)
    wait_for(lambda: "training is being held" in job.stderr())
    os.kill(job.process.pid, signal.SIGINT)
    code, stderr = ending(job)
    assert code == 1 and "KeyboardInterrupt" in stderr and "LOST" in stderr
