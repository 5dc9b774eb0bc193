"""A run leaves one server as a file, and comes to another whole."""

import re
import stat

import pytest

from tests.e2e.helpers import in_job, numbered_calls, one_line, shown
from trials import faults, jobs, training
from trials.local_server import LocalServer


@pytest.fixture(scope="module")
def exported(server, tmp_path_factory):
    """A run of two attempts, with failures, records and a gap."""
    run, file = "exported-run", tmp_path_factory.mktemp("export") / "new" / "run.probe"
    jobs.run(
        server.config(run, level="mix"),
        in_job,
        "one",
        training.train_with,
        faults.FAULTS["wrong_epsilon"],
    )
    jobs.run(server.config(run), in_job, "one", numbered_calls, 2, 100_000)
    rows = server.results(run)
    done = server.probe("export", run, "--file", file)
    assert f"{len(rows):,} calls" in done.stdout
    return run, file, rows


def test_a_server_with_no_worker_shows_an_imported_run_as_the_first_did(server, exported, tmp_path):
    run, file, rows = exported
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    with LocalServer(tmp_path, ["--workers", "0"]) as other:
        for _ in range(2):
            assert other.probe("import", file).returncode == 0
        assert other.results(run) == rows
        assert other.attempts(run) == server.attempts(run)
        # The first server took the job's start from its own clock.
        first, second = (s.probe("results", run).stdout for s in (server, other))
        assert re.sub("started at .*", "", first) == re.sub("started at .*", "", second)
        assert rows[0]["verdict"] == "fail"
        assert shown(other, run, rows[0]) == shown(server, run, rows[0])


def test_its_tensors_give_the_same_verdicts_again(server, exported, run):
    _, file, rows = exported
    done = server.probe("import", file, "--run", run, "--rejudge")
    assert "with 0 verdicts" in done.stdout
    assert [(row["id"], row["verdict"], row["score"]) for row in server.results(run)] == [
        (row["id"], row["verdict"], row["score"]) for row in rows
    ]


def test_nothing_is_overwritten_and_a_bad_file_leaves_no_run(server, exported, run, tmp_path):
    name, file, rows = exported
    one_line(server.probe("import", file), "has other calls", "--run")
    assert server.results(name) == rows
    whole, bad = file.read_bytes(), tmp_path / "bad"
    for data, words in [
        (whole[:-20], "cut short"),
        (whole[:-100] + bytes(100), "damaged"),
        (whole.replace(b"probe-stream 1", b"probe-stream 9", 1), "newer probe"),
    ]:
        bad.write_bytes(data)
        one_line(server.probe("import", bad, "--run", run), words)
    assert server.attempts(run) == []

    (tmp_path / "weights.pt").write_text("precious")
    one_line(server.probe("export", name, "--file", tmp_path / "weights.pt"), "exists")
    one_line(server.probe("export", run, "--file", bad), run)
    one_line(server.probe("export", name, "--file", bad, "--rank", "0"), "excludes")
    assert bad.read_bytes() == data
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad", "weights.pt"]
