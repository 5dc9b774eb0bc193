"""Which records each task, level and filter gives."""

import zlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from probe import PrecisionDebugger
from tests.e2e.dumps import dumped
from tests.e2e.helpers import findings
from trials.jobs import captured


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4, bias=False)

    def forward(self, x):
        return F.gelu(self.up(x))


def one_step():
    model = nn.Sequential(Block(), nn.Tanh())
    x, seed = torch.randn(2, 4, requires_grad=True), torch.ones(2, 4)
    with captured(model):
        model(x).backward(seed)


UP, BLOCK, TANH = "Module.0.up.Linear", "Module.0.Block", "Module.1.Tanh"
EVERYTHING = [
    "Functional.linear.0.forward",
    f"{UP}.forward.0",
    f"{UP}.parameters_grad",
    "Functional.gelu.0.forward",
    f"{BLOCK}.forward.0",
    "Torch.tanh.0.forward",
    f"{TANH}.forward.0",
    "Torch.tanh.0.backward",
    f"{TANH}.backward.0",
    "Functional.gelu.0.backward",
    "Functional.linear.0.backward",
    f"{UP}.backward.0",
    f"{BLOCK}.backward.0",
]


def those(*positions):
    return [EVERYTHING[position] for position in positions]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"level": "mix"}, EVERYTHING),
        ({"level": "mix", "async_dump": True, "online_run_ut_recompute": True}, EVERYTHING),
        ({}, those(0, 3, 5, 7, 9, 10)),
        ({"level": "L0"}, those(1, 2, 4, 6, 8, 11, 12)),
        ({"list": ["gelu", "linear.0.b"]}, those(3, 9, 10)),
        ({"list": ["Block"]}, []),
        ({"level": "L0", "list": ["Block"]}, those(4, 12)),
        ({"level": "L0", "list": ["up"]}, those(1, 2, 11)),
        ({"level": "mix", "list": ["Block"]}, those(0, 1, 2, 3, 4, 9, 10, 11, 12)),
        ({"level": "mix", "list": ["Block.forward", "tanh"]}, those(0, 1, 3, 4, 5, 7)),
        ({"scope": those(3, 7)}, those(3, 5, 7)),
        ({"scope": those(9, 9)}, those(9)),
        ({"scope": those(3, 9), "list": ["gelu"]}, those(3, 9)),
        ({"scope": [EVERYTHING[5], "Torch.never.0.forward"]}, those(5, 7, 9, 10)),
        ({"level": "L0", "scope": those(4, 4)}, those(1, 4)),
        ({"level": "L0", "scope": those(12, 12)}, those(11, 12, 2)),
        ({"level": "mix", "scope": those(3, 8)}, those(3, 4, 5, 6, 7, 8)),
        ({"level": "mix", "data_mode": ["forward"]}, those(0, 1, 3, 4, 5, 6)),
        ({"level": "mix", "data_mode": ["backward"]}, those(2, *range(7, 13))),
    ],
    ids=str,
)
def test_records(tmp_path, keys, expected):
    dump = dumped(tmp_path, one_step, **keys)
    assert dump.names() == expected
    if keys.get("level") == "mix":
        assert len(dump.file("construct")) == len(EVERYTHING) - 1, "no filter changes the tree"


@pytest.mark.parametrize(
    ("mode", "forward", "backward"),
    [
        (["input"], ["input_args", "input_kwargs", "is_recompute"], ["input"]),
        (["output"], ["is_recompute", "output"], ["output"]),
        (["backward", "output"], [], ["output"]),
    ],
)
def test_data_mode_chooses_sides(tmp_path, mode, forward, backward):
    records = dumped(tmp_path, one_step, data_mode=mode).records()
    assert sorted(records.get("Functional.gelu.0.forward", [])) == forward
    assert list(records["Functional.gelu.0.backward"]) == backward


def test_structure_has_the_tree_and_stacks_and_no_values(tmp_path):
    dump = dumped(tmp_path, one_step, task="structure")
    assert dump.records() == {}
    assert dump.file("construct")["Functional.linear.0.forward"] == f"{UP}.forward.0"
    assert dump.file("construct")[f"{UP}.backward.0"] == f"{BLOCK}.backward.0"
    stacks = {name: stack for names, stack in dump.file("stack").values() for name in names}
    assert stacks["Functional.gelu.0.forward"][0].endswith("return F.gelu(self.up(x))")


def test_tensor_list_gives_files_to_some(tmp_path):
    dump = dumped(tmp_path, one_step, tensor_list=["gelu.0.forward"])
    files = sorted(dump.tensor_files().iterdir())
    assert [file.name[25:] for file in files] == [".input.0.pt", ".output.0.pt"]
    assert torch.equal(F.gelu(torch.load(files[0])), torch.load(files[1]))
    assert len(dump.names()) == 6


def test_level_l2_has_every_operator_within_the_api(tmp_path):
    dump = dumped(tmp_path, one_step, task="tensor", level="L2", list=["linear.0.forward"])
    parents = dump.file("construct")
    chain = ["Aten.resolve_conj.0.forward"]
    while parents.get(chain[-1]):
        chain.append(parents[chain[-1]])
    assert [name.split(".")[1] for name in chain[:5]] == [
        *("resolve_conj", "mm", "matmul", "linear", "linear")
    ]
    assert not any("gelu" in name or "backward" in name for name in dump.names())
    product = dump.records()["Aten.mm.0.forward"]
    a, b, c = (
        torch.load(dump.tensor_files() / leaf["data_name"])
        for leaf in (*product["input_kwargs"].values(), *product["output"])
    )
    assert torch.allclose(a @ b, c)


@pytest.mark.parametrize(
    ("section", "level", "judged"),
    [
        ({"list": ["gelu"]}, "L1", ["gelu", "gelu_backward"]),
        ({"list": ["tanh_backward"]}, "L1", ["tanh_backward"]),
        ({"list": ["Tanh"]}, "L0", ["tanh", "tanh_backward"]),
        ({"list": ["linear.0.forward"]}, "L2", ["mm"]),
        ({"scope": those(5, 9)}, "L1", ["tanh", "tanh_backward", "gelu_backward"]),
        ({"data_mode": ["forward", "input"]}, "L1", ["mm", "gelu", "tanh"]),
    ],
    ids=str,
)
def test_filters_choose_the_operators_that_a_server_judges(judge, section, level, judged):
    rows = judge(one_step, section=section, level=level)
    assert [row["op"][6:] for row in rows if not row["view"]] == judged
    assert {row["verdict"] for row in rows} == {"pass"}


def test_tensor_list_has_its_operators_judged(judge):
    rows = judge(one_step, task="statistics", section={"tensor_list": ["gelu"]})
    checked = [row["op"] for row in rows if row["verdict"] == "pass" and not row["view"]]
    assert checked == ["aten::gelu", "aten::gelu_backward"]
    assert findings(rows) == []


VALUES = {
    "float": lambda: torch.tensor([1.0, 2.0]),
    "bfloat": lambda: torch.tensor([1.0, 2.0], dtype=torch.bfloat16),
    "float8": lambda: torch.tensor([1.0, 2.0]).to(torch.float8_e5m2),
    "empty": lambda: torch.ones(0),
    "strided": lambda: torch.arange(30000).view(100, 300).t()[::2],
    "wide": lambda: torch.full((100_000,), 300.0, dtype=torch.float16),
    "broken": lambda: torch.tensor([1.0, -3.0, torch.nan, torch.inf, -torch.inf]),
}


def save_values():
    for name, make in VALUES.items():
        PrecisionDebugger.save(make(), name, save_backward=False)


def test_checksums_are_msprobes_and_statistics_are_wide(tmp_path):
    data = dumped(tmp_path, save_values, level="debug", summary_mode="md5").file("debug")["data"]
    leaf = {name: data[f"{name}.0.debug"] for name in VALUES}
    assert [leaf[name]["md5"] for name in ("float", "bfloat", "float8")] == ["2e3fa576"] * 3
    assert leaf["empty"]["md5"] == "00000000"
    assert int(leaf["strided"]["md5"], 16) == zlib.crc32(VALUES["strided"]().numpy().tobytes())
    assert leaf["wide"]["Norm"] == pytest.approx(300 * 100_000**0.5), "float16 would overflow"
    assert (leaf["broken"]["nan_count"], leaf["broken"]["inf_count"]) == (1, 2)


def five_steps():
    for _ in range(5):
        with captured():
            torch.ones(2).exp()


def test_only_selected_steps_and_ranks_get_folders(tmp_path):
    assert dumped(tmp_path, five_steps, step=[4, "1-2"], rank=[0]).steps() == [1, 2, 4]
    assert dumped(tmp_path, five_steps, rank=["1-7"]).records() == {}
