"""A store that an earlier release wrote opens whole; tests/data/stores/README.md describes it."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.e2e.helpers import in_one_step, only, shown
from tests.e2e.judge.test_repro import outcome, write_repro
from trials import jobs
from trials.local_server import LocalServer

STORES = Path(__file__).parents[1] / "data" / "stores"


@pytest.fixture(scope="module", params=["format-1", "format-2", "format-3"])
def old(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(STORES / f"{request.param}.tar.xz", folder, filter="data")
    with LocalServer(folder, ["--workers", "1"]) as server:
        yield server


@pytest.fixture(scope="module")
def printed_then(old):
    return [json.loads(line) for line in (old.folder / "results.jsonl").read_text().splitlines()]


def test_it_lists_what_the_release_listed(old, printed_then):
    now = old.results("released")
    assert len(now) == 5
    assert [{key: row[key] for key in printed_then[0]} for row in now] == printed_then


def test_what_it_left_queued_is_judged(old):
    assert [row["verdict"] for row in old.results("unjudged")] == ["pass", "pass"]


def test_a_call_is_shown_with_its_tensors_and_stack(old, printed_then):
    call = shown(old, "released", only(printed_then, "aten::neg"))
    assert call["call"]["tensors"][0]["shape"] == [70_000]
    assert call["call"]["tensors"][1]["statistics"]["min"] == -6
    assert call["stack"][0]["function"]["text"] == "job"


def test_its_failure_has_a_repro(old, printed_then, tmp_path):
    script = write_repro(old, "released", printed_then, tmp_path)
    assert outcome(script, None)[0] == 0


def test_a_recheck_reads_every_tensor_and_agrees(old, printed_then):
    done = old.probe("recheck", "released", "--json")
    again = [json.loads(line) for line in done.stdout.splitlines()]
    for key in ("id", "verdict", "cause", "reason"):
        assert [row[key] for row in again] == [row[key] for row in printed_then]


def negate_as_then():
    in_one_step(torch.neg, (torch.arange(70_000) % 7).float())


def test_its_run_takes_a_new_job_keeps_the_old_one_and_survives_a_restart(old):
    jobs.run(old.config("unjudged"), negate_as_then)
    old.stop()
    old.start()
    assert [row["verdict"] for row in old.results("unjudged")] == ["pass"]
    assert [row["verdict"] for row in old.results("unjudged@0")] == ["pass", "pass"]


def test_it_passes_the_check_and_a_run_of_it_can_be_deleted(old):
    assert old.probe("check-store").returncode == 0
    assert old.probe("delete", "unjudged").returncode == 0
    old.probe("delete", "monitored")  # Of format 3 and later.
    assert old.probe("check-store").stdout.startswith("No damage; read 1 run, 5 calls and ")


def test_its_readings_and_its_exported_run_are_whole(tmp_path):
    shutil.unpack_archive(STORES / "format-3.tar.xz", tmp_path, filter="data")
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        assert server.probe("import", tmp_path / "released.probe", "--run", "back").returncode == 0
        for command, run in (
            ("metrics", "monitored"),
            ("alerts", "monitored"),
            ("results", "back"),
        ):
            then = list(map(json.loads, (tmp_path / f"{command}.jsonl").read_text().splitlines()))
            now = map(json.loads, server.probe(command, run, "--json").stdout.splitlines())
            assert [{key: row[key] for key in then[0]} for row in now] == then != []
