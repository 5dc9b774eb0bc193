"""The inputs on which msprobe's compare is wrong or weak, each with the right answer."""

import math

import openpyxl
import pytest
import torch

from tests.e2e.comparisons import (
    RED,
    YELLOW,
    call,
    compare_records,
    compared,
    read_sheet,
    read_table,
    tensor,
    write_dump,
)
from tests.e2e.dumps import probe

NAME = "Torch.mul.0.forward"
OUTPUT = f"{NAME}.output.0"
VERDICT = "Accuracy Reached or Not"
X = tensor([1.0, 2.0])


def outputs(tmp_path, tested, reference, mode="tensor"):
    """Of one call with the same inputs."""
    records = ({NAME: call([X], result)} for result in (tested, reference))
    return compare_records(tmp_path, *records, mode=mode)


def statistics(**figures):
    leaf = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [100]}
    return leaf | {"Max": 1.0, "Min": -1.0, "Mean": 0.0, "Norm": 5.0} | figures


def chain(names, start=1.0):
    """Each call adds its place among `names` to the last one's result."""
    records, counts, value = {}, {}, tensor([start, 2 * start])
    for name, term in names:
        counts[name] = counts.get(name, -1) + 1
        records[f"{name}.{counts[name]}.forward"] = call([value, term], value := value + term)
    return records


@pytest.mark.parametrize(("fault", "found"), [(0, []), (0.5, ["Torch.mean.0.forward"])])
def test_a_drifted_bias_that_statistics_hide_is_no_finding(tmp_path, fault, found):
    """It moves only the channels that have neither extreme, and leaves the mean and the norm."""
    x, weight = tensor([[1.0, 0, 0, -1], [-1, 0, 0, 1]]).repeat(32, 1), torch.eye(4)
    for side, tested in (("tested", True), ("reference", False)):
        noisy = {NAME: call([X, X], X * X * (1 + 2**-23 * tested))}
        write_dump(tmp_path / side / "step0/rank", noisy)
        bias = tensor([0.0, 0.01, -0.01, 0]) * (1 + 0.01 * tested)
        y = x + bias
        later = {
            "Functional.linear.0.forward": call([x, weight, bias], y),
            "Torch.mean.0.forward": call([y, 0], y.mean(0) + fault * tested),
        }
        write_dump(tmp_path / side / "step1/rank", later)
    result = compared(tmp_path / "tested", tmp_path / "reference")
    assert [finding["name"] for finding in result.findings] == found


def test_a_conversion_that_only_one_run_needs_is_no_finding(tmp_path):
    """In float32 `y.float()` returns y, so its backward record is that of the call before it."""

    def records(dtype, backward):
        x, y, ones = X.to(dtype), -X.to(dtype), torch.ones(2)
        return {
            "Torch.neg.0.forward": call([x], y),
            "Tensor.float.0.forward": call([y], -X),
            "Tensor.float.1.forward": call([x], X),
            **{name: {"input": [ones], "output": [ones.to(dtype) * by]} for name, by in backward},
        }

    converted = [(f"Tensor.float.{n}.backward", 1) for n in (1, 0)]
    tested = records(torch.bfloat16, [*converted, ("Torch.neg.0.backward", -1)])
    for by, causes in ((-1, []), (-2, [("computation", "Torch.neg.0.backward")])):
        backward = [("Tensor.float.0.backward", -1), ("Torch.neg.0.backward", by)]
        result = compare_records(
            tmp_path / str(by), tested, records(torch.float32, backward), mode="tensor"
        )
        assert result.causes() == causes


def test_a_nan_in_the_statistics_is_red_and_blamed(tmp_path):
    result = outputs(tmp_path, X * math.nan, X, "statistics")
    row = result.row(OUTPUT)
    assert (row["Result"], row["fill"], row["NPU max"], row["Max diff"]) == (
        *("Warning", RED, "Nan", "Nan"),
    )
    assert result.advice()["Suspect Nodes"] == OUTPUT


@pytest.mark.parametrize(
    ("tested", "reference", "verdict", "cells"),
    [
        (tensor(9.0), tensor(0.1), "No", {"Cosine": "unsupported", "EucDist": "unsupported"}),
        (tensor([9.0]), tensor([0.125]), "No", {"Cosine": "unsupported", "EucDist": 8.875}),
        (tensor([0.0, 0.0]), tensor([0.5, 0.9]), "No", {"Cosine": "Nan"}),
        (tensor([0.1, 0.2]), tensor([0.4, 0.8]), "No", {"Cosine": 1}),
        (tensor([1000002.0, 1]), tensor([1000000.0, 1]), "Yes", {"MaxAbsErr": 2}),
        (tensor([math.inf, 1]), tensor([-math.inf, 1]), "No", {"Cosine": "N/A"}),
        (
            tensor([0, 1], torch.float16),
            tensor([0, 1], torch.float16),
            "Yes",
            {"MaxRelativeErr": 0, "One Thousandth Err Ratio": 1},
        ),
        (
            tensor([1 + 5j, 2], torch.complex64),
            tensor([1 - 5j, 2], torch.complex64),
            "No",
            {"MaxAbsErr": 10},
        ),
        (
            tensor([1.0, 2, 2]),
            tensor([1.0, 2, 3]),
            "No",
            {"Cosine": 0.979957887012, "EucDist": 1, "Five Thousandths Err Ratio": 0.666666666667},
        ),
    ],
    ids=[
        *("0-d", "one element", "zeros", "a factor of 4", "two parts in a million"),
        *("infinities", "float16 zero", "imaginary", "plain"),
    ],
)
def test_tensors_get_the_right_verdict(tmp_path, tested, reference, verdict, cells):
    result = outputs(tmp_path, tested, reference)
    row = result.row(OUTPUT)
    assert {key: row[key] for key in (VERDICT, *cells)} == {VERDICT: verdict, **cells}
    assert result.causes() == ([("computation", NAME)] if verdict == "No" else [])
    assert result.advice()["Suspect Nodes"] == (OUTPUT if verdict == "No" else "NA")


def test_another_shape_is_a_finding(tmp_path):
    result = outputs(tmp_path, torch.ones(4, 8), torch.ones(8, 4))
    assert result.causes() == [("shape", NAME)]
    row = result.row(OUTPUT)
    assert (row["Cosine"], row[VERDICT]) == ("shape unmatched", "Unmatched")
    assert result.advice()["Suspect Nodes"] == OUTPUT


def test_runs_that_share_no_name_are_not_called_well(tmp_path):
    result = compare_records(tmp_path, chain([("Torch.add", 1)]), chain([("Torch.sub", 1)]))
    assert sorted(cause for cause, _ in result.causes()) == ["extra_call", "missing_call"]
    assert result.advice()["Line"] == "0"


def test_a_layer_that_the_tested_run_skips_has_its_rows(tmp_path):
    layers = [("Functional.linear", i) for i in range(3)]
    result = compare_records(tmp_path, chain(layers[:2]), chain(layers))
    assert result.causes() == [("missing_call", "Functional.linear.2.forward")]
    last = result.rows()[-1]
    assert (last["NPU Name"], last["fill"]) == ("N/A", YELLOW)
    assert last["Bench Name"] == "Functional.linear.2.forward.output.0"


@pytest.mark.parametrize("mode", ["tensor", "statistics", "md5"])
@pytest.mark.parametrize("values", [(True, False), ("sum", "mean"), (0.1, 0.2), (1, 2)])
def test_flags_strings_and_numbers_are_judged(tmp_path, mode, values):
    records = ({NAME: call([X], X, training=value)} for value in values)
    result = compare_records(tmp_path, *records, "--exact", mode=mode)
    assert [(f["cause"], f["value"]) for f in result.findings] == [("arguments", "input.training")]
    assert compared(tmp_path / "a", tmp_path / "b").status == 0  # The results are the same.
    row = result.row(f"{NAME}.input.training")
    assert row.get(VERDICT, row.get("Result")) in ("No", "Warning", "Different")


@pytest.mark.parametrize(
    ("key", "values", "warned"),
    [("Min", (-1.0, -1.6), True), ("Max", (1.0, 1.6), True), ("Mean", (1e-8, -1e-8), False)],
)
def test_the_warning_has_no_sign_and_a_floor(tmp_path, key, values, warned):
    result = outputs(tmp_path, *(statistics(**{key: v}) for v in values), "statistics")
    assert result.row(OUTPUT)["Result"] == ("Warning" if warned else None)


def test_a_negative_maximum_is_not_red_for_rounding(tmp_path):
    leaves = (statistics(Max=value, Min=-9.0) for value in (-0.1000001, -0.1))
    result = outputs(tmp_path, *leaves, "statistics")
    assert (result.status, result.row(OUTPUT)["fill"]) == (0, None)


@pytest.mark.parametrize(("mode", "passed"), [("statistics", None), ("md5", "pass")])
def test_fuzzy_matching_works_in_every_mode(tmp_path, mode, passed):
    records = chain([("Torch.add", 1), ("Torch.add", 2)])
    renumbered = {name.replace(".1.", ".7."): record for name, record in records.items()}
    result = compare_records(tmp_path, renumbered, records, "-f", mode=mode)
    assert result.status == 0
    assert [row["Result"] for row in result.rows()] == [passed] * 6


def test_fuzzy_matching_keeps_every_row_and_tells_layers_apart(tmp_path):
    records = chain([("Torch.add", i) for i in range(10)])
    result = compare_records(tmp_path / "rows", records, dict(list(records.items())[:5]), "-f")
    assert [row["Bench Name"] == "N/A" for row in result.rows()] == [False] * 15 + [True] * 15
    assert [(f["cause"], f["calls"]) for f in result.findings] == [("extra_call", 5)]

    layers = ({f"Module.layers.{i}.feed_forward.w1.Linear.forward.0": call([X], X)} for i in (0, 7))
    result = compare_records(tmp_path / "layers", *layers, "-f", level="L0")
    assert sorted(cause for cause, _ in result.causes()) == ["extra_call", "missing_call"]


def test_a_module_may_be_called_output(tmp_path):
    name = "Module.layer.0.output.dense.Linear.forward.0"
    records = (
        {name: call([X], X + bias) | {"parameters": {"weight": X, "bias": X * bias}}}
        for bias in (1, 2)
    )
    result = compare_records(tmp_path, *records, level="L0", mode="tensor")
    assert [(f["cause"], f["value"]) for f in result.findings] == [("weights", "parameters.bias")]
    assert [row[VERDICT] for row in result.rows()] == ["Yes", "Yes", "No", "No"]


def write_ranks(root, ranks, **kind):
    for place, rank in enumerate(ranks):
        write_dump(root / f"rank{rank}", chain([("Torch.add", 1)], start=place + 1.0), **kind)
    return root


def test_ranks_pair_by_number(tmp_path):
    result = compared(
        write_ranks(tmp_path / "a", (8, 9, 10)), write_ranks(tmp_path / "b", (0, 1, 2))
    )
    assert result.status == 0
    assert "ranks 8-10 and the reference's ranks 0-2 were paired in order" in result.notes
    fewer = compared(write_ranks(tmp_path / "c", (0, 1)), tmp_path / "b")
    assert fewer.status == 2
    assert "only the reference has rank 2" in fewer.notes


def test_the_workbooks_of_a_comparison_can_be_merged(tmp_path):
    ranks = (0, 2, 10)
    tested, reference = write_ranks(tmp_path / "a", ranks), write_ranks(tmp_path / "b", ranks[::-1])
    compared(tested, reference, output=tmp_path / "out")
    # As another program would save it, under the older form of name.
    (first,) = (tmp_path / "out").glob("compare_result_rank0_*.xlsx")
    openpyxl.load_workbook(first).save(first.with_name("compare_result_rank0-rank0_1.xlsx"))
    first.unlink()
    (tmp_path / "merge.yaml").write_text("api: [Torch.add]\ncompare_index:\n- Max diff\n")
    done = probe(
        *("merge_result", "-i", tmp_path / "out", "-o", tmp_path / "merged"),
        *("-config", tmp_path / "merge.yaml"),
    )
    assert done.returncode == 0, done
    (path,) = (tmp_path / "merged").glob("multi_ranks_compare_merge_*.xlsx")
    (sheet,) = openpyxl.load_workbook(path)
    assert sheet.title == "Max diff"
    name = "Torch.add.0.forward.output.0"
    expected = {"NPU Name": name, "rank0": -4, "rank2": 0, "rank10": 4, "fill": None}
    assert list(read_sheet(sheet)[-1].items()) == list(expected.items())


def test_an_extra_call_among_its_like_costs_only_itself(tmp_path):
    adds = [("Tensor.add", i + 1) for i in range(6)]
    result = compare_records(
        tmp_path, chain([*adds[:2], ("Tensor.add", 0), *adds[2:]]), chain(adds), "--exact"
    )
    assert result.causes() == [("extra_call", "Tensor.add.2.forward")]
    assert (
        result.row("Tensor.add.6.forward.output.0")["Bench Name"] == "Tensor.add.5.forward.output.0"
    )
    assert not any(row["Result"] == "Warning" for row in result.rows())


def test_groups_of_other_ranks_differ(tmp_path):
    groups = ({"type": "torch.ProcessGroup", "group_ranks": ranks} for ranks in ([0, 1], [2, 3]))
    name = "Distributed.all_reduce.0.forward"
    result = compare_records(
        tmp_path, *({name: call([X], X, group=g)} for g in groups), "--exact", mode="md5"
    )
    assert result.row(f"{name}.input.group")["Result"] == "Different"
    assert result.causes() == [("arguments", name)]


def test_the_call_that_diverges_is_blamed_and_not_the_first_by_name(tmp_path):
    records = (
        {NAME: call([X], X * k), "Functional.relu.0.forward": call([X * k], X * k)} for k in (2, 3)
    )
    result = compare_records(tmp_path, *records, mode="tensor")
    assert result.causes() == [("computation", NAME)]
    assert (result.advice()["Line"], result.advice()["Suspect Nodes"]) == ("1", OUTPUT)
    assert [row["fill"] == RED for row in result.rows()] == [False, True, False, False]


@pytest.mark.parametrize("mode", ["tensor", "statistics", "md5"])
def test_uninitialised_memory_is_not_judged(tmp_path, mode):
    whole = torch.cat([X, X])
    records = (
        {
            "Torch.empty.0.forward": call([2], junk),
            "Tensor.copy_.0.forward": call([junk, X], X),
            "Distributed.all_gather_into_tensor.0.forward": call([junk.repeat(2) * 3, X], whole, X),
        }
        for junk in (tensor([1e30, math.nan]), tensor([0.0, 7.0]))
    )
    result = compare_records(tmp_path, *records, mode=mode)
    assert (result.status, result.advice()["Line"]) == (0, "NA")
    assert not any(row["fill"] for row in result.rows())


def test_a_string_that_looks_like_a_formula_is_compared(tmp_path):
    records = {"Module.op.Op.forward.0": call(["+"], X)}
    result = compare_records(tmp_path, records, records, level="L0")
    assert (result.status, read_table(tmp_path / "out")[0]["NPU max"]) == (0, "+")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_checksums_of_unlike_dtypes_are_set_aside(tmp_path, dtype):
    result = outputs(tmp_path, X.to(dtype), X, "md5")
    assert (result.status, result.row(OUTPUT)["Result"]) == (0, "pass")
    assert f"dtype is {str(dtype).removeprefix('torch.')}, against float32" in result.notes


@pytest.mark.parametrize("mode", ["tensor", "md5", "statistics"])
def test_another_order_is_found_or_said_to_be_unseen(tmp_path, mode):
    result = outputs(tmp_path, tensor([1.0, 2, 3]), tensor([3.0, 2, 1]), mode)
    assert result.causes() == ([] if mode == "statistics" else [("computation", NAME)])
    assert ("cannot see the order of elements" in result.notes) == (mode == "statistics")
