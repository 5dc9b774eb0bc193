"""`probe graph` on dumps as msprobe writes them: its samples, and ones made by hand."""

import json
import math
import re

import pytest
import torch

from benchmarks import peer
from tests.e2e.comparisons import call, sample, tensor
from tests.e2e.dumps import probe
from tests.e2e.graphs import ROOT, Graph, graphed, tree_dump
from tests.e2e.helpers import one_line

NORM = "Module.blocks.0.norm1.LayerNorm.forward.0"
X = tensor([1.0, 2.0])
NAN = tensor([1.0, math.nan])


@pytest.fixture
def sound(tmp_path):
    return sample(tmp_path / "sound", "small_statistics_mix")


@pytest.fixture
def faulty(tmp_path):
    return sample(tmp_path / "faulty", "small_statistics_mix_wrong_epsilon")


def input_file(tmp_path, tested, reference=None):
    paths = {"npu_path": str(tested)} | ({"bench_path": str(reference)} if reference else {})
    (tmp_path / "input.json").write_text(json.dumps(paths | {"is_print_compare_log": False}))
    return tmp_path / "input.json"


def test_a_sample_has_its_backward_parents_gradients_and_collections(sound, tmp_path):
    written = graphed("-i", input_file(tmp_path, sound))
    graph = written.graph()
    assert (written.status, written.file()["MicroSteps"]) == (0, 1)
    # construct.json gives the first no parent.
    assert graph["Module.tokens.Embedding.backward.0"]["subnodes"] == [
        "Functional.embedding.0.backward",
        "Module.tokens.Embedding.parameters_grad",
    ]
    assert graph.parent("Functional.gelu.0.backward") == "Module.blocks.0.Block.backward.0"
    assert graph[ROOT]["subnodes"][:2] == [
        "Module.tokens.Embedding.forward.0",
        "Apis_Between_Modules.0",
    ]
    assert graph["Apis_Between_Modules.0"]["subnodes"] == [
        "Tensor.view_as.0.forward",
        "Torch.arange.0.forward",
    ]
    assert graph[ROOT]["subnodes"][-1] == graph.parent("Tensor.lerp_.0.forward") == "optimizer"
    assert graph["Tensor.split.0.forward"]["input_data"]["Tensor.split.0.forward.input.0"] == {
        "type": "torch.Tensor",
        "dtype": "torch.float32",
        "shape": "[4, 33, 192]",
        "Max": "2.349881",
        "Min": "-2.429431",
        "Mean": "-0.000932",
        "Norm": "92.189072",
        "data_name": "-1",
    }


@pytest.mark.parametrize(("name", "task"), [("cnn_md5_L1", "md5"), ("cnn_tensor_L1", "all")])
def test_samples_with_no_modules_have_a_graph_too(tmp_path, name, task):
    folder = sample(tmp_path / name, name)
    written = graphed(folder, folder)
    records = json.loads((folder / "dump.json").read_text())["data"]
    assert written.graph()["Apis_Between_Modules.0"]["subnodes"] == list(records)
    assert (written.file()["task"], written.graph().index(ROOT)) == (task, 0)


def test_the_planted_kernel_is_darkest_and_its_parents_do_not_hide_it(sound, faulty, tmp_path):
    written = graphed("-i", input_file(tmp_path, faulty, sound))
    graph = written.graph()
    assert (written.status, written.file()["task"]) == (1, "summary")
    path = [ROOT, "Module.blocks.0.Block.forward.0", NORM, "Functional.layer_norm.0.forward"]
    assert graph[path[-1]]["matched_node_link"] == path
    assert [name for name in graph.nodes if graph.index(name) == 1 and name not in path] == []
    assert [graph.index(name) for name in path] == [1] * 4
    assert graph.index("Module.tokens.Embedding.forward.0") == 0
    # Its mean is next to 0, and a third off.
    assert 0.2 <= graph.index("Module.norm.LayerNorm.forward.0") < 0.6
    output = graph[path[-1]]["output_data"][f"{path[-1]}.output.0"]
    assert (output["Max diff"], output["MaxRelativeErr"]) == ("-0.001105", "0.031294%")


def numbers(slot):
    """Its text, with numbers as numbers."""
    return {
        k: float(v.rstrip("%")) if re.fullmatch(r"-?\d[\d.e+-]*%?", v) else v
        for k, v in slot.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("compares", [False, True])
def test_the_file_has_msprobes_structure(sound, faulty, tmp_path, compares):
    for folder in (sound, faulty):
        (folder / "stack.json").write_text("{}")
    given = input_file(tmp_path, faulty, sound if compares else None)
    if not peer.installed():
        pytest.skip("msprobe cannot be installed")
    peer.graph(given, tmp_path / "theirs")
    (path,) = (tmp_path / "theirs").iterdir()
    theirs, ours = json.loads(path.read_text()), graphed("-i", given).file()
    assert theirs.keys() == ours.keys()
    assert theirs.get("Colors", {}).keys() == ours.get("Colors", {}).keys()
    for side in ("NPU", "Bench"):
        expected, found = (Graph(file.get(side, file)["node"]) for file in (theirs, ours))
        assert expected.nodes.keys() == found.nodes.keys()
        for name, node in expected.nodes.items():
            values = {"input_data": 0, "output_data": 0, "data": 0}
            assert node | values == found[name] | values
            for part in ("input_data", "output_data"):
                assert list(node[part]) == list(found[name][part])
                for slot, figures in node[part].items():
                    if not slot.endswith("memory_format"):  # msprobe drops its value.
                        assert numbers(found[name][part][slot]) == pytest.approx(
                            numbers(figures), abs=1e-6
                        )


def compared(tmp_path, tested, reference, *flags, **kind):
    dumps = [tree_dump(tmp_path / side, r, **kind) for side, r in (("a", tested), ("b", reference))]
    return graphed(*dumps, *flags)


def test_a_reference_of_zero_does_not_hide_a_difference(tmp_path):
    sides = [{"Torch.abs.0.forward": call([X], out)} for out in (X, X * 0)]
    assert compared(tmp_path, *sides).graph().index("Torch.abs.0.forward") == 1


def test_tensors_are_still_compared_once_their_inputs_have_diverged(tmp_path):
    def chain(first, second):
        return {
            "Torch.abs.0.forward": call([X], first),
            "Torch.exp.0.forward": call([first], second),
        }

    written = compared(tmp_path, chain(X * 1.5, X * 3), chain(X, X * 2), mode="tensor")
    assert written.graph().index("Torch.exp.0.forward") > 0.6
    assert written.file()["NPU"]["dump_data_dir"] == str(tmp_path / "a" / "dump_tensor_data")
    (slot,) = written.graph()["Torch.exp.0.forward"]["output_data"].values()
    assert (slot["MaxAbsErr"], slot["data_name"]) == ("2.0", "Torch.exp.0.forward.output.0.pt")


def test_checksums_are_on_the_same_scale(tmp_path):
    same = {"Torch.neg.0.forward": call([X], -X)}
    sides = [same | {"Torch.abs.0.forward": call([X], out)} for out in (X, X.flip(0))]
    graph = compared(tmp_path, *sides, mode="md5").graph()
    assert graph["Torch.neg.0.forward"]["data"] == {"precision_index": 0, "Result": "pass"}
    assert graph["Torch.abs.0.forward"]["data"] == {"precision_index": 1, "Result": "Different"}


def test_an_extra_call_is_unmatched_and_shifts_nothing(tmp_path):
    last = call([X, 2], X * 2)
    tested = {"Torch.mul.0.forward": call([X, 1], X), "Torch.mul.1.forward": last}
    written = compared(tmp_path, tested, {"Torch.mul.0.forward": last})
    assert written.graph()["Torch.mul.0.forward"]["matched_node_link"] == []
    assert written.graph()["Torch.mul.1.forward"]["matched_node_link"][-1] == "Torch.mul.0.forward"
    assert (
        written.graph(side="Bench")["Torch.mul.0.forward"]["matched_node_link"][-1]
        == "Torch.mul.1.forward"
    )


def test_modules_pair_by_mapping_or_whatever_their_classes(tmp_path):
    def model(name):
        return {"Module.in.A.forward.0": call([X], X), f"Module.{name}.forward.0": call([X], -X)}

    def partner(*flags, reference):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        graph = compared(folder, model("attn.Fast"), model(reference), *flags).graph()
        return graph["Module.attn.Fast.forward.0"]["matched_node_link"][1:]

    (tmp_path / "layers.yaml").write_text("TopLayer:\n  attn: mixer\n")
    assert partner(reference="attn.Slow") == []
    assert partner("-f", reference="attn.Slow") == ["Module.attn.Slow.forward.0"]
    mapped = partner("-lm", tmp_path / "layers.yaml", reference="mixer.Slow")
    assert mapped == ["Module.mixer.Slow.forward.0"]


def test_overflow_levels(tmp_path):
    inf = tensor([1.0, -math.inf])
    levels = {
        "Torch.log.0.forward": (call([X], NAN), "critical"),
        "Torch.add.0.forward": (call([NAN, X], NAN), "high"),
        "Torch.nan_to_num.0.forward": (call([NAN], X), "medium"),
        "Torch.exp.0.forward": (call([X], X * 101), "high"),
        "Torch.exp.1.forward": (call([X], X * 99), None),
        "Torch.cat.0.forward": (call([[X, X]], [X, NAN]), "critical"),
        "Torch.empty.0.forward": (call([2], NAN), None),
        "Tensor.copy_.0.forward": (call([NAN, X], X), None),
        "Tensor.masked_fill.0.forward": (call([X, X > 1, -math.inf], inf), "high"),
        "Distributed.recv.0.forward": (call([NAN], X), None),
        "Distributed.recv.1.forward": (call([NAN], NAN), "critical"),
        "Module.a.A.forward.0": (call([X], X), None),
        "Module.a.A.backward.0": ({"input": [X], "output": [X]}, "critical"),
        "Module.a.A.parameters_grad": ({"weight": [NAN]}, "critical"),
    }
    folder = tree_dump(tmp_path / "dump", {name: record for name, (record, _) in levels.items()})
    written = graphed(folder, "-oc")
    assert {name: written.graph().level(name) for name in levels} == {
        n: v for n, (_, v) in levels.items()
    }
    assert (written.status, written.file()["OverflowCheck"]) == (1, True)
    plain = graphed(folder)
    assert (plain.status, plain.graph().level(ROOT)) == (0, None)


def test_a_dump_with_no_values_does_not_pass_the_overflow_check(tmp_path):
    folder = tree_dump(tmp_path / "dump", {"Module.a.A.forward.0": {}})
    (folder / "dump.json").write_text('{"task": "structure", "level": "mix", "data": {}}')
    written = graphed(folder, "-oc")
    assert written.status == 2
    assert "overflow was not checked" in written.notes


def test_msprobes_recomputation_and_micro_steps(tmp_path):
    forward, backward = call([X], X), {"input": [X], "output": [X]}
    order = ["forward.0", "forward.1", "forward.2", "backward.0", "forward.3", "backward.1"]
    records = {f"Module.a.A.{call}": backward if "back" in call else forward for call in order}
    records["Module.b.B.parameters_grad"] = {"weight": [X]}
    parents = {"Module.a.A.forward.2": "Module.a.A.backward.0"}
    folder = tree_dump(tmp_path / "dump", records, parents)
    whole = json.loads((folder / "dump.json").read_text())
    for again in (2, 3):
        whole["data"][f"Module.a.A.forward.{again}"]["is_recompute"] = True
    (folder / "dump.json").write_text(json.dumps(whole))
    written = graphed(folder)
    graph = written.graph()
    assert [graph.micro_step(f"Module.a.A.{call}") for call in order] == [0, 1, 0, 0, 1, 1]
    assert graph.parent("Module.a.A.forward.3") == "Module.a.A.backward.1"
    assert written.file()["MicroSteps"] == 2
    assert graph.parent("Module.b.B.parameters_grad") == ROOT


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("cell:f0 cell:f1 cell:f2 cell:b2 cell:b1 cell:b0", "000000"),
        ("frozen:f0 frozen:f1 a:f0 a:b0 frozen:f2 frozen:f3 a:f1 a:b1", "00001111"),
        ("0.a:f0 0.a:f1 1.a:f0 1.a:f1 1.a:b0 1.a:b1 0.a:b0 0.a:b1", "01010101"),
    ],
)
def test_a_module_that_is_called_again_need_not_begin_a_micro_step(tmp_path, order, expected):
    records = {}
    for path, (direction, number) in (word.split(":") for word in order.split()):
        name = f"Module.{path}.M.{'forward' if direction == 'f' else 'backward'}.{number}"
        records[name] = call([X], X) if direction == "f" else {"input": [X], "output": [X]}
    graph = graphed(tree_dump(tmp_path / "dump", records)).graph()
    assert "".join(str(graph.micro_step(name)) for name in records) == expected


def batch(*items):
    rest = {"class_type": "torch.distributed.P2POp", "tag": 0, "group_id": "0a1b2c3d"}
    leaves = [rest | {"op": op, "peer": peer, "tensor": None} for op, peer in items]
    return call([leaves], leaves)


def test_msprobes_batches_are_linked_and_ranks_need_not_be_the_same(tmp_path):
    name = "Distributed.batch_isend_irecv.{}.forward".format
    steps = {
        0: {name(0): batch(("isend", 1), ("isend", 1))},
        1: {name(0): batch(("irecv", 0)), name(1): batch(("irecv", 0))},
        2: {},
    }
    for side, ranks in (("a", (0, 1, 2)), ("b", (0, 1))):
        for rank in ranks:
            records = {"Torch.abs.0.forward": call([X], X)} | steps[rank]
            tree_dump(tmp_path / side / "step3" / f"rank{rank}", records)
    written = graphed(tmp_path / "a", tmp_path / "b")
    assert (written.status, list(written.files)) == (2, [(3, 0), (3, 1)])
    for side in ("NPU", "Bench"):
        sent = written.graph(3, 0, side)[name(0)]["matched_distributed"]
        assert [link["nodes_info"]["1"][1] for link in sent] == [name(0), name(1)]
        received = written.graph(3, 1, side)[name(1)]["matched_distributed"]
        assert (received["communications_type"], list(received["nodes_info"])) == ("receive", ["0"])


def test_files_are_named_by_what_the_path_leaves_open_and_are_not_indented(tmp_path):
    for step in (0, 1):
        for rank in (0, 1):
            records = {"Torch.abs.0.forward": call([X], X)}
            tree_dump(tmp_path / "dump" / f"step{step}" / f"rank{rank}", records)
    for number, (path, flags, expected) in enumerate([
        ("dump", (), [f"build_step{s}_rank{r}" for s in (0, 1) for r in (0, 1)]),
        ("dump", ("--rank", "1", "--step", "0"), ["build_step0_rank1"]),
        ("dump/step1", (), ["build_rank0", "build_rank1"]),
        ("dump/step1/rank0", ("dump/step0/rank1",), ["compare"]),
    ]):  # fmt: skip
        done = probe("graph", path, *flags, "-o", f"out{number}", cwd=tmp_path)
        files = sorted((tmp_path / f"out{number}").iterdir())
        assert done.returncode == 0, done
        assert [re.sub(r"_\d{14}\.vis$", "", file.name) for file in files] == expected
        assert files[0].read_text().count("\n") == 1


def test_stacks_are_cut_to_the_jobs_own_line_unless_asked_for(tmp_path):
    folder = tree_dump(tmp_path / "dump", {"Torch.abs.0.forward": call([X], X)})
    stack = [
        "File /venv/site-packages/torch/nn/linear.py, line 1, in forward, \n F.linear(x)",
        "File /job/模型.py, line 2, in forward, \n self.up(x)",
        "File /job/train.py, line 3, in <module>, \n step()",
    ]
    (folder / "stack.json").write_text(json.dumps({"Torch.abs.0.forward": stack}))
    assert graphed(folder).graph()["Torch.abs.0.forward"]["stack_info"] == stack[1:2]
    assert graphed(folder, "-cs").graph()["Torch.abs.0.forward"]["stack_info"] == stack


def test_parents_that_form_no_tree_still_give_one(tmp_path):
    name = "Module.m{}.M.forward.0".format
    parents = {name(i): name(i + 1) for i in range(3000)}
    parents |= {name("a"): name("b"), name("b"): name("a"), name("c"): name("c"), name("d"): ROOT}
    parents |= {"Torch.abs.0.forward": "whatever <it> 是"}
    records = {"Torch.abs.0.forward": call([torch.ones(1)], X)}
    graph = graphed(tree_dump(tmp_path / "dump", records, parents)).graph()
    assert graph.nodes.keys() >= parents.keys()
    assert graph.parent(name("c")) == graph.parent("whatever <it> 是") == ROOT


def test_bad_input_is_named(sound, tmp_path):
    out = ("-o", tmp_path / "out")
    one_line(probe("graph", *out), "give one run or dump")
    one_line(
        probe("graph", "-i", input_file(tmp_path, tmp_path / "gone"), *out), "npu_path", "gone"
    )
    one_line(probe("graph", sound, sound, "-lm", tmp_path / "gone.yaml", *out), "gone.yaml")
    one_line(probe("graph", sound, "-o", sound / "dump.json" / "out"), "dump.json/out")
    text = (sound / "dump.json").read_text()
    (sound / "dump.json").write_text(text[: len(text) // 2])
    cut = graphed(sound)
    assert cut.status == 2 and cut.notes.count("dump.json") == 1 and NORM in cut.graph().nodes
