"""Capture never changes or breaks the job that it watches."""

import contextlib
import ctypes
import gc
import hmac
import os
import signal
import warnings
import weakref

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from probe import PrecisionDebugger
from tests.e2e import awkward_jobs
from tests.e2e.dumps import dumped, leaves, new_dump
from tests.e2e.helpers import findings
from trials import jobs
from trials.jobs import captured
from trials.ranks import on_ranks

TO_FOLDER = {
    "L0": {"level": "L0"},
    "L1": {"level": "L1", "summary_mode": "md5"},
    "mix": {"level": "mix", "task": "tensor"},
    "L2": {"level": "L2", "task": "tensor", "list": ["linear"]},
    "debug": {"level": "debug"},
    "structure": {"task": "structure"},
}
WAYS = [*TO_FOLDER, "server"]


def fingerprints(cases, capture):
    seed = dist.get_rank() if dist.is_initialized() else 0
    return awkward_jobs.fingerprints(cases, captured if capture else contextlib.nullcontext, seed)


@pytest.fixture(scope="module")
def plain():
    return jobs.run(None, fingerprints, awkward_jobs.ALONE, False).value


@pytest.fixture(scope="module")
def plain_ranks():
    return [done.value for done in on_ranks(None, 2, fingerprints, awkward_jobs.TOGETHER, False)]


def config_for(way, server, run, tmp_path):
    if way == "server":
        return server.config(run, level="mix")
    return new_dump(tmp_path, **TO_FOLDER[way])[0]


def check_nothing_went_wrong(way, server, run, finished):
    for done in finished:
        assert "dropping" not in done.stderr and "INCOMPLETE" not in done.stderr, done.stderr
    if way == "server":
        assert findings(server.results(run)) == []


@pytest.mark.parametrize("way", WAYS)
def test_awkward_jobs_are_bit_identical(way, plain, server, run, tmp_path):
    done = jobs.run(config_for(way, server, run, tmp_path), fingerprints, awkward_jobs.ALONE, True)
    assert done.value == plain
    check_nothing_went_wrong(way, server, run, [done])


@pytest.mark.parametrize("way", WAYS)
def test_distributed_jobs_are_bit_identical(way, plain_ranks, server, run, tmp_path):
    config = config_for(way, server, run, tmp_path)
    finished = on_ranks(config, 2, fingerprints, awkward_jobs.TOGETHER, True)
    assert [done.value for done in finished] == plain_ranks
    check_nothing_went_wrong(way, server, run, finished)


@pytest.fixture(scope="module")
def plain_inductor():
    return jobs.run(None, fingerprints, [awkward_jobs.inductor], False).value


@pytest.mark.parametrize(
    "way", [*(pytest.param(way, marks=pytest.mark.slow) for way in TO_FOLDER), "server"]
)
def test_compiled_kernels_are_judged_or_else_a_gap(way, plain_inductor, server, run, tmp_path):
    config = config_for(way, server, run, tmp_path)
    done = jobs.run(config, fingerprints, [awkward_jobs.inductor], True)
    assert done.value == plain_inductor
    # Forward and backward, in each of two steps.
    assert ("4 compiled calls not seen" in done.stderr) == (way not in ("debug", "server")), (
        done.stderr
    )
    assert "dropping" not in done.stderr
    if way == "server":
        assert findings(server.results(run)) == []
        assert server.probe("results", run, "--wait").returncode == 0


class Keeps(nn.Module):
    def forward(self, value):
        return value


def odd_tensors():
    x = torch.randn(4, 4)
    cycle = [x]
    cycle += [cycle, cycle]
    return {
        "sparse": x.to_sparse(),
        "csr": x.to_sparse_csr(),
        "nested": torch.nested.nested_tensor([x, x[:2]]),
        "jagged": torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged, requires_grad=True),
        "meta": torch.ones(3, device="meta", requires_grad=True),
        "quantized": torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
        "mkldnn": x.to_mkldnn(),
        "empty": torch.ones(0, 3),
        "scalar": torch.tensor(-2.5),
        "expanded": torch.tensor([1.0, 3.0]).expand(500, 2),
        "conjugate": torch.tensor([3 + 4j]).conj(),
        "negative": torch.tensor([3 + 4j]).conj().imag,
        "float8": torch.tensor([1.0, -2.0]).to(torch.float8_e4m3fn),
        "float4": torch.zeros(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "lazy": nn.UninitializedParameter(),
        "cycle": cycle,
    }


def use_odd_tensors():
    warnings.simplefilter("ignore")
    model = nn.ModuleDict({name: Keeps() for name in odd_tensors()})
    model["embedding"] = nn.Embedding(5, 3, sparse=True)
    model["late"] = nn.LazyLinear(2)
    with captured(model):
        for name, value in odd_tensors().items():
            assert model[name](value) is value
            PrecisionDebugger.save(value, name)
            if isinstance(value, torch.Tensor) and name not in ("lazy", "float4"):
                torch.clone(value)
        model["late"](model["embedding"](torch.tensor([1, 1]))).sum().backward()
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            torch.mm(torch.ones(2, 3), torch.ones(2, 3))


@pytest.mark.parametrize("way", WAYS)
def test_odd_tensors_never_raise_into_training(way, server, run, tmp_path):
    done = jobs.run(config_for(way, server, run, tmp_path), use_odd_tensors)
    check_nothing_went_wrong(way, server, run, [done])


def test_odd_tensors_are_described(tmp_path):
    dump = dumped(tmp_path, use_odd_tensors, task="tensor", level="mix")
    records = dump.records()

    def seen(name, *keys):
        leaf = records[f"Module.{name}.Keeps.forward.0"]["input_args"][0]
        return tuple(leaf[key] for key in keys)

    for name in ("sparse", "csr", "mkldnn"):
        assert seen(name, "shape", "Max") == ([4, 4], None)
    assert seen("quantized", "dtype", "shape") == ("torch.qint8", [4, 4])
    assert seen("meta", "shape", "Mean") == ([3], None)
    assert seen("empty", "shape", "Norm") == ([0, 3], None)
    assert seen("scalar", "Max", "Norm") == (-2.5, -2.5)
    assert seen("expanded", "shape", "Mean") == ([500, 2], 2)
    assert seen("conjugate", "Max") == (5,)
    assert seen("negative", "Max") == (-4,)
    assert seen("float8", "dtype", "Min") == ("torch.float8_e4m3fn", -2)
    for name in ("expanded", "conjugate", "negative", "float8", "scalar"):
        saved = torch.load(dump.tensor_files() / seen(name, "data_name")[0])
        assert saved.tolist() == odd_tensors()[name].tolist()
    assert "output" not in records["Torch.mm.0.forward"]
    assert dict(leaves(records["Module.embedding.Embedding.parameters_grad"]))[".weight.0"]


def drop_models():
    PrecisionDebugger.start()
    for _ in range(3):
        model = awkward_jobs.mlp()
        model(torch.ones(8))
        weight, model = weakref.ref(model[0].weight), None
        assert weight() is None


def test_capture_keeps_no_model_alive(tmp_path):
    assert "Module.0.Linear.forward.2" in dumped(tmp_path, drop_models, level="L0").names()


def heap_bytes():
    class Info(ctypes.Structure):
        _fields_ = [(f"field{i}", ctypes.c_size_t) for i in range(10)]

    gc.collect()
    function = ctypes.CDLL(None).mallinfo2
    function.restype = Info
    info = function()
    return info.field4 + info.field7  # Mapped, and in use.


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        # Nodes that live as long as the job, as under DDP.
        self.shifted = self.linear.bias + 1

    def forward(self, x, label):
        return F.relu(self.linear(x)) + self.shifted.float()


def thousand_steps():
    model = nn.Sequential(Remembers(), Keeps())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    sizes = []
    for step in range(1200):
        with captured(model):
            y = model[1](model[0](torch.randn(2, 8, requires_grad=True), label="fixed"))
            y.sum().backward()
            optimizer.step()
        output, y = weakref.ref(y), None
        assert output() is None
        if step % 100 == 99:
            PrecisionDebugger.flush()  # Or the queue's index would grow with its longest backlog.
        if step in (199, 1199):
            sizes.append(heap_bytes())
    return sizes


@pytest.mark.parametrize("way", ["folder", "server"])
def test_memory_stays_flat_over_a_thousand_steps(way, server, run, tmp_path):
    config = new_dump(tmp_path, level="mix")[0]
    if way == "server":
        config = server.config(run, "statistics", level="mix")
    early, late = jobs.run(config, thousand_steps).value
    assert late - early < 100 * 1000, "less than one small allocation a step"


def fork_while_connecting():
    """Returns how many children hung. Like a DataLoader worker, each needs OpenSSL's locks."""
    children = []
    with jobs.captured():
        for _ in range(12):
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(30)
                hmac.new(b"key", b"message", "sha512_256").digest()
                os._exit(0)
            children.append(child)
    return sum(os.waitpid(child, 0)[1] != 0 for child in children)


def test_children_that_are_forked_while_the_client_connects_do_not_hang(server, run):
    started = [jobs.Job(server.config(f"{run}-{i}"), fork_while_connecting) for i in range(8)]
    assert [job.finish().value for job in started] == [0] * 8
