"""What a job hears of its own wrong results."""

import os
import re

import pytest

from probe import PrecisionDebugger
from tests.e2e import late_fault
from trials import jobs
from trials.local_server import LocalGroup, LocalServer
from trials.ranks import on_ranks

ENDLESS = 10**6


def test_the_log_names_a_failure_once_and_sums_up(server, run):
    done = jobs.run(server.config(run), late_fault.train)
    step, (failure,) = done.value
    assert (step, failure.op, failure.step, failure.last_passed_step) == (44, "aten::gelu", 40, 39)
    assert done.stderr.count("aten::gelu failed in step 40") == 1
    assert failure.text in done.stderr
    assert re.search(rf"5 of this rank's [\d,]+ checked calls FAILED.*results {run}", done.stderr)
    assert "last passed in step 39" in server.probe("results", run).stdout


def test_a_sound_job_hears_that_nothing_failed(server, run):
    done = jobs.run(server.config(run), late_fault.train, 3)
    assert done.value == (2, [])
    assert re.search(r"none of this rank's \d+ checked calls failed", done.stderr)


def test_a_server_with_no_worker_neither_holds_the_job_nor_passes_it(tmp_path, run):
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        done = jobs.run(server.config(run, verdict_wait_seconds=ENDLESS), late_fault.train, 3)
    assert done.value == (2, [])
    assert "had no verdict yet" in done.stderr
    assert "none of" not in done.stderr


@pytest.mark.parametrize("servers", [1, 2])
def test_raise_stops_all_ranks_in_one_step(tmp_path, run, servers):
    with LocalGroup(tmp_path, servers, ["--workers", "1"]) as group:
        config = group.config(run, on_fail="raise")
        ranks = on_ranks(config, 2, late_fault.train, ENDLESS, 1, 0.02)
    (step,) = {rank.value[0] for rank in ranks}
    assert step >= late_fault.FIRST_BAD_STEP
    for rank in ranks:
        assert "aten::gelu failed in step 40 on rank 1" in str(rank.value[1])


def test_raise_stops_a_rank_that_captures_nothing(server, run):
    config = server.config(run, on_fail="raise", rank=[1])
    ranks = on_ranks(config, 2, late_fault.train, ENDLESS, 1, 0.02)
    assert len({rank.value[0] for rank in ranks}) == 1


def with_function(config):
    calls = []
    PrecisionDebugger(config, on_fail=calls.append)
    late_fault.train()
    for _ in range(3):
        PrecisionDebugger.step()
    return calls


def test_a_function_is_called_once_for_each_kind(server, run):
    calls = jobs.run(None, with_function, server.config(run)).value
    assert [[failure.op for failure in call] for call in calls] == [["aten::gelu"]]


def from_environment(variables, arguments):
    os.environ.update(variables)
    PrecisionDebugger(**arguments)
    late_fault.train(4)


@pytest.mark.parametrize(("arguments", "steps"), [({}, {0, 1}), ({"step": [3]}, {3})])
def test_a_job_with_no_config_takes_its_server_from_the_environment(server, run, arguments, steps):
    variables = {"PROBE_SERVER": server.address, "PROBE_TLS_PATH": str(server.certs)}
    jobs.run(None, from_environment, variables, arguments | {"run": run})
    assert {row["step"] for row in server.results(run)} == steps
    assert server.probe("results", run).returncode == 0
