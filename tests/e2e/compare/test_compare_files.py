"""What `probe compare` reads and writes: input files, mappings, tables and the Python functions."""

import csv
import json
import random
import zipfile
from pathlib import Path

import openpyxl
import pytest
import torch

import probe as package
from benchmarks.comparing import write_long_dump
from tests.e2e.comparisons import (
    RED,
    call,
    close,
    compare_records,
    compared,
    read_table,
    sample,
    tensor,
    write_dump,
)
from tests.e2e.dumps import SAMPLES, dump, probe
from tests.e2e.helpers import one_line
from trials import variations
from trials.jobs import captured

X = tensor([1.0, 2.0])
STATISTICS = ("max", "min", "mean", "l2norm")


def test_msprobes_samples_part_at_the_planted_kernel_and_keep_its_formulas(tmp_path):
    tested = sample(tmp_path / "a", "small_statistics_mix_wrong_epsilon")
    result = compared(
        tested, sample(tmp_path / "b", "small_statistics_mix"), output=tmp_path / "out"
    )
    assert result.causes() == [("computation", "Functional.layer_norm.0.forward")]
    assert result.findings[0]["module"] == "Module.blocks.0.norm1.LayerNorm.forward.0"
    checked = 0
    for row in result.rows():
        for statistic, relative in zip(STATISTICS, ("Max", "Min", "Mean", "Norm"), strict=True):
            n, b = row[f"NPU {statistic}"], row[f"Bench {statistic}"]
            cells = row[f"{statistic.capitalize()} diff"], row[f"{relative}RelativeErr"]
            if isinstance(n, str):
                assert cells == ("N/A", "N/A")
                continue
            assert cells == (n - b, f"{abs((n - b) / b) * 100}%" if b else "N/A")
            checked += n != b
    assert checked > 1000


def test_probes_dump_agrees_with_msprobes_of_the_same_job(tmp_path):
    change = variations.Variation(steps=1)
    ours = dump(tmp_path / "ours", variations.train, change, task="statistics", level="mix")
    result = compared(ours, sample(tmp_path / "theirs", "small_statistics_mix"))
    assert (result.status, result.causes()) == (0, [])
    assert compared(SAMPLES / "8.1.1", SAMPLES / "8.1.1").status == 0


def test_the_metrics_of_tensors_keep_msprobes_formulas(tmp_path):
    changes = [variations.Variation("cnn", steps=1, bf16=bf16) for bf16 in (True, False)]
    dumps = [
        dump(tmp_path / f"run{i}", variations.train, change, list=["conv2d", "norm"])
        for i, change in enumerate(changes)
    ]
    rows = compared(*dumps, output=tmp_path / "out").rows()
    assert list(rows[0])[:-1] == [
        *("NPU Name", "Bench Name", "NPU Dtype", "Bench Dtype", "NPU Tensor Shape"),
        *("Bench Tensor Shape", "Cosine", "EucDist", "MaxAbsErr", "MaxRelativeErr"),
        *("One Thousandth Err Ratio", "Five Thousandths Err Ratio"),
        *(f"{side} {statistic}" for side in ("NPU", "Bench") for statistic in STATISTICS),
        *("Accuracy Reached or Not", "Err_message", "NPU_Stack_Info", "Data_name"),
    ]
    assert "in forward, \\n" in rows[0]["NPU_Stack_Info"]
    assert rows[1]["NPU_Stack_Info"] == "N/A"
    measured = [row for row in rows if row["EucDist"] not in ("unsupported", 0)]
    assert len(measured) > 15
    for row in measured:
        file = f"{row['NPU Name']}.pt"
        assert row["Data_name"] == str([file, file])
        n, b = (
            torch.load(d / "step0/rank/dump_tensor_data" / file).double().flatten() for d in dumps
        )
        eps = torch.where(b == 0, 2.0**-52, 0)
        relative = ((n - b) / (b + eps)).abs()
        cosine = (n @ b / n.norm() / b.norm()).item()
        assert close(row["Cosine"], round(cosine, 6 if cosine > 0.9999 else 12))
        assert close(row["EucDist"], (n - b).norm())
        assert close(row["MaxAbsErr"], (n - b).abs().max())
        assert close(row["MaxRelativeErr"], relative.max())
        assert close(row["One Thousandth Err Ratio"], (relative < 0.001).double().mean())
        assert close(row["Five Thousandths Err Ratio"], (relative < 0.005).double().mean())


class Formula(torch.nn.Module):
    def forward(self, x, text):
        return x + 1


HOSTILE = ["=1+1", "-2+3", "@SUM(A1)", 'a,"b";=1+1\n=1+1', "<&>\x01_x0041_", "é" * 40_000]


def job_with_formulas():
    model = torch.nn.ModuleDict({"=1+1": Formula()})
    with captured(model):
        for text in HOSTILE:
            model["=1+1"](X, text)


def job_that_saves(factor):
    with captured():
        weight = X.clone().requires_grad_()
        package.PrecisionDebugger.save({"weight": weight, "count": 3}, "=1+1")
        (weight * factor).sum().backward()


def csv_cells(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [cell for row in csv.reader(file) for cell in row]


def assert_all_text(folder):
    """Returns the text of the workbooks' cells."""
    for path in folder.glob("*.csv"):
        formulas = [c for c in csv_cells(path) if c.startswith(("=", "+", "@", "-2+"))]
        assert formulas == []
    cells = [
        cell
        for path in folder.glob("*.xlsx")
        for sheet in openpyxl.load_workbook(path)
        for row in sheet
        for cell in row
    ]
    assert {cell.data_type for cell in cells} <= {"s", "n", "inlineStr"}
    return {cell.value for cell in cells}


def test_a_module_named_as_a_formula_stays_text(tmp_path):
    one = dump(tmp_path / "one", job_with_formulas, task="statistics", level="L0")
    (one / "step0/rank").rename(one / "step0/rank0")
    (one / "step0/rank1").symlink_to("rank0")
    out = tmp_path / "out"
    assert compared(one, one, "--csv", out, output=out).status == 0
    (tmp_path / "merge.yaml").write_text("api: ['=1+1']")
    package.merge_result(out, out, tmp_path / "merge.yaml")
    assert len(list(out.glob("*.xlsx"))) == 3
    texts = assert_all_text(out)
    assert {"Module.=1+1.Formula.forward.0.input.0", *HOSTILE[:4]} <= texts
    assert "NPU:=1+1  Bench:=1+1" in texts
    assert "'=1+1" in csv_cells(next(out.glob("*.csv")))


def test_a_cell_holds_no_more_than_excel_takes(tmp_path):
    records = {"Torch.f.0.forward": call(["é" * 40_000], X)}
    assert compare_records(tmp_path, records, records).rows()[0]["NPU max"] == "é" * 32_767


def test_saved_values_have_a_table_of_their_own(tmp_path):
    dumps = [dump(tmp_path / f"run{k}", job_that_saves, k, level="debug") for k in (2, 3)]
    out = tmp_path / "out"
    result = compared(*dumps, "--csv", out, output=out)
    assert result.causes() == [("results", "=1+1_grad.0.debug")]
    rows = read_table(out, "debug_compare_result_rank_*.xlsx")
    verdicts = {row["NPU Name"]: row["Accuracy Reached or Not"] for row in rows}
    assert verdicts["=1+1.0.debug.weight"] == verdicts["=1+1.0.debug.count"] == "Yes"
    assert verdicts["=1+1_grad.0.debug.weight"] == "No"
    assert "=1+1.0.debug.weight" in assert_all_text(out)


@pytest.mark.parametrize("level", ["L1", "mix"])
def test_structures_are_compared(tmp_path, level):
    changes = [variations.Variation(steps=1, extra_factor=factor) for factor in (2.0, None)]
    dumps = [
        dump(tmp_path / f"run{i}", variations.train, change, task="structure", level=level)
        for i, change in enumerate(changes)
    ]
    result = compared(*dumps, output=tmp_path / "out")
    assert result.causes() == [("extra_call", "Tensor.__mul__.0.forward")]
    assert result.row("Tensor.__mul__.0.forward")["Result"] == "Unmatched"
    assert result.row("Functional.gelu.0.forward")["Result"] == "pass"
    assert compared(dumps[1], dumps[1]).status == 0


def numbered(kinds):
    """Each call has an argument that tells it from all others."""
    counts = {}
    for kind, argument in kinds:
        counts[kind] = counts.get(kind, -1) + 1
        yield f"Torch.f{kind}.{counts[kind]}.forward", call([argument], 0)


@pytest.mark.parametrize("kinds", [1, 7, 300])
def test_long_runs_are_aligned_across_short_and_long_stretches(tmp_path, kinds):
    chance = random.Random(kinds)
    common = [(chance.randrange(kinds), i) for i in range(6000)]
    tested, reference = list(common), list(common)
    stretches = {5500: 1, 5000: 200, 4000: 3000, 3000: 400, 1030: 2, 511: 1, 256: 1, 0: 1}
    for turn, (place, length) in enumerate(stretches.items()):
        own = kinds if length > 100 else 0  # A long stretch is of other calls.
        added = [(own + chance.randrange(kinds), -1 - turn) for _ in range(length)]
        (tested if turn % 3 else reference)[place:place] = added
    dumps = [
        write_dump(tmp_path / side, dict(numbered(calls)))
        for side, calls in (("a", tested), ("b", reference))
    ]
    result = compared(*dumps, "--exact")
    assert {cause for cause, _ in result.causes()} == {"extra_call", "missing_call"}
    assert (
        "6,000 identical, 3,204 only in the tested run, 402 only in the reference" in result.notes
    )


@pytest.mark.slow
def test_an_extra_call_is_not_paired_with_its_namesake_at_the_end_of_a_window(tmp_path):
    for side, tested in (("a", True), ("b", False)):
        write_long_dump(tmp_path / side, 130_000, tested)
    result = compared(tmp_path / "a", tmp_path / "b")
    assert result.status == 0
    assert "130,000 within rounding, 130 only in the tested run" in result.notes


MATMUL = {"Torch.matmul.0.forward": call([X], X * 2), "Torch.relu.0.forward": call([X * 2], X * 2)}
BMM = {"Torch.bmm.0.forward": call([X], X * 2), "Torch.relu.0.forward": call([X * 2], X * 2)}
PAIR = "Torch.matmul.0.forward.output.0: Torch.bmm.0.forward.output.0"


@pytest.mark.parametrize(
    "text",
    [
        PAIR.encode(),
        f"---\n# Fused.\n\n  {PAIR}  # Here.\n".encode(),
        f"\ufeff{PAIR}\r\n{PAIR}\r\n".encode(),
        f"{PAIR}\r\n".encode("utf-16"),
        f"# \u878d\u5408\n{PAIR}\n".encode("gbk"),
        PAIR.replace(": ", ".pt :\t").encode(),
        json.dumps(dict([PAIR.split(": ")])).encode(),
        b"Torch.matmul.0.forward: Torch.bmm.0.forward",
    ],
    ids=["plain", "comments", "windows", "utf-16", "gbk", "file name", "json", "whole record"],
)
def test_a_data_mapping_pairs_what_it_names(tmp_path, text):
    (tmp_path / "map.yaml").write_bytes(text)
    result = compare_records(tmp_path, MATMUL, BMM, "-dm", tmp_path / "map.yaml", mode="tensor")
    assert result.status == 0
    row = result.row("Torch.matmul.0.forward.output.0")
    assert (row["Bench Name"], row["Cosine"]) == ("Torch.bmm.0.forward.output.0", 1)


def test_a_mapped_row_can_differ_and_an_unused_pair_is_named(tmp_path):
    (tmp_path / "map.yaml").write_text(f"{PAIR}\nTorch.typo.0.forward: Torch.bmm.0.forward")
    other = BMM | {"Torch.bmm.0.forward": call([X], X * 3)}
    result = compare_records(tmp_path, MATMUL, other, "-dm", tmp_path / "map.yaml")
    assert result.causes()[0] == ("results", "Torch.matmul.0.forward")
    assert result.row("Torch.matmul.0.forward.output.0")["fill"] == RED
    assert "Torch.typo.0.forward" in result.notes


@pytest.mark.parametrize(
    ("flag", "text", "line"),
    [
        ("-dm", "a: b\nc:d\ne: f\n", 2),
        ("-dm", "a: b\nc: d\ne:f\n", 3),
        ("-dm", "# Pairs.\na:b\nc: d\n", 2),
        ("-dm", "a: b\nc\uff1ad\n", 2),
        ("-dm", "a: b\nc:\ne: f\n", 2),
        ("-dm", "a: b\n  c: d\n", 2),
        ("-dm", "a: b\nc: d\na: e\n", 3),
        ("-dm", "a: b\nc: [d, e]\n", 2),
        ("-dm", "\n- a: b\n", 2),
        ("-dm", "a: b\nc: *d\n", 2),
        ("-lm", "Block:\n  a: b\nHead: c\n", 3),
        ("-lm", "Block:\n  a: b\n  c:\n    d: e\n", 3),
        ("-lm", "Block:\n\ta: b\n", 2),
    ],
)
def test_a_bad_mapping_names_its_line(tmp_path, flag, text, line):
    (tmp_path / "map.yaml").write_text(text)
    dumped = SAMPLES / "8.1.1"
    one_line(probe("compare", dumped, dumped, flag, tmp_path / "map.yaml"), f"map.yaml:{line}: ")


def test_a_layer_mapping_renames_children_by_class(tmp_path):
    def model(stack, child, kind, weight, last):
        records = {}
        for i in range(2):
            made = X * (last if i else 2)
            parameters = {"parameters": {weight: X}}
            records[f"Module.{stack}.{i}.{child}.{kind}.forward.0"] = call([X], made) | parameters
            records[f"Module.{stack}.{i}.{kind}Block.forward.0"] = call([X], made)
        return records

    (tmp_path / "map.yaml").write_text(
        "TopLayer:\n  model.layers: h\n"
        "FastBlock:\n  attn.qkv: c_attn(fused)\nFast:\n  gamma: weight\n"
    )
    tested = model("model.layers", "attn.qkv", "Fast", "gamma", 3)
    reference = model("h", "c_attn", "Slow", "weight", 2)
    result = compare_records(tmp_path, tested, reference, "-lm", tmp_path / "map.yaml", level="L0")
    assert result.causes() == [("computation", "Module.model.layers.1.attn.qkv.Fast.forward.0")]
    assert result.findings[0]["reference_name"] == "Module.h.1.c_attn.Slow.forward.0"
    assert not any(row["Bench Name"] == "N/A" for row in result.rows())


@pytest.fixture
def paths(tmp_path):
    """Of two files, whose runs differ."""
    sides = {"npu": MATMUL, "bench": BMM}
    return {
        f"{side}_path": str(write_dump(tmp_path / side / "step0/rank0", records) / "dump.json")
        for side, records in sides.items()
    }


def test_msprobes_input_file_and_flags_are_taken(tmp_path, paths):
    stacks = {"0": [["Torch.matmul.0.forward"], ["File net.py, line 3, in forward, \n y = x @ w"]]}
    (tmp_path / "stacks.json").write_text(json.dumps(stacks))
    keys = {"stack_path": "stacks.json", "is_print_compare_log": True}
    (tmp_path / "in.json").write_text(json.dumps(paths | keys))
    done = probe("compare", "-i", "in.json", "-s", "--exact", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stdout.startswith("First divergence: an extra call\n")
    assert "net.py:3  y = x @ w" in done.stdout
    rows = read_table(tmp_path / "output", "compare_result_" + "[0-9]" * 14 + ".xlsx")
    assert rows[0]["NPU_Stack_Info"] == str(stacks["0"][1])
    assert len(list((tmp_path / "output").glob("advisor_*.txt"))) == 1

    probe("compare", "-i", "in.json", "-c", "-o", "bare", cwd=tmp_path)
    assert "NPU_Stack_Info" not in read_table(tmp_path / "bare", "*")[0]


def test_bad_input_is_one_line(tmp_path, paths):
    (tmp_path / "in.json").write_text(json.dumps({"npu_path": paths["npu_path"]}))
    one_line(probe("compare", "-i", tmp_path / "in.json"), "in.json", "bench_path")
    one_line(probe("compare", paths["npu_path"]), "give two")
    one_line(probe("compare", paths["npu_path"], tmp_path / "none"), "none", "No such file")
    one_line(probe("compare", *paths.values(), "-cm", "cells.yaml"), "MindSpore")
    one_line(probe("compare", *paths.values(), "--step", "4"), "has no record")
    one_line(probe("compare", *paths.values(), "-o", tmp_path / "in.json"), "in.json")
    modules = write_dump(tmp_path / "modules", {"Module.a.A.forward.0": call([X], X)}, level="L0")
    one_line(probe("compare", paths["npu_path"], modules), '"L1"', '"L0"')


def test_damage_is_no_finding_and_no_success(tmp_path):
    whole, cut, lacking = (write_dump(tmp_path / name, MATMUL, "tensor") for name in "abc")
    text = (cut / "dump.json").read_text()
    (cut / "dump.json").write_text(text[: text.index("Torch.relu") + 50])
    result = compared(cut, whole)
    assert result.status == 2
    assert "dump.json is cut short" in result.notes

    (lacking / "dump_tensor_data/Torch.relu.0.forward.output.0.pt").unlink()
    result = compared(lacking, whole, output=tmp_path / "out")
    assert result.status == 2
    assert "No such file" in result.row("Torch.relu.0.forward.output.0")["Err_message"]


def test_the_python_functions_write_msprobes_files(tmp_path, paths, capsys):
    files = {key.replace("_path", "_json_path"): Path(path) for key, path in paths.items()}
    assert package.compare(files, tmp_path / "one", False, False, suffix="_x") is None
    assert [path.name[:17] for path in (tmp_path / "one").iterdir()] == ["compare_result_x_"]
    assert "although the runs' calls differ" in capsys.readouterr().out

    steps = (tmp_path / side / "step0" for side in ("npu", "bench"))
    package.compare_distributed(*steps, tmp_path / "all", data_mapping=dict([PAIR.split(": ")]))
    assert "No divergence." in capsys.readouterr().out
    assert len(read_table(tmp_path / "all", "compare_result_rank0_*.xlsx")) == 4

    with pytest.raises(TypeError, match="fuzzy_match"):
        package.compare(files, tmp_path, fuzzy_match=1)
    with pytest.raises(package.CompareError, match="does not exist"):
        package.compare(files | {"npu_json_path": "nowhere"}, tmp_path)


@pytest.mark.slow
def test_a_table_too_long_for_a_sheet_goes_on_in_another(tmp_path):
    records = {f"Torch.f.{i}.forward": call([0] * 99, 0) for i in range(10_500)}
    result = compare_records(tmp_path, records, records)
    with zipfile.ZipFile(next(result.output.glob("*.xlsx"))) as workbook:
        counts = [workbook.read(f"xl/worksheets/sheet{i}.xml").count(b"<row ") for i in (1, 2)]
    assert counts == [1 << 20, 1_050_000 + 2 - (1 << 20)]
