"""`probe check -- COMMAND`, on scripts that know nothing of probe."""

import json
import os
import re
import signal
import subprocess

import pytest

from tests.e2e import scripts
from tests.e2e.helpers import one_line, wait_for
from tests.e2e.server.test_access import stored, trains_until
from trials import jobs

GELU = "approximate_gelu"
PYTHON = ["python"]


@pytest.fixture
def folder(tmp_path):
    """A working folder with a script. At the end no process and no temporary file may be left."""
    (tmp_path / "train.py").write_text(scripts.PLAIN)
    (tmp_path / "tmp").mkdir()
    yield tmp_path
    assert scripts.processes_in(tmp_path) == []
    assert list((tmp_path / "tmp").glob("probe*")) == []


def start(folder, *words, **variables):
    return subprocess.Popen(
        ["probe", *map(str, words)],
        cwd=folder,
        env=scripts.variables(TMPDIR=str(folder / "tmp"), **variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def probe(folder, *words, **variables):
    process = start(folder, *words, **variables)
    output = process.communicate()
    return subprocess.CompletedProcess(words, process.returncode, *output)


def check(folder, *flags, launcher=PYTHON, **variables):
    return probe(folder, "check", *flags, "--", *launcher, "train.py", **variables)


def rows_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def kept(done):
    return re.search(r"kept .* in (\S+)", done.stderr)[1]


def test_a_fault_is_named_and_the_kept_folder_serves_other_commands(folder):
    good, bad = check(folder), check(folder, FAULT=GELU)
    assert (good.returncode, bad.returncode) == (0, 1), (good, bad)
    assert "no call failed" in good.stdout
    assert re.findall(r"FAIL  (\S+)  2 of 2 calls", bad.stdout) == ["aten::gelu"]
    assert "trained step 3" in bad.stdout
    assert "probe results" not in bad.stderr, "the private server has gone, and so has its run"

    call = re.search(r"id (\d+:\d+:\d+)", bad.stdout)[1]
    assert "aten::gelu" in probe(folder, "show", kept(bad), call).stdout
    assert probe(folder, "repro", kept(bad), call, "-o", "repro.py").returncode == 0
    assert (folder / "repro.data").exists()
    compared = probe(folder, "compare", kept(bad), kept(good))
    assert (compared.returncode, "gelu" in compared.stdout) == (1, True), compared


@pytest.mark.parametrize(
    ("flags", "checked", "trained"),
    [
        (["--steps", "1", "--stop"], {0}, 0),
        (["--step", "1,2", "--stop"], {1, 2}, 2),
        (["--steps", "all"], {0, 1, 2, 3}, 4),
    ],
)
def test_flags_choose_the_steps_and_the_end(folder, flags, checked, trained):
    done = check(folder, "--json", *flags)
    assert done.returncode == 0, done
    assert {row["step"] for row in rows_of(done) if row["op"] == "aten::gelu"} == checked
    assert done.stderr.count("trained step") == trained


def test_two_ranks_are_one_job_and_stop_together(folder):
    done = check(folder, "--json", "--stop", launcher=scripts.TWO_RANKS, FAULT=GELU, STEPS="999999")
    assert done.returncode == 1, done
    verdicts = {(row["rank"], row["verdict"]) for row in rows_of(done) if row["op"] == "aten::gelu"}
    assert verdicts == {(0, "pass"), (1, "fail")}
    assert "Gap" not in done.stderr


@pytest.mark.parametrize(
    ("variables", "status"),
    [
        ({"AFTER": "assert step < 2"}, 2),
        ({"AFTER": "assert step < 2", "FAULT": GELU}, 1),
    ],
)
def test_a_job_that_fails_is_never_a_pass(folder, variables, status):
    done = check(folder, "--summary", **variables)
    assert done.returncode == status, done
    assert [gap["kind"] for gap in json.loads(done.stdout)["gaps"]] == ["job_failed"]


OWN_STEPS = """
import torch
from probe import PrecisionDebugger
debugger = PrecisionDebugger()
for step in range(9):
    if step < 3:
        debugger.step()
        continue
    with debugger.capture():
        torch.ones(4).exp()
        assert step != 4
"""


def test_stop_counts_only_captured_steps_and_hides_no_crash(folder):
    (folder / "train.py").write_text(OWN_STEPS)
    done = check(folder, "--json", "--stop")
    assert (done.returncode, "AssertionError" in done.stderr) == (2, True), done
    assert {row["step"] for row in rows_of(done)} == {3, 4}


def test_a_trainer_that_is_left_in_the_background_is_a_gap(folder):
    waits = "python train.py >log & until grep -q 'step 3' log; do sleep 0.1; done"
    done = probe(folder, "check", "--summary", "--", "sh", "-c", waits, STEPS="999999999")
    assert done.returncode == 2, done
    assert [gap["kind"] for gap in json.loads(done.stdout)["gaps"]] == ["job_failed"]


def test_the_jobs_words_reach_it_unchanged(folder):
    words = ["[1,2]", "[]", "[[a]]", "", "graph", "-oc", "--", "--stop", "a,b", '"q"']
    done = probe(folder, "check", "--", "printf", "%s\\n", *words)
    assert done.stdout.splitlines() == words


@pytest.mark.parametrize("command", [["true"], ["false"], ["no-such-program"]])
def test_a_job_that_trains_nothing_leaves_no_folder(folder, command):
    done = probe(folder, "check", "--", *command)
    assert (done.returncode, "nothing was checked" in done.stderr) == (2, True), done
    assert list(folder.glob("probe_check*")) == []


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["^C", "TERM"]
)
def test_an_interrupted_check_reports_and_leaves_no_process(folder, send, number):
    stray = "import subprocess; step or subprocess.Popen(['sleep', '999'], start_new_session=True)"
    process = start(
        folder, "check", "--", *PYTHON, "train.py", STEPS="999999999", FAULT=GELU, AFTER=stray
    )
    while process.stdout.readline() != "trained step 3\n":
        assert process.poll() is None
    send(process.pid, number)
    output, _ = process.communicate()
    assert process.returncode == 1
    assert "FAIL  aten::gelu" in output
    assert "the job was interrupted" in output


def test_a_server_of_the_users_is_used_in_place_of_a_private_one(folder, server, run):
    named = {"PROBE_SERVER": server.address, "PROBE_TLS_PATH": str(server.certs)}
    twice = f"FAULT={GELU} python train.py; python train.py"
    done = probe(folder, "check", "--run", run, "--", "sh", "-c", twice, **named)
    assert (done.returncode, "FAIL  aten::gelu" in done.stdout) == (1, True), done
    assert server.probe("results", run).returncode == 0
    assert list(folder.glob("probe_check*")) == []


def test_another_job_of_that_name_never_stands_in(folder, server, run):
    def status():
        return probe(folder, *server.command("check", "--run", run, "--", "true")[1:]).returncode

    other = jobs.Job(server.config(run), trains_until, folder / "stop")
    wait_for(lambda: stored(server, run))
    while_running = status()
    (folder / "stop").touch()
    other.finish()
    assert (while_running, status()) == (2, 2)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "give a job after --"),
        (["python", "train.py"], "give a job after --"),
        (["--steps", "0", "--", "true"], "above 0"),
        (["--budget", "3", "--", "true"], "at most 1"),
        (["--stop", "--budget", "0.1", "--", "true"], "needs a last step"),
        (["--run", "r", "--", "true"], "needs --server"),
        (["--device", "0", "--", "true"], "is for a dump"),
        (["--stop", "."], "is for a job"),
    ],
)
def test_bad_arguments(folder, words, said):
    one_line(probe(folder, "check", *words), said)


@pytest.mark.parametrize(
    ("launcher", "faulty"),
    [
        pytest.param(PYTHON, True, id="one-faulty"),
        pytest.param(PYTHON, False, id="one-sound", marks=pytest.mark.slow),
        pytest.param(scripts.TWO_RANKS, True, id="two-faulty", marks=pytest.mark.slow),
        pytest.param(scripts.TWO_RANKS, False, id="two-sound", marks=pytest.mark.slow),
    ],
)
def test_a_hugging_face_script(folder, launcher, faulty):
    (folder / "train.py").write_text(scripts.HUGGING_FACE)
    done = check(folder, "--json", launcher=launcher, **({"FAULT": GELU} if faulty else {}))
    assert done.returncode == faulty, done.stderr
    rows = rows_of(done)
    failed = [(row["op"], row["step"]) for row in rows if row["verdict"] == "fail"]
    # Each of the two steps accumulates two batches.
    assert failed == [("aten::gelu", step) for step in (0, 0, 1, 1) if faulty]
    assert {row["step"] for row in rows if row["phase"] == "optimizer"} == {0, 1}
