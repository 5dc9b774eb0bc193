"""What a job keeps on disk while the server is away, and `probe upload`."""

import os
import re
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from probe import ConfigError, PrecisionDebugger
from tests.e2e.helpers import (
    in_job,
    in_one_step,
    numbered_calls,
    of,
    one_line,
    wait_for,
    with_section,
)
from trials import jobs
from trials.flaky_link import FlakyLink

ROOT = Path(__file__).resolve().parents[3]
SMALL = {"queue_bytes": 2 << 20, "block_seconds": 0, "exit_wait_seconds": 0}


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "a spool"


@pytest.fixture
def away(server, run, spool):
    """Writes a config whose server refuses every connection."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield lambda **keys: with_section(
            server.config(run, **{"spool_path": str(spool), **SMALL, **keys}),
            {"port": deaf.getsockname()[1]},
        )


def number_before(words, text):
    return int(re.search(r"([\d,]+) " + words, text)[1].replace(",", ""))


def lost(server, run):
    """By reason."""
    gaps = [gap for attempt in server.attempts(run) for gap in attempt.get("gaps", [])]
    reasons = {gap["reason"] for gap in gaps}
    return {r: sum(int(gap.get("calls", 0)) for gap in gaps if gap["reason"] == r) for r in reasons}


def train_then_wait(folder, count):
    numbered_calls(count, 100_000)
    (folder / "trained").touch()
    assert PrecisionDebugger.flush()


def test_a_stalled_server_costs_no_call_and_no_wait(server, run, tmp_path, spool):
    with FlakyLink(server.port) as link:
        config = server.config(run, spool_path=str(spool), queue_bytes=2 << 20, block_seconds=0)
        link.stall()
        job = jobs.Job(with_section(config, {"port": link.port}), train_then_wait, tmp_path, 50)
        wait_for((tmp_path / "trained").exists)
        assert stat.S_IMODE(spool.stat().st_mode) == 0o750
        assert {stat.S_IMODE(path.stat().st_mode) for path in spool.iterdir()} == {0o640}
        running = server.probe("upload", spool)
        assert (running.returncode, "still running" in running.stderr) == (2, True)
        link.resume()
        assert f'100 calls stored as run "{run}" (with 100 other records)\n' in job.finish().stderr
    assert [row["verdict"] for row in server.results(run)] == ["pass"] * 100
    assert list(spool.iterdir()) == []


def test_a_spool_that_is_removed_under_a_live_job_is_a_gap(server, run, tmp_path, spool):
    with FlakyLink(server.port) as link:
        config = server.config(run, spool_path=str(spool), queue_bytes=2 << 20)
        link.stall()
        job = jobs.Job(with_section(config, {"port": link.port}), train_then_wait, tmp_path, 50)
        wait_for((tmp_path / "trained").exists)
        min(spool.glob("*.spool")).unlink()
        link.resume()
        missing = number_before("LOST", job.finish().stderr)
    assert lost(server, run) == {"REASON_UNDELIVERED": missing}
    assert len(server.results(run)) == 100 - missing


def test_the_command_that_a_job_leaves_sends_its_spool_once(server, run, away, spool, tmp_path):
    stderr = jobs.run(away(), numbered_calls, 20, 100_000).stderr
    assert "LOST" not in stderr
    command = re.search(r"40 calls left in the spool .*, for: (.*)", stderr)[1]
    shutil.copytree(spool, tmp_path / "copy")
    unreachable = subprocess.run(
        [*server.command("upload", spool), "--server", f"127.0.0.1:{away_port(away)}"],
        capture_output=True,
        text=True,
        check=False,
    )
    one_line(unreachable, "connection refused")
    place = {"PROBE_SERVER": server.address, "PROBE_TLS_PATH": str(server.certs)}
    sent = subprocess.check_output(command, shell=True, env=os.environ | place, text=True)
    assert "sent 40 calls" in sent
    assert "Nothing waits" in server.probe("upload", spool).stdout
    assert server.probe("upload", tmp_path / "copy").returncode == 0
    rows = server.results(run)
    assert [(row["verdict"], row["attempt"]) for row in rows] == [("pass", 0)] * 40
    assert all(row["source"].rpartition(":")[0].endswith("helpers.py") for row in rows)
    assert server.probe("results", run).returncode == 0


def away_port(away):
    return re.search(r'"port": (\d+)', away().read_text())[1]


def train_for_ever(folder):
    numbered_calls(10, 100_000)
    (folder / "trained").touch()
    wait_for(lambda: False)


def test_a_killed_trainer_leaves_its_calls_and_a_restart_is_a_new_attempt(
    server, run, away, spool, tmp_path
):
    job = jobs.Job(away(queue_bytes=1 << 30), in_job, "one", train_for_ever, tmp_path)
    wait_for((tmp_path / "trained").exists)
    # The last call's result is the last thing written.
    wait_for(lambda: sum(path.stat().st_size for path in spool.glob("*.spool")) > 19 * 400_000)
    job.process.kill()
    with pytest.raises(RuntimeError, match="status -9"):
        job.finish()
    jobs.run(server.config(run), in_job, "one", numbered_calls, 2, 10)
    server.probe("upload", spool)
    rows = server.results(run)
    assert len([row for row in rows if row["attempt"] == 0]) == 4
    assert len([row for row in rows if row["attempt"] == 1]) >= 19
    assert {row["verdict"] for row in rows} == {"pass"}
    assert "Gap (no_goodbye)" in server.probe("results", run).stdout


def one_call_of_4_mib():
    in_one_step(torch.rand(1 << 19).neg)


def test_a_spool_with_no_room_for_a_call_says_what_it_is_for(server, run, away, spool):
    stderr = jobs.run(away(spool_bytes=1 << 20), one_call_of_4_mib).stderr
    assert "the server has not heard how many calls were lost; to tell it, run: probe up" in stderr
    assert server.probe("upload", spool).returncode == 2
    assert sum(lost(server, run).values()) == 1


def test_past_its_cap_calls_are_dropped_and_every_one_is_counted(server, run, away, spool):
    done = jobs.run(away(spool_bytes=4 << 20), numbered_calls, 50, 100_000)
    assert done.value == "trained"
    assert 'has reached "spool_bytes", 4,194,304' in done.stderr
    assert 3 << 20 < sum(path.stat().st_size for path in spool.iterdir()) <= 4 << 20
    kept, missing = number_before("calls left", done.stderr), number_before("LOST", done.stderr)
    assert kept + missing == 100
    assert server.probe("upload", spool).returncode == 2
    assert [row["verdict"] for row in server.results(run)] == ["pass"] * kept
    assert sum(lost(server, run).values()) == missing
    assert "Gap (lost_calls)" in server.probe("results", run).stdout


@pytest.mark.parametrize(("harm", "which"), [("cut", -1), ("cut", 1), ("flip", 1), ("empty", 0)])
def test_a_torn_file_costs_its_own_calls_and_is_kept(server, run, away, spool, harm, which):
    jobs.run(away(spool_bytes=32 << 20), numbered_calls, 24, 100_000)
    victim = sorted(path for path in spool.glob("*.spool") if path.stat().st_size > 1 << 20)[which]
    data = bytearray(victim.read_bytes())
    data[len(data) // 2] ^= 1
    victim.write_bytes({"cut": data[: len(data) // 2], "flip": data, "empty": b""}[harm])
    done = server.probe("upload", spool)
    assert done.returncode == 2
    assert re.search(f"{victim.name} is (cut short|damaged)", done.stderr)
    assert [path.name for path in spool.iterdir()] == [victim.name + ".damaged"]
    rows = server.results(run)
    assert 30 < len(rows) < 48
    assert lost(server, run) == {"REASON_UNDELIVERED": 48 - len(rows)}
    # Calls just after the hole may have lost their tensors there.
    assert sum(row["verdict"] == "pass" for row in rows) > 26
    assert {row["skip"] for row in rows if row["verdict"] != "pass"} <= {"no_data"}


def test_a_newer_spool_is_refused_and_left_as_it_is(server, run, away, spool):
    jobs.run(away(), numbered_calls, 1, 10)
    for path in spool.iterdir():
        path.write_bytes(path.read_bytes().replace(b"probe-stream 1\n", b"probe-stream 2\n"))
    before = sorted(spool.iterdir())
    one_line(server.probe("upload", spool), "stream format 2", "newer probe")
    assert sorted(spool.iterdir()) == before
    one_line(server.probe("upload", spool / "none"), "cannot read the folder")
    one_line(server.probe("upload", ROOT / "README.md"), "cannot read the folder")


FULL_DISK = """
import contextlib, sys
from pathlib import Path
from probe import PrecisionDebugger
from tests.e2e.helpers import numbered_calls, wait_for
disk = Path(sys.argv[2])
PrecisionDebugger(sys.argv[1])
numbered_calls(2, 100_000)
wait_for(lambda: sum(path.stat().st_size for path in disk.glob("*.spool")) > 1_000_000)
with contextlib.suppress(OSError), (disk / "checkpoint").open("wb", buffering=0) as other:
    while True:
        other.write(bytes(4096))
print(numbered_calls(30, 100_000))
"""


def test_a_disk_that_fills_costs_calls_that_are_counted(server, run, away, spool, tmp_path):
    spool.mkdir()
    script = 'mount -t tmpfs -o size=8m none "$2" && "$0" -c "$4" "$@" && cp -r "$2" "$3"'
    if subprocess.run(
        ["unshare", "-rm", "mount", "-t", "tmpfs", "none", spool], check=False
    ).returncode:
        pytest.skip("the system forbids a mount namespace")
    arguments = [sys.executable, away(), spool, tmp_path / "copy", FULL_DISK]
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, *arguments],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "trained\n"
    assert "is nearly full" in done.stderr
    assert server.probe("upload", tmp_path / "copy").returncode == 2
    rows = server.results(run)
    assert of(rows, "aten::full")
    assert sum(lost(server, run).values()) == 64 - len(rows) == number_before("LOST", done.stderr)
    assert server.attempts(run)[0]["finished"]


def test_a_job_that_has_nothing_to_tell_leaves_nothing(away, spool):
    jobs.run(away(), in_one_step, int)
    assert not spool.exists()


def make_debugger(config):
    with pytest.raises(ConfigError) as refusal:
        PrecisionDebugger(config)
    return str(refusal.value)


def test_a_spool_that_cannot_be_is_refused_at_once(away):
    under_a_file = away(spool_path=str(ROOT / "README.md" / "spool"))
    assert 'cannot write under "spool_path"' in jobs.run(None, make_debugger, under_a_file).value
    assert "or 0 for no spool" in jobs.run(None, make_debugger, away(spool_bytes=8)).value
