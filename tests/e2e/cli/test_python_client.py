"""probe.Client."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import probe
from probe import PrecisionDebugger
from tests.e2e.dumps import dump
from tests.e2e.helpers import numbered_calls
from trials import faults, jobs
from trials.jobs import captured

RUN = "--it's <b> 中文, $(x)"
DTYPES = (torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.bool, torch.cfloat)


def numbers(step, dtype=torch.float32):
    return (torch.arange(600.0).reshape(20, 30) % 7 + step).to(dtype)


def job():
    planted = faults.plant(faults.Fault("aten::tanh", "", lambda _, x: x.sigmoid()))
    model = torch.nn.ModuleDict({"a,b": torch.nn.Tanh()})
    for step in range(3):
        given = [numbers(step, dtype) for dtype in DTYPES]
        with captured(model):
            model["a,b"](given[0].t())
            for tensor in given:
                tensor.clone()
            given[0].add_(1)
            torch.tensor([math.inf, 1.0]).neg()
    del planted
    PrecisionDebugger.flush()


@pytest.fixture(scope="module")
def client(server):
    jobs.run(server.config(RUN, level="mix"), job)
    client = probe.Client(server.address, server.certs)
    assert list(client.results(RUN, wait=True))
    return client


def test_runs_and_results_agree_with_each_other(client):
    (run,) = (run for run in client.runs() if run.name == RUN)
    results = list(client.results(RUN))
    assert (run.calls, run.failed, run.ranks, run.lost) == (len(results), 3, 1, 0)
    first = results[0]
    assert (first.op, first.verdict, first.step, first.run) == ("aten::tanh", "fail", 0, RUN)
    assert first.score > 1


def test_filters_take_one_value_or_many(client):
    def steps(**filters):
        return [result.step for result in client.results(RUN, **filters)]

    assert steps(op="tanh", step=1) == [1]
    assert steps(verdict=["fail", "warn"], step=(s for s in (2, 0))) == [0, 2]
    assert steps(verdict="fail", step=range(1, 900_000), module="Tanh") == [1, 2]
    assert steps(op="tanh", rank=5) == []
    with pytest.raises(ValueError, match="step is empty"):
        steps(step=[])
    with pytest.raises(ValueError, match="module has an empty text"):
        steps(module="")
    with pytest.raises(probe.ClientError, match='"flail" is not valid'):
        steps(verdict="flail")


def test_the_frame_has_numbers_as_numbers_even_when_empty(client):
    frame = client.frame(RUN)
    assert frame[frame.verdict == "fail"].groupby("op").step.sum().to_dict() == {"aten::tanh": 3}
    empty = client.frame(RUN, rank=5)
    assert list(empty.columns) == list(frame.columns)
    assert (len(empty), empty.score.dtype, empty.step.dtype) == (0, "float64", "int64")


def test_a_calls_tensors_are_those_that_training_had(client):
    tensors = client.tensors(next(client.results(RUN, op="tanh", step=2)))
    assert list(tensors) == ["input.self", "output.0"]
    assert torch.equal(tensors["input.self"], numbers(2).t())
    assert torch.equal(tensors["output.0"], numbers(2).t().sigmoid())
    added = client.tensors(next(client.results(RUN, op="add_", step=1)))
    assert torch.equal(added["input.self"], numbers(1))
    assert torch.equal(added["output.0"], numbers(2))


def test_every_type_comes_back_as_itself(client):
    clones = client.calls(RUN, "Tensor.clone", step=1)
    loaded = [client.tensors(call)["input.self"] for call in clones]
    assert [tensor.dtype for tensor in loaded] == list(DTYPES)
    for tensor in loaded:
        assert torch.equal(tensor.view(torch.uint8), numbers(1, tensor.dtype).view(torch.uint8))


def test_calls_have_modules_stacks_and_statistics(client):
    (module,) = client.calls(RUN, "Module.a,b.Tanh.forward", step=1)
    assert (module.tensors[0].shape, module.tensors[0].max) == ((30, 20), 7)
    assert any("in job" in frame for frame in module.stack)
    assert client.call(RUN, module.id) == module
    assert torch.equal(client.tensor(RUN, module.tensors[0].name, step=1), numbers(1).t())
    assert next(client.calls(RUN, "Tensor.neg")).tensors[0].max == math.inf


def test_a_dump_folder_needs_no_server(tmp_path):
    folder = dump(tmp_path / "dump", job, level="mix")
    client = probe.Client("127.0.0.1:1")
    (module,) = client.calls(folder, "Module.a,b.Tanh.forward", step=2)
    assert torch.equal(client.tensors(module)["input.0"], numbers(2).t())


def test_what_is_missing_is_named(client, server, run):
    with pytest.raises(probe.NotFoundError, match="no-such-run"):
        list(client.results("no-such-run"))
    with pytest.raises(probe.NotFoundError, match="has no call 0:0:99999"):
        client.call(RUN, "0:0:99999")
    with pytest.raises(probe.NotFoundError, match="has no tensor"):
        client.tensor(RUN, "Tensor.neg.0.forward.output.7")
    jobs.run(server.config(run, task="statistics"), numbered_calls, 1, 100)
    with pytest.raises(probe.NotFoundError, match="only statistics"):
        client.tensors(next(client.results(run, op="cumsum")))
    with pytest.raises(probe.ClientError, match=r"ca\.crt"):
        probe.Client(server.address, server.store).runs()


def test_a_listing_that_is_dropped_leaves_no_process(client, server, run):
    def children():
        return set(Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())

    jobs.run(server.config(run, task="statistics"), numbered_calls, 600, 1)
    before = children()
    results = client.results(run)
    next(results)
    assert len(children() - before) == 1  # It waits for the reader.
    del results
    assert children() == before


def test_the_worked_example(client, server):
    example = Path(__file__).parents[3] / "examples/explore.py"
    variables = os.environ | {"PROBE_SERVER": server.address, "PROBE_TLS_PATH": str(server.certs)}
    said = subprocess.check_output([sys.executable, example, RUN], env=variables, text=True)
    assert said.startswith("3 of ")
    assert f"input.self: torch.float32 [30, 20], norm {numbers(0).double().norm():.6g}" in said
