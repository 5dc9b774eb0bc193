"""The packages and the environment variables that a run records, and that a comparison lists."""

import json
import os
import sys

import numpy as np
import torch

from probe import _numerics_setup
from tests.e2e.helpers import in_one_step, only, shown
from trials import jobs


def step_with(variables, folder):
    for name in _numerics_setup.VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(variables)
    sys.path.insert(0, str(folder))
    in_one_step(torch.ones, 3)


def recorded(server, run, variables, folder):
    jobs.run(server.config(run), step_with, variables, folder)
    return shown(server, run, only(server.results(run), "aten::ones"))["environment"]


def test_a_comparison_lists_what_differs_and_no_secret_is_recorded(server, run, tmp_path):
    for name in ("flash_attn-2.8.3+cu12", "Nvidia_NCCL_cu12-2.27.5", "private_thing-1.0"):
        (tmp_path / f"{name}.dist-info").mkdir()
    (tmp_path / "apex.egg-info").mkdir()
    (tmp_path / "apex.egg-info" / "PKG-INFO").write_text("Name: apex\nVersion: 0.1\n")
    variables = {"NCCL_ALGO": "Ring", "NCCL_PROTO": "LL", "HF_TOKEN": "hunter2"}
    environment = recorded(server, run, variables, tmp_path)
    assert environment["variables"] == {"NCCL_ALGO": "Ring", "NCCL_PROTO": "LL"}
    assert environment["packages"]["numpy"] == np.__version__
    assert "private" not in json.dumps(environment["packages"])

    recorded(server, f"{run}-old", {"NCCL_PROTO": "LL"}, tmp_path / "missing")
    done = server.probe("compare", run, f"{run}-old")
    assert done.returncode == 0
    for line in (
        "NCCL_ALGO is Ring, against unset",
        "apex is 0.1, against not installed",
        "flash-attn is 2.8.3+cu12, against not installed",
        "nvidia-nccl-cu12 is 2.27.5, against not installed",
    ):
        assert line in done.stdout
    assert "NCCL_PROTO" not in done.stdout and "numpy" not in done.stdout


def test_the_server_takes_the_longest_lists_that_a_job_can_make(server, run, tmp_path):
    for number in range(200):
        (tmp_path / f"triton_{number}{'x' * 100}-{'1' * 100}.dist-info").mkdir()
    variables = {name: "é\udcff" * 5000 + name for name in _numerics_setup.VARIABLES}
    environment = recorded(server, run, variables, tmp_path)
    assert len(environment["packages"]) == _numerics_setup.MOST_PACKAGES
    assert len(set(environment["variables"].values())) == len(variables)
