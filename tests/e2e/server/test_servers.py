"""Several servers that answer as one."""

import json
import os
import re
import shutil
import signal
import subprocess
import time

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e import pki
from tests.e2e import rank_scenarios as s
from tests.e2e.diagnosis.test_ranks import Played, places, reduce_once, verdicts
from tests.e2e.helpers import in_job, numbered_calls, one_line, wait_for, with_fault, with_section
from tests.e2e.questions import pages, rpc
from trials import jobs
from trials.flaky_link import FlakyLink
from trials.jobs import captured
from trials.local_server import LocalGroup, LocalServer
from trials.ranks import on_ranks

NO_WORKERS = ("--workers", "0")
SCENARIOS = [
    s.every_collective,
    s.healthy_ddp,
    s.nan_in_forward,
    s.stale_all_reduce,
    s.replica_changed_before_capture,
    s.different_reductions,
]


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    with LocalGroup(tmp_path_factory.mktemp("group"), 3, ("--workers", "1")) as running:
        yield running


def as_rank(rank, function, *args):
    os.environ["RANK"] = str(rank)
    return function(*args)


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def timeless(done):
    """A live job's start is taken from a server's clock, and a copy's from that of its ranks."""
    return done.returncode, re.sub(r"started at [\d: -]+", "started at ", done.stdout)


def own_calls(server):
    status = json.loads(server.grpcurl(server.certs, "probe.v1.OperationsService/GetStatus").stdout)
    kinds = ("failed", "warned", "passed", "skipped", "pending")
    return sum(int(status.get("counts", {}).get(kind, 0)) for kind in kinds)


def summary(server, run, **request):
    whole = json.loads(rpc(server, "GetSummary", run=run, **request))
    return {key: value for key, value in whole.items() if not key.endswith("_ticket")}


def copy_to(alone, server, run, folder, *flags):
    file = folder / f"{run}.probe"
    assert server.probe("export", run, "--file", file).returncode == 0
    done = alone.probe("import", file, *flags)
    assert done.returncode == 0, done.stderr


def test_three_servers_answer_as_one_that_has_every_rank(group, server, run, tmp_path):
    before = [own_calls(each) for each in group.servers]
    on_ranks(group.config(run), s.RANKS, s.play, SCENARIOS)
    # Nobody asks for the ranks to be compared: that happens in the background.
    wait_for(lambda: {"pending", "uncompared_steps"}.isdisjoint(flat(summary(group[1], run))))
    listed = rows(group[1].probe("results", run, "--json"))
    after = [had + sum(row["rank"] % 3 == i for row in listed) for i, had in enumerate(before)]
    wait_for(lambda: [own_calls(each) for each in group.servers] == after)
    played = Played(group[2], run, listed)
    assert played.found(s.every_collective) == played.found(s.healthy_ddp) == []
    for scenario, expected in [
        (s.stale_all_reduce, [(0, 2, "stale_result")]),
        (s.replica_changed_before_capture, [(0, 3, "replica_drift")]),
    ]:
        assert places(played.found(scenario), scenario) == expected
    (origin,) = played.ask("first-nan", s.nan_in_forward)[1]
    assert (origin["rank"], origin["reached_ranks"]) == (2, [0, 1, 2, 3])

    copy_to(server, group[2], run, tmp_path, "--rejudge")
    assert server.results(run) == listed
    failure = next(row for row in listed if row["cause"] == "stale_result")
    for words in [
        ("results", run),
        ("results", run, "--rank", "1-2", "--op", "c10d::*", s.steps_of(s.stale_all_reduce)),
        ("ranks", run, "--json"),
        ("first-nan", run, "--json", s.steps_of(s.nan_in_forward)),
        ("show", run, failure["id"], "--json"),
        ("find", run, "Torch.log", "--json"),
    ]:
        expected = server.probe(*words)
        assert expected.stdout, expected.stderr
        for each in group.servers:
            done = each.probe(*words)
            assert timeless(done) == timeless(expected), words
    assert summary(group[0], run) == summary(server, run)
    assert rpc(group[1], "ListSteps", run=run) == rpc(server, "ListSteps", run=run)

    some = {"run": run, "filter": {"ops": ["allreduce_"]}, "page_size": 23}
    in_order = pages([server], "ListResults", "results", **some)
    assert len(in_order) > 46
    assert pages(group.servers, "ListResults", "results", **some) == in_order
    followed = rows(group[0].probe("results", run, "--follow", "--json"))
    assert {row["id"]: row for row in followed} == {row["id"]: row for row in listed}


def flat(whole):
    return {**whole, **whole.get("counts", {})}


def sums(fault_on):
    def work():
        torch.randn(70_000).exp().sum()

    if os.environ["RANK"] != str(fault_on):
        with captured():
            return work()
    return with_fault("aten::exp", lambda sound, x: sound(x) * 1.01, work)


def test_a_fault_on_another_server_is_compared_explained_and_deleted(group, server, run, tmp_path):
    good, bad = run + "-good", run + "-bad"
    for name, fault_on in [(good, None), (bad, 1)]:
        config = group.config(name)
        for job in [jobs.Job(config, as_rank, rank, sums, fault_on) for rank in range(2)]:
            job.finish()
        group[2].results(name)
        copy_to(server, group[2], name, tmp_path)
    # Server 2 has no part of either run.
    expected, done = (each.probe("compare", bad, good, "--json") for each in (server, group[2]))
    assert (done.returncode, done.stdout) == (1, expected.stdout)
    assert summary(group[2], bad) == summary(server, bad)
    (finding,) = summary(group[2], bad)["findings"]
    assert (finding["first"]["id"]["rank"], finding["checked_ranks"]) == (1, 2)
    call = group[2].results(bad)[0]["id"]
    for each, name in [(group[2], "gathered"), (server, "alone")]:
        assert each.probe("repro", bad, call, "-o", tmp_path / name / "repro.py").returncode == 0
        assert each.probe("export", bad, "-o", tmp_path / name / "dump").returncode == 0
    tensors = [
        {path.relative_to(tmp_path / name): path.read_bytes() for path in found}
        for name in ("gathered", "alone")
        if (found := list((tmp_path / name / "dump").rglob("*.pt")))
    ]
    assert tensors[0] == tensors[1]

    names = [each["name"] for each in pages(group.servers, "ListRuns", "runs", page_size=1)]
    assert names == sorted({*names, good, bad})
    assert [r["ranks"] for r in rows(group[2].probe("runs", "--json")) if r["name"] == bad] == [2]
    assert group[2].probe("delete", bad).returncode == 0
    for each in group.servers:
        one_line(each.probe("results", bad), f'there is no run "{bad}"')


def test_recheck_reaches_every_server_and_its_policy_the_verdicts_across_them(group, run, tmp_path):
    on_ranks(group.config(run), 2, reduce_once, 1.0, 0)
    # It only warns if the call has completed by the end of the step, which is a race.
    assert verdicts(group[0], run) in ([(1, 0, "warn")], [(1, 0, "fail")])
    rule = {"op": "c10d::*", "accept": "known", "accept_cause": "mismatched_collective"}
    (tmp_path / "policy.json").write_text(json.dumps({"verdicts": [rule]}))
    assert group[2].probe("recheck", run, "--config", tmp_path / "policy.json").returncode == 0
    assert verdicts(group[0], run) == [(1, 0, "pass")]


def steps_until(stop):
    for _ in range(2400):  # A test that fails does not stop it.
        with captured():
            torch.zeros(1)
        PrecisionDebugger.flush()
        if stop.exists():
            return
        time.sleep(0.05)


def test_orders_reach_the_ranks_of_every_server_and_a_live_run_is_not_deleted(group, run, tmp_path):
    jobs.run(group.config(run), as_rank, 0, numbered_calls, 1, 1)
    live = [jobs.Job(group.config(run), as_rank, r, steps_until, tmp_path / "stop") for r in (1, 2)]
    try:
        wait_for(lambda: sum(a.get("connected", False) for a in group[0].attempts(run)) == 2)
        assert "2 ranks" in group[0].probe("capture", run, "off").stdout
        one_line(group[1].probe("capture", run, "on", "--rank", "0"), "none of those ranks")
        one_line(group[0].probe("delete", run), "rank 1 of the run is still uploading")
        assert len(group[0].attempts(run)) == 3
    finally:
        (tmp_path / "stop").touch()
        for job in live:
            job.finish()


def test_a_server_that_is_down_is_named_and_its_ranks_are_compared_once_it_is_back(tmp_path):
    with LocalGroup(tmp_path, 2, ("--workers", "1")) as pair:
        pair[1].stop(signal.SIGKILL)
        on_ranks(pair.config("run", exit_wait_seconds=1), 2, reduce_once, 1.0)
        for words in ["results run", "runs", "first-nan run", "compare run run", "delete run"]:
            named = f"server 1 of 2 ({pair[1].address})"
            one_line(pair[0].probe(*words.split()), named, "cannot be asked", "refused")
        assert own_calls(pair[0]) > 0
        doctor = subprocess.run(
            ["probe", "doctor", pair.config("run"), "--json"], capture_output=True, check=False
        )
        ports = [step["result"] for step in rows(doctor) if step["step"] == "port"]
        assert (doctor.returncode, ports) == (1, ["ok", "fail"])

        pair[1].start()
        assert verdicts(pair[0], "run") == [(0, 0, "skip")]
        assert pair[0].probe("upload", pair[0].folder / "spool").returncode == 0
        wait_for(lambda: own_calls(pair[1]) == own_calls(pair[0]))
        assert verdicts(pair[1], "run") == [(0, 0, "pass"), (1, 0, "pass")]


@pytest.mark.slow
def test_a_frozen_server_is_named_in_20_seconds_on_an_open_connection_or_a_new_one(tmp_path):
    with LocalGroup(tmp_path, 2, NO_WORKERS) as pair:
        assert pair[0].probe("runs").returncode == 0
        pair[1].process.send_signal(signal.SIGSTOP)
        try:
            for words in ["runs", "results run"]:
                began = time.monotonic()
                one_line(pair[0].probe(*words.split()), "server 1 of 2", "may be frozen")
                assert time.monotonic() - began < 28
        finally:
            pair[1].process.send_signal(signal.SIGCONT)
        assert pair[0].probe("runs").returncode == 0


@pytest.mark.slow
def test_a_server_that_is_only_busy_or_pauses_is_waited_for(tmp_path):
    settings = tmp_path / "settings.json"
    settings.write_text("{}")
    with LocalGroup(tmp_path, 2, ("--workers", "1")) as pair:
        pair[1].stop()
        pair[1].flags += ["--config", str(settings)]
        pair[1].start()
        jobs.run(pair.config("run"), as_rank, 1, numbered_calls, 1, 1)
        # A recheck reads the file again, and now waits for it.
        settings.unlink()
        os.mkfifo(settings)
        only_rank_1 = ("--accept-gaps", "missing_rank")
        # After a minute other questions move to a new connection, and this one carries only pings.
        # Five follow, and a server that finds them too many hangs up at the fourth.
        with subprocess.Popen(pair[0].command("recheck", "run", *only_rank_1)) as recheck:
            with settings.open("w") as pipe:
                pair[1].process.send_signal(signal.SIGSTOP)
                time.sleep(4)
                pair[1].process.send_signal(signal.SIGCONT)
                with pytest.raises(subprocess.TimeoutExpired):
                    recheck.wait(115)
                pipe.write("{}")
            assert recheck.wait(60) == 0


def test_runs_read_the_same_when_the_group_grows_and_it_does_not_shrink_unasked(tmp_path):
    with LocalGroup(tmp_path, 1, ("--workers", "1")) as growing:
        on_ranks(growing.config("run"), 2, in_job, "one", reduce_once, 1.0)
        first = growing[0].results("run")
        growing.resize(2)
        assert growing[1].results("run") == first

        # Rank 1 now starts again, on server 1, where it is attempt 0 too.
        started = int(growing[0].attempts("run")[1]["started_unix_seconds"])
        wait_for(lambda: time.time() > started + 1)
        on_ranks(growing.config("run"), 2, in_job, "one", reduce_once, 2.0)
        assert verdicts(growing[1], "run") == [(r, a, "pass") for r in (0, 1) for a in (0, 1)]
        assert growing[0].results("run", "--attempt", "0") == first
        second = growing[0].results("run", "--attempt", "1", "--rank", "1")
        assert len(second) == own_calls(growing[1]) > 0
        shown = json.loads(growing[0].probe("show", "run", second[0]["id"], "--json").stdout)
        assert shown["id"] == second[0]["id"]
        with LocalServer(tmp_path / "alone", NO_WORKERS) as alone:
            copy_to(alone, growing[1], "run", tmp_path)
            assert rows(alone.probe("results", "run", "--json")) == growing[1].results("run")
            for words in [("ranks", "run"), ("find", "run", "Tensor.exp", "--attempt", "1")]:
                assert growing[0].probe(*words).stdout == alone.probe(*words).stdout != ""
            narrow = {"filter": {"attempts": [1]}}
            assert (
                flat(summary(growing[0], "run", **narrow))["attempts"]
                == (summary(alone, "run", **narrow)["attempts"])
            )

        with pytest.raises(RuntimeError, match=r"one of 2 servers.*--fewer-peers"):
            growing.resize(1)
        growing.resize(1, ["--fewer-peers"])
        assert growing[0].results("run", "--attempt", "0") == first


def half_sent(folder):
    numbered_calls(1, 100_000)
    assert PrecisionDebugger.flush()
    (folder / "sent").touch()
    wait_for((folder / "cut").exists)
    numbered_calls(1, 100_000)


def test_a_spool_goes_to_the_server_that_has_its_beginning(group, run, tmp_path):
    with FlakyLink(group[2].port) as link:
        config = group[2].config(run, spool_path=str(tmp_path / "spool"), exit_wait_seconds=0)
        job = jobs.Job(with_section(config, {"port": link.port}), half_sent, tmp_path)
        wait_for((tmp_path / "sent").exists)
        link.stall()
        (tmp_path / "cut").touch()
        job.finish()
    assert group[1].probe("upload", tmp_path / "spool").returncode == 0
    listed = group[0].results(run)
    assert [(row["attempt"], row["verdict"]) for row in listed] == [(0, "pass")] * 4


def test_servers_share_out_a_folder_and_retention_deletes_a_run_whole(tmp_path):
    shared = tmp_path / "shared"
    with LocalGroup(tmp_path, 2, ("--workers", "1", "--nfs-path", str(shared))) as pair:
        config = with_section(pair.config("run"), {"nfs_path": str(shared)})
        for job in [jobs.Job(config, as_rank, rank, numbered_calls, 2, 1000) for rank in range(3)]:
            job.finish()
        wait_for(lambda: not any(shared.iterdir()))
        assert [row["verdict"] for row in pair[1].results("run")] == ["pass"] * 12
        assert [own_calls(each) for each in pair.servers] == [8, 4]
        pair[1].stop()
        pair[1].flags += ["--keep-runs", "1s"]
        pair[1].start()
        wait_for(lambda: "retention deleted from every server" in pair[1].log.read_text())
        wait_for(lambda: [own_calls(each) for each in pair.servers] == [0, 0])


def test_only_a_server_passes_for_a_peer_and_gathering_gives_no_rights(group, tmp_path):
    def ask(certs, method):
        return group[0].grpcurl(certs, f"probe.v1.{method}", flags=["-d", "{}"]).stderr

    holders = {role: group[0].add_client(role, role) for role in ("trainer", "reader", "admin")}
    holders["none"] = pki.Authority(group[0].certs).issue(tmp_path / "none" / "client", "/CN=old")
    for certs in holders.values():
        assert "GetCall needs the role peer" in ask(certs, "ShardService/GetCall")
    assert "needs the role reader" in ask(holders["trainer"], "QueryService/ListRuns")
    assert "needs the role operator" in ask(holders["reader"], "QueryService/Recheck")
    assert "needs the role admin" in ask(holders["reader"], "AdminService/DeleteRun")
    assert "needs the role trainer" in ask(holders["reader"], "PlacementService/Place")


def test_what_is_wrong_with_a_group_is_named(tmp_path):
    def start(*flags):
        command = ["probe-server", "--data", tmp_path / "store", "--port", "0", *NO_WORKERS]
        command += ["--tls-path", pair[0].certs, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)

    with LocalGroup(tmp_path, 2, NO_WORKERS) as pair:
        a, b = (each.address for each in pair.servers)
        one_line(start("--peers", f"{a},{b}"), "--ordinal")
        one_line(start("--peers", f"{a},{b}", "--ordinal", "2"), "has 2 servers")
        one_line(start("--peers", f"{a},{a}", "--ordinal", "0"), "twice")
        one_line(start("--peers", f"{a},127.0.0.1:x", "--ordinal", "0"), "not HOST:PORT")

        for flags, words in [
            (["--peers", f"{b},{a}", "--ordinal", "0"], "started as number 0 of 2"),
            (["--fewer-peers"], "started without --peers"),
        ]:
            pair[1].stop()
            pair[1].flags = [*flags, *NO_WORKERS]
            pair[1].start()
            one_line(pair[0].probe("runs"), "server 1 of 2", words)

        # As an earlier `probe certs` issued it.
        old = shutil.copytree(pair[1].certs, tmp_path / "old" / "certs")
        pki.Authority(old).issue(old / "server", "/CN=s", pki.LOCAL, "extendedKeyUsage=serverAuth")
        pair[1].stop()
        pair[1].flags = ["--peers", f"{a},{b}", "--ordinal", "1", "--tls-path", str(old)]
        pair[1].flags += NO_WORKERS
        with pytest.raises(RuntimeError, match=r"role peer.*probe certs DIR --renew server"):
            pair[1].start()
        subprocess.run(["probe", "certs", old, "--renew", "server"], check=True)
        pair[1].start()
        assert [each.probe("runs").returncode for each in pair.servers] == [0, 0]
