"""probe check, on folders that probe and msprobe wrote."""

import csv
import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from probe_selftest import workloads
from tests.e2e.dumps import SAMPLES, dump, folder_config, probe, records
from tests.e2e.helpers import findings, one_line
from tests.e2e.judge.test_repro import outcome
from trials import faults
from trials.jobs import captured
from trials.local_server import LocalServer
from trials.ranks import on_ranks

ROOT = Path(__file__).parents[3]


def train(*planted):
    libraries = [faults.plant(faults.FAULTS[name]) for name in planted]
    for workload, bf16 in (("small", False), ("cnn", True)):
        model, step = workloads.build(workload, bf16)
        with captured(model):
            step()
    del libraries


def needs_valid_inputs():
    x = torch.rand(6, 5, requires_grad=True)
    with captured():
        F.cross_entropy(x, torch.tensor([0, 4, -100, 2, 1, -100])).backward()
        F.embedding_bag(torch.tensor([5, 0, 1, 3] * 5), x, torch.arange(0, 20, 2))
        F.binary_cross_entropy(x, x.detach().round())
        torch.zeros(6, 9).scatter(1, torch.rand(6, 9).argsort()[:, :5], x)
        torch.linalg.cholesky_ex(x.t() @ x + torch.eye(5))
        torch.linalg.norm(x, 1)
        x.masked_select(x > 0.3).sum().backward()
        torch.arange(-20, 20) % torch.tensor([-1, 2] * 20)
        x.masked_fill(x > 0.5, -torch.inf).softmax(-1)
        torch.max(x.half(), 1).values.sum().backward()


def check(folder, out, *flags):
    done = probe("check", folder, "-o", out, "--json", *flags)
    return done, [json.loads(line) for line in done.stdout.splitlines()]


def results_csv(out):
    (path,) = out.glob("accuracy_checking_result_*.csv")
    with path.open(encoding="utf-8-sig") as file:
        return {row[0]: row[1:] for row in csv.reader(file)}


def not_run(rows):
    return {r["name"]: r["skip"] for r in rows if r["name"] == r["api"] and r["verdict"] == "skip"}


def preload(folder, text):
    (folder / "preload.py").write_text(f"import sys; sys.path.append({str(ROOT)!r})\n{text}")
    return "--preload", folder / "preload.py"


def test_faults_of_the_dumping_machine_are_found_from_the_folder_alone(tmp_path):
    folder = dump(tmp_path / "dump", train, "wrong_epsilon", "tail_not_computed", level="mix")
    done, rows = check(folder, tmp_path / "out", "-n", "2", "-save_error_data")
    assert done.returncode == 1, done.stderr
    failed = {row["name"]: row for row in rows if row["verdict"] in ("fail", "warn")}
    norms = {f"Functional.layer_norm.{i}" for i in range(3)}
    assert {name.rpartition(".")[0] for name in failed} == norms | {"Functional.gelu.0"}
    assert failed["Functional.gelu.0.backward"]["op"] == "dumped.Functional.gelu.backward"
    first = failed["Functional.layer_norm.0.forward"]
    assert (first["step"], first["module"]) == (0, "Module.blocks.0.norm1.LayerNorm.forward.0")
    assert "workloads.py" in first["source"]
    assert first["device"] == "cpu"
    assert not_run(rows) == {}
    assert results_csv(tmp_path / "out")["Functional.gelu.0"][:2] == ["pass", "error"]
    assert list((tmp_path / "out").glob("ut_error_data*/step0/rank0/Functional.gelu*.pt"))

    (kept,) = (tmp_path / "out").glob("probe_check_*")
    assert "Functional.gelu.0.backward" in probe("show", kept, "Functional.gelu.0.backward").stdout
    for name, fault in (
        ("Functional.layer_norm.0.forward", "wrong_epsilon"),
        ("Functional.gelu.0.backward", "tail_not_computed"),
    ):
        probe("repro", kept, name, "-o", tmp_path / "rp").check_returncode()
        assert [outcome(str(tmp_path / "rp"), planted)[0] for planted in (fault, None)] == [1, 0]


def hands_back():
    x = torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last).requires_grad_()
    with captured():
        F.dropout(-x, 0).sum().backward()
        F.dropout(x.tanh(), training=False).sum().backward()
        x.exp().to(torch.float32).sum().backward()
        x.sin().contiguous(memory_format=torch.channels_last).sum().backward()
        x.cos().clone().sum().backward()


def test_an_api_that_returns_its_input_is_not_blamed_for_that_ones_gradient(tmp_path):
    done, rows = check(dump(tmp_path / "dump", hands_back), tmp_path / "out")
    assert (done.returncode, findings(rows)) == (0, [])
    names = ("Functional.dropout.0", "Functional.dropout.1", "Tensor.to.0")
    assert not_run(rows) == {f"{name}.backward": "no_values" for name in names}


def shards():
    """Only the last step is wrong, and only on rank 1."""
    from torch.distributed.fsdp import fully_shard  # noqa: PLC0415
    from torch.distributed.tensor import parallel  # noqa: PLC0415

    torch.manual_seed(0)
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
    first, second = (
        nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16)) for _ in range(2)
    )
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    with captured(fully_shard(first, mesh=mesh)):
        first(torch.randn(8, 16)).square().mean().backward()
        nn.utils.clip_grad_norm_(first.parameters(), 1.0)
    with captured(parallel.parallelize_module(second, mesh, plan)):
        second(torch.randn(8, 16)).square().mean().backward()
    planted = faults.plant(faults.FAULTS["wrong_epsilon"]) if mesh.get_rank() == 1 else None
    with captured():
        F.layer_norm(second(torch.randn(8, 16)) + 0, [16])
    del planted


def test_results_of_dtensors_are_not_judged_and_those_of_plain_tensors_are(tmp_path):
    on_ranks(folder_config(tmp_path / "dump"), 2, shards)
    linear = records(tmp_path / "dump/step1/rank0")["Functional.linear.1.forward"]["output"][0]
    assert (linear["type"], linear["dtensor"]) == ("torch.Tensor", True)
    with LocalServer(tmp_path, ["--workers", "0"]) as server:
        server.probe("import", tmp_path / "dump", "--run", "shards").check_returncode()
        server.probe("export", "shards", "-o", tmp_path / "again").check_returncode()
    done, rows = check(tmp_path / "again", tmp_path / "out")
    assert [(r["op"], r["step"], r["rank"]) for r in rows if r["verdict"] in ("fail", "warn")] == [
        ("dumped.Functional.layer_norm", 2, 1)
    ]
    marked = sum(
        "dtensor" in json.dumps(record)
        for folder in (tmp_path / "dump").glob("step*/rank*")
        for record in records(folder).values()
    )
    assert f"not checked for {marked} with a DTensor" in done.stderr


def test_a_fault_of_this_machine_is_found_from_statistics(tmp_path):
    folder = dump(tmp_path / "dump", train, task="statistics")
    plant = "from trials import faults\nkept = faults.plant(faults.FAULTS['shifted_gradient'])"
    done, rows = check(folder, tmp_path / "out", "-f", *preload(tmp_path, plant))
    assert done.returncode == 1, done.stderr
    assert [(r["name"], r["step"]) for r in rows if r["verdict"] in ("fail", "warn")] == [
        ("Functional.avg_pool2d.0.backward/avg_pool2d_backward.0", 1)
    ]
    skipped = not_run(rows)
    assert skipped["Functional.layer_norm.1.forward"] == "filtered"
    assert set(skipped.values()) == {"filtered"}


def test_generated_inputs_are_valid_and_a_clean_check_leaves_only_its_csv_files(tmp_path):
    folder = dump(tmp_path / "dump", needs_valid_inputs, task="statistics")
    done, rows = check(folder, tmp_path / "out")
    assert (done.returncode, findings(rows), not_run(rows)) == (0, [], {}), done.stderr
    assert {row["api"] for row in rows} <= set(records(folder / "step0/rank"))
    assert [path.suffix for path in (tmp_path / "out").iterdir()] == [".csv"] * 4


def test_msprobes_command_line_and_folder(tmp_path):
    config = tmp_path / "run_ut.json"
    config.write_text(json.dumps({"task": "run_ut", "run_ut": {"black_list": ["topk"]}}))
    file = SAMPLES / "8.1.1/step0/rank/dump.json"
    done = probe("run_ut", "-api_info", file, "-o", tmp_path, "-config", config, "-d", "0", "-j")
    assert done.returncode == 0, done
    assert "Not run, filtered: 1, such as Torch.topk.0.forward" in done.stdout
    rows = results_csv(tmp_path)
    assert rows["API name"] == ["Forward Test Success", "Backward Test Success", "Message"]
    assert rows["Tensor.sum.0"][:2] == ["pass", "pass"]
    assert rows["Torch.topk.0"][0] == "SKIP"


def write_calls(folder, names):
    leaf = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [9], "Max": 2.0, "Min": 1.0}
    data = {f"{name}.forward": {"input_args": [leaf], "input_kwargs": {}} for name in names}
    folder.mkdir()
    (folder / "dump.json").write_text(json.dumps({"task": "statistics", "data": data}))
    return folder


def test_each_rank_gets_its_files_and_an_ascend_api_is_judged_by_its_formula(tmp_path):
    x = torch.linspace(-3, 3, 50)
    for rank, y in enumerate([x * (1.702 * x).sigmoid(), F.gelu(x)]):
        folder = tmp_path / f"dump/step4/rank{rank}"
        (folder / "dump_tensor_data").mkdir(parents=True)
        record = {}
        for part, value in {"input_args": x, "output": y}.items():
            torch.save(value, folder / "dump_tensor_data" / part)
            record[part] = [{"dtype": "torch.float32", "shape": [50], "data_name": part}]
        data = {"NPU.npu_fast_gelu.7.forward": record}
        (folder / "dump.json").write_text(json.dumps({"task": "tensor", "data": data}))
    done, rows = check(tmp_path / "dump", tmp_path / "out")
    assert done.returncode == 1, done.stderr
    assert [(row["name"], row["rank"], row["step"], row["verdict"]) for row in rows] == [
        ("NPU.npu_fast_gelu.7.forward", 1, 4, "fail"),
        ("NPU.npu_fast_gelu.7.forward", 0, 4, "pass"),
    ]
    assert len(list((tmp_path / "out").glob("accuracy_checking_result_*_rank[01].csv"))) == 2


def test_what_cannot_be_run_is_counted_and_never_passes(tmp_path):
    reasons = {
        "Torch.save.0": "unknown_operator",
        "Torch.os.system.0": "unknown_operator",
        "Distributed.all_reduce.0": "side_effects",
        "Torch.matmul.0": "replay_error",
        "Torch.cos.0": "worker_lost",
    }
    crash = """import os, torch
library = torch.library.Library("aten", "IMPL")
library.impl("cos", lambda x: os._exit(9), "CPU")"""
    folder = write_calls(tmp_path / "dump", [*reasons, "Torch.sin.0"])
    done, rows = check(folder, tmp_path / "out", *preload(tmp_path, crash))
    assert done.returncode == 2
    assert not_run(rows) == {f"{name}.forward": reason for name, reason in reasons.items()}
    assert [row["name"] for row in rows if row["verdict"] == "pass"] == [
        "Torch.sin.0.forward/sin.0"
    ]


def test_a_killed_check_goes_on_where_it_was(tmp_path):
    names = [f"Torch.sin.{i}" for i in range(3)] + ["Torch.cos.0", "Torch.sin.3"]
    folder = write_calls(tmp_path / "dump", names)
    # The pause lets what has run be stored.
    kill = """import os, time, torch
library = torch.library.Library("aten", "IMPL")
library.impl("cos", lambda x, cli=os.getppid(): (time.sleep(0.5), os.kill(cli, 9)), "CPU")"""
    done, _ = check(folder, tmp_path / "out", "-n", "1", *preload(tmp_path, kill))
    assert done.returncode == -9
    resume = done.stderr.partition("add ")[2].split()[:2]
    other = write_calls(tmp_path / "other", names[:1])
    one_line(probe("check", other, *resume), "another dump")
    done, rows = check(folder, tmp_path / "out", *resume)
    assert done.returncode == 0, done.stderr
    assert "going on after" in done.stderr
    assert "goodbye" not in done.stderr
    assert [row["api"] for row in rows] == [f"{name}.forward" for name in names]
    assert list(results_csv(tmp_path / "out"))[1:] == names


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--python", "/absent/python"], "/absent/python"), (["--rank", "4"], "none of those ranks")],
)
def test_a_check_that_cannot_begin_says_why_and_leaves_nothing(tmp_path, flags, words):
    done = probe("check", write_calls(tmp_path / "dump", ["Torch.sin.0"]), "-o", tmp_path, *flags)
    assert done.returncode == 2
    assert words in done.stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["dump"]
