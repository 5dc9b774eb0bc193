"""What a job says of the steps, ranks and names that its config asks for and it never meets."""

import multiprocessing
import os
import signal
import sys
import time
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import probe as package
from probe import PrecisionDebugger
from tests.e2e import monitored_jobs, monitoring
from tests.e2e.dumps import Dump, folder_config, probe
from tests.e2e.helpers import with_section
from trials import jobs
from trials.jobs import captured


def trainer():
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        model(torch.ones(2, 4)).view(-1).sum().backward()
        optimizer.step()

    return model, step


def train(steps=2):
    model, step = trainer()
    for _ in range(steps):
        with captured(model):
            step()


def train_after_one_start():
    model, step = trainer()
    PrecisionDebugger.start(model)
    for _ in range(2):
        step()
        PrecisionDebugger.step()
    model(torch.ones(2, 4))


def count_steps_at_their_start():
    model, step = trainer()
    PrecisionDebugger.start(model)
    for _ in range(2):
        PrecisionDebugger.step()
        step()


def infer():
    PrecisionDebugger.start()
    F.gelu(torch.ones(2))


def infer_in_the_next_step():
    infer()
    PrecisionDebugger.step()
    F.gelu(torch.ones(2))


def never_start():
    PrecisionDebugger.step()


def warnings_of(stderr):
    return [line.partition("warning: ")[2] for line in stderr.splitlines() if "warning: " in line]


NEVER = "Torch.never.0.forward"
GELU = "Functional.gelu.0.forward"
CASES = [
    (train, {"step": ["0-1000000"]}, {"list": ["gelu", "elu"]}, None),
    (train, {"step": [0, 5]}, {}, "step 5"),
    (train, {"step": [2]}, {}, "step 2"),
    (train, {"step": [501], "first_step": 500}, {}, None),
    (train, {"step": [1], "first_step": 500}, {}, "step 1"),
    (train, {"rank": ["1-7"]}, {}, "ranks 1-7"),
    (train, {}, {"list": ["gelu", "glu"]}, 'list: "glu"'),
    (train, {}, {"list": ["gelu", "GELU"]}, 'list: "GELU"'),
    (train, {"level": "mix"}, {"list": ["GELU"]}, None),
    (train, {}, {"scope": [NEVER, GELU]}, f'scope: "{NEVER}"'),
    (train, {}, {"scope": [GELU, "Functional.gelu.0.backward"]}, None),
    (train, {"task": "statistics"}, {"tensor_list": ["gelu", "glu"]}, 'tensor_list: "glu"'),
    (train, {"task": "overflow_check"}, {"list": ["gelu"]}, None),
    (train, {"task": "overflow_check"}, {"list": ["glu"]}, 'list: "glu"'),
    (train, {"task": "overflow_check", "step": [9]}, {}, "step 9"),
    (train_after_one_start, {"step": [0, 1, 2]}, {}, "step 2"),
    (count_steps_at_their_start, {"step": [0, 1, 2]}, {}, None),
    (infer, {"step": [0]}, {}, None),
    (infer, {"step": [3]}, {}, "step 3"),
    (infer, {}, {"list": ["gelu.0.forward", "gelu.0.backward"]}, 'list: "gelu.0.backward"'),
    (infer_in_the_next_step, {"step": [0, 1]}, {}, None),
    (never_start, {"step": [0]}, {}, "step 0"),
]


@pytest.mark.parametrize("to_server", [False, True])
@pytest.mark.parametrize(
    ("function", "keys", "section", "missing"),
    CASES,
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_what_never_comes_is_a_warning_and_a_gap(
    server, run, tmp_path, to_server, function, keys, section, missing
):
    dump = tmp_path / "dump"
    config = server.config(run, **keys) if to_server else folder_config(dump, **keys)
    warned = warnings_of(jobs.run(with_section(config, section), function).stderr)
    done = server.probe("results", run, "--wait") if to_server else probe("first-nan", dump)
    if missing is None:
        assert (warned, done.returncode) == ([], 0), done
    else:
        assert len(warned) == 1 and missing in warned[0]
        assert done.returncode == 2 and missing in done.stdout + done.stderr, done


def test_a_job_whose_step_never_comes_sets_the_earlier_dump_aside_and_says_where(tmp_path):
    dump = tmp_path / "dump"
    jobs.run(folder_config(dump), train)
    stderr = jobs.run(folder_config(dump, step=[7]), train).stderr
    (earlier,) = (dump / "earlier").iterdir()
    assert f"moved an earlier job's dump to {earlier}" in stderr
    assert (Dump(earlier).steps(), Dump(dump).steps()) == ([0, 1], [7])
    assert probe("first-nan", dump).returncode == 2


def test_a_job_with_only_a_shortfall_leaves_it_in_the_spool(server, run, tmp_path):
    keys = {"spool_path": str(tmp_path / "spool"), "exit_wait_seconds": 0}
    jobs.run(server.config(run, spool_path=keys["spool_path"]), train)
    assert server.probe("results", run, "--wait").returncode == 0
    refused = with_section(server.config(run, step=[7], **keys), {"tls_server_name": "another"})
    jobs.run(refused, train)
    done = server.probe("results", run)
    assert done.returncode == 2 and "has not reached the server" in done.stdout
    server.probe("upload", tmp_path / "spool")
    done = server.probe("results", run)
    assert done.returncode == 2 and "step 7" in done.stdout


def train_until_sigterm():
    train()
    os.kill(os.getpid(), signal.SIGTERM)
    signal.pause()


@pytest.mark.parametrize("to_server", [False, True])
def test_a_sigterm_sends_the_shortfall_too(server, run, tmp_path, to_server):
    dump = tmp_path / "dump"
    config = server.config(run, step=[7]) if to_server else folder_config(dump, step=[7])
    with pytest.raises(RuntimeError, match=r"(?s)status -15.*names step 7"):
        jobs.run(config, train_until_sigterm)
    done = server.probe("results", run) if to_server else probe("first-nan", dump)
    assert done.returncode == 2 and "step 7" in done.stdout + done.stderr


def train_as_rank(config, rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="3", PROBE_JOB="one launch")
    PrecisionDebugger(config)
    train(1)


def test_the_server_expects_only_the_chosen_ranks(server, run):
    config = server.config(run, rank=["1-2"])
    jobs.run(None, train_as_rank, config, 1)
    done = server.probe("results", run, "--wait")
    assert done.returncode == 2 and "rank 2 of the job's 3 never arrived" in done.stdout
    jobs.run(None, train_as_rank, config, 2)
    assert server.probe("results", run, "--wait").returncode == 0


def monitor_as_rank_0(folder, monitor_keys):
    os.environ.update(RANK="0", WORLD_SIZE="3")
    model, optimizer, _ = monitoring.monitored(folder, monitor_keys)
    monitoring.train(model, optimizer, 2)


def test_the_monitors_chosen_ranks_are_its_module_ranks(server, run, tmp_path):
    monitor_keys = monitored_jobs.keys(server, run) | {"module_ranks": [0]}
    jobs.run(None, monitor_as_rank_0, tmp_path, monitor_keys)
    assert server.attempts(run)[0]["environment"]["chosen_ranks"] == [{}], "from 0 to 0"


def launch_a_trainer():
    PrecisionDebugger.start()
    time.sleep(0.02)  # The times of files are coarse.
    child = multiprocessing.get_context("fork").Process(target=train)
    child.start()
    child.join()


def test_a_launcher_leaves_its_childs_dump_in_place(tmp_path):
    dump = tmp_path / "dump"
    config = folder_config(dump, step=[1])
    assert warnings_of(jobs.run(config, launch_a_trainer).stderr) == []
    assert GELU in Dump(dump).names(step=1)


def debug_after_monitoring(folder, monitor_keys, config):
    model, optimizer, _ = monitoring.monitored(folder, monitor_keys)
    monitoring.train(model, optimizer, 2)
    PrecisionDebugger(config)
    train()


def test_a_monitors_own_stream_does_not_hide_the_debuggers_shortfall(server, run, tmp_path):
    config = with_section(server.config(run, step=[0, 7]), {"list": ["gelu", "glu"]})
    jobs.run(None, debug_after_monitoring, tmp_path, monitored_jobs.keys(server, run), config)
    assert len(server.attempts(run)) == 2
    stdout = server.probe("results", run, "--wait").stdout
    assert "step 7" in stdout and 'list: "glu"' in stdout


RESUMED = """
import torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(2):
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
model(torch.ones(2, 4))
"""


def test_the_calls_after_the_last_optimizer_step_make_no_step_under_exec(server, run):
    def results(**keys):
        config = server.config(run, **keys)
        probe("exec", "--config", config, "--", sys.executable, "-c", RESUMED).check_returncode()
        return server.probe("results", run, "--wait")

    done = results(step=[2])
    assert done.returncode == 2 and "names step 2" in done.stdout
    done = results(step=["2-9"], first_step=2, budget=1)
    assert done.returncode == 0 and " of 2 steps" in done.stdout, done


def train_with_gradients():
    model, step = trainer()
    PrecisionDebugger.monitor(model)
    step()


@pytest.mark.parametrize(
    ("task", "function", "keys", "missing"),
    [
        ("grad_probe", train_with_gradients, {"step": [5, 7], "first_step": 5}, "step 7,"),
        ("free_benchmark", train, {"step": [7]}, "step 7,"),
        ("free_benchmark", train, {"scope": [GELU, NEVER]}, f'scope: "{NEVER}"'),
    ],
)
def test_the_tools_warn(tmp_path, task, function, keys, missing):
    stderr = jobs.run(folder_config(tmp_path / "dump", task, **keys), function).stderr
    (warning,) = warnings_of(stderr)
    assert missing in warning


def misspell_names():
    kernels = types.SimpleNamespace(scale=lambda x: x * 2, shift=lambda x: x + 1)
    for api in ("scale", "shift"):
        PrecisionDebugger.register_custom_api(kernels, api, "kernels")
    for name in ("aten::gelu", "aten::gleu", "kernels.scale", "kernels.scal", "elsewhere::fused"):
        package.reference(name)(lambda x: x)
    with captured():
        kernels.scale(torch.ones(2))


def test_an_api_that_is_never_called_and_a_misspelt_reference_get_a_warning(tmp_path):
    warned = warnings_of(jobs.run(folder_config(tmp_path / "dump"), misspell_names).stderr)
    assert [line.split("'")[1] for line in warned] == [
        "kernels.shift",
        "aten::gleu",
        "kernels.scal",
    ]
    assert warned[2].endswith("did you mean 'kernels.scale'?")
