"""A tensor beyond what 32 bits can count, and beyond any protobuf message."""

import json

import pytest
import torch

from tests.e2e.helpers import of, shown
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalServer

# In float64, so that the reference needs no wider copy.
COUNT = (2**31 + 2**20) // 8


def wrong_at_the_end(sound, x):
    y = sound(x)
    y[-1] = 7
    return y


def large_calls():
    x = torch.arange(COUNT, dtype=torch.float64)
    with captured():
        torch.neg(x)
        planted = faults.plant(faults.Fault("aten::neg", "", wrong_at_the_end))
        torch.neg(x)
        del planted


@pytest.mark.slow
def test_it_goes_from_training_to_its_verdict_and_back_out(tmp_path):
    with LocalServer(tmp_path, ["--workers", "1"]) as server:
        jobs.run(server.config("large", queue_bytes=256 << 20), large_calls)
        wrong, right = of(server.results("large"), "aten::neg")
        assert (wrong["verdict"], right["verdict"]) == ("fail", "pass"), (wrong, right)
        details = json.dumps(shown(server, "large", wrong))
        assert str(COUNT) in details
        assert str(COUNT - 1) in details
        assert server.probe("export", "large", "-o", tmp_path / "dump").returncode == 0
    (file,) = (tmp_path / "dump").rglob("Torch.neg.1.forward.output.0.pt")
    assert file.stat().st_size > 2**31
    expected = wrong_at_the_end(torch.neg, torch.arange(COUNT, dtype=torch.float64))
    assert torch.equal(torch.load(file, mmap=True), expected)
