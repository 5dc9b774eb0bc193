"""Spools, backups and checks of an earlier release open whole; see tests/data/stores/README.md."""

import json
import shutil

import pytest

from tests.e2e.dumps import probe
from tests.e2e.helpers import wait_for
from tests.e2e.judge.test_repro import outcome
from tests.server.test_released_store import STORES
from trials.local_server import LocalServer

VERDICTS = {"aten::neg": "pass", "aten::exp": "pass", "aten::tanh": "fail"}


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(STORES / "files-1.tar.xz", tmp_path, filter="data")
    return tmp_path


def assert_as_printed(rows, path):
    then = [json.loads(line) for line in path.read_text().splitlines()]
    assert [{key: row[key] for key in then[0]} for row in rows] == then != []


def test_a_spool_and_a_shared_folder_are_uploaded_and_judged(old):
    settings = old / "run_ut.json"
    settings.write_text(json.dumps({"task": "run_ut", "run_ut": {"nfs_path": str(old / "shared")}}))
    with LocalServer(old, ["--workers", "1", "--config", str(settings)]) as server:
        assert server.probe("upload", old / "spool").returncode == 0
        wait_for(lambda: not list((old / "shared").iterdir()))
        for run in ("spooled", "shared"):
            assert {row["op"]: row["verdict"] for row in server.results(run)} == VERDICTS
            assert server.probe("results", run, "--op", "neg").returncode == 0


def test_a_backup_is_checked_where_it_lies_and_restored(old):
    before = {path: path.read_bytes() for path in (old / "backup").rglob("*") if path.is_file()}
    assert probe("check-store", old / "backup").stdout.startswith("No damage; read 4 runs, 7 calls")
    assert probe("restore", old / "backup", old / "store").returncode == 0
    with LocalServer(old, ["--workers", "1"]) as server:
        assert_as_printed(server.results("released"), old / "results.jsonl")
        assert_as_printed(server.results("ranks"), old / "ranks.jsonl")
        assert server.probe("results", "ranks").returncode == 0
        assert server.probe("alerts", "finite").returncode == 0
        doubtful = server.probe("alerts", "non-finite")
        assert doubtful.returncode == 2
        assert "4.bias holds NaN" in doubtful.stdout + doubtful.stderr
        assert server.probe("check-store").returncode == 0
    assert {path: path.read_bytes() for path in before} == before


def test_a_kept_check_is_shown_reproduced_and_resumed(old):
    (kept,) = (old / "check").glob("probe_check_*")
    (table,) = (old / "check").glob("accuracy_checking_result_*.csv")
    assert "dumped.Torch.tanh" in probe("show", kept, "Torch.tanh.0.forward").stdout
    probe("repro", kept, "Torch.tanh.0.forward", "-o", old / "repro").check_returncode()
    assert outcome(str(old / "repro"), None)[0] == 0
    done = probe("check", old / "dump", "-csv_path", table, "--json")
    assert (done.returncode, "going on after 2 API calls" in done.stderr) == (1, True)
    assert_as_printed(map(json.loads, done.stdout.splitlines()), old / "check.jsonl")
