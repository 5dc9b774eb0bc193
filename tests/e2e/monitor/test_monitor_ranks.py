"""The monitor on several Gloo ranks. One job plays every scene, each in a folder of its own."""

import contextlib
import io
import json
import os

import pytest
import torch
import torch.distributed as dist
from torch import nn

from probe import csv2tensorboard_by_step
from probe.monitor import SurveyFinished, _agreement, anomaly_processor
from probe.monitor._readings import Sharing
from tests.e2e import wrapped_optimizers
from tests.e2e.monitoring import (
    EVERY_STREAM,
    EXACT,
    Keeper,
    Net,
    alerts,
    assert_agree,
    batch,
    figures,
    make_monitor,
    monitored,
    rows,
    step_and_note,
    table,
    tensors_of,
)
from trials.ranks import on_ranks

RANKS, STEPS, MICRO_BATCHES = 4, 2, 2
WRAPPED = (
    *("Float16OptimizerWithFloat16Params", "DistributedOptimizer"),
    *("ChainedOptimizer", "DeepSpeedZeroOptimizer", "DeepSpeedZeroOptimizer_Stage3"),
)
WAYS = ("ddp", "ddp_bucket_view", "fsdp2", "hsdp", "fsdp2_tp", "fsdp1", "fsdp1_original", *WRAPPED)
CONFIG = EVERY_STREAM | EXACT | {"xy_distribution": False}


def loss_of(model, step, micro, rank):
    return model(batch(step, micro, rank)).square().mean()


def parallel(way):
    """The model, its optimizer, and the number of this rank's data."""
    from torch.distributed import device_mesh, fsdp  # noqa: PLC0415
    from torch.distributed.tensor import parallel as tensors  # noqa: PLC0415

    model, data = Net(in_place=True), dist.get_rank()
    if way in WRAPPED:
        return model, getattr(wrapped_optimizers, way)(list(model.parameters())), data
    if way.startswith("ddp"):
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=way != "ddp")
    elif way.startswith("fsdp1"):
        keys = {"device_id": torch.device("cpu"), "use_orig_params": way != "fsdp1"}
        model.b = fsdp.FullyShardedDataParallel(model.b, **keys)
        model = fsdp.FullyShardedDataParallel(model, **keys)
    else:
        shape, names = ((RANKS,), ("x",)) if way == "fsdp2" else ((2, 2), ("x", "y"))
        mesh = device_mesh.init_device_mesh("cpu", shape, mesh_dim_names=names)
        if way == "fsdp2_tp":
            whole = tensors.ColwiseParallel(output_layouts=torch.distributed.tensor.Replicate())
            tensors.parallelize_module(model.b, mesh["y"], whole)
            mesh, data = mesh["x"], data // 2
        fsdp.fully_shard(model.b, mesh=mesh)
        fsdp.fully_shard(model, mesh=mesh)
    return model, torch.optim.Adam(model.parameters(), 1e-2), data


@contextlib.contextmanager
def accumulating(model, last):
    if hasattr(model, "set_requires_gradient_sync"):
        model.set_requires_gradient_sync(last)
    with contextlib.nullcontext() if last or not hasattr(model, "no_sync") else model.no_sync():
        yield


def trained(folder, way, config, **groups):
    """Returns its losses and its readings."""
    model, optimizer, data = parallel(way)
    losses, kept = [], None
    if config is not None:
        monitor = make_monitor(folder, config)
        monitor.set_monitor(model, optimizer, MICRO_BATCHES, **groups)
        kept = Keeper(monitor)
    for step in range(STEPS):
        for micro in range(MICRO_BATCHES):
            with accumulating(model, micro == MICRO_BATCHES - 1):
                (loss := loss_of(model, step, micro, data)).backward()
            losses.append(loss.item())
        getattr(optimizer, "reduce", lambda: None)()
        optimizer.step()
        getattr(optimizer, "zero_grad", lambda: None)()
    losses.append(loss_of(model, 9, 9, data).item())
    if config is not None:
        monitor.stop()
    return losses, kept and kept.steps


def unsharded(data_ranks):
    """The same training in one process: the answers, and each rank's unreduced gradients."""
    model, answers, unreduced = Net(), {}, [{} for _ in range(data_ranks)]
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    names, parameters = zip(*model.named_parameters(), strict=True)
    for step in range(STEPS):
        each = [
            torch.autograd.grad(sum(loss_of(model, step, m, r) for m in range(2)), parameters)
            for r in range(data_ranks)
        ]
        for i, (name, parameter) in enumerate(zip(names, parameters, strict=True)):
            parameter.grad = sum(gradients[i] for gradients in each) / data_ranks
            for rank, gradients in enumerate(each):
                unreduced[rank][name, step] = figures(gradients[i])
        step_and_note(optimizer, tensors_of(model, optimizer), step, answers)
    return answers, unreduced


def each_way(folder, way):
    return trained(folder, way, None)[0], trained(folder, way, CONFIG | {"xy_distribution": True})[
        0
    ]


def some_ranks(folder):
    calls, original = [], dist.all_reduce
    dist.all_reduce = lambda *args, **kwargs: (calls.append(1), original(*args, **kwargs))[1]
    try:
        trained(folder, "fsdp2", CONFIG | {"module_ranks": [3]})
    finally:
        dist.all_reduce = original
    return len(calls)


def some_targets(folder):
    trained(folder, "fsdp1", CONFIG | {"targets": {"c.weight": {}, "b.bias": {}}})


def histograms(folder):
    config = {"ur_distribution": True, "format": "tensorboard"}
    steps = [trained(folder, way, config)[1] for way in ("ddp", "fsdp2", "DistributedOptimizer")]
    return [[sum(r.histogram) for r in found[1].readings if "update" in r.kind] for found in steps]


def one_rank_alone(folder):
    _agreement.PATIENCE_SECONDS = 0.1
    steps = trained(folder, "fsdp2", CONFIG if dist.get_rank() == 0 else None)[1]
    _agreement.PATIENCE_SECONDS = 30
    return steps and [(r.sharing, r.shape) for r in steps[0].readings if r.kind == "post_grad"]


def asked_for(folder):
    model, optimizer, data = parallel("fsdp2")
    monitor = make_monitor(folder, {"wg_distribution": True, "format": "api"})
    monitor.set_monitor(model, optimizer)
    loss_of(model, 0, 0, data).backward()
    found = monitor.generate_wgrad_metrics()[0][f"0:b.weight/rank{data}/post_grad"]
    monitor.stop()
    return found["norm"], model.b.weight.grad.full_tensor().double().norm().item()


def megatron_groups(folder):
    """Ranks 0 and 1 hold the halves of one replica, and 2 and 3 those of another."""
    rank = dist.get_rank()
    tensor_group = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])[0]
    data_group = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])[0]
    whole = torch.arange(12.0).view(2, 6)
    model = nn.ParameterDict({"split": whole.chunk(2, 1)[rank % 2].clone(), "same": torch.ones(3)})
    model.split.tensor_model_parallel, model.split.partition_dim = True, 1
    config = {"wg_distribution": True} | EXACT
    _, optimizer, monitor = monitored(
        folder, config, model, tp_group=tensor_group, dp_group=data_group
    )
    (model.split.square().sum() / 2 + model.same.sum()).backward()
    optimizer.step()
    monitor.stop()


EARLIER_REFERENCE = dist.isend


def communicate():
    rank, x = dist.get_rank(), torch.full([4], 3.0)
    dist.all_reduce(x)
    work = dist.all_reduce(torch.full([2], 1.0), async_op=True)
    work.wait()
    dist.all_to_all_single(torch.empty(4), torch.arange(4.0) + rank)
    dist.all_gather([torch.empty(1) for _ in range(RANKS)], torch.tensor([float(rank)]))
    operations = [dist.P2POp(EARLIER_REFERENCE, torch.full([1], rank + 1.0), rank ^ 1)]
    operations.append(dist.P2POp(dist.irecv, torch.zeros(1), rank ^ 1))
    for work in dist.batch_isend_irecv(operations):
        work.wait()


def communication(folder):
    before = dict(vars(dist)), dict(vars(dist.Work))
    config = {"cc_distribution": {"enable": True, "cc_pre_hook": True}, "mg_direction": True}
    model, optimizer, monitor = monitored(folder, config | EXACT | {"step_interval": 2})
    for _ in range(3):
        communicate()
        model(batch()).sum().backward()
        optimizer.step()
    monitor.stop()
    return before == (dict(vars(dist)), dict(vars(dist.Work)))


def chosen_lines(folder):
    line = communicate.__code__.co_firstlineno + 2
    config = {"enable": True, "cc_codeline": [rf"test_monitor_ranks\.py\[{line}\]"]}
    _, optimizer, monitor = monitored(folder, {"cc_distribution": config})
    communicate()
    optimizer.step()
    monitor.stop()
    config = {"enable": True, "cc_log_only": True}
    _, optimizer, monitor = monitored(folder, {"cc_distribution": config})
    with contextlib.redirect_stderr(io.StringIO()) as said, pytest.raises(SurveyFinished):
        for step in range(9):  # noqa: B007
            communicate()
            optimizer.step()
    return step, said.getvalue()


def spike(folder):
    model, optimizer, rank = parallel("ddp")
    rule = {"rule_name": "AnomalyTurbulence", "args": {"threshold": 20}}
    monitor = make_monitor(
        folder, {"wg_distribution": True, "alert": {"rules": [rule], "dump": True}}
    )
    monitor.set_monitor(model, optimizer)
    for step in range(5):
        if step == 4 and rank == 2:
            model.module.b.weight.register_hook(lambda gradient: gradient * 1e4)
        loss_of(model, step, 0, rank).backward()
        optimizer.step()
        optimizer.zero_grad()
    monitor.stop()


def dynamic(folder):
    """Each rank has a copy of the file, and only the slowest one's is changed."""
    os.environ["DYNAMIC_MONITOR"] = "true"
    model, optimizer, rank = parallel("fsdp2")
    monitor = make_monitor(folder, {})
    del os.environ["DYNAMIC_MONITOR"]
    monitor.set_monitor(model, optimizer)
    path = folder / f"config-{os.getpid()}.json"
    for step in range(7):
        loss_of(model, step, 0, rank).backward()
        if rank == 1 and step == 1:
            path.write_text('{"dynamic_on": true, "wg_distribution": true, "collect_times": 2}')
            dist.barrier()
        optimizer.step()
        if rank != 1 and step == 1:
            dist.barrier()
        optimizer.zero_grad()
    monitor.stop()
    return json.loads(path.read_text())


SCENES = (some_ranks, some_targets, histograms, one_rank_alone, asked_for, megatron_groups)
SCENES += (communication, chosen_lines, spike, dynamic)


def play(base):
    scenes = {way: (each_way, way) for way in WAYS} | {f.__name__: (f,) for f in SCENES}
    results = {}
    for name, (function, *args) in scenes.items():
        (base / name).mkdir(exist_ok=True)
        with contextlib.redirect_stderr(io.StringIO()) as said:
            value = function(base / name, *args)
        results[name] = value, said.getvalue()
    return results


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    base = tmp_path_factory.mktemp("monitor")
    finished = on_ranks(None, RANKS, play, base)

    def of(name):
        values, said = zip(*(done.value[name] for done in finished), strict=True)
        assert not any("left" in text for text in said), said
        return base / name, list(values)

    return of


def plain_names(found):
    return {(name.replace("_fsdp_wrapped_module.", "").removeprefix("module."), step): row
            for (name, step), row in found.items()}  # fmt: skip


def assert_whole(folder, rank, data_ranks=RANKS, names=None):
    answers, unreduced = unsharded(data_ranks)
    answers["grad_unreduced"] = unreduced[rank * data_ranks // RANKS]
    for prefix, expected in answers.items():
        wanted = {key: row for key, row in expected.items() if names is None or key[0] in names}
        # The ranks add their gradients in another order than the one process does.
        assert_agree(plain_names(table(folder, prefix, rank)), wanted, 1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_shards_get_the_figures_of_the_whole_and_training_is_bit_identical(scene, way):
    folder, losses = scene(way)
    for rank, (plain, watched) in enumerate(losses):
        assert plain == watched
        assert_whole(folder, rank, 2 if way == "fsdp2_tp" else RANKS)
        assert len(rows(folder, "actv_grad", rank)) >= 7 * STEPS * MICRO_BATCHES


def test_ranks_that_do_not_write_still_give_their_shards_in_two_collectives(scene):
    folder, collectives = scene("some_ranks")
    assert collectives == [2 * STEPS] * RANKS
    assert len(list((folder / "out").iterdir())) == 1
    assert_whole(folder, 3)


def test_ranks_are_converted_side_by_side(scene):
    target = csv2tensorboard_by_step(scene("ddp")[0] / "out", process_num=2)
    sizes = [sum(f.stat().st_size for f in rank.glob("*/events*")) for rank in target.iterdir()]
    assert len(sizes) == RANKS and min(sizes) == max(sizes) > 10_000


def test_some_parameters_of_several_flat_ones(scene):
    assert_whole(scene("some_targets")[0], 1, names=("c.weight", "b.bias"))


def test_histograms_and_returned_values_are_of_the_whole_too(scene):
    for replicated, *sharded in scene("histograms")[1]:
        assert sharded == [pytest.approx(replicated, abs=2)] * 2 and max(replicated) > 20
    for found, expected in scene("asked_for")[1]:
        assert found == pytest.approx(expected, 1e-6)


def test_a_rank_that_monitors_alone_gets_its_shards_and_does_not_hang(scene):
    parts = scene("one_rank_alone")[1][0]
    assert (Sharing.PART, (4, 13)) in parts and (Sharing.WHOLE, (13, 13)) not in parts


def test_tensor_parallel_slices_are_joined_and_duplicates_left_out(scene):
    folder = scene("megatron_groups")[0]
    both = {
        ("split", 0): figures(torch.arange(12.0).view(2, 6)),
        ("same", 0): figures(torch.ones(3)),
    }
    assert_agree(table(folder, "grad_reduced"), both)
    assert_agree(table(folder, "grad_unreduced", 3), both)
    assert [len(rows(folder, "grad_reduced", rank)) for rank in range(RANKS)] == [2, 1, 0, 0]


def test_communication(scene):
    folder, restored = scene("communication")
    assert all(restored)
    calls = {
        "all_reduce.pre_0": [3, 3, 3, 3, 1, 1],
        "all_reduce.post_0": [12, 12, 12, 12, 4, 4],
        "all_to_all_single.post_0": [1, 2, 3, 4],
        "all_to_all_single.post_1": [1, 2, 3, 4],
        "all_gather.post_0": [0, 1, 2, 3],
        "all_gather.post_1": [1],
        "batch_isend_irecv.pre_0": [2, 0],
        "batch_isend_irecv.post_0": [2, 1],
    }
    expected = {(n, s): figures(torch.tensor(v).float()) for n, v in calls.items() for s in (0, 2)}
    found = table(folder, "other", 1)
    assert_agree({key: found[key] for key in expected}, expected)
    assert len(found) == 2 * (12 + 6)  # With mg_direction's rows, under the same header.

    folder, logged = scene("chosen_lines")
    assert [(r["name"], r["norm"]) for r in rows(folder, "other")] == [
        ("all_reduce.post_0", "24.0")
    ]
    step, said = logged[0]
    assert step == 1 and said.count("calls all_reduce from") == 2 and "calls isend" not in said


def test_a_spike_on_one_rank_is_that_ranks_alert_first(scene):
    folder = scene("spike")[0]
    assert anomaly_processor.main(["-d", str(folder / "out")]) == 1
    first, *rest = json.loads((folder / "out/anomaly_analyse.json").read_text()).values()
    assert (first["tag_name"], first["step"]) == ("0:module.b.weight/rank2/acc_grad", 4)
    assert [a["tag_name"].rpartition("/")[2] for a in rest] == ["post_grad"] * RANKS
    assert alerts(folder, 3)[0]["group_mates"] == [0, 1, 2, 3]


def test_all_ranks_take_a_new_config_at_one_step_and_one_rewrites_the_file(scene):
    folder, files = scene("dynamic")
    assert [file.get("dynamic_on") for file in files] == [None, False, None, None]
    norms = [
        {key: r["norm"] for key, r in table(folder, "grad_reduced", i).items()} for i in range(4)
    ]
    assert norms == [norms[0]] * RANKS and len(norms[0]) == 12
    assert {step for _, step in norms[0]} in ({2, 3}, {3, 4})
