"""`probe selftest`, on sound and faulty devices."""

import re
import shlex
import subprocess

import pytest

from probe_selftest import report
from probe_selftest.cases import Case
from tests.e2e import scripts

QUICK = ["--dtype", "float32", "--operators", "0", "--no-compile"]
SIMULATED = "from tests.e2e.capture.test_simulated_device import load_device; load_device()"


def selftest(folder, *flags, preload="", **variables):
    (folder / "backend.py").write_text(scripts.PLANT + preload)
    done = subprocess.run(
        ["probe", "selftest", "--preload", "backend.py", *flags],
        cwd=folder,
        env=scripts.variables(**variables),
        capture_output=True,
        text=True,
        check=False,
    )
    assert scripts.processes_in(folder) == []
    return done


@pytest.mark.parametrize(
    ("flags", "preload"),
    [
        pytest.param(["--device", "sim", *QUICK], SIMULATED, id="simulated-quick"),
        pytest.param(["--device", "sim"], SIMULATED, id="simulated", marks=pytest.mark.slow),
        pytest.param([], "", id="cpu", marks=pytest.mark.slow),
    ],
)
def test_a_sound_device_passes(tmp_path, flags, preload):
    done = selftest(tmp_path, *flags, preload=preload)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"^pass .* planted .* caught", done.stdout, re.M)) == 3
    (left,) = tmp_path.glob("probe_selftest_*")
    assert left.read_text() == done.stdout


def test_a_faulty_kernel_is_named_and_has_a_repro(tmp_path):
    done = selftest(tmp_path, *QUICK, FAULT="shifted_gradient")
    assert done.returncode == 1, done.stdout + done.stderr
    assert "FAILED: wrong results from aten::avg_pool2d_backward." in done.stdout
    subprocess.run(
        shlex.split(re.search("probe repro .*", done.stdout)[0]), cwd=tmp_path, check=True
    )


def test_a_device_that_is_not_there_is_named(tmp_path):
    done = selftest(tmp_path, "--device", "abacus")
    assert (done.returncode, "cannot use the device 'abacus'" in done.stderr) == (2, True)
    assert list(tmp_path.glob("probe_selftest_*")) == []


def row(verdict, **fields):
    plain = dict.fromkeys(("skip", "view", "known_inaccuracy", "cause"))
    return plain | {"step": 0, "op": "aten::mm", "verdict": verdict} | fields


@pytest.mark.parametrize(
    ("case", "rows", "outcome"),
    [
        ({}, [row("pass")], "pass"),
        ({}, [row("pass"), row("fail")], "FAIL"),
        ({}, [row("pass"), row("fail", step=1)], "pass"),
        ({}, [row("fail", known_inaccuracy="It is torch's.")], "pass"),
        ({}, [], "could not tell"),
        ({}, [row("pass", view=True)], "could not tell"),
        ({}, [row("pass"), row("pending")], "could not tell"),
        ({}, [row("pass"), row("skip", skip="unknown_operator")], "could not tell"),
        ({"may_skip": True}, [row("pass"), row("skip", skip="unsupported")], "pass"),
        ({"outcome": "could not tell"}, [row("fail")], "FAIL"),
        ({"outcome": "FAIL"}, [row("pass")], "FAIL"),
        ({"planted": "aten::mm"}, [row("fail")], "pass"),
        ({"planted": "aten::mm"}, [row("pass"), row("fail", op="aten::exp")], "could not tell"),
    ],
)
def test_the_outcome_of_a_case(case, rows, outcome):
    assert report.judge_case(Case("case", steps=[0], **case), rows).outcome == outcome
