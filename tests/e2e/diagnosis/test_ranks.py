"""Collectives, replicas and NaNs on four Gloo ranks, in one job for each kind of source."""

import json
from dataclasses import dataclass

import pytest
import torch
import torch.distributed as dist

from tests.e2e import rank_scenarios as s
from tests.e2e.dumps import folder_config
from tests.e2e.helpers import findings, in_job
from trials.jobs import captured
from trials.local_server import LocalServer
from trials.ranks import on_ranks

HEALTHY = [scenario for scenario in s.SCENARIOS if scenario.__name__.startswith("healthy")]


@dataclass
class Played:
    server: LocalServer
    name: str
    rows: list | None = None

    def ask(self, command, scenario, *flags):
        done = self.server.probe(command, self.name, s.steps_of(scenario), "--json", *flags)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    def rows_of(self, scenario):
        first = s.first_step(scenario)
        return [row for row in self.rows if first <= row["step"] < first + s.STEPS_EACH]

    def found(self, scenario):
        """What `results` shows of a run, and `ranks` of a folder."""
        rows = self.ask("ranks", scenario)[1] if self.rows is None else self.rows_of(scenario)
        return [row for row in rows if row["verdict"] in ("fail", "warn")]


def play(server, folder, source):
    if source == "folder":
        config = folder_config(folder / "dump", "tensor", "mix")
        on_ranks(config, s.RANKS, s.play, s.SCENARIOS)
        return Played(server, str(folder / "dump"))
    name = f"{folder.name}-{source}"
    on_ranks(server.config(name, source), s.RANKS, s.play, s.SCENARIOS)
    return Played(server, name, server.results(name))


def places(rows, scenario):
    return sorted((row["step"] - s.first_step(scenario), row["rank"], row["cause"]) for row in rows)


def on_all(step, cause):
    return [(step, rank, cause) for rank in range(s.RANKS)]


def check_healthy(played):
    for scenario in [s.every_collective, *HEALTHY]:
        assert played.found(scenario) == [], scenario.__name__
        assert played.ask("first-nan", scenario) == (0, []), scenario.__name__


def check_faults(played):
    def found(scenario):
        return places(played.found(scenario), scenario)

    assert found(s.stale_all_reduce) == [(0, 2, "stale_result")]
    strides = "wrong_transfer" if played.rows is None else "strides_ignored"
    assert found(s.all_reduce_of_a_column) == on_all(0, strides)
    assert found(s.different_reductions) == on_all(0, "mismatched_collective")
    reason = played.found(s.different_reductions)[0]["reason"]
    assert "rank 1: all-reduce (MAX) of 8 float32; ranks 0, 2, 3: all-reduce (SUM)" in reason

    for scenario, step, name, shape in [
        (s.one_gradient_not_reduced, 1, "2.weight", "float32[2, 8]"),
        (s.zero_bias_never_reduced, 0, "1.bias", "float32[8]"),
    ]:
        weight = shape if played.rows is None else name  # A dump has no names for an API's tensors.
        first = [row for row in played.found(scenario) if row["phase"] == "optimizer"]
        assert places(first, scenario) == on_all(step, "replica_drift")
        assert all(weight in row["reason"] for row in played.found(scenario))
    assert set(found(s.ddp_stepping_without_sync)) == set(on_all(0, "replica_drift"))
    assert found(s.replica_changed_before_capture) == [(0, 3, "replica_drift")]


def check_nans(played):
    def origin(scenario):
        status, (row,) = played.ask("first-nan", scenario)
        assert (status, row["step"]) == (1, s.first_step(scenario))
        assert row["reached_ranks"] == [0, 1, 2, 3]
        assert row["source"].rpartition(":")[0].endswith("rank_scenarios.py")
        return row

    row = origin(s.nan_in_forward)
    assert (row["rank"], row["api"], row["value"]) == (2, "Torch.log.0.forward", "nan")
    row = origin(s.nan_in_backward)
    assert (row["rank"], row["api"], row["phase"]) == (1, "Torch.sqrt.0.backward", "backward")
    row = origin(s.infinity_down_a_pipeline)
    assert (row["rank"], row["api"], row["value"]) == (3, "Torch.exp.0.forward", "inf")
    assert {"reached rank 2", "reached rank 1", "became a NaN"} < {h["event"] for h in row["path"]}


@pytest.mark.parametrize("source", ["tensor", "statistics", "folder"])
def test_faults_and_nans_are_traced_and_healthy_jobs_give_no_finding(server, tmp_path, source):
    played = play(server, tmp_path, source)
    check_healthy(played)
    check_faults(played)
    check_nans(played)
    status = played.ask("ranks", s.every_collective)[0]
    assert status == (2 if source == "statistics" else 0)
    if played.rows is None:
        return
    for scenario in (s.every_collective, s.healthy_ddp, s.healthy_fsdp):
        rows = [row for row in played.rows_of(scenario) if row["op"].startswith("c10d::")]
        verdicts = {(row["verdict"], row["skip"]) for row in rows if row["op"] != "c10d::barrier"}
        assert verdicts == {("pass", None) if source == "tensor" else ("skip", "no_data")}
    report = server.probe("results", played.name)
    assert report.returncode == 1
    assert "replicas of a weight drifted apart; the ranks called different" in report.stdout
    assert played.ask("ranks", s.stale_all_reduce)[0] == 1


def reduce_once(value, skipping_rank=None):
    with captured():
        x = torch.full((3,), value + dist.get_rank()).exp()
        if dist.get_rank() != skipping_rank:
            work = dist.all_reduce(x, async_op=True)
        if skipping_rank is None:
            work.wait()
    if dist.get_rank() == skipping_rank:
        dist.all_reduce(x)


def verdicts(server, run):
    rows = server.results(run, "--op", "allreduce_")
    return sorted((row["rank"], row["attempt"], row["verdict"]) for row in rows)


def test_the_process_groups_of_one_job_are_kept_apart(server, run):
    """Rank 1's first attempt belongs with rank 0's second."""
    on_ranks(server.config(run, rank=[0]), 2, in_job, "one", reduce_once, 1.0)
    on_ranks(server.config(run), 2, in_job, "one", reduce_once, 2.0)
    assert verdicts(server, run) == [(0, 0, "skip"), (0, 1, "pass"), (1, 0, "pass")]
    assert server.probe("recheck", run).returncode == 0
    assert verdicts(server, run) == [(0, 0, "skip"), (0, 1, "pass"), (1, 0, "pass")]


def test_a_rank_that_never_joins_is_named_and_the_finding_can_be_accepted(server, run, tmp_path):
    on_ranks(server.config(run), 2, reduce_once, 1.0, 1)
    ((op, _, reason),) = findings(server.results(run))
    assert op == "c10d::allreduce_"
    assert reason.startswith("rank 1 made no call in this step to match this all-reduce")
    rule = {"op": "c10d::*", "accept": "known", "accept_cause": "mismatched_collective"}
    (tmp_path / "policy.json").write_text(json.dumps({"verdicts": [rule]}))
    assert server.probe("recheck", run, "--config", tmp_path / "policy.json").returncode == 0
    assert findings(server.results(run)) == []
