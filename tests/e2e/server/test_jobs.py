"""A run's name means its latest job, and no answer mixes two jobs."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e import dumps
from tests.e2e.answers import client_of, could_not_tell, passes, summary
from tests.e2e.helpers import in_job, with_section
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalGroup, LocalServer
from trials.ranks import on_ranks

WRONG_LOG = faults.Fault("aten::log", "", lambda _, x: torch.full_like(x, torch.nan))


def train(steps, faulty=False):
    planted = faults.plant(WRONG_LOG) if faulty else None
    for step in range(steps):
        with captured():
            torch.full((4,), 2.0 + step).log()
    del planted


def job_ids(server, run):
    """Oldest first."""
    return [job.job for job in client_of(server).runs(all_jobs=True) if job.name == run]


def test_a_mended_job_passes_and_the_failed_one_stays(server, run):
    jobs.run(server.config(run), train, 3, True)
    assert summary(server, run)["status"] == 1
    jobs.run(server.config(run), train, 2)
    old, new = job_ids(server, run)

    said = passes(server, run)
    assert re.search(rf"Job {new} started at \d{{4}}-\d\d-\d\d \d\d:\d\d", said)
    assert re.search(rf"The earlier job {run}@{old}, .* had 3 failed calls", said)
    assert server.probe("first-nan", run).returncode == 0
    assert {(row["step"], row["attempt"]) for row in server.results(run)} == {(0, 0), (1, 0)}
    assert [job.job for job in client_of(server).runs() if job.name == run] == [new]

    for command in ("results", "first-nan", "suspects"):
        assert server.probe(command, f"{run}@{old}").returncode == 1
    assert client_of(server).summary(f"{run}@{old}").failed == 3
    assert server.probe("compare", run, f"{run}@{old}").returncode == 1
    missing = server.probe("results", f"{run}@00000000")
    assert (missing.returncode, "has no job 00000000" in missing.stderr) == (2, True)

    assert server.probe("delete", f"{run}@{new}").returncode == 0
    assert job_ids(server, run) == [old]
    jobs.run(server.config(run), train, 1)
    assert server.probe("delete", run).returncode == 0
    assert job_ids(server, run) == []


def test_compare_never_joins_new_steps_to_old_ones(server, run):
    jobs.run(server.config(run), train, 3, True)
    jobs.run(server.config(run), train, 2)
    jobs.run(server.config(run + "-reference"), train, 3)
    done = server.probe("compare", run, run + "-reference")
    assert (done.returncode, "only the reference has step 2" in done.stdout) == (2, True)
    assert server.probe("compare", run, run + "-reference", "--step", "0-1").returncode == 0


@pytest.fixture
def away(server, run, tmp_path):
    """The config of a job that cannot reach the server, and one that can, with one spool."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        keys = {"spool_path": str(tmp_path / "spool"), "exit_wait_seconds": 0}
        yield (
            with_section(server.config(run, **keys), {"port": deaf.getsockname()[1]}),
            server.config(run, spool_path=keys["spool_path"]),
        )


def test_a_job_that_cannot_reach_the_server_does_not_inherit_a_pass(server, run, away, tmp_path):
    jobs.run(away[1], train, 1)
    passes(server, run)
    jobs.run(away[0], train, 1, True)
    could_not_tell(server, run, ["undelivered_job"], "has not reached the server")
    assert server.probe("upload", tmp_path / "spool").returncode == 0
    assert summary(server, run)["status"] == 1


def test_an_old_spool_does_not_become_the_latest_job(server, run, away, tmp_path):
    jobs.run(away[0], train, 1, True)
    jobs.run(away[1], train, 1)
    passes(server, run)
    assert server.probe("upload", tmp_path / "spool").returncode == 0
    assert len(job_ids(server, run)) == 2
    passes(server, run)


def test_a_group_takes_the_latest_job_even_if_one_server_has_only_an_earlier_one(tmp_path, run):
    with LocalGroup(tmp_path, 2, ["--workers", "1"]) as group:
        on_ranks(group.config(run), 2, train, 1, True)
        assert summary(group[0], run)["failed"] == 2
        jobs.run(group.config(run), train, 1)
        old, _ = job_ids(group[1], run)
        for server in group.servers:
            assert "had 2 failed calls" in passes(server, run)
            assert {row["rank"] for row in server.results(run)} == {0}
            assert {row["rank"] for row in server.results(f"{run}@{old}")} == {0, 1}
        assert group[1].probe("delete", run).returncode == 0
        assert job_ids(group[0], run) == []


def test_probe_job_joins_launches_into_one_job(server, run):
    for _ in range(2):
        jobs.run(server.config(run), in_job, "resumed", train, 1)
    assert len(job_ids(server, run)) == 1
    assert {row["attempt"] for row in server.results(run)} == {0, 1}


def test_a_reused_dump_path_sets_the_earlier_job_aside(tmp_path):
    dump = dumps.dump(tmp_path / "dump", train, 3, True)
    said = jobs.run(dumps.folder_config(dump), train, 2).stderr
    (earlier,) = (dump / "earlier").iterdir()
    assert str(earlier) in said
    assert (dumps.Dump(dump).steps(), dumps.Dump(earlier).steps()) == ([0, 1], [0, 1, 2])
    assert dumps.probe("first-nan", dump).returncode == 0
    assert dumps.probe("first-nan", earlier).returncode == 1


def test_a_job_with_fewer_ranks_leaves_none_of_the_earlier_ones(tmp_path):
    dump = tmp_path / "dump"
    on_ranks(dumps.folder_config(dump), 3, train, 2, True)
    on_ranks(dumps.folder_config(dump), 2, train, 1)
    (earlier,) = (dump / "earlier").iterdir()
    assert (len(list(dump.glob("step*/*"))), len(list(earlier.glob("step*/*")))) == (2, 6)
    assert dumps.probe("first-nan", dump).returncode == 0


def train_with_gradients(steps):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    PrecisionDebugger.monitor(model)
    for _ in range(steps):
        model(torch.ones(2)).sum().backward()
        optimizer.step()


def test_grad_probe_sets_an_earlier_job_aside_and_leaves_the_users_folders(tmp_path):
    dump = tmp_path / "dump"
    (dump / "rank7").mkdir(parents=True)
    (dump / "rank7/checkpoint.pt").touch()
    for steps in (3, 2):
        jobs.run(dumps.folder_config(dump, "grad_probe"), train_with_gradients, steps)
    counts = [len(list(dump.glob(f"{place}rank0/*.csv"))) for place in ("", "earlier/*/")]
    assert (counts, (dump / "rank7/checkpoint.pt").exists()) == ([2, 3], True)


def test_free_benchmark_sets_aside_findings_that_this_job_does_not_have(tmp_path):
    old = tmp_path / "dump/step5/rank/free_benchmark.csv"
    old.parent.mkdir(parents=True)
    old.touch()
    jobs.run(dumps.folder_config(tmp_path / "dump", "free_benchmark"), train, 1)
    assert [path.parts[-5] for path in tmp_path.rglob(old.name)] == ["earlier"]


RESTARTS_ONCE = """
import os, sys, torch, torch.distributed as dist
from probe import PrecisionDebugger
if os.environ["TORCHELASTIC_MAX_RESTARTS"] == "0":
    dist.init_process_group("gloo")
with PrecisionDebugger(sys.argv[1]).capture():
    torch.ones(3).neg()
if os.environ["TORCHELASTIC_RESTART_COUNT"] < os.environ["TORCHELASTIC_MAX_RESTARTS"]:
    sys.exit(1)
"""


def torchrun(script, config, port, *flags):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    return subprocess.Popen(
        [*launcher, "--master-port", str(port), *flags, script, config],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "job.py").write_text(RESTARTS_ONCE)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return lambda config, *flags: torchrun(tmp_path / "job.py", config, port, *flags)


def test_the_restarts_of_one_launch_are_one_job(server, run, launch):
    assert launch(server.config(run), "--max-restarts", "1").wait() == 0
    assert len(job_ids(server, run)) == 1
    assert {row["attempt"] for row in server.results(run)} == {0, 1}


@pytest.mark.slow
def test_two_launches_on_two_nodes_with_one_address_are_two_runs(tmp_path, launch):
    with LocalServer(tmp_path) as server:
        for _ in range(2):
            config = server.config(None)
            nodes = [launch(config, "--nnodes", "2", "--node-rank", str(n)) for n in range(2)]
            assert [node.wait() for node in nodes] == [0, 0]
        runs = list(map(json.loads, server.probe("runs", "--json").stdout.splitlines()))
    assert [run["ranks"] for run in runs] == [2, 2]
