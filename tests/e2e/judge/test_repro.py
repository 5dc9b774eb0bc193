"""A repro needs only torch, fails with the fault and passes without."""

import contextlib
import io
import os
import re
import runpy
import subprocess
import sys

import pytest
import torch

from tests.e2e.helpers import in_one_step, one_line, only, with_fault
from tests.e2e.judge.test_planted_faults import ALL, train_with
from trials import faults, jobs
from trials.more_faults import flipping, on_call, spoiling
from trials.torch_inaccuracies import INACCURACIES


def run_script(script, fault, *flags):
    planted = fault and faults.plant(ALL[fault][0])
    sys.argv = [script, *flags]
    with contextlib.redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit) as exited:
        runpy.run_path(script, run_name="__main__")
    del planted
    return exited.value.code, output.getvalue()


def outcome(script, fault, *flags):
    return jobs.run(None, run_script, script, fault, *flags).value


def write_repro(server, run, rows, folder):
    first = next(row for row in rows if row["verdict"] == "fail")
    done = server.probe("repro", run, first["id"], "-o", folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[0]


def bytes_of(script):
    return os.path.getsize(script) + os.path.getsize(script.removesuffix(".py") + ".data")


OTHERS = [
    "bias_of_50_ppm",
    "bias_of_1_percent_in_bf16",
    "input_as_scratch",
    "pool_index_off_by_one",
    "truncating_cast",
]


@pytest.mark.parametrize("fault", [*faults.FAULTS, *OTHERS])
def test_repro_fails_with_the_fault_and_passes_without_also_when_shrunk(
    server, judge, run, tmp_path, fault
):
    script = write_repro(server, run, judge(train_with, fault), tmp_path)
    assert outcome(script, None)[0] == 0
    status, output = outcome(script, fault, "--shrink")
    assert status == 1, output
    small = script.removesuffix(".py") + "_small.py"
    assert bytes_of(small) < bytes_of(script)
    assert (outcome(small, fault)[0], outcome(small, None)[0]) == (1, 0)
    before, after = map(int, re.search(r"shrunk from (\d+) to (\d+)", output).groups())
    assert after < before / 3 or fault == "truncating_cast", output


def negate(sound, x):
    return -sound(x)


def negate_if_whole(sound, x):
    return sound(x) * (-1 if x.numel() == 64 * 64 else 1)


def negate_if_large(sound, x):
    return sound(x) * (-1 if x.numel() > 64 * 56 else 1)


def tanh_of(layout):
    memory = torch.randn(64, 64 * 8)
    layouts = {
        "dense": memory[:, :64].clone(),
        "spread": memory[:, ::8],
        "expanded": memory[:1, :64].expand(64, 64),
    }
    with jobs.captured():
        layouts[layout].tanh()


def planted_in_tanh(kernel, function, *args):
    planted = faults.plant(faults.Fault("aten::tanh", "", kernel))
    result = function(*args)
    del planted
    return result


@pytest.mark.parametrize(
    ("layout", "kernel", "shrinks"),
    [
        ("dense", negate_if_whole, False),
        ("dense", negate_if_large, True),
        ("spread", negate_if_large, True),
        ("expanded", negate_if_large, True),
        ("expanded", negate, True),
    ],
)
def test_shrinking_writes_smaller_files_or_none(
    server, judge, run, tmp_path, layout, kernel, shrinks
):
    script = write_repro(server, run, judge(planted_in_tanh, kernel, tanh_of, layout), tmp_path)
    shrunk = jobs.run(None, planted_in_tanh, kernel, run_script, script, None, "--shrink")
    status, output = shrunk.value
    small = script.removesuffix(".py") + "_small.py"
    assert (status, os.path.exists(small), "not shrunk" in output) == (1, shrinks, not shrinks)
    if shrinks:
        assert bytes_of(small) < bytes_of(script)
        assert jobs.run(None, planted_in_tanh, kernel, run_script, small, None).value[0] == 1
        assert outcome(small, None)[0] == 0


@pytest.mark.parametrize("name", faults.STOCK)
def test_repro_shows_a_fault_of_stock_torch(server, judge, run, tmp_path, name):
    script = write_repro(server, run, judge(in_one_step, faults.STOCK[name][1]), tmp_path)
    assert outcome(script, None)[0] == 1


def be_inaccurate(op):
    in_one_step(INACCURACIES[op])


@pytest.mark.parametrize("op", INACCURACIES)
def test_repro_proves_each_listed_inaccuracy_of_torch(server, judge, run, tmp_path, op):
    row = only(judge(be_inaccurate, op), op)
    assert (row["verdict"], row["blame"]) == ("fail", "device_and_bench")
    assert outcome(write_repro(server, run, [row], tmp_path), None)[0] == 1


def test_repro_needs_nothing_of_probe_and_names_nobody(server, judge, run, tmp_path):
    rows = judge(in_one_step, faults.frequent_token)
    script = write_repro(server, run, rows, tmp_path / "new" / "report.py")
    done = subprocess.run(
        [sys.executable, "-I", script], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1, done.stderr
    assert "is 256.0, not 1000.0" in done.stdout
    for path in (tmp_path / "new").iterdir():
        assert os.fsencode(faults.__file__) not in path.read_bytes()
        assert run.encode() not in path.read_bytes()


def repeat_on_flaky_hardware(script):
    planted = faults.plant(faults.Fault("aten::addmm", "", on_call(3, flipping(22))))
    result = run_script(script, None, "--repeat", "10")
    del planted
    return result


def test_repeat_tells_flaky_hardware_from_a_wrong_kernel(server, judge, run, tmp_path):
    script = write_repro(server, run, judge(train_with, "one_flipped_bit"), tmp_path)
    assert outcome(script, None, "--repeat", "10")[0] == 0
    assert "ALWAYS WRONG, the same way" in outcome(script, "one_flipped_bit", "--repeat", "10")[1]
    status, output = jobs.run(None, repeat_on_flaky_hardware, script).value
    assert status == 1
    assert "wrong in 1 of 10 runs\nFLAKY" in output


def overrun_by_one(script):
    def kernel(sound, x):
        x.as_strided((1,), (1,), x.storage_offset() + x.numel()).fill_(9)
        return sound(x)

    planted = faults.plant(faults.Fault("aten::exp_", "", kernel))
    result = run_script(script, None)
    del planted
    return result


def overrun():
    flat = torch.zeros(2000)
    with_fault("aten::exp_", spoiling(lambda _: flat[1400:1401].fill_(9)), flat[1000:1400].exp_)


def test_repro_shows_a_write_beside_the_output(server, judge, run, tmp_path):
    script = write_repro(server, run, judge(overrun), tmp_path)
    assert outcome(script, None)[0] == 0
    assert "written outside an output" in jobs.run(None, overrun_by_one, script).value[1]


def test_a_call_with_no_expected_values_has_no_repro(server, judge, run, tmp_path):
    row = only(judge(in_one_step, torch.empty, 3), "aten::empty.memory_format")
    one_line(
        server.probe("repro", run, row["id"], "-o", tmp_path), "no expected values", "uninitialised"
    )
    assert list(tmp_path.iterdir()) == []
