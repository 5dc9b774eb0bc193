"""Damaged tensors in a server's store: no verdict is lost, the damage is told, and it is healed."""

import json
import signal

import pytest
import torch
import torch.distributed as dist

from probe import Client, ClientError, PrecisionDebugger
from tests.e2e import rank_scenarios
from tests.e2e.cli.test_report import cases_of
from tests.e2e.dumps import dump
from tests.e2e.helpers import in_one_step, of, one_line, only, wait_for, with_fault
from tests.e2e.server.test_operations import metrics
from tests.e2e.server.test_remote_workers import REMOTE, worker_host
from trials import jobs
from trials.local_server import LocalGroup, LocalServer
from trials.ranks import on_ranks

FLAGS = ("--workers", "1", "--log-format", "json", "--metrics-port", "0")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with LocalServer(tmp_path_factory.mktemp("damaged"), FLAGS) as server:
        yield server


@pytest.fixture
def server(own):
    """Each test begins with an empty store."""
    yield own
    for line in own.probe("runs", "--json").stdout.splitlines():
        own.probe("delete", json.loads(line)["name"])


def values(seed=0):
    return torch.rand(1000, generator=torch.Generator().manual_seed(seed))


def flip_a_bit_of(tensor, *servers):
    """In every copy of it that the servers have."""
    wanted, flipped = tensor.numpy().tobytes(), 0
    for path in (path for server in servers for path in (server.store / "chunks").iterdir()):
        if (at := path.read_bytes().rfind(wanted)) >= 0:
            with path.open("r+b") as file:
                file.seek(at)
                flipped += file.write(bytes([wanted[0] ^ 1]))
    assert flipped


def wrong_tanh():
    with_fault("aten::tanh", lambda _, x: -x, torch.tanh, values())


def sound_tanh():
    in_one_step(torch.tanh, values())


def rechecked(server, run, *flags):
    done = server.probe("recheck", run, "--json", *flags)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]


def damaged_chunks(server):
    return int(json.loads(server.probe("status", "--json").stdout).get("damaged_chunks", 0))


def summary(server, run):
    found = Client(server.address, server.certs).summary(run, wait=True)
    return found.status, {gap.kind for gap in found.gaps}


def test_a_failure_outlasts_damage_which_is_told_remembered_backed_up_and_healed(
    server, run, tmp_path
):
    jobs.run(server.config(run), wrong_tanh)
    rows = server.results(run)
    assert only(rows, "aten::tanh")["verdict"] == "fail"
    assert server.probe("export", run, "--file", tmp_path / "run").returncode == 0
    flip_a_bit_of(values(), server)

    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps({"verdicts": [{"op": "tanh", "accept": "known"}]}))
    assert rechecked(server, run) == rechecked(server, run, "--config", policy) == (1, rows)
    assert [event["run"] for event in server.events("chunk_damaged")][-1:] == [run]

    server.stop(signal.SIGKILL)
    server.start()
    assert f'the job "{run}@' in server.probe("status").stdout
    assert metrics(server)["probe_damaged_chunks"] == damaged_chunks(server) == 1
    assert summary(server, run) == (1, {"damaged_data"})

    saved = server.probe("backup", tmp_path / "backup")
    assert saved.returncode == 1 and "damaged at byte" in saved.stdout
    restored = LocalServer(tmp_path / "restored", ["--workers", "0"])
    assert server.probe("restore", tmp_path / "backup", restored.store).returncode == 0
    with restored:
        assert (restored.results(run), damaged_chunks(restored)) == (rows, 1)

    # Under another name, only an admin's import heals. The recheck's policy then takes effect.
    server.probe("import", tmp_path / "run", "--run", "by a trainer", "--rejudge")
    assert damaged_chunks(server) == 1
    assert server.probe("import", tmp_path / "run", "--run", "copy").returncode == 0
    assert only(server.results(run), "aten::tanh")["accepted"]
    assert (summary(server, run), damaged_chunks(server)) == ((0, set()), 0)
    assert [event["run"] for event in server.events("chunk_healed")] == [run]
    assert server.probe("backup", tmp_path / "sound").returncode == 0


def test_whatever_reads_a_damaged_tensor_makes_it_known_and_the_run_is_not_green(
    server, run, tmp_path
):
    jobs.run(server.config(run), sound_tanh)
    call = only(server.results(run), "aten::tanh")["id"]
    (file,) = (server.store / "chunks").iterdir()
    for command, status in (
        (["recheck", run], 2),
        (["tensor", run, f"{call}.input.self"], 2),
        (["repro", run, call, "-o", tmp_path], 2),
        (["export", run, "-o", tmp_path / "dump"], 2),
        (["export", run, "--file", tmp_path / "run"], 2),
        (["check-store"], 1),
        (["backup", tmp_path / "backup"], 1),
    ):
        sound = file.read_bytes()
        flip_a_bit_of(values(), server)
        done = server.probe(*command)
        assert (done.returncode, damaged_chunks(server)) == (status, 1), done
        assert "damaged" in done.stdout + done.stderr, done
        assert server.probe("results", run).returncode == 2
        file.write_bytes(sound)
        assert (server.probe("check-store").returncode, damaged_chunks(server)) == (0, 0)
        assert server.probe("results", run, "--wait").returncode == 0

    flip_a_bit_of(values(), server)
    with pytest.raises(ClientError, match="damaged"):
        Client(server.address, server.certs).tensor(run, f"{call}.input.self")
    assert summary(server, run) == (2, {"damaged_data"})
    assert server.probe("report", run, "--junit", tmp_path / "junit").returncode == 2
    assert any("error" in tags for tags in cases_of(tmp_path / "junit").values())
    assert "damaged chunk" in (tmp_path / "junit").read_text()


def test_a_remote_worker_skips_a_damaged_call_and_judges_it_once_the_job_has_run_again(
    tmp_path, run
):
    with LocalServer(tmp_path, REMOTE) as server:
        jobs.run(server.config(run), wrong_tanh)
        first = f"{run}@{json.loads(server.probe('runs', '--json').stdout)['job']}"
        flip_a_bit_of(values(), server)
        with worker_host(server.add_client("w", "worker"), [server.address]):
            wait_for(lambda: "1 running" in server.probe("status").stdout)
            row = only(server.results(run), "aten::tanh")
            assert (row["verdict"], row["skip"]) == ("skip", "damaged")
            assert summary(server, run)[0] == 2 and "damaged_data" in summary(server, run)[1]

            jobs.run(server.config(run), sound_tanh)
            rows = server.results(first)
            assert (only(rows, "aten::tanh")["verdict"], damaged_chunks(server)) == ("fail", 0)
            flip_a_bit_of(values(), server)
            assert rechecked(server, first) == (1, rows)


def use_a_weight_again_after(go):
    weight = values()
    in_one_step(torch.tanh, weight)
    PrecisionDebugger.flush()
    wait_for(go.exists)
    in_one_step(torch.neg, values(1))
    PrecisionDebugger.flush()  # The acknowledgement brings the news.
    in_one_step(torch.exp, weight)


def test_a_live_job_sends_a_damaged_weight_again(server, run, tmp_path):
    job = jobs.Job(server.config(run), use_a_weight_again_after, tmp_path / "go")
    wait_for(lambda: '"pass"' in server.probe("results", run, "--json").stdout)
    flip_a_bit_of(values(), server)
    assert server.probe("check-store").returncode == 1
    (tmp_path / "go").touch()
    job.finish()
    assert [row["verdict"] for row in server.results(run)] == ["pass"] * 3
    assert summary(server, run) == (0, set())


def test_importing_a_dump_again_heals_its_run(server, run, tmp_path):
    folder = dump(tmp_path / "dump", sound_tanh, level="L1")
    assert server.probe("import", folder, "--run", run).returncode == 0
    records = server.probe("find", run).stdout
    flip_a_bit_of(values(), server)
    one_line(server.probe("export", run, "--file", tmp_path / "run"), "damaged")
    assert server.probe("import", folder, "--run", run).returncode == 0
    assert (damaged_chunks(server), server.probe("check-store").returncode) == (0, 0)
    assert server.probe("find", run).stdout == records


def reverse_the_sum_on_rank_1():
    """Statistics cannot show this fault, so its verdict rests on the bytes."""

    def spoil(tensor):
        if dist.get_rank() == 1:
            tensor.copy_(tensor.flip(0))

    tensor = values(dist.get_rank())
    with rank_scenarios.all_reduce_that(spoil):
        in_one_step(dist.all_reduce, tensor)


@pytest.mark.parametrize("size", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_collectives_verdicts_outlast_damage_to_another_ranks_input(size, run, tmp_path):
    def verdicts(rows):
        return {row["rank"]: row["verdict"] for row in of(rows, "c10d::allreduce_")}

    with LocalGroup(tmp_path, size, ("--workers", "1")) as group:
        asked = group[size - 1]
        on_ranks(group.config(run), 2, reverse_the_sum_on_rank_1)
        assert verdicts(asked.results(run)) == {0: "pass", 1: "fail"}
        assert asked.probe("export", run, "--file", tmp_path / "run").returncode == 0
        flip_a_bit_of(values(0), group[0])
        for _ in range(2):
            status, rows = rechecked(asked, run)
            assert (status, verdicts(rows)) == (1, {0: "pass", 1: "fail"})
        assert summary(asked, run) == (1, {"damaged_data"})

        assert asked.probe("import", tmp_path / "run", "--run", "copy").returncode == 0
        assert verdicts(asked.results(run)) == {0: "pass", 1: "fail"}
        assert summary(asked, run) == (1, set())


@pytest.mark.slow
def test_a_collective_that_was_skipped_for_another_servers_damage_is_judged_once_healed(
    run, tmp_path
):
    def verdicts():
        rows = of(group[1].results(run), "c10d::allreduce_")
        return {row["rank"]: row["skip"] or row["verdict"] for row in rows}

    with LocalGroup(tmp_path, 2, ("--workers", "0")) as group:
        on_ranks(group.config(run), 2, reverse_the_sum_on_rank_1)
        assert group[0].probe("export", run, "--file", tmp_path / "run").returncode == 0
        flip_a_bit_of(values(0), group[0])
        group.flags = ["--workers", "1"]
        group.resize(2)
        assert verdicts() == {0: "damaged", 1: "damaged"}
        assert group[0].probe("import", tmp_path / "run", "--run", "copy").returncode == 0
        assert verdicts() == {0: "pass", 1: "fail"}
