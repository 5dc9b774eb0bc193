"""The graphs of probe's own runs and dumps, as `probe graph` writes them."""

import pytest

from tests.e2e import graphs
from tests.e2e.dumps import dump, folder_config
from tests.e2e.graphs import ROOT, SCHEDULES, STEPS, graphed
from tests.e2e.helpers import one_line
from trials import jobs
from trials.local_server import LocalServer
from trials.ranks import on_ranks


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A run for each level."""
    with LocalServer(tmp_path_factory.mktemp("graphs"), ["--workers", "0"]) as running:
        for level in ("L0", "L1", "mix"):
            jobs.run(running.config(level, "statistics", level=level), graphs.every_schedule)
        yield running


@pytest.fixture(scope="module", params=["run L0", "run L1", "run mix", "dump L0", "dump mix"])
def written(request, store, tmp_path_factory):
    kind, level = request.param.split()
    if kind == "run":
        result = graphed(level, run=store.probe)
    else:
        folder = tmp_path_factory.mktemp("graphs") / "dump"
        result = graphed(dump(folder, graphs.every_schedule, task="statistics", level=level))
    result.kind, result.level = kind, level
    return result


def block(number, direction, call=0):
    return f"Module.blocks.{number}.Block.{direction}.{call}"


def above(graph, name):
    while name != ROOT:
        yield (name := graph.parent(name))


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_backward_calls_nest_as_their_forward_ones_do(written, direction):
    graph = written.graph(STEPS["plain"])
    linear = f"Module.blocks.1.mlp.0.Linear.{direction}.0"
    # At L1 a module that only calls others has no class, and a ModuleList is taken for one.
    mlp, top = "Module.blocks.1.mlp.Sequential", []
    if written.level == "L1":
        mlp, top = "Module.blocks.1.mlp", [f"Module.blocks.{direction}.0"]
    assert list(above(graph, linear)) == [f"{mlp}.{direction}.0", block(1, direction), *top, ROOT]
    inside = [f"Module.blocks.1.norm.LayerNorm.{direction}.0", f"{mlp}.{direction}.0"]
    assert graph.modules_in(block(1, direction)) == inside[:: 1 if direction == "forward" else -1]
    if (written.kind, written.level) != ("dump", "L0"):
        assert graph.parent(f"Functional.linear.2.{direction}") == linear
    if written.kind == "run":
        assert graph[f"Functional.linear.2.{direction}"]["subnodes"]


def test_a_parameters_gradient_lies_in_its_modules_last_backward_call(written):
    if written.level == "L1":
        assert not any("parameters_grad" in name for name in written.graph().nodes)
        return
    for schedule, last in (("plain", 0), ("all forward first", 2)):
        graph = written.graph(STEPS[schedule])
        name = "Module.blocks.0.norm.LayerNorm.parameters_grad"
        assert graph[f"Module.blocks.0.norm.LayerNorm.backward.{last}"]["subnodes"][-1] == name
        values = graph[name]["input_data"]
        assert set(values) == {f"{name}.weight", f"{name}.bias"}
        assert all(float(value["Norm"]) > 0 for value in values.values())


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_micro_steps_need_not_alternate(written, schedule):
    count = SCHEDULES[schedule][0].count("F")
    graph = written.graph(STEPS[schedule])
    assert written.file(STEPS[schedule])["MicroSteps"] == count
    for number in range(count):
        for direction in ("forward", "backward"):
            # The activation is called twice in each.
            calls = [f"head.Linear.{direction}.{number}", f"embed.Linear.{direction}.{number}"]
            calls += [f"act.Sigmoid.{direction}.{2 * number + i}" for i in (0, 1)]
            assert [graph.micro_step(f"Module.{call}") for call in calls] == [number] * 4


def test_recomputation_lies_in_the_backward_call_that_needed_it(written):
    graph = written.graph(STEPS["checkpointed"])
    for number in (0, 1):
        assert graph.parent(block(number, "forward", 1)) == block(number, "backward")
        norm = f"Module.blocks.{number}.norm.LayerNorm.forward.1"
        assert graph.parent(norm) == block(number, "forward", 1)
    assert block(0, "forward", 1) not in graph[block(0, "forward")]["subnodes"]


@pytest.mark.parametrize("schedule", ["checkpointed pipeline", "reentrant pipeline"])
def test_recomputation_belongs_to_its_own_micro_step(written, schedule):
    graph = written.graph(STEPS[schedule])
    # F0 F1 B0 F2 B1 B2, where each B calls the block again.
    norms = [f"Module.blocks.1.norm.LayerNorm.forward.{call}" for call in range(6)]
    assert [graph.micro_step(name) for name in norms] == [0, 1, 0, 2, 1, 2]
    if schedule.startswith("reentrant"):
        assert [graph.micro_step(block(1, "backward", call)) for call in (2, 4, 5)] == [0, 1, 2]


def test_the_optimizer_and_clipping_come_last(written):
    if (written.kind, written.level) != ("dump", "L0"):
        assert written.graph()[ROOT]["subnodes"][-2:] == ["clip_grad", "optimizer"]


def test_runs_of_different_levels_pair_their_modules_and_calls(store):
    written = graphed("L1", "mix", "--step", "0", run=store.probe)
    graph, reference = written.graph(), written.graph(side="Bench")
    assert written.status == 0
    path = graph["Functional.linear.2.backward"]["matched_node_link"]
    assert path == [*list(above(reference, path[-1]))[::-1], "Functional.linear.2.backward"]
    mlp = graph["Module.blocks.1.mlp.forward.0"]
    assert mlp["matched_node_link"][-1] == "Module.blocks.1.mlp.Sequential.forward.0"
    assert graph.index(block(1, "forward")) == 0


def test_a_step_that_is_not_there_is_an_error(store, tmp_path):
    one_line(store.probe("graph", "mix", "--step", "99", "-o", tmp_path), "mix has no record")
    one_line(store.probe("graph", "nothing", "-o", tmp_path), "nothing", "no dump")


@pytest.fixture(scope="module", params=["run", "dump"])
def ranks(request, store, tmp_path_factory):
    if request.param == "run":
        on_ranks(store.config("ranks", "statistics"), 3, graphs.exchanges)
        return graphed("ranks", "-oc", run=store.probe)
    folder = tmp_path_factory.mktemp("ranks") / "dump"
    on_ranks(folder_config(folder, "statistics"), 3, graphs.exchanges)
    return graphed(folder, "-oc")


def links(ranks, rank, api):
    found = ranks.graph(rank=rank)[f"Distributed.{api}.forward"]["matched_distributed"]
    return [
        (link["communications_type"], {int(r): end[1] for r, end in link["nodes_info"].items()})
        for link in (found if isinstance(found, list) else [found])
    ]


def test_collectives_are_linked_with_no_group_named_and_any_spelling_of_the_root(ranks):
    def at(api, *where):
        return dict.fromkeys(where, f"Distributed.{api}.forward")

    assert links(ranks, 0, "all_reduce.0") == [("send_receive", at("all_reduce.0", 1, 2))]
    assert links(ranks, 2, "broadcast.0") == [("send", at("broadcast.0", 0, 1))]
    assert links(ranks, 0, "broadcast.0") == [("receive", at("broadcast.0", 2))]
    assert links(ranks, 1, "reduce.0") == [("receive", at("reduce.0", 0, 2))]
    assert links(ranks, 2, "reduce.0") == [("send", at("reduce.0", 1))]
    assert links(ranks, 0, "send.0") == [("send", at("irecv.0", 2))]
    # Two groups have the same members, and the ranks use them in different orders.
    assert links(ranks, 0, "all_reduce.1") == [("send_receive", at("all_reduce.2", 1))]


def test_each_message_of_a_batch_is_linked(ranks):
    batch = "Distributed.batch_isend_irecv.0.forward"
    for rank in range(3):
        expected = [("send", {(rank + 1) % 3: batch}), ("receive", {(rank - 1) % 3: batch})]
        assert links(ranks, rank, "batch_isend_irecv.0") == expected


def test_a_nan_that_is_received_has_a_level(ranks):
    assert ranks.graph(rank=2).level("Distributed.irecv.0.forward") == "critical"
    sent = ranks.graph(rank=0)["Distributed.send.0.forward"]
    assert sent["matched_distributed"]["nodes_info"]["2"][0] == "critical"
    assert ranks.status == 1
