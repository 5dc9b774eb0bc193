"""Retention, deletion, backup and a full disk, with a real server, workers and jobs."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e.helpers import of, one_line, only, shown, wait_for, with_fault
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalServer

MIB = 1 << 20


def probe(*arguments):
    return subprocess.run(
        ["probe", *map(str, arguments)], capture_output=True, text=True, check=False
    )


def runs(server):
    done = server.probe("runs", "--json")
    assert done.returncode == 0, done.stderr
    return {run["name"]: run for run in map(json.loads, done.stdout.splitlines())}


def calls(server, run):
    return runs(server).get(run, {}).get("calls", 0)


def on_disk(folder):
    return int(
        subprocess.run(["du", "-sB1", folder], capture_output=True, check=False).stdout.split()[0]
    )


def assert_sound(done):
    assert (done.returncode, done.stdout[:9]) == (0, "No damage"), done


def negate(steps, until=None):
    """2 MiB of new tensors in each step. Returns the number of steps."""
    step = 0
    while step < steps or (until is not None and not until.exists()):
        x = torch.rand(MIB // 4 if step < steps else 1000)
        with captured():
            torch.neg(x)
        step += 1
        time.sleep(0.002 if step > steps else 0)  # A pace, so that the disk does not fill.
    return step


def one_pass_and_one_failure():
    big, small = torch.rand(MIB), torch.rand(1000)
    with_fault("aten::tanh", faults.tail_not_computed, lambda: (big.neg(), small.tanh()))


def reuse_after(go):
    rare = torch.rand(MIB // 4)
    with captured():
        rare.abs()
    negate(4)
    wait_for(go.exists)
    negate(1)
    PrecisionDebugger.flush()  # The acknowledgement brings the news.
    with captured():
        rare.exp()


@pytest.fixture(scope="module")
def thrifty(tmp_path_factory):
    flags = ["--workers", "1", "--keep-tensors", "1s"]
    with LocalServer(tmp_path_factory.mktemp("thrifty"), flags) as server:
        yield server


def test_a_call_whose_tensors_retention_took_keeps_its_verdict_and_says_why(thrifty, tmp_path):
    jobs.run(thrifty.config("old"), one_pass_and_one_failure)
    rows = thrifty.results("old")
    passed, failed = only(rows, "aten::neg"), only(rows, "aten::tanh")
    wait_for(lambda: runs(thrifty)["old"]["size_bytes"] < MIB)

    assert shown(thrifty, "old", passed)["tensors_removed"]
    assert not shown(thrifty, "old", failed)["tensors_removed"]
    assert "removed by the server's retention" in thrifty.probe("show", "old", passed["id"]).stdout
    one_line(thrifty.probe("repro", "old", passed["id"], "-o", tmp_path), "retention")
    assert thrifty.probe("repro", "old", failed["id"], "-o", tmp_path).returncode == 0
    exported = thrifty.probe("export", "old", "-o", tmp_path / "dump")
    assert exported.returncode == 2
    assert "retention" in exported.stderr
    assert list(tmp_path.rglob("Tensor.tanh*.pt"))
    again = thrifty.probe("recheck", "old", "--json")
    assert "retention has removed the tensors of" in again.stderr
    assert [json.loads(line) for line in again.stdout.splitlines()] == rows
    # It moves to another server as it is.
    assert thrifty.probe("export", "old", "--file", tmp_path / "run").returncode == 0
    assert thrifty.probe("import", tmp_path / "run", "--run", "moved").returncode == 0
    assert shown(thrifty, "moved", passed)["tensors_removed"]
    assert_sound(thrifty.probe("check-store"))


def test_a_live_job_sends_again_what_retention_took(tmp_path):
    with LocalServer(tmp_path, ["--workers", "1", "--keep-size", "4MiB"]) as server:
        job = jobs.Job(server.config("live"), reuse_after, tmp_path / "go")
        wait_for(lambda: calls(server, "live") >= 5)
        first = only(server.results("live"), "aten::abs")
        wait_for(lambda: shown(server, "live", first)["tensors_removed"])
        (tmp_path / "go").touch()
        job.finish()
        assert [row["verdict"] for row in server.results("live")] == ["pass"] * 7


def test_a_backup_taken_under_uploads_restores_whole_and_damage_is_found(tmp_path):
    backup, elsewhere = tmp_path / "backup", tmp_path / "elsewhere"
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        job = jobs.Job(server.config("busy"), negate, 3, tmp_path / "enough")
        wait_for(lambda: calls(server, "busy") > 3)
        before = calls(server, "busy")
        done = server.probe("backup", backup)
        checked = server.probe("check-store")
        refused = server.probe("delete", "busy")
        (tmp_path / "enough").touch()
        job.finish()
        assert done.returncode == 0, done
        assert_sound(checked)
        one_line(refused, "still uploading", "--force")
        one_line(server.probe("backup", backup), "not empty")
        one_line(probe("check-store", server.store), "in use")

        size, used = runs(server)["busy"]["size_bytes"], on_disk(server.store)
        assert 6 * MIB < size < 2 * used
        assert server.probe("delete", "busy").returncode == 0
        assert on_disk(server.store) < 1.5 * MIB
        one_line(server.probe("delete", "busy"), "no run")

    assert_sound(probe("check-store", backup))
    assert probe("restore", backup, elsewhere / "store").returncode == 0
    with LocalServer(elsewhere, ["--workers", "0"]) as server:
        assert calls(server, "busy") >= before
        assert_sound(server.probe("check-store"))
        assert "never arrived" not in server.probe("check-store").stdout
        os.truncate(server.store / "chunks" / "1", MIB)
        found = server.probe("check-store", "--json")
        assert found.returncode == 1
        assert [(d["run"], d["kind"]) for d in map(json.loads, found.stdout.splitlines())] == [
            ("busy", "chunk")
        ]

    (backup / "chunks" / "1").unlink()
    assert probe("check-store", backup).returncode == 1
    one_line(probe("restore", backup, tmp_path / "again"), "chunks/1")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--quota", "lots"], "500GiB"),
        (["--keep-runs", "7"], "7d"),
        (["--quota", "1G", "--keep-size", "2G"], "below --quota"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(tmp_path, flags, words):
    command = [
        "probe-server",
        "--data",
        tmp_path / "store",
        "--tls-path",
        "",
        "--port",
        "0",
        *flags,
    ]
    one_line(
        subprocess.run(command, capture_output=True, text=True, check=False, timeout=60), words
    )


@pytest.fixture
def disk(tmp_path):
    """A file system of 48 MiB, mounted in a namespace of its own and reached through /proc."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=48m none "$0" && echo mounted && exec cat'
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", script, tmp_path / "disk"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as holder:
        if (said := holder.stdout.readline()) != "mounted\n":
            pytest.skip(f"cannot mount a file system here: {said}")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def server_on(disk, folder, *flags):
    server = LocalServer(folder, flags)
    server.store = disk / "store"
    return server


def fill(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(MIB))
    assert os.statvfs(disk).f_bavail == 0


def test_uploads_that_fill_the_disk_wait_until_a_run_is_deleted(disk, tmp_path):
    with server_on(disk, tmp_path, "--workers=1") as server:
        jobs.run(server.config("old"), negate, 12)
        job = jobs.Job(server.config("new"), negate, 12)
        wait_for(lambda: "disk is full" in job.stderr())
        assert os.statvfs(disk).f_bavail > 0
        assert [row["verdict"] for row in server.results("old")] == ["pass"] * 12
        assert 0 < len(server.results("new")) < 12
        assert_sound(server.probe("check-store"))

        assert server.probe("delete", "old").returncode == 0
        assert "LOST" not in job.finish().stderr
        assert [row["verdict"] for row in server.results("new")] == ["pass"] * 12


def test_a_disk_that_another_program_fills_loses_nothing_and_recovers(disk, tmp_path):
    # With nothing kept free, it is the writes themselves that fail.
    with server_on(disk, tmp_path, "--workers=0", "--min-free=0") as server:
        job = jobs.Job(server.config("busy"), negate, 1, tmp_path / "enough")
        try:
            for restart in (False, True):
                stored = calls(server, "busy")
                wait_for(lambda stored=stored: calls(server, "busy") > stored + 5)
                fill(disk)
                if restart:
                    server.stop(signal.SIGKILL)
                    fill(disk)
                    server.start()
                wait_for(lambda: "disk is full" in server.log.read_text())
                assert calls(server, "busy") > stored
                assert_sound(server.probe("check-store"))
                assert server.probe("backup", tmp_path / f"backup-{restart}").returncode == 0
                assert_sound(probe("check-store", tmp_path / f"backup-{restart}"))
                (disk / "filler").unlink()
        finally:
            (tmp_path / "enough").touch()
        done = job.finish()
        assert "disk is full" in done.stderr
        assert (calls(server, "busy"), runs(server)["busy"]["lost"]) == (done.value, 0)
        assert server.probe("check-store").stdout.count("\n") == 1
        assert_sound(server.probe("check-store"))


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_a_run_is_deleted_from_a_disk_that_is_full_to_the_last_byte(disk, tmp_path, task):
    with server_on(disk, tmp_path, "--workers=0") as server:
        jobs.run(server.config("kept"), negate, 1)
        jobs.run(server.config("gone", task), negate, 8)
        server.stop(signal.SIGKILL)
        fill(disk)
        server.start()
        assert set(runs(server)) == {"kept", "gone"}
        assert (
            len(
                of(
                    map(json.loads, server.probe("results", "kept", "--json").stdout.splitlines()),
                    "aten::neg",
                )
            )
            == 1
        )
        done = server.probe("delete", "gone")
        assert done.returncode == 0, done
        assert set(runs(server)) == {"kept"}
        assert_sound(server.probe("check-store"))
        if task == "tensor":
            jobs.run(server.config("next"), negate, 1)
            assert calls(server, "next") == 1
