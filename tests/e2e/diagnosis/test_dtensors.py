"""Calls on DTensors, judged as the plain operator on the whole tensors, on four Gloo ranks."""

import contextlib
import json

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, parallel
from torch.distributed.tensor.experimental import register_sharding

from benchmarks import dtensor_sweep
from probe import PrecisionDebugger
from tests.e2e.rank_scenarios import all_reduce_that, own
from trials import faults
from trials.jobs import captured
from trials.local_server import LocalGroup
from trials.ranks import on_ranks

RANKS = 4
STEPS_EACH = 10
aten = torch.ops.aten
R, S0, S1, P = Replicate(), Shard(0), Shard(1), Partial()


def line():
    return init_device_mesh("cpu", (RANKS,))


def square():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))


def spread(placement, *shape):
    return distribute_tensor(torch.randn(shape), line(), [placement])


def local(placement, tensor):
    return DTensor.from_local(tensor, line(), [placement])


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(12, 8), nn.LayerNorm(8)
        self.up, self.down, self.head = nn.Linear(8, 16), nn.Linear(16, 8), nn.Linear(8, 12)

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.head(x + self.down(F.gelu(self.up(self.norm(x)))))


def split(mesh):
    plan = {
        "embed": parallel.RowwiseParallel(input_layouts=R, output_layouts=S1),
        "norm": parallel.SequenceParallel(),
        "up": parallel.ColwiseParallel(input_layouts=S1),
        "down": parallel.RowwiseParallel(output_layouts=S1),
        "head": parallel.ColwiseParallel(input_layouts=S1, use_local_output=False),
    }
    return parallel.parallelize_module(Decoder(), mesh, plan)


def train(model, seed=0, around=contextlib.nullcontext, **options):
    """Returns the weights. Ranks with one `seed` have the same batches."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, **options)
    batches = torch.randint(12, (2, 2, 3, 8), generator=torch.Generator().manual_seed(seed))
    for tokens, labels in batches:
        with captured(model) if PrecisionDebugger._instance else contextlib.nullcontext(), around():
            optimizer.zero_grad()
            scores = model(tokens).flatten(0, 1)
            if isinstance(scores, DTensor) and around is not parallel.loss_parallel:
                scores = scores.full_tensor()
            F.cross_entropy(scores, labels.flatten()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
    return [weight.full_tensor().tolist() for weight in model.parameters()]


def healthy_fsdp():
    return train(fully_shard(Decoder(), mesh=line()), dist.get_rank(), foreach=True)


def healthy_hsdp():
    train(fully_shard(Decoder(), mesh=square()), dist.get_rank(), fused=True)


def healthy_tensor_parallel():
    return train(split(line()), around=parallel.loss_parallel)


def healthy_tensor_parallel_under_autocast():
    train(split(line()), around=lambda: torch.autocast("cpu", torch.bfloat16))


def healthy_fsdp_over_tensor_parallel():
    mesh = square()
    train(fully_shard(split(mesh["tp"]), mesh=mesh["dp"]), mesh["dp"].get_local_rank())


def healthy_partial_sums_that_cancel():
    large = 1000 * torch.randn(40, 8) * (-1) ** dist.get_rank()
    for dtype in (torch.float32, torch.bfloat16):
        x, w = local(P, (large + own(40, 8)).to(dtype)), spread(R, 8, 3).to(dtype)
        with captured():
            x @ w, x.relu(), x > 0, x.t(), x.argmax(1), x.exp()


def healthy_uneven_and_empty_shards():
    x, w = spread(S0, 5, 7), spread(S1, 7, 2)
    with captured():
        (x @ w).sum(0), x.t().softmax(0), x.mean(), x.norm(), torch.cat([x, x], 1)


def healthy_call_of_one_rank():
    x, y = spread(R, 4, 4), spread(R, 4, 4)
    with captured():
        if dist.get_rank() == 0:
            y.exp()
        x.exp(), x.sin()


def healthy_values_of_each_ranks_own():
    x = spread(S0, 8, 4)
    with captured():
        x * dist.get_rank(), x + torch.tensor(float(dist.get_rank()))
        torch.empty_like(local(R, own(4, 4)))[:2].zero_()
        F.dropout(spread(R, 8, 8))


def with_rule(operator, outputs, inputs, work):
    # A rule of this other kind would come first.
    DTensor._op_dispatcher.sharding_propagator.op_single_dim_strategy_funcs.pop(operator, None)
    register_sharding(operator)(lambda *_, **__: [(outputs, inputs)])
    with captured():
        work()


def cumsum_of_each_shard():
    x = spread(S0, 8, 4)
    with_rule(aten.cumsum.default, [S0], [S0, None], lambda: torch.sum(x.sin().cumsum(0) * 2))


def mean_of_weighted_means():
    scores = spread(S0, 8, 3).log_softmax(1)
    labels = distribute_tensor(torch.tensor([0, 0, 0, 0, 2, 2, 1, 2]), line(), [S0])
    weight = local(R, torch.tensor([0.1, 1.0, 9.0]))
    outputs, inputs = [Partial("avg"), P], [S0, S0, R, None, None]
    with_rule(
        aten.nll_loss_forward.default, outputs, inputs, lambda: F.nll_loss(scores, labels, weight)
    )


def partial_sums_taken_for_the_whole():
    x, y = spread(S0, 8), spread(S0, 8)
    with_rule(aten.dot.default, [R], [S0, S0], lambda: x.dot(y).exp().sqrt())


def nonlinear_of_partial_sums():
    x = local(P, own(4, 4).bfloat16() / 10)
    with_rule(aten.erf.default, [P], [P], lambda: x.erf().neg())


def transpose_that_keeps_its_placement():
    x = spread(S0, 8, 8)
    with_rule(aten.permute.default, [S0], [S0, None], lambda: x.permute(1, 0))


def uneven_shards_taken_for_others():
    x = spread(S0, 7, 7)
    with_rule(aten.tan.default, [S1], [S0], x.tan)


def averaged(mean):
    return DTensor.from_local(mean, line(), [Partial("avg")]).full_tensor()


def own_labels(ignored=0):
    labels = torch.randint(3, (RANKS, 4))
    labels[0, :ignored] = -100
    return labels[dist.get_rank()]


def healthy_means_of_shards():
    x, labels = spread(S0, RANKS, 4, 3), own_labels()
    with captured():
        averaged(F.cross_entropy(x.to_local().flatten(0, 1), labels))
        averaged(F.mse_loss(x.to_local(), own(1, 4, 3)))
        averaged(x.to_local().square().mean())
        # These claim to be no mean of a whole tensor.
        averaged(x.to_local().mean().mul_(dist.get_rank()))
        averaged(x.to_local().norm())
        averaged(F.cross_entropy(own(4, 5), own_labels(ignored=3)))


def mean_of_means_of_uneven_shards():
    x = spread(S1, 3, 7)
    with captured():
        averaged(x.to_local().abs().mean())


def mean_of_losses_with_ignored_labels():
    x, labels = spread(S0, RANKS, 4, 3), own_labels(ignored=3)
    with captured():
        averaged(F.cross_entropy(x.to_local().flatten(0, 1), labels))


WRONG_RULES = {
    mean_of_means_of_uneven_shards: "aten::mean",
    mean_of_losses_with_ignored_labels: "aten::nll_loss_forward",
    cumsum_of_each_shard: "aten::cumsum",
    mean_of_weighted_means: "aten::nll_loss_forward",
    partial_sums_taken_for_the_whole: "aten::dot",
    nonlinear_of_partial_sums: "aten::erf",
    transpose_that_keeps_its_placement: "aten::permute",
    uneven_shards_taken_for_others: "aten::tan",
}


def wrong_kernel_on_one_rank():
    x, w = spread(S1, 4, 8), spread(S0, 8, 4)
    fault = faults.Fault("aten::mm", "", faults.tail_not_computed)
    planted = faults.plant(fault) if dist.get_rank() == 2 else None
    with captured():
        (x @ w).relu()
    del planted


def wrong_collective_inside():
    x = local(P, own(4, 4))
    with all_reduce_that(lambda tensor: tensor.mul_(2)), captured():
        x.sigmoid()


def replicas_of_other_data():
    x = local(R, own(4, 4))
    with captured():
        x.cos().exp()


def replicas_that_differ_by_a_rounding():
    x = local(R, torch.rand(4, 4) + 1e-5 * dist.get_rank())
    with captured():
        x.cos().exp()


def draws_of_each_ranks_own():
    x = spread(R, 8, 8)
    torch.manual_seed(dist.get_rank())
    with captured():
        torch.rand_like(x).exp()


HEALTHY = [function for name, function in list(globals().items()) if name.startswith("healthy")]
OTHER_FAULTS = {
    wrong_kernel_on_one_rank: {("Tensor.__matmul__.0.forward/mm.0", "fail", "tail_not_computed")},
    replicas_of_other_data: {("Tensor.cos.0.forward/DTensor.cos.0", "fail", "replica_drift")},
    replicas_that_differ_by_a_rounding: {
        ("Tensor.cos.0.forward/DTensor.cos.0", "warn", "replica_drift")
    },
    draws_of_each_ranks_own: {
        ("Torch.rand_like.0.forward/DTensor.rand_like.0", "warn", "replica_drift")
    },
}
# A rule stays registered, so the wrong ones come last.
SCENARIOS = [*HEALTHY, *OTHER_FAULTS, wrong_collective_inside, *WRONG_RULES]


def play(scenarios):
    values = []
    for scenario in scenarios:
        if PrecisionDebugger._instance:
            PrecisionDebugger.set_init_step(STEPS_EACH * SCENARIOS.index(scenario))
        torch.manual_seed(0)
        values.append(scenario())
    return values


def steps_of(scenario):
    first = STEPS_EACH * SCENARIOS.index(scenario)
    return f"--step={first}-{first + STEPS_EACH - 1}"


def rows_of(rows, scenario):
    return [row for row in rows if row["step"] // STEPS_EACH == SCENARIOS.index(scenario)]


def on_dtensors(rows):
    return [row for row in rows if "DTensor." in row["name"]]


def found(rows):
    return [row for row in rows if row["verdict"] in ("fail", "warn")]


@pytest.fixture(scope="module")
def played(server):
    """What rank 0 returned for each scenario, and the run's rows."""
    done = on_ranks(server.config("dtensors"), RANKS, play, SCENARIOS)
    return dict(zip(SCENARIOS, done[0].value, strict=True)), server.results("dtensors")


@pytest.mark.parametrize("scenario", HEALTHY)
def test_a_healthy_job_has_its_calls_judged_and_exits_with_0(server, played, scenario):
    rows = rows_of(played[1], scenario)
    assert found(rows) == []
    assert any(row["verdict"] == "pass" for row in on_dtensors(rows))
    assert server.probe("results", "dtensors", steps_of(scenario)).returncode == 0


@pytest.mark.parametrize(
    ("scenario", "skipped"),
    [
        (healthy_fsdp, set()),
        (healthy_hsdp, set()),
        (healthy_partial_sums_that_cancel, set()),
        (healthy_uneven_and_empty_shards, set()),
        (healthy_call_of_one_rank, {"exp"}),
        (healthy_tensor_parallel, {"embedding", "nll_loss_backward", "_log_softmax_backward_data"}),
    ],
)
def test_only_what_cannot_be_joined_is_skipped(played, scenario, skipped):
    rows = on_dtensors(rows_of(played[1], scenario))
    assert {r["op"].removeprefix("aten::") for r in rows if r["verdict"] != "pass"} == skipped


@pytest.mark.parametrize(("scenario", "op"), WRONG_RULES.items())
def test_a_wrong_rule_fails_its_operator_on_every_rank_and_no_other(played, scenario, op):
    rows = found(rows_of(played[1], scenario))
    assert sorted((row["rank"], row["op"], row["verdict"], row["cause"]) for row in rows) == [
        (rank, op, "fail", "wrong_sharding") for rank in range(RANKS)
    ]


@pytest.mark.parametrize(("scenario", "expected"), OTHER_FAULTS.items())
def test_another_fault_is_blamed_once_and_where_it_is(played, scenario, expected):
    rows = found(rows_of(played[1], scenario))
    assert {(row["name"], row["verdict"], row["cause"]) for row in rows} == expected


def test_a_wrong_collective_is_blamed_and_not_the_call_that_made_it(played):
    rows = rows_of(played[1], wrong_collective_inside)
    assert "c10d::allreduce_" in {row["op"] for row in found(rows)}
    assert {row["verdict"] for row in on_dtensors(rows)} == {"skip"}


def test_the_report_gives_the_placements(server, played):
    report = server.probe("results", "dtensors", steps_of(cumsum_of_each_shard))
    assert report.returncode == 1
    assert "a DTensor call differs from the plain operator" in report.stdout
    assert "self is Shard(0); output 0 is Shard(0)" in report.stdout


def test_training_is_bit_identical(played):
    scenarios = [healthy_fsdp, healthy_tensor_parallel]
    alone = on_ranks(None, RANKS, play, scenarios)[0].value
    assert alone == [played[0][scenario] for scenario in scenarios]


def test_a_rank_that_is_left_out_makes_neither_a_pass_nor_a_failure(server, run):
    on_ranks(server.config(run, rank=[0, 1, 2]), RANKS, play, [cumsum_of_each_shard])
    assert {row["verdict"] for row in on_dtensors(server.results(run))} == {"skip"}
    assert server.probe("results", run).returncode == 0


def test_shards_on_several_servers_are_joined_and_a_recheck_applies_its_policy(tmp_path, run):
    rule = {"op": "aten::cumsum", "atol": 100}
    (tmp_path / "policy.json").write_text(json.dumps({"verdicts": [rule]}))
    with LocalGroup(tmp_path, 2, ("--workers", "1")) as group:
        on_ranks(group.config(run), RANKS, play, [healthy_fsdp, cumsum_of_each_shard])
        rows = on_dtensors(group[0].results(run))
        assert {(row["op"], row["verdict"]) for row in rows if row["verdict"] != "pass"} == {
            ("aten::cumsum", "fail")
        }
        group[1].probe("recheck", run, "--config", tmp_path / "policy.json")
        assert {row["verdict"] for row in on_dtensors(group[0].results(run))} == {"pass"}


def batch_norm_with_partial_statistics(place):
    mean = place(P, torch.ones(4))
    F.batch_norm(
        place(R, torch.arange(32.0).view(8, 4)), mean, place(P, torch.ones(4)), training=True
    )
    return mean


# Calls for which torch 2.14's own rules are wrong, each as a function of how to place a tensor.
WRONG_IN_TORCH = {
    "aten::fill_.Scalar": lambda place: place(P, torch.ones(4)).fill_(1),
    "aten::soft_margin_loss": lambda place: F.soft_margin_loss(
        place(S0, torch.arange(5.0)), place(S0, torch.ones(5))
    ),
    "aten::binary_cross_entropy": lambda place: F.binary_cross_entropy(
        place(S0, torch.arange(1, 6) / 7), place(S0, torch.ones(5))
    ),
    "aten::huber_loss": lambda place: F.huber_loss(
        place(S0, torch.arange(5.0)), place(S0, torch.ones(5))
    ),
    "aten::native_batch_norm": batch_norm_with_partial_statistics,
    "aten::convolution": lambda place: F.conv2d(
        place(S1, torch.ones(1, 3, 4, 4)), place(S1, torch.ones(2, 3, 1, 1))
    ),
}


def differ_from_plain_calls():
    mesh = init_device_mesh("cpu", (3,))

    def place(placement, whole):
        if placement.is_partial():
            return DTensor.from_local(whole / 3, mesh, [placement])
        return distribute_tensor(whole, mesh, [placement])

    differ = set()
    for op, call in WRONG_IN_TORCH.items():
        with captured():
            result = call(place)
        if not torch.allclose(result.full_tensor(), call(lambda _, whole: whole), rtol=1e-3):
            differ.add(op)
    return differ


def test_the_rules_of_torch_that_fail_really_give_other_results(server, run):
    differ = on_ranks(server.config(run), 3, differ_from_plain_calls)[0].value
    assert differ
    assert {row["op"] for row in found(server.results(run))} == differ


@pytest.mark.parametrize(
    ("mesh", "entries"), [((3,), 25), pytest.param((2, 2), 150, marks=pytest.mark.slow)], ids=str
)
def test_a_seeded_slice_of_torchs_own_samples_gives_no_false_alarm(server, mesh, entries):
    rows = dtensor_sweep.sweep(server, mesh, ["float32", "bfloat16"], entries, samples=2)
    assert [
        (row["sample"], row["op"], row["reason"])
        for row in found(rows)
        if row["op"].removesuffix("_backward") not in WRONG_IN_TORCH
    ] == []
    assert sum(row["verdict"] == "pass" for row in rows) > len(rows) / 2 > entries
