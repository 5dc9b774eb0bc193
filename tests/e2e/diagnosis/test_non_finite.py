"""Task overflow_check, `probe first-nan` on one rank, and tensors that change unseen."""

import ctypes
import json
import math

import pytest
import torch
from torch import nn

from tests.e2e.dumps import dumped, folder_config, probe
from tests.e2e.helpers import findings, in_one_step, only, with_fault, with_section
from trials import jobs
from trials.jobs import captured


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def harmless():
    """Each of these uses up msprobe's one hit."""
    scores = torch.randn(8, 8, requires_grad=True)
    masked = scores.masked_fill(torch.ones(8, 8).triu(1) > 0, -math.inf)
    (masked + torch.full((8, 8), -math.inf).triu(1)).softmax(-1).sum().backward()
    torch.use_deterministic_algorithms(True)  # Fresh memory is then full of NaNs.
    torch.empty(64).copy_(torch.ones(64))
    rows = torch.empty(2, 8)
    rows[0] = 1
    rows.index_copy_(0, torch.tensor([1]), torch.ones(1, 8))
    torch.zeros_like(torch.empty(5))
    torch.use_deterministic_algorithms(False)
    torch.tensor([1e300], dtype=torch.float64) * 2


def overflow_in_place():
    with captured():
        harmless()
    for _ in range(2):
        with captured():
            x = torch.linspace(80, 100, 100)
            x.exp_()
            (x * 0).sum()


def test_overflow_check_keeps_the_first_real_hit_with_its_inputs_as_they_were(tmp_path):
    dump = dumped(tmp_path, overflow_in_place, task="overflow_check", check_mode="aicore")
    assert (dump.names(0), dump.names(1)) == ([], ["Tensor.exp_.0.forward"])
    assert dump.steps() == [0, 1]
    record = dump.records(1)["Tensor.exp_.0.forward"]
    before = torch.load(dump.tensor_files(1) / record["input_args"][0]["data_name"])
    after = torch.load(dump.tensor_files(1) / record["output"][0]["data_name"])
    assert torch.equal(before, torch.linspace(80, 100, 100)) and torch.equal(after, before.exp())
    assert "Tensor.exp_.0.forward at step 1; that reaches overflow_nums" in dump.finished.stderr

    done = probe("run_overflow_check", "-api_info", dump.root, "-o", tmp_path, "--step", 1)
    assert done.returncode == 0
    assert "mathematics  Tensor.exp_.0.forward/exp_.0" in done.stdout


@pytest.mark.parametrize(("limit", "hits"), [(4, [3, 1]), (-1, [3, 3])])
def test_overflow_nums_counts_across_steps(tmp_path, limit, hits):
    dump = dumped(tmp_path, overflow_in_place, task="overflow_check", overflow_nums=limit)
    assert [len(dump.names(step)) for step in (1, 2)] == hits


@pytest.mark.parametrize("keys", [{"overflow_nums": 0}, {"overflow_nums": -2}, {"check_mode": "x"}])
def test_a_bad_overflow_key_is_named(tmp_path, keys):
    config = folder_config(tmp_path / "dump", "overflow_check", **keys)
    done = probe("exec", "--config", config, "--", "true")
    assert done.returncode == 2 and next(iter(keys)) in done.stderr


def overflow_twice():
    def spoil(sound, x):
        return sound(x) * 1e30 * 1e30

    in_one_step(harmless)
    in_one_step(lambda: torch.exp(torch.full((200,), 100.0)).sum())
    with_fault("aten::tanh", spoil, torch.tanh, torch.ones(200))


def test_replay_says_whose_overflow_it_is(server, run):
    config = with_section(server.config(run, "overflow_check"), {"overflow_nums": -1})
    jobs.run(config, overflow_twice)
    rows = {row["op"]: (row["verdict"], row["overflow"]) for row in server.results(run)}
    assert rows == {
        "aten::exp": ("pass", "mathematics"),
        "aten::sum": ("pass", "inherited"),
        "aten::tanh": ("fail", "device"),
    }
    assert (
        "1 as the mathematics does, 1 through the device's" in server.probe("results", run).stdout
    )


def test_a_run_with_no_hit_is_sound(server, run):
    jobs.run(server.config(run, "overflow_check"), in_one_step, harmless)
    done = server.probe("results", run, "--wait")
    assert (done.returncode, "no call touched a NaN" in done.stdout) == (0, True)
    assert server.probe("first-nan", run).returncode == 0


class Logarithm(nn.Module):
    def forward(self, x):
        return torch.log(x - 10)


def births():
    x = torch.linspace(-1, 1, 12).reshape(3, 4)
    in_one_step(harmless)
    in_one_step(lambda: (torch.where(x > 0, x.sqrt(), 0) + 1).acos().sum())
    in_one_step(lambda: x.sqrt().nan_to_num().sum())
    spoilt = x.clone().index_fill_(0, torch.tensor([1]), math.nan)
    in_one_step(lambda: (x.exp() + spoilt).chunk(2)[0].sum() + 1)
    in_one_step(lambda: x.masked_fill(x > -2, -math.inf).softmax(-1).sum())
    in_one_step(lambda: (x * 1e5).half().float().softmax(-1).sum())
    with captured():
        torch.use_deterministic_algorithms(True)
        (torch.empty(3, 4) + x).sum()
        torch.use_deterministic_algorithms(False)
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(Logarithm(), nn.Tanh()))
    with captured(model):
        model(x).sum().backward()


BIRTHS = {
    1: ("Tensor.acos.0.forward", "computed", "nan", False),
    2: ("Tensor.sqrt.0.forward", "computed", "nan", True),
    3: ("Tensor.__add__.0.forward", "input", "nan", False),
    4: ("Tensor.softmax.0.forward", "computed", "nan", False),
    5: ("Tensor.half.0.forward", "computed", "inf", False),
    6: ("Tensor.__add__.0.forward", "uninitialised", "nan", False),
    7: ("Torch.log.0.forward", "computed", "nan", False),
}


@pytest.mark.parametrize("source", ["run", "folder"])
def test_first_nan_finds_each_birth_from_statistics(server, run, tmp_path, source):
    if source == "run":
        jobs.run(server.config(run, "statistics", level="mix"), births)
    else:
        run = dumped(tmp_path, births, level="mix").root
    assert server.probe("first-nan", run, "--step", "0").returncode == 0
    for step, expected in BIRTHS.items():
        done = server.probe("first-nan", run, "--step", str(step), "--json")
        (row,) = lines(done)
        assert (row["api"], row["kind"], row["value"], row["vanished"]) == expected
        assert (done.returncode, row["step"], row["rank"]) == (1, step, 0)
    report = server.probe("first-nan", run, "--step", "2-7").stdout
    assert "in step 3" in report and "Passed over Tensor.sqrt.0.forward" in report

    server.probe("nan_analyze", "-i", run, "--step", "7", "-o", tmp_path / "out")
    (file,) = (tmp_path / "out").glob("anomaly_analyze_*.json")
    ((entry,),) = json.loads(file.read_text()).values()
    assert entry["construct_info"] == [
        "Module.1.Sequential.forward.0",
        "Module.1.0.Logarithm.forward.0",
        entry["op_name"],
    ]
    assert math.isnan(entry["data_info"]["output"][0]["Max"])
    assert "torch.log(x - 10)" in entry["stack_info"][0]


def test_first_nan_cannot_tell_without_statistics(tmp_path):
    dump = dumped(tmp_path, births, task="structure", level="mix")
    done = probe("first-nan", dump.root)
    assert (done.returncode, "no record has statistics" in done.stdout) == (2, True)


def lend(tensor):
    tensor.__dlpack__()
    ctypes.memset(tensor.data_ptr(), 0, 4)


def change_between_operators():
    with captured():
        x = torch.randn(100).exp()
        ctypes.memset(x.data_ptr() + 43, 0x47, 1)
        x.view(10, 10).sum()
        x.mean()
        y = torch.randn(100).cos()
        y.numpy()[3] = 5
        y.amax()
        z = torch.randn(100).sin()
        z.data[:50].mul_(2)
        z.amin()
        for write in (lambda t: t.apply_(lambda v: v + 1), lambda t: t.map_(x, max), lend):
            known = torch.randn(100).tanh()
            write(known)
            known.prod()


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_a_tensor_that_changes_between_two_operators_is_found_once(judge, task):
    rows = judge(change_between_operators, task=task)
    assert [row[:2] for row in findings(rows)] == [("aten::sum", "fail"), ("aten::amax", "warn")]
    row = only(rows, "aten::sum")
    assert row["cause"] == "changed_in_memory"
    assert "float32[10, 10] changed after aten::exp" in row["reason"]
