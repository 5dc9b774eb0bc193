"""Compiled graphs and custom functions, in the ways of running and asking that operators have."""

import json

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives

from tests.e2e.answers import summary
from tests.e2e.capture.test_simulated_device import load_device
from tests.e2e.helpers import failed_ops, only
from tests.e2e.judge.test_compiled import BOTH, assert_all_judged, compiled_rows, train
from tests.e2e.judge.test_custom_functions import function_of, silu_slope
from trials import jobs
from trials.jobs import captured
from trials.ranks import on_ranks

slow = pytest.mark.slow


def wrong_on_device(k):
    load_device()
    silu = function_of(lambda x: x * x.sigmoid(), lambda g, x: g * silu_slope(x, k))
    x = torch.randn(64, 64).to("sim").requires_grad_()
    with captured():
        silu.apply(x * 2).square().sum().backward()
    return torch.ops.sim.synchronisations()


@pytest.mark.parametrize(("k", "verdict"), [(1.0, "pass"), (0.99, "fail")])
def test_a_backward_on_a_device_is_judged_with_no_synchronisation(server, run, k, verdict):
    assert jobs.run(server.config(run), wrong_on_device, k).value == 0
    assert only(server.results(run), "Autograd.Custom.backward")["verdict"] == verdict


def reduces_inside_the_graph():
    def function(x, w):
        y = collectives.all_reduce((x @ w).tanh(), "sum", dist.group.WORLD)
        return collectives.all_gather_tensor(y.sin(), 0, dist.group.WORLD).softmax(-1)

    torch.manual_seed(dist.get_rank())
    with captured():
        torch.compile(function, fullgraph=True)(torch.randn(8, 16), torch.randn(16, 16)).sum()


def tensor_parallel():
    from torch.distributed.tensor import parallel  # noqa: PLC0415

    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 16))
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, dist.init_device_mesh("cpu", (2,)), plan)
    with captured(model):
        torch.compile(model)(torch.randn(8, 16, requires_grad=True)).square().sum().backward()


def of_dtensors():
    from torch.distributed.tensor import Shard, distribute_tensor  # noqa: PLC0415

    mesh = dist.init_device_mesh("cpu", (2,))
    x, w = (
        distribute_tensor(torch.randn(8, 8), mesh, [Shard(dim)]).requires_grad_() for dim in (1, 0)
    )
    with captured():
        partial_sums, sharded = torch.compile(lambda x, w: (x.sin() @ w, w.tanh()))(x, w)
        (partial_sums.full_tensor().square().sum() + sharded.to_local().sum()).backward()


@slow
@pytest.mark.parametrize("job", [reduces_inside_the_graph, tensor_parallel, of_dtensors])
def test_a_graph_is_cut_at_its_collectives(server, run, job):
    on_ranks(server.config(run), 2, job)
    assert_all_judged(rows := server.results(run))
    assert all(BOTH in row["reason"] for row in compiled_rows(rows))
    assert summary(server, run)["gaps"] == []


def between_parallel_layers(k):
    """The function's input and its gradient are results of collectives that are under way."""
    from torch.distributed.tensor import parallel  # noqa: PLC0415

    first, second = torch.nn.Linear(16, 16, bias=False), torch.nn.Linear(16, 16)
    mesh = dist.init_device_mesh("cpu", (2,))
    parallel.parallelize_module(first, mesh, parallel.RowwiseParallel())
    parallel.parallelize_module(second, mesh, parallel.ColwiseParallel())
    silu = function_of(lambda x: x * x.sigmoid(), lambda g, x: g * silu_slope(x, k))
    with captured():
        second(silu.apply(first(torch.randn(4, 8)))).square().sum().backward()


@slow
@pytest.mark.parametrize(("k", "failed"), [(1.0, set()), (0.99, {"Autograd.Custom.backward"})])
def test_a_function_between_tensor_parallel_layers_is_judged(server, run, k, failed):
    on_ranks(server.config(run), 2, between_parallel_layers, k)
    assert failed_ops(server.results(run)) == failed
    assert summary(server, run)["gaps"] == []


@slow
def test_graphs_are_judged_under_a_budget(server, run):
    jobs.run(server.config(run, budget=0.5), train, torch.compile, [8] * 40)
    rows = server.results(run)
    assert_all_judged(rows)
    assert {row["phase"] for row in compiled_rows(rows) if row["step"] > 0} >= {"forward"}


@slow
def test_an_exported_run_gets_the_same_verdicts_again(server, run, tmp_path):
    jobs.run(server.config(run), train)
    verdicts = [(row["op"], row["verdict"]) for row in server.results(run)]
    assert server.probe("export", run, "--file", tmp_path / "run").returncode == 0
    assert (
        server.probe("import", tmp_path / "run", "--rejudge", "--run", run + "-again").returncode
        == 0
    )
    assert [(row["op"], row["verdict"]) for row in server.results(run + "-again")] == verdicts


def masked_attention(poison):
    def attend(x):
        scores = (x @ x.t()).masked_fill(torch.ones(8, 8, dtype=torch.bool).triu(1), -torch.inf)
        return scores, (scores.softmax(-1) @ x + poison).log()

    x = torch.rand(8, 4, requires_grad=True)
    with captured():
        torch.compile(attend)(x * 1)[1].sum().backward()


@slow
@pytest.mark.parametrize("poison", [1.0, -0.5])
def test_first_nan_names_a_graph_that_made_one_and_passes_over_its_mask(server, run, poison):
    jobs.run(server.config(run), masked_attention, poison)
    assert_all_judged(server.results(run))
    done = server.probe("first-nan", run)
    assert (done.returncode, "Compiled.attend" in done.stdout) == (
        (1, True) if poison < 0 else (0, False)
    ), done.stdout


def scaled(scale):
    with captured():
        torch.compile(lambda x: (x * scale).tanh())(torch.randn(64)).sum()


@slow
def test_a_comparison_names_the_graph_where_two_runs_part(server, run):
    for name, scale in (("a", 2), ("b", 2), ("c", 3)):
        jobs.run(server.config(run + name), scaled, scale)
    assert server.probe("compare", run + "a", run + "b").returncode == 0
    first = server.probe("compare", run + "a", run + "c", "--json").stdout.splitlines()[0]
    assert "Compiled.<lambda>" in json.dumps(json.loads(first))
