"""`nfs_path`: ranks reach the server through a folder alone."""

import json
import os
import signal

from tests.e2e.helpers import in_job, numbered_calls, wait_for, with_section
from trials import jobs
from trials.local_server import LocalServer


def as_rank(rank, function, *args):
    os.environ["RANK"] = str(rank)
    return in_job("one", function, *args)


def through(folder, server, run, **keys):
    # As in msprobe, the folder wins over the rest of the section.
    return with_section(
        server.config(run, **keys), {"nfs_path": str(folder), "port": 9, "tls_path": "none"}
    )


def finished(server, run):
    return sum(attempt.get("finished", False) for attempt in server.attempts(run))


def test_many_ranks_and_a_restart_share_a_folder_that_the_server_empties(tmp_path):
    shared, run = tmp_path / "shared", "../实验 1"
    settings = tmp_path / "run_ut.json"
    settings.write_text(json.dumps({"task": "run_ut", "run_ut": {"nfs_path": str(shared)}}))
    server = LocalServer(tmp_path, ["--config", str(settings)])
    config = through(shared, server, run, queue_bytes=2 << 20)
    # One attempt ends before there is a server, and others run while it is killed.
    early = jobs.run(config, as_rank, 0, numbered_calls, 3, 100_000)
    assert f'6 calls handed over in {shared} as run "{run}"' in early.stderr
    assert {path.suffix for path in shared.iterdir()} == {".ready"}
    assert sorted(path.name for path in tmp_path.iterdir() if "实验" in path.name) == []
    (shared / "notes.txt").write_text("someone else's")
    with server:
        wait_for(lambda: finished(server, run) == 1)
        ranks = [jobs.Job(config, as_rank, rank, numbered_calls, 10, 100_000) for rank in range(6)]
        wait_for(lambda: len(server.attempts(run)) > 2)
        server.stop(signal.SIGKILL)
        server.start()
        assert all("LOST" not in job.finish().stderr for job in ranks)
        wait_for(lambda: [path.name for path in shared.iterdir()] == ["notes.txt"])
        rows = server.results(run)
        assert finished(server, run) == 7
    assert {row["verdict"] for row in rows} == {"pass"}
    assert len({row["id"] for row in rows}) == len(rows) == 6 + 6 * 20
    assert sum((row["rank"], row["attempt"]) == (0, 0) for row in rows) == 6


def test_a_folder_that_nobody_empties_stops_at_its_cap_and_counts_the_rest(server, run, tmp_path):
    limits = {"queue_bytes": 2 << 20, "spool_bytes": 4 << 20}
    config = through(tmp_path, server, run, **limits, block_seconds=1, exit_wait_seconds=1)
    done = jobs.run(config, numbered_calls, 50, 100_000)
    assert done.value == "trained"
    assert "is a server watching the folder?" in done.stderr
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 4 << 20
    assert server.probe("upload", tmp_path).returncode == 2
    (attempt,) = server.attempts(run)
    missing = sum(int(gap["calls"]) for gap in attempt["gaps"])
    assert f"{missing} LOST" in done.stderr
    assert [row["verdict"] for row in server.results(run)] == ["pass"] * (100 - missing)
    assert attempt["finished"]
