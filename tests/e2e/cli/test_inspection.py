"""`probe find`, `tensor` and `diff`, which stand for msprobe's parse."""

import csv
import json
import sys

import numpy as np
import pytest
import torch

from tests.e2e.comparisons import call, write_dump
from tests.e2e.dumps import SAMPLES, probe
from tests.e2e.helpers import in_one_step, one_line
from trials import jobs

BASE = torch.arange(-6, 6).reshape(3, 4) / 3
TENSORS = {
    "strided": BASE.t()[1:],
    "bfloat16": BASE.bfloat16(),
    "float64": BASE.double() / 7,
    "int64": torch.tensor([2**62 + 1, -3]),
    "bool": BASE > 0,
    "scalar": torch.tensor(float("nan")),
    "empty": torch.zeros(0, 2),
    "complex": torch.complex(BASE, BASE + 1).conj(),
    "long": torch.arange(100_000.0),
}


@pytest.mark.parametrize("name", TENSORS)
def test_any_tensor_is_saved_as_npy_pt_and_text(tmp_path, name):
    tensor = TENSORS[name]
    torch.save(tensor, tmp_path / "in.pt")
    assert probe("tensor", tmp_path / "in.pt", "-o", tmp_path / "out.npy").returncode == 0
    plain = (tensor.float() if name == "bfloat16" else tensor).resolve_conj().numpy()
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), plain, strict=True)
    probe("tensor", tmp_path / "out.npy", "-o", tmp_path / "out.pt")
    np.testing.assert_array_equal(torch.load(tmp_path / "out.pt").numpy(), plain, strict=True)
    probe("pt", "-n", tmp_path / "in.pt", "-o", tmp_path / "out.txt")
    text = (tmp_path / "out.txt").read_text()
    numbers = (
        plain.view("f4") if name == "complex" else plain.astype("i8") if name == "bool" else plain
    )
    np.testing.assert_array_equal(np.array(text.split(), numbers.dtype), numbers.ravel())
    assert len(text.splitlines()) == (len(plain) if plain.ndim == 2 else 1)


def test_a_dumps_records_are_found_by_prefix_and_their_tensors_printed():
    dump = SAMPLES / "8.1.1"
    done = probe("pk", "-f", dump / "step0/rank/dump.json", "-n", "Torch.cat", "--json")
    (record,) = map(json.loads, done.stdout.splitlines())
    assert record["stack"] and len(record["tensors"]) == 3
    for listed in record["tensors"]:
        expected = torch.load(dump / "step0/rank/dump_tensor_data" / (listed["name"] + ".pt"))
        shown = json.loads(probe("tensor", dump, listed["name"], "--json").stdout)
        assert shown["values"] == expected.flatten().tolist()
        assert shown["max"] == pytest.approx(listed["max"])
    one_line(probe("find", dump, "Torch.nothing"), "no record")
    one_line(probe("tensor", dump, "Torch.cat.0.forward.input.9"), "no tensor", "probe find")


def test_a_very_deep_stack_keeps_its_innermost_frames(tmp_path):
    name = "Torch.neg.0.forward"
    write_dump(tmp_path / "dump", {name: call([BASE], -BASE)})
    frames = [f"File model.py, line {line}, in forward, \n f(x)" for line in range(1, 1000)]
    (tmp_path / "dump/stack.json").write_text(json.dumps({name: frames}))
    stack = json.loads(probe("find", tmp_path / "dump", "--json").stdout)["stack"]
    assert len(stack) == 256 and "line 1," in stack[0]


def double_twice():
    in_one_step(torch.mul, BASE, 2)
    in_one_step(torch.mul, BASE.index_fill(1, torch.tensor([2]), 9), 2)


def test_a_runs_tensors_are_saved_and_compared(server, run, tmp_path):
    jobs.run(server.config(run), double_twice)
    name = "Torch.mul.0.forward/mul.0.output.0"
    assert name in server.probe("find", run, "Torch.mul").stdout
    server.probe("tensor", run, name, "-o", tmp_path / "first.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "first.npy"), BASE * 2)
    assert server.probe("diff", run, tmp_path / "first.npy", name).returncode == 0
    done = server.probe("diff", run, run, name, "--step", "0", "--right-step", "1")
    assert done.returncode == 1 and "3 of 12 values wrong" in done.stdout
    assert "[1, 2]" in done.stdout


def test_two_files_are_compared_by_msprobes_rule(tmp_path):
    right = np.random.default_rng(0).normal(size=10_000)
    left = right * np.where(np.arange(10_000) % 7 == 0, 1.02, 1.001)
    np.save(tmp_path / "left.npy", left)
    torch.save(torch.from_numpy(right), tmp_path / "right.pt")
    files = ["-m", tmp_path / "left.npy", "-g", tmp_path / "right.pt"]
    done = probe("cn", *files, "-al", 0.004, "-rl", 0.01, "-p", 3, "-s", "--json")
    row = json.loads(done.stdout)
    wrong = np.flatnonzero(abs(left - right) > 0.004 + 0.01 * abs(right))
    assert (done.returncode, row["wrong"]) == (1, len(wrong))
    assert [entry["index"] for entry in row["first_wrong"]] == list(wrong[:3])
    assert row["cosine"] == pytest.approx(left @ right / np.sqrt((left @ left) * (right @ right)))
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "left.npy.txt"), left)
    assert probe("diff", *files, "--rtol", 0.03).returncode == 0


def wrong_values(folder, left, right):
    np.save(folder / "left.npy", left)
    np.save(folder / "right.npy", right)
    done = probe("diff", folder / "left.npy", folder / "right.npy", "--json")
    wrong = json.loads(done.stdout)["wrong"]
    assert done.returncode == (wrong > 0)
    return wrong


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1, 1e12])
def test_the_default_tolerance_tells_two_percent_from_rounding_at_any_scale(tmp_path, scale):
    values, noise = np.random.default_rng(0).normal(size=(2, 10_000)) * scale
    values[0] = 0
    assert wrong_values(tmp_path, values * 1.02, values) > 9500
    assert wrong_values(tmp_path, values + noise * 1e-6, values) == 0


@pytest.mark.parametrize("filler", [0, -1e4, -1e9, np.finfo("f4").min, -np.inf])
def test_a_mask_or_zeros_hide_no_error_in_the_other_values(tmp_path, filler):
    values, filled = np.linspace(1e-5, 2e-5, 100), np.full(900, filler)
    assert wrong_values(tmp_path, np.r_[values * 1.02, filled], np.r_[values, filled]) == 100


def test_by_default_integers_and_all_zeros_must_be_equal(tmp_path):
    tokens = np.arange(50_000, 50_010)
    assert wrong_values(tmp_path, tokens + 1, tokens) == 10
    assert wrong_values(tmp_path, np.full(3, 1e-6), np.zeros(3)) == 3


def test_one_odd_pair_costs_a_folders_report_one_row(tmp_path):
    for side, shift in (("=a", 0), ("b", 1)):
        (tmp_path / side / "op").mkdir(parents=True)
        np.save(tmp_path / side / "op" / "same.npy", BASE.numpy())
        np.save(tmp_path / side / "shape.npy", np.ones(3 + shift))
        torch.save(BASE + shift, tmp_path / side / "values.pt")
        (tmp_path / side / "broken.pt").write_bytes(b"no tensor")
    np.save(tmp_path / "b" / "alone.npy", np.ones(1))
    done = probe("vc", "-m", "=a", "-g", "b", "-out", "out", cwd=tmp_path)
    assert done.returncode == 1 and "broken.pt" in done.stderr
    assert "3 pairs of files compared: 2 differ; 1 file with no counterpart" in done.stdout
    (file,) = (tmp_path / "out").glob("batch_compare_*.csv")
    rows = list(csv.DictReader(file.read_text().splitlines()))
    assert [(row["NPU File Name"], row["Md5 Consistency"]) for row in rows] == [
        ("'=a/op/same.npy", "True"),
        ("'=a/shape.npy", "False"),
        ("'=a/values.pt", "False"),
    ]
    assert float(rows[2]["Max Abs Error"]) == pytest.approx(1)


def test_ascends_raw_dumps_are_sent_to_its_toolkit(tmp_path):
    raw = tmp_path / "MatMul.matmul_1.7.2.1700000000"
    raw.write_bytes(bytes(64))
    for command in (
        ["tensor", raw],
        ["diff", tmp_path, tmp_path],
        ["cad", "-m", tmp_path],
        ["parse"],
    ):
        one_line(probe(*command), "Ascend", "toolkit")


def make_a_nan_inside(depth):
    sys.setrecursionlimit(20 * depth)
    model = torch.nn.LayerNorm(4, eps=0)
    for _ in range(depth):
        model = torch.nn.Sequential(model)
    with jobs.captured(model):
        model(torch.ones(4))


@pytest.mark.slow
def test_no_record_of_800_nested_modules_is_lost_and_their_nan_is_found(server, run):
    jobs.run(server.config(run, "statistics", level="mix"), make_a_nan_inside, 800)
    listed = server.probe("find", run, "Module.", "--json").stdout.splitlines()
    assert len({json.loads(line)["name"] for line in listed}) == 800  # All but the model.
    done = server.probe("first-nan", run, "--json")
    assert (done.returncode, json.loads(done.stdout)["api"]) == (
        1,
        "Functional.layer_norm.0.forward",
    )
