"""What torch does for ends of its own raises no alarm, and hides none."""

import functools
import json
import math

import pytest
import torch
import torch.distributed as dist
from torch import nn

from tests.e2e.comparisons import compared
from tests.e2e.dumps import folder_config
from trials.jobs import captured
from trials.local_server import LocalServer
from trials.ranks import on_ranks

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
SETUPS = [
    ("folder", "tensor", "L1"),
    slow(("folder", "statistics", "mix")),
    slow(("folder", "tensor", "L0")),
    slow(("server", "tensor", "mix")),
    slow(("server", "statistics", "L1")),
    slow(("server", "tensor", "L0")),
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with LocalServer(tmp_path_factory.mktemp("store"), ["--workers", "0"]) as running:
        yield running


@pytest.fixture(params=SETUPS, ids="-".join)
def setup(request):
    return request.param


@pytest.fixture
def run(setup, store, tmp_path):
    where, task, level = setup

    def run(name, *job):
        if where == "folder":
            on_ranks(folder_config(tmp_path / name, task, level), 2, *job)
            return tmp_path / name
        name = f"{tmp_path.name}-{name}"
        on_ranks(store.config(name, task, level=level), 2, *job)
        return name

    return run


def poison_fresh_memory(poisoned):
    """With NaNs, or bytes of 255. A run without is then sure to have other values there."""
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = poisoned


def objects(poisoned, letter="x", scale=2.0, checkpoint=None):
    poison_fresh_memory(poisoned)
    rank, model, got = dist.get_rank(), nn.Sequential(nn.Linear(4, 4)), [None, None]
    with captured(model):
        dist.all_gather_object(got, "x" * 400 if rank else letter)
        dist.gather_object("x" * (1 + 400 * rank), None if rank else got)
        dist.scatter_object_list(got, ["x", "x" * 400])
        shared = [torch.full((4,), scale)]
        dist.broadcast_object_list(shared)
        if checkpoint:
            from torch.distributed.checkpoint import load, save  # noqa: PLC0415

            save(model.state_dict(), checkpoint_id=checkpoint)
            load(model.state_dict(), checkpoint_id=checkpoint)
        model(shared[0])


def test_padding_and_addresses_in_pickles_are_no_difference_but_objects_are(run, setup, store):
    plain = run("plain", objects, False)
    assert compared(run("again", objects, True), plain, "--exact", run=store.probe).status == 0
    found = compared(run("other", objects, True, "y", 3.0), plain, run=store.probe).findings
    assert {f["cause"] for f in found} <= {"inputs", "arguments"}
    if setup[2] != "L0":
        assert (found[0]["rank"], found[0]["code"][:22]) == (0, "dist.all_gather_object")
        assert "pickled" in found[0]["reason"]
        del found[0]
    # The tensor is found where it is made or used.
    assert found[0]["code"].startswith(("shared =", "model("))


@pytest.mark.slow
def test_checkpoints_in_other_folders_are_no_difference(run, store, tmp_path):
    a = run("a", objects, False, "x", 2.0, tmp_path / "short")
    b = run("b", objects, True, "x", 2.0, tmp_path / "a-longer-name")
    result = compared(a, b, run=store.probe)
    assert (result.status, result.findings) == (0, [])


def pipeline(poisoned, broken=False):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B  # noqa: PLC0415

    poison_fresh_memory(poisoned)
    rank = dist.get_rank()
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16))
    if broken and rank == 1:
        model[1].eps = -math.inf
    stage = PipelineStage(model, rank, 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, 2, loss_fn=nn.functional.mse_loss)
    batch = torch.randn(8, 16)
    with captured(model):
        schedule.step(target=batch) if rank else schedule.step(batch)


@pytest.mark.slow
def test_a_pipelines_inference_of_shapes_is_passed_over_but_its_work_is_not(run, store):
    plain, again = run("plain", pipeline, False), run("again", pipeline, True)
    done = store.probe("first-nan", again)
    assert done.returncode == 0, done.stdout
    result = compared(again, plain, "--exact", run=store.probe)
    assert (result.status, result.findings) == (0, [])

    broken = run("broken", pipeline, True, True)
    done = store.probe("first-nan", broken, "--json")
    origin = json.loads(done.stdout.splitlines()[0])
    first = compared(broken, plain, run=store.probe).findings[0]
    assert (done.returncode, origin["kind"]) == (1, "computed")
    assert first["cause"] in ("arguments", "computation")
    for finding in (origin, first):
        # The call numbered 0 is the inference's.
        assert finding["rank"] == 1
        assert finding["name"].startswith(
            ("Functional.layer_norm.1.forward", "Module.1.LayerNorm.forward.1")
        )
