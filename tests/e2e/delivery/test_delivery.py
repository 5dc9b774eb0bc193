"""Calls reach the store once, over TLS, whatever the server does meanwhile."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e.helpers import (
    findings,
    in_job,
    in_one_step,
    numbered_calls,
    of,
    wait_for,
)
from trials import jobs, training
from trials.local_server import LocalServer

ROOT = Path(__file__).resolve().parents[3]


def store_bytes(server):
    return sum(path.stat().st_size for path in server.store.rglob("*"))


@pytest.mark.doc("docs/protocol.md")
def test_results_are_the_same_after_a_restart_and_grpcurl_reads_them(tmp_path, doc):
    with LocalServer(tmp_path) as server:
        command = [sys.executable, ROOT / "examples/train.py", server.config("first-try")]
        subprocess.run([*command, "--fault", "wrong_epsilon"], check=True, capture_output=True)
        rows, report = server.results("first-try"), server.probe("results", "first-try").stdout
        for how in (signal.SIGTERM, signal.SIGKILL):
            assert server.stop(how) == (0 if how == signal.SIGTERM else -how)
            server.start()
            assert server.results("first-try") == rows
            assert server.probe("results", "first-try").stdout == report

        # The very commands that the manual gives.
        blocks = [doc.take("grpcurl") for _ in range(3)]
        health, listing, query = (
            subprocess.check_output(
                block.replace("59208", str(server.port)), shell=True, cwd=tmp_path, text=True
            )
            for block in blocks
        )
    assert json.loads(health)["status"] == "SERVING"
    assert "probe.v1.QueryService" in listing
    assert "ReplayService" not in listing
    names = [result["name"] for result in json.loads(query)["results"]]
    assert names == [row["name"] for row in rows if row["verdict"] == "fail"] != []


def test_each_call_is_stored_once_though_the_server_starts_late_and_is_killed(tmp_path, run):
    with LocalServer(tmp_path) as server:
        server.stop()
        job = jobs.Job(server.config(run), numbered_calls, 100, 20_000, tmp_path)
        wait_for(lambda: "connection refused" in job.stderr())
        for mark in ("0", "40"):
            server.start()
            wait_for((tmp_path / mark).exists)
            server.stop(signal.SIGKILL)
        server.start()
        assert "200 calls stored" in job.finish().stderr
        rows = server.results(run)
    assert sorted(row["step"] for row in of(rows, "aten::cumsum")) == list(range(100))
    assert {(row["verdict"], row["attempt"]) for row in rows} == {("pass", 0)}


@pytest.mark.parametrize(
    ("spool_bytes", "ending"), [(0, "; 100 LOST"), (1 << 30, "; 100 calls left in the spool")]
)
def test_a_server_that_never_answers_holds_up_neither_training_nor_exit(
    tmp_path, run, spool_bytes, ending
):
    server = LocalServer(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server.port = silent.getsockname()[1]
        config = server.config(
            run,
            queue_bytes=1 << 20,
            block_seconds=0.2,
            exit_wait_seconds=0.5,
            spool_bytes=spool_bytes,
        )
        done = jobs.run(config, numbered_calls, 50, 100_000)
    assert done.value == "trained"
    assert ("the queue of 1,048,576 bytes is full" in done.stderr) == (spool_bytes == 0)
    assert "0 calls stored" in done.stderr
    assert ending in done.stderr


def overflow_then_wait(folder):
    numbered_calls(50, 100_000)
    (folder / "trained").touch()
    assert PrecisionDebugger.flush()


def test_dropped_calls_are_counted_as_a_gap(tmp_path, run):
    with LocalServer(tmp_path) as server:
        server.stop()
        config = server.config(run, queue_bytes=4 << 20, block_seconds=0, spool_bytes=0)
        job = jobs.Job(config, overflow_then_wait, tmp_path)
        wait_for((tmp_path / "trained").exists)
        server.start()
        job.finish()
        rows = server.results(run)
        counts = json.loads(server.probe("runs", "--json").stdout)
        report = server.probe("results", run).stdout
    assert {row["verdict"] for row in rows} == {"pass"}
    assert counts["lost"] == 100 - len(rows) > 0
    assert f"Gap (lost_calls): {counts['lost']} calls and " in report


def test_tensors_larger_than_the_queue_stream_through_it(judge):
    rows = judge(numbered_calls, 2, 3_000_000, queue_bytes=1 << 20)
    assert [row["verdict"] for row in rows] == ["pass"] * 4


def same_bytes_again():
    x = torch.randn(1 << 21)
    for _ in range(10):
        x.clone()


def test_equal_tensors_are_stored_once_across_calls_and_attempts(tmp_path, run):
    with LocalServer(tmp_path) as server:
        for _ in range(2):
            jobs.run(server.config(run), in_job, "one", in_one_step, same_bytes_again)
        rows = of(server.results(run), "aten::clone")
        assert "more than one attempt of rank 0" in server.probe("results", run).stdout
    assert [(row["attempt"], row["verdict"]) for row in rows] == [(0, "pass"), (1, "pass")] * 10
    assert 8 << 20 < store_bytes(server) < 10 << 20


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    "host",
    ["localhost", pytest.param("::1", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6"))],
)
def test_host_names_and_ipv6_work(tmp_path, run, host):
    with LocalServer(tmp_path, host=host) as server:
        jobs.run(server.config(run), numbered_calls, 1, 3)
        assert [row["verdict"] for row in server.results(run)] == ["pass", "pass"]


def test_calls_wait_in_the_store_until_there_is_a_worker(tmp_path, run):
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        jobs.run(server.config(run), training.train, "cnn", 1)
        waiting = server.probe("results", run)
        assert waiting.returncode == 2
        assert "the server runs no replay workers" in waiting.stdout
    with LocalServer(tmp_path) as server:
        rows = server.results(run)
    assert {row["verdict"] for row in rows} == {"pass", "skip"}
    assert findings(rows) == []


def torchrun(server, script, *arguments, **config):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        launcher += ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    done = subprocess.run(
        [*launcher, script, server.config(**config), *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) calls stored", done.stderr))


TWO_RANKS = f"""
import sys, torch, torch.distributed as dist
from probe import PrecisionDebugger
sys.path.append({str(ROOT)!r})
from trials import faults
dist.init_process_group("gloo")
planted = faults.plant(faults.FAULTS["tf32_matmul"]) if dist.get_rank() == 1 else None
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
debugger = PrecisionDebugger(sys.argv[1])
for _ in range(2):
    debugger.start(model)
    model(torch.randn(4, 8)).square().sum().backward()
    debugger.stop()
    debugger.step()
dist.destroy_process_group()
"""


def test_ranks_of_one_job_share_a_derived_run_and_the_bad_one_stands_out(tmp_path):
    (tmp_path / "job.py").write_text(TWO_RANKS)
    with LocalServer(tmp_path) as server:
        sent = torchrun(server, tmp_path / "job.py", run=None)
        run = json.loads(server.probe("runs", "--json").stdout)["name"]
        rows = server.results(run)
        report = server.probe("results", run).stdout
        part = server.probe("results", run, "--rank", "1").stdout
    assert run.startswith("job-")
    assert len(rows) == sent
    assert {(r["op"], r["rank"], r["spread"]) for r in rows if r["verdict"] == "fail"} == {
        ("aten::mm", 1, "one_rank")
    }
    assert {row["verdict"] for row in of(rows, "c10d::allreduce_")} == {"pass"}
    assert "one rank only, of 2" in report
    assert "This covers only rank 1 of the job's 2" in part


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "wrong_epsilon"])
def test_distilgpt2_on_two_ranks(tmp_path, run, fault):
    with LocalServer(tmp_path) as server:
        planted = ["--fault", fault] if fault else []
        sent = torchrun(
            server, ROOT / "examples/finetune_distilgpt2.py", *planted, run=run, step=[1]
        )
        rows = server.results(run)
        counts = json.loads(server.probe("runs", "--json").stdout)
    assert (len(rows), counts["lost"], counts["ranks"]) == (sent, 0, 2)
    computing = [row for row in rows if not row["view"] and row["skip"] != "uninitialised"]
    assert sum(row["verdict"] != "skip" for row in computing) >= 0.95 * len(computing)
    failures = [row for row in rows if row["verdict"] == "fail" and not row["known_inaccuracy"]]
    assert {(row["op"], row["rank"]) for row in failures} == (
        {("aten::native_layer_norm", 1)} if fault else set()
    )
    assert rows[: len(failures)] == failures
