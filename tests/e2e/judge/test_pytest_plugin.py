"""The pytest plug-in, in a pytest of its own."""

import re
import subprocess
import sys

import pytest

from tests.e2e import scripts

SUITE = """
import pytest

def wrong():
    from trials import faults
    faults.frequent_token()

def test_right(): torch.ones(4).exp()
def test_wrong(): wrong()
def test_no_tensors(): assert "probe" not in sys.modules or os.getenv("CHECKS")

@pytest.mark.probe
def test_marked_wrong(): wrong()

@pytest.mark.probe
def test_marked_and_empty(): pass

@pytest.mark.probe(verdicts=[{"op": "embedding_dense_backward", "accept": "known"}])
def test_marked_and_accepted(): wrong()

@pytest.mark.no_probe
def test_left_out(): wrong()

def test_skipped(): pytest.skip()

def test_own_check():
    from probe import check_operators
    with pytest.raises(AssertionError), check_operators():
        wrong()
"""
MARKED = {"marked_wrong", "marked_and_empty"}


def run_suite(folder, *flags):
    (folder / "test_suite.py").write_text(scripts.PLANT + SUITE)
    return subprocess.run(
        [sys.executable, "-m", "pytest", "--strict-markers", *flags],
        cwd=folder,
        env=scripts.variables(CHECKS="1" if flags else ""),
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize(("flags", "failed"), [([], MARKED), (["--probe"], {"wrong", *MARKED})])
def test_which_tests_fail(tmp_path, flags, failed):
    said = run_suite(tmp_path, *flags).stdout
    assert set(re.findall(r"^FAILED \S+::test_(\w+)", said, re.M)) == failed, said
    assert "FAIL  aten::embedding_dense_backward" in said


@pytest.mark.parametrize(("only", "status"), [("no_tensors", 1), ("skipped", 1), ("own_check", 0)])
def test_a_session_that_checks_nothing_is_no_pass(tmp_path, only, status):
    done = run_suite(tmp_path, "--probe", "-k", only)
    assert (done.returncode, "Nothing was checked" in done.stdout) == (status, status == 1), done
