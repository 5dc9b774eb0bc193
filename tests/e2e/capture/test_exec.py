"""probe exec, on scripts that know nothing of probe."""

import os
import signal
import sys
import textwrap

import pytest

from tests.e2e.dumps import folder_config, new_dump, probe, records
from tests.e2e.helpers import one_line

PRELUDE = """
import torch
from torch import nn

def make():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
    return model, lambda: model(torch.ones(2, 3)).sum()
"""


@pytest.fixture
def job(tmp_path):
    """Runs a script, and returns the process and the records of each folder."""

    def run_script(script, *flags, launcher=(), **keys):
        path = tmp_path / "job.py"
        path.write_text(PRELUDE + textwrap.dedent(script))
        config = folder_config(tmp_path / "dump", "statistics", "mix", **keys)
        done = probe("exec", "--config", config, *flags, "--", sys.executable, *launcher, path)
        assert done.returncode == 0, done.stderr
        folders = sorted((tmp_path / "dump").glob("*/*"))
        return done, {f"{f.parent.name}/{f.name}": list(records(f)) for f in folders}

    return run_script


def test_steps_are_iterations_with_two_optimizers_a_scaler_and_loader_workers(job):
    _, folders = job("""
        model, loss = make()
        first, last = (torch.optim.SGD(model[i].parameters(), 0.1) for i in (0, 2))
        data = torch.utils.data.DataLoader(
            torch.ones(4, 3), num_workers=1, collate_fn=lambda rows: nn.ReLU()(rows[0]),
            multiprocessing_context="fork")
        scaler = torch.amp.GradScaler("cpu")
        for i, _ in enumerate(data):
            if i < 2:
                loss().backward()
                first.step()
                last.step()
            else:
                scaler.scale(loss() * (float("inf") if i == 2 else 1)).backward()
                scaler.step(first)
                scaler.step(last)
                scaler.update()
            model.zero_grad()
    """)
    assert list(folders) == [f"step{i}/rank" for i in range(4)]
    for step, names in enumerate(folders.values()):
        assert [n for n in names if "Tanh" in n] == [
            "Module.1.Tanh.forward.0",
            "Module.1.Tanh.backward.0",
        ]
        assert sum(name.startswith("Tensor.add_.") for name in names) == (0 if step == 2 else 4)


@pytest.mark.parametrize("to_server", [False, True])
def test_capture_comes_back_for_each_selected_step(to_server, server, run, tmp_path):
    script = "model, loss = make(); sgd = torch.optim.SGD(model.parameters(), 0.1)\n"
    (tmp_path / "job.py").write_text(PRELUDE + script + "for _ in range(6): loss(); sgd.step()")
    config, dump = new_dump(tmp_path, step=[1, 4])
    config = server.config(run, step=[1, 4]) if to_server else config
    probe("exec", "--config", config, "--", sys.executable, tmp_path / "job.py")
    steps = sorted({row["step"] for row in server.results(run)}) if to_server else dump.steps()
    assert steps == [1, 4]


def test_torchrun_gives_each_rank_its_folder_and_the_launcher_none(job):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    done, folders = job(
        """
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(nn.Linear(3, 1))
        optimizer, unused = (torch.optim.SGD(model.parameters(), 0.1) for _ in range(2))
        for _ in range(3):
            model(torch.ones(2, 3)).sum().backward()
            optimizer.step()
        torch.distributed.destroy_process_group()
        """,
        launcher=[*launcher, "--nproc-per-node", "2"],
        step=[1],
    )
    assert list(folders) == ["step1/rank0", "step1/rank1"]
    for names in folders.values():
        assert [n for n in names if n.startswith("Functional.linear") and "forward" in n] == [
            "Functional.linear.0.forward"
        ]
    assert "captured nothing" not in done.stderr


def test_a_script_with_no_module_is_captured_from_import_and_told_so_otherwise(job):
    done, folders = job("torch.ones(2).cos()")
    assert folders == {}
    assert "--from-import" in done.stderr
    _, folders = job("torch.ones(2).cos()", "--from-import")
    assert folders == {"step0/rank": ["Tensor.cos.0.forward"]}


def test_a_script_with_its_own_debugger_keeps_it(job, tmp_path):
    done, folders = job(f"""
        from probe import PrecisionDebugger
        debugger = PrecisionDebugger(dump_path={str(tmp_path / "own")!r})
        model, loss = make()
        debugger.start(model)
        loss()
        debugger.stop()
    """)
    assert folders == {}
    assert "Functional.linear.1.forward" in records(tmp_path / "own/step0/rank")
    assert "its own PrecisionDebugger" in done.stderr


def test_other_processes_are_left_as_they_are(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    command = ["exec", "--config", folder_config(tmp_path / "dump"), "--", sys.executable, "-c"]
    script = "import sys, sitecustomize; print(sitecustomize.MARK, 'torch' in sys.modules); exit(7)"
    done = probe(*command, script, env=os.environ | {"PYTHONPATH": path})
    assert (done.returncode, done.stdout, done.stderr) == (7, "theirs False\n", "")
    assert probe(*command, "import os; os.kill(os.getpid(), 15)").returncode == -signal.SIGTERM


def test_a_bad_config_or_command_stops_it_before_the_job(tmp_path):
    bad = folder_config(tmp_path / "bad", level="L9")
    one_line(probe("exec", "--config", bad, "--", "echo", "ran"), "level", "bad.json")
    good = folder_config(tmp_path / "good")
    one_line(probe("exec", "--config", good, "--", tmp_path / "absent"), "cannot run", "absent")


def test_a_compiled_optimizer_and_one_that_raised_count_their_steps(job):
    _, folders = job("""
        model, loss = make()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        try:
            optimizer.step(lambda: 1 / 0)
        except ZeroDivisionError:
            pass
        step = torch.compile(optimizer.step, backend="eager")
        for _ in range(3):
            loss().backward()
            step()
    """)
    assert list(folders) == [f"step{i}/rank" for i in range(4)]
