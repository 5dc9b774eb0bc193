"""Exit status 0 means that all that was asked for was checked. Each job here falls short of it."""

import json
import os
import signal
import socket
import subprocess
from xml.etree import ElementTree

import pytest
import torch
import torch.distributed as dist

import probe
from probe import PrecisionDebugger, check_operators
from tests.e2e import dumps, monitored_jobs
from tests.e2e.answers import client_of, could_not_tell, gap_kinds, junit, passes, summary
from tests.e2e.helpers import in_one_step, numbered_calls, wait_for, with_section
from trials import faults, jobs
from trials.flaky_link import FlakyLink
from trials.jobs import captured
from trials.local_server import LocalGroup, LocalServer
from trials.ranks import on_ranks

SMALL = {"queue_bytes": 2 << 20, "block_seconds": 0, "exit_wait_seconds": 0}
WRONG_NEG = faults.Fault("aten::neg", "", lambda _, x: x.clone())


@pytest.fixture
def deaf_port():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield deaf.getsockname()[1]


def negate(steps, wrong_from=None, size=8):
    planted = None
    for step in range(steps):
        if step == wrong_from:
            planted = faults.plant(WRONG_NEG)
        with captured():
            torch.randn(size).neg()
    del planted


# Calls that never reached the store.


def fill_the_store_then_go_wrong():
    negate(1)
    assert PrecisionDebugger.flush()
    negate(14, wrong_from=12, size=1 << 20)


def test_a_full_store_leaves_the_faulty_steps_in_the_spool(tmp_path, run):
    with LocalServer(tmp_path, ["--quota", "16MiB", "--workers", "1"]) as server:
        jobs.run(server.config(run, exit_wait_seconds=1), fill_the_store_then_go_wrong)
        wait_for(lambda: not any(a.get("connected") for a in server.attempts(run)))
        assert "probe upload" in could_not_tell(server, run, ["no_goodbye"], "rank 0")
        server.stop()
        server.flags = ["--workers", "1"]
        server.start()
        assert server.probe("upload", server.folder / "spool").returncode == 0
        assert server.probe("results", run, "--wait").returncode == 1


def as_rank(configs):
    PrecisionDebugger(configs[dist.get_rank()])
    negate(1, wrong_from=0 if dist.get_rank() == 1 else None)


def test_the_faulty_rank_never_reaches_the_server(server, run, deaf_port, tmp_path):
    away = server.config(run, spool_path=str(tmp_path), **SMALL)
    on_ranks(None, 2, as_rank, [server.config(run), with_section(away, {"port": deaf_port})])
    could_not_tell(server, run, ["missing_rank"], "rank 1 of the job's 2 never arrived")
    for command in ("first-nan", "ranks"):
        assert server.probe(command, run).returncode == 2
    passes(server, run, "--rank", "0")
    assert server.probe("upload", tmp_path).returncode == 0
    assert (summary(server, run)["status"], gap_kinds(server, run)) == (1, [])


def test_a_rank_that_the_config_leaves_out_is_no_gap(server, run):
    on_ranks(None, 2, as_rank, [server.config(run, rank=[0])] * 2)
    passes(server, run)


def test_the_faulty_ranks_server_restarts_empty(tmp_path, run):
    with LocalGroup(tmp_path, 2, ["--workers", "1"]) as group:
        on_ranks(None, 2, as_rank, [group.config(run)] * 2)
        assert summary(group[0], run)["status"] == 1
        group[1].stop()
        group[1].store.rename(tmp_path / "lost disk")
        group[1].start()
        wait_for(lambda: "cannot be asked" not in group[0].probe("results", run).stderr)
        could_not_tell(group[0], run, ["missing_rank"], "rank 1 of the job's 2")


def test_most_calls_are_lost(server, run, deaf_port, tmp_path):
    config = server.config(run, spool_path=str(tmp_path), spool_bytes=4 << 20, **SMALL)
    jobs.run(with_section(config, {"port": deaf_port}), numbered_calls, 50, 100_000)
    sent = server.probe("upload", tmp_path)
    assert (sent.returncode, "Gap (lost_calls)" in sent.stdout) == (2, True)
    could_not_tell(server, run, ["lost_calls"], " lost ")
    assert server.probe("first-nan", run).returncode == 2


def die_after_a_nan(folder, how):
    negate(1)
    assert PrecisionDebugger.flush()
    (folder / "flushed").touch()
    wait_for((folder / "stalled").exists)
    with captured():
        torch.full((4,), -1.0).log()
    os._exit(0) if how == "exit" else os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("how", ["kill", "exit"])
def test_a_rank_dies_just_after_the_step_that_makes_a_nan(server, run, tmp_path, how):
    with FlakyLink(server.port) as link:
        config = with_section(server.config(run, spool_path=str(tmp_path)), {"port": link.port})
        job = jobs.Job(config, die_after_a_nan, tmp_path, how)
        wait_for((tmp_path / "flushed").exists)
        link.stall()
        (tmp_path / "stalled").touch()
        job.process.join()
    wait_for(lambda: not server.attempts(run)[0].get("connected"))
    if server.probe("first-nan", run).returncode != 1:  # The link may pass it on as it closes.
        searched = server.probe("first-nan", run)
        assert (searched.returncode, "could not tell" in searched.stdout) == (2, True)
    could_not_tell(server, run, ["no_goodbye"], "without a goodbye")


def monitor_then_die(config):
    monitored_jobs.train(config, 3)
    wait_for(lambda: os.path.exists(config["spool_path"] + "-seen"))
    os._exit(0)


def test_alerts_cannot_tell_of_a_rank_that_was_cut_off(server, run, tmp_path):
    keys = monitored_jobs.keys(server, run, spool_path=str(tmp_path / "spool"))
    job = jobs.Job(None, monitor_then_die, keys)
    wait_for(lambda: server.probe("alerts", run).returncode == 0)
    (tmp_path / "spool-seen").touch()
    job.process.join()
    wait_for(lambda: not server.attempts(run)[0].get("connected"))
    done = server.probe("alerts", run)
    assert (done.returncode, "without a goodbye" in done.stdout.splitlines()[0]) == (2, True)
    with pytest.raises(probe.IncompleteError, match="no_goodbye"):
        list(client_of(server).alerts(run))
    assert list(client_of(server).alerts(run, accept_gaps="no_goodbye")) == []


def train_until_told(folder):
    negate(1)
    assert PrecisionDebugger.flush()
    (folder / "flushed").touch()
    wait_for((folder / "go on").exists)
    negate(1)


def test_the_future_of_a_live_job_is_no_gap(server, run, tmp_path):
    job = jobs.Job(server.config(run, step=[0, 1]), train_until_told, tmp_path)
    wait_for((tmp_path / "flushed").exists)
    assert "no call failed so far" in passes(server, run)
    (tmp_path / "go on").touch()
    job.finish()
    assert "so far" not in passes(server, run)


# Calls that were stored and could not be judged.


def define_wrong_operator(name):
    @torch.library.custom_op(name, mutates_args=())
    def wrong(x: torch.Tensor) -> torch.Tensor:
        return torch.full_like(x, 42)

    return wrong


def unknown_operator_and_a_sum():
    wrong = define_wrong_operator("mine::wrong")
    with captured():
        for _ in range(100):
            wrong(torch.ones(3))
        torch.ones(3).sum()


def test_an_unknown_operator_is_named(server, run):
    jobs.run(server.config(run), unknown_operator_and_a_sum)
    could_not_tell(server, run, ["unknown_operator"], "100 calls of mine::wrong")
    passes(server, run, "--op", "sum")
    assert server.probe("results", run, "--accept-gaps", "lost_calls").returncode == 2
    refused = server.probe("results", run, "--accept-gaps", "nothing_checked")
    assert (refused.returncode, "unknown_operator" in refused.stderr) == (2, True)


def unknown_and_wrong():
    unknown_operator_and_a_sum()
    negate(1, wrong_from=0)


def test_a_finding_gives_1_whatever_is_missing(server, run):
    jobs.run(server.config(run), unknown_and_wrong)
    done = server.probe("results", run, "--wait")
    assert (done.returncode, "Gap (unknown_operator)" in done.stdout) == (1, True)
    status, suite = junit(server, run)
    assert (status, suite.get("failures"), suite.get("errors")) == (1, "1", "1")
    assert [row.op for row in client_of(server).results(run, verdict="fail")] == ["aten::neg"]


def compiled_calls_and_an_eager_one():
    compiled = torch.compile(lambda x: x.sin() + 1)
    compiled(torch.ones(3))
    with captured():
        for _ in range(200):
            compiled(torch.ones(3))
        torch.ones(3).sum()


@pytest.mark.slow
def test_compiled_kernels(server, run):
    """They are recorded only along with their tensors."""
    for name in (run, run + "-again"):
        jobs.run(server.config(name, "statistics"), compiled_calls_and_an_eager_one)
    assert "200 calls ran compiled code" in server.probe("results", run, "--wait").stdout
    compared = server.probe("compare", run, run + "-again")
    assert (compared.returncode, "compiled code" in compared.stdout) == (2, True)


def only_views():
    x = torch.ones(2, 3)
    in_one_step(lambda: (x.t(), torch.empty(3)))


def test_views_and_allocations_are_no_gap_and_no_check(server, run):
    jobs.run(server.config(run), only_views)
    could_not_tell(server, run, ["nothing_checked"], "no value was checked")


# What the user named and the job never had.


def test_a_step_that_never_came(server, run):
    jobs.run(server.config(run, step=[0, 7]), negate, 2)
    could_not_tell(server, run, ["missing_step"], "step 7")
    passes(server, run, "--step", "0")


def make_nans():
    for _ in range(2):
        in_one_step(lambda: torch.full((4,), -1.0).log())


@pytest.mark.parametrize(
    ("top", "section", "kind", "words"),
    [
        ({"step": [9]}, {}, "missing_step", "step 9"),
        ({}, {"list": ["lgo"]}, "unmatched_filter", "lgo"),
    ],
)
def test_overflow_check_that_never_looked(server, run, top, section, kind, words):
    jobs.run(with_section(server.config(run, "overflow_check", **top), section), make_nans)
    assert "no call touched" not in could_not_tell_of_overflows(server, run, kind, words)
    assert server.probe("first-nan", run).returncode == 2


def could_not_tell_of_overflows(server, run, kind, words):
    done = server.probe("results", run, "--wait")
    assert (done.returncode, words in done.stdout.splitlines()[0]) == (2, True)
    assert (junit(server, run)[0], client_of(server).summary(run).gaps[0].kind) == (2, kind)
    return done.stdout


def test_a_misspelt_entry_of_list(server, run):
    jobs.run(with_section(server.config(run), {"list": ["neg", "glu"]}), negate, 1)
    could_not_tell(server, run, ["unmatched_filter"], "glu")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--op", "neg,glu"], "--op glu"),
        (["--module", "nowhere"], "--module nowhere"),
        (["--step", "0,5-6"], "--step 5-6"),
    ],
)
def test_a_flag_that_matches_nothing(server, run, flags, words):
    jobs.run(server.config(run), negate, 2)
    done = server.probe("results", run, "--wait", *flags)
    assert (done.returncode, f"nothing matches {words}" in done.stdout) == (2, True)
    assert junit(server, run, *flags)[1].get("errors") == "1"


def test_the_servers_lists_say_what_matches_nothing(tmp_path, run):
    def configure(**lists):
        keys = {"task": "run_ut", "run_ut": {"is_online": True, **lists}}
        (tmp_path / "lists.json").write_text(json.dumps(keys))

    configure(white_list=["neg", "glu"])
    flags = ["--config", str(tmp_path / "lists.json"), "--workers", "1"]
    with LocalServer(tmp_path, flags) as server:
        jobs.run(server.config(run), negate, 1)
        could_not_tell(server, run, ["unmatched_filter"], '"glu" in white_list')
        configure(black_list=["glu"])
        done = server.probe("recheck", run)
        assert (done.returncode, 'Nothing matches "glu" in black_list' in done.stdout) == (0, True)


# The other questions.


@pytest.fixture(scope="module")
def long_and_short(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lengths")
    return dumps.dump(folder / "long", negate, 3, 2), dumps.dump(folder / "short", negate, 2)


def test_compare_cannot_tell_of_steps_that_only_one_run_has(long_and_short, tmp_path):
    done = dumps.probe("compare", *long_and_short)
    assert (done.returncode, "No divergence" in done.stdout) == (2, False)
    assert "only the tested run has step 2" in done.stdout.splitlines()[0]
    for flags in (["--step", "0-1"], ["--accept-gaps", "unpaired"]):
        assert dumps.probe("compare", *long_and_short, *flags).returncode == 0
    with pytest.raises(probe.CompareError, match="only the tested run has step 2"):
        probe.compare_distributed(*long_and_short, tmp_path)
    probe.compare_distributed(*long_and_short, tmp_path, accept_gaps=["unpaired"])


@pytest.mark.parametrize(
    ("flag", "mapping"),
    [("-dm", "Torch.glu.0.forward: Torch.neg.0.forward"), ("-lm", "Nowhere: {glu: neg}")],
)
def test_a_mapping_that_matches_nothing(long_and_short, tmp_path, flag, mapping):
    (tmp_path / "mapping.yaml").write_text(mapping)
    short = long_and_short[1]
    done = dumps.probe("compare", short, short, flag, tmp_path / "mapping.yaml")
    assert (done.returncode, "nothing matches" in done.stdout, "glu" in done.stdout) == (2, 1, 1)


def test_check_cannot_tell_of_records_that_it_did_not_run(tmp_path):
    dump = dumps.dump(tmp_path / "dump", negate, 1, task="statistics")
    file = dump / "step0/rank/dump.json"
    whole = json.loads(file.read_text())
    whole["data"]["Torch.vendor_kernel.0.forward"] = whole["data"]["Tensor.neg.0.forward"]
    file.write_text(json.dumps(whole))
    done = dumps.probe("check", dump, "-o", tmp_path)
    assert (done.returncode, "vendor_kernel" in done.stdout.splitlines()[0]) == (2, True)


def all_reduce_and_broadcast():
    with captured():
        dist.all_reduce(torch.randn(8))
        dist.broadcast(torch.randn(8), 0)
        torch.randn(8).neg()


def test_ranks_cannot_tell_of_unproved_collectives(server, run):
    on_ranks(server.config(run, "statistics"), 2, all_reduce_and_broadcast)
    done = server.probe("ranks", run)
    assert (done.returncode, "Gap (unproved_collective)" in done.stdout) == (2, True)


def test_results_says_that_no_replica_was_compared(server, run):
    on_ranks(server.config(run), 2, all_reduce_and_broadcast)
    assert "No weight was compared with its replicas" in passes(server, run)
    assert server.probe("ranks", run).returncode == 0


@pytest.mark.parametrize("flags", [["no-such-run"], ["any", "--step", "x"]])
def test_an_error_replaces_an_earlier_green_junit_file(server, tmp_path, flags):
    path = tmp_path / "probe.xml"
    path.write_text('<testsuites errors="0"/>')
    assert server.probe("report", "--junit", path, *flags).returncode == 2
    assert ElementTree.parse(path).getroot().get("errors") == "1"


def test_waiting_ends_when_nothing_can_judge_or_arrive(tmp_path, run, long_and_short):
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        jobs.run(server.config(run), negate, 1)
        assert server.probe("results", run).returncode == 2
        waited = server.probe("results", run, "--wait")
        assert (waited.returncode, "cannot be judged" in waited.stderr) == (2, True)
        followed = server.probe("results", long_and_short[0], "--follow")
        assert (followed.returncode, "dump" in followed.stderr) == (2, True)


def test_following_outlasts_a_restart_of_the_server(tmp_path, run):
    with LocalServer(tmp_path, ["--workers", "1"]) as server:
        job = jobs.Job(server.config(run), train_until_told, tmp_path)
        wait_for((tmp_path / "flushed").exists)
        command = server.command("results", run, "--follow", "--json", "--op", "neg")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
            first = following.stdout.readline()
            server.stop()
            server.start()
            (tmp_path / "go on").touch()
            job.finish()
            rows = [first, *following.stdout]
        assert (following.returncode, [json.loads(row)["step"] for row in rows]) == (0, [0, 1])


def check_a_wrong_operator(reference_name, reference):
    wrong = define_wrong_operator("mine::wrong")
    if reference_name:
        probe.reference(reference_name)(REFERENCES[reference])
    with pytest.raises(AssertionError) as raised, check_operators():
        wrong(torch.randn(8))
    kinds = ["unknown_operator", "not_replayed"]
    with check_operators(accept_gaps=kinds) as check:
        wrong(torch.randn(8)).sum()
    return str(raised.value), check.result.status


REFERENCES = {"sound": lambda x: x, "raising": lambda x: x.sigmoidd()}


@pytest.mark.parametrize(
    ("name", "reference", "words"),
    [
        (None, None, "there is no reference for 1 call of mine::wrong"),
        ("mine::worng", "sound", "under exactly that name"),
        ("mine::wrong", "raising", "sigmoidd"),
    ],
)
def test_check_operators_raises_for_what_it_could_not_check(name, reference, words):
    report, accepted_status = jobs.run(None, check_a_wrong_operator, name, reference).value
    assert (words in report, accepted_status) == (True, 0), report
