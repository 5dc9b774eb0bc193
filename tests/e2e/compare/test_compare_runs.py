"""Real training runs that differ in one thing get that cause first, and sound ones get nothing."""

import functools
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from tests.e2e.comparisons import compared
from tests.e2e.dumps import dump, folder_config
from tests.e2e.helpers import one_line
from trials import faults, jobs, variations
from trials.jobs import captured
from trials.local_server import LocalServer
from trials.ranks import on_ranks
from trials.variations import Variation

PLAIN = Variation()
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
# Where the runs are kept, their task and their level.
SETUPS = [
    ("folder", "tensor", "L1"),
    ("folder", "statistics", "mix"),
    ("folder", "statistics", "L0"),
    ("server", "tensor", "mix"),
    slow(("folder", "statistics", "L1")),
    slow(("folder", "tensor", "mix")),
    slow(("folder", "tensor", "L0")),
    slow(("server", "statistics", "L1")),
    slow(("server", "statistics", "L0")),
    slow(("server", "tensor", "L0")),
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with LocalServer(tmp_path_factory.mktemp("store"), ["--workers", "0"]) as running:
        yield running


class Runs:
    """Makes each run once."""

    def __init__(self, server, folder, where, task, level):
        self.server, self.folder, self.where, self.task, self.level = (
            server,
            folder,
            where,
            task,
            level,
        )
        self.names = {}
        self.sees_apis = level != "L0" or where == "server"

    def name(self, change):
        if change not in self.names:
            name = f"{self.folder.name}-{len(self.names)}"
            if self.where == "server":
                jobs.run(
                    self.server.config(name, self.task, level=self.level), variations.train, change
                )
            else:
                name = dump(
                    self.folder / name, variations.train, change, task=self.task, level=self.level
                )
            self.names[change] = name
        return self.names[change]

    def compare(self, change, *flags, reference=PLAIN, **more):
        return compared(
            self.name(change), self.name(reference), *flags, run=self.server.probe, **more
        )

    def findings(self, **change):
        return self.compare(replace(PLAIN, **change)).findings


@pytest.fixture(scope="module", params=SETUPS, ids="-".join)
def runs(request, store, tmp_path_factory):
    return Runs(store, tmp_path_factory.mktemp("runs"), *request.param)


def in_module(runs, finding, path):
    """A folder of level L1 names no module."""
    named = (runs.where, runs.level) != ("folder", "L1")
    return finding["module"].startswith(f"Module.{path}.") if named else finding["module"] is None


def test_the_same_job_twice_has_no_finding(runs):
    result = runs.compare(replace(PLAIN, learning_rate=1e-3), "--exact")  # The usual one.
    assert (result.status, result.causes()) == (0, [])
    assert "within rounding" not in result.notes


@pytest.mark.parametrize("workload", ["small", slow("cnn"), slow("deep")])
def test_another_thread_count_has_no_finding(runs, workload):
    plain = Variation(workload)
    result = runs.compare(replace(plain, threads=3), reference=plain)
    assert (result.status, result.causes()) == (0, [])


@pytest.mark.parametrize("workload", ["small", slow("cnn")])
def test_bfloat16_against_float32_is_rounding(runs, workload):
    plain = Variation(workload)
    result = runs.compare(replace(plain, bf16=True), reference=plain)
    assert (result.status, result.causes()) == (0, [])
    assert "dtype is bfloat16, against float32" in result.notes
    assert ("autocast is bfloat16, against off" in result.notes) == (runs.where == "server")


def test_a_real_difference_shows_through_bfloat16(runs):
    first = runs.compare(replace(PLAIN, bf16=True, epsilon=0.5)).findings[0]
    assert first["cause"] == ("arguments" if runs.sees_apis else "computation")
    assert in_module(runs, first, "blocks.0.norm2")


def test_another_epsilon_comes_first(runs):
    (finding,) = runs.findings(epsilon=1e-4)
    assert (finding["step"], finding["phase"]) == (0, "forward")
    assert finding["cause"] == ("arguments" if runs.sees_apis else "computation")
    assert ("0.0001, against 1e-05" in finding["reason"]) == runs.sees_apis
    assert in_module(runs, finding, "blocks.0.norm2")
    assert "workloads.py:" in finding["source"]
    assert "self.norm2(x)" in finding["code"]


def test_another_initial_weight_comes_first(runs):
    (finding,) = runs.findings(nudge=1e-3)
    assert (finding["cause"], finding["step"]) == ("weights", 0)
    assert in_module(runs, finding, "blocks.0.down")
    assert "self.down(" in finding["code"]


def test_another_learning_rate_comes_first(runs):
    first = runs.findings(learning_rate=1.1e-3)[0]
    expected = ("arguments", 0, "optimizer") if runs.sees_apis else ("weights", 1, "forward")
    assert (first["cause"], first["step"], first["phase"]) == expected
    assert "learning rate" in first["reason"]


def test_an_extra_call_comes_first_and_alone(runs):
    (finding,) = runs.findings(extra_factor=1.01)
    assert finding["changes_values"]
    if runs.sees_apis:
        assert finding["cause"] == "extra_call"
        assert finding["name"].startswith("Tensor.__mul__.0.forward")
        assert "result * factor" in finding["code"]
        (missing,) = runs.compare(PLAIN, reference=replace(PLAIN, extra_factor=1.01)).findings
        assert (missing["cause"], missing["name"]) == ("missing_call", finding["name"])
    else:
        assert "blocks.0.norm1" in finding["name"] + finding["reason"]


def test_a_planted_kernel_comes_first(runs):
    first = runs.findings(fault="approximate_gelu")[0]
    if runs.sees_apis:
        assert first["cause"] == "computation"
        assert first["op"] == ("aten::gelu" if runs.where == "server" else "Functional.gelu")
    else:
        assert (first["cause"], first["name"]) == (
            "inputs",
            "Module.blocks.0.down.Linear.forward.0",
        )
        assert "blocks.0.up" in first["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("name", faults.FAULTS)
def test_a_server_names_the_operator_of_each_planted_kernel(store, tmp_path, name):
    fault = faults.FAULTS[name]
    runs = Runs(store, tmp_path, "server", "tensor", "L1")
    plain = Variation(fault.workload, steps=1, bf16=fault.bf16)
    first = runs.compare(replace(plain, fault=name), reference=plain).findings[0]
    assert (first["cause"], first["op"]) == ("computation", fault.op)


def test_a_run_and_a_folder_give_the_same_table(store, tmp_path):
    """The one is compared in the server, and the other in the CLI through the query service."""
    runs = Runs(store, tmp_path, "server", "tensor", "mix")
    plain = Variation(steps=1)
    tested, reference = runs.name(replace(plain, nudge=0.5)), runs.name(plain)
    for name in (tested, reference):
        store.probe("export", name, "-o", tmp_path / name).check_returncode()
        store.probe("import", tmp_path / name, "--run", f"{name}-again").check_returncode()
    sides = [
        (tmp_path / tested, tmp_path / reference),
        (tested, tmp_path / reference),
        (f"{tested}-again", f"{reference}-again"),
    ]
    tables = []
    for i, pair in enumerate(sides):
        result = compared(*pair, run=store.probe, output=tmp_path / f"out{i}")
        assert result.causes() == [("weights", "Functional.linear.3.forward")]
        tables.append({(r["NPU Name"], r["EucDist"], r["fill"]) for r in result.rows()})
    assert tables[0] == tables[1] == tables[2]
    one_line(store.probe("compare", tested, "nobody"), 'there is no run "nobody"')


def test_level_l2_is_compared(tmp_path):
    changes = (Variation(steps=1, fault="wrong_epsilon"), Variation(steps=1))
    dumps = [
        dump(
            tmp_path / f"run{i}",
            variations.train,
            c,
            level="L2",
            list=["Functional.layer_norm.1.forward"],
        )
        for i, c in enumerate(changes[::-1])
    ]
    assert compared(dumps[0], dumps[0]).status == 0
    assert compared(*dumps).causes()[0] == ("inputs", "Functional.layer_norm.1.forward")


def data_parallel(odd_rank):
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 2))
    )
    model.module[1].eps = 0.1 if dist.get_rank() == odd_rank else 1e-5
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    batch = torch.randn(4, 8) + dist.get_rank()
    for _ in range(2):
        with captured(model):
            model(batch).square().sum().backward()
            optimizer.step()


def test_the_rank_that_diverges_is_blamed_and_not_those_that_receive_it(tmp_path):
    for name, odd_rank in (("a", 1), ("b", None)):
        on_ranks(folder_config(tmp_path / name, level="mix"), 2, data_parallel, odd_rank)
    result = compared(tmp_path / "a", tmp_path / "b", output=tmp_path / "out")
    assert [(f["cause"], f["rank"], f["step"]) for f in result.findings] == [("arguments", 1, 0)]
    assert len(list(result.output.glob("compare_result_step[01]_rank[01]_*.xlsx"))) == 4
    alone = compared(tmp_path / "a", tmp_path / "b", "--rank", "0")
    assert [cause for cause, _ in alone.causes()] == ["communication"]
