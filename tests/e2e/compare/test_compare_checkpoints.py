"""`probe compare` on two checkpoints, as their real writers leave them."""

import argparse
import copy
import json
import math
import os
import pickle
import shutil
import subprocess
import zipfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

from tests.e2e.dumps import folder_config, probe
from tests.e2e.helpers import one_line
from trials.ranks import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def weights():
    torch.manual_seed(0)
    return {
        "embed.weight": torch.randn(9, 8),
        "layers.0.weight": torch.randn(6, 5, 7),
        "layers.0.bias": torch.randn(6),
        "norm.num_batches_tracked": torch.tensor(7),
        "norm.empty": torch.zeros(0, 3),
    }


def compare(tested, reference, *flags):
    """The exit status, and the findings by their names."""
    done = probe("compare", tested, reference, "--json", *flags)
    assert done.returncode != 2 or "Gap" in done.stderr, done.stderr
    return done.returncode, {row["value"]: row for row in map(json.loads, done.stdout.splitlines())}


@pytest.fixture
def saved(tmp_path):
    """Saves two objects with torch.save, and returns their paths."""

    def save(tested, reference):
        torch.save(tested, tmp_path / "tested.pt")
        torch.save(reference, tmp_path / "reference.pt")
        return tmp_path / "tested.pt", tmp_path / "reference.pt"

    return save


def in_shards(save, index):
    def write(state, folder):
        folder.mkdir()
        files = {name: f"part-{number % 2}" for number, name in enumerate(state)}
        for file in set(files.values()):
            save({name: state[name] for name in state if files[name] == file}, folder / file)
        (folder / index).write_text(json.dumps({"weight_map": files}))

    return write


def as_views_of_one_buffer(state, path):
    """The floats lie transposed in one storage."""
    floats = {name: value for name, value in state.items() if value.is_floating_point()}
    flat = torch.cat([value.transpose(0, -1).flatten() for value in floats.values()])
    parts = flat.split([value.numel() for value in floats.values()])
    for (name, value), part in zip(floats.items(), parts, strict=True):
        floats[name] = part.view(value.transpose(0, -1).shape).transpose(0, -1)
    torch.save(state | floats, path)


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


FORMATS = {
    "safetensors": save_file,
    "sharded safetensors": in_shards(save_file, "model.safetensors.index.json"),
    "sharded torch.save": in_shards(torch.save, "pytorch_model.bin.index.json"),
    "torch.save": torch.save,
    "protocol 5": lambda state, path: torch.save(state, path, pickle_protocol=5),
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "views": as_views_of_one_buffer,
    "numpy": lambda state, path: torch.save({n: v.numpy() for n, v in state.items()}, path),
    "distributed": lambda state, path: dcp.save(state, checkpoint_id=path),
    "wrapped": lambda state, path: torch.save(prefixed("_orig_mod.module.", state), path),
    "training state": lambda state, path: torch.save(
        {"ema": weights(), "model": prefixed("module.", state), "rng": torch.get_rng_state()}, path
    ),
    "lightning": lambda state, path: torch.save(
        {"epoch": 3, "state_dict": prefixed("net.", state)}, path
    ),
}


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_each_format_compares_with_safetensors_by_parameter(tmp_path, write):
    save_file(weights(), tmp_path / "reference")
    write(weights(), tmp_path / "same")
    assert compare(tmp_path / "same", tmp_path / "reference", "--exact") == (0, {})

    state = weights()
    state["layers.0.weight"][4, 1, 6] += 0.01
    write(state, tmp_path / "changed")
    status, found = compare(tmp_path / "reference", tmp_path / "changed")
    assert (status, list(found)) == (1, ["layers.0.weight"])
    row = found["layers.0.weight"]
    assert (row["cause"], row["module"]) == ("weights", "layers.0")
    peak = state["layers.0.weight"].abs().max().item()
    assert row["error"] == pytest.approx(0.01 / (2 * peak), rel=1e-3)


def one_changed(x, value):
    return x.index_fill(0, torch.tensor([len(x) - 1]), value)


X = torch.randn(3000, generator=torch.Generator().manual_seed(0))
# The two tensors; the finding's cause and some of its words; and whether they pass --exact.
VALUES = {
    "bfloat16": (X.bfloat16(), X, None, False),
    "float16 against bfloat16": (X.half(), X.bfloat16(), None, False),
    "float8": (X.to(torch.float8_e4m3fn), X, None, False),
    "widened": (X.double(), X, None, True),
    "last digits": (X * (1 + 2**-22), X, None, False),
    "the same NaN": (one_changed(X, math.nan).double(), one_changed(X, math.nan), None, True),
    "lazy conjugate": ((X * 1j).conj(), X * -1j, None, True),
    "a factor": (X * 2, X, ("weights", "2 times the reference"), False),
    "1e-4": (X + 1e-4, X, ("weights", "differs by"), False),
    "0.3% under a conversion": ((X * 1.003).bfloat16(), X, ("weights", "differs by"), False),
    "a 16-bit last place": (X.bfloat16() * (1 + 2**-7), X.bfloat16(), ("weights", "by"), False),
    "a NaN": (one_changed(X, math.nan), X, ("weights", "NaNs"), False),
    "overflow": ((X * 1e5).half(), X * 1e5, ("weights", "infinities"), False),
    "underflow": ((X * 1e-8).half(), X * 1e-8, ("rounding", "too small"), False),
    "large integers": (
        torch.tensor([2**60]),
        torch.tensor([2**60 + 1]),
        ("weights", "other"),
        False,
    ),
    "a count": (torch.tensor(1e6), torch.tensor(1e6 + 1), ("weights", "by up to 1"), False),
    "a shape": (X.view(30, 100), X, ("shape", "float32[30, 100], against float32[3000]"), False),
    "no tensor": (None, X, ("shape", "None, against"), False),
}


def test_only_a_conversion_and_the_last_digits_are_rounding(saved):
    paths = saved(*({name: case[side] for name, case in VALUES.items()} for side in (0, 1)))
    status, found = compare(*paths)
    expected = {name: case[2] for name, case in VALUES.items() if case[2]}
    assert (status, set(found)) == (1, set(expected))
    for name, (cause, words) in expected.items():
        assert found[name]["cause"] == cause and words in found[name]["reason"], found[name]
    errors = [float(row.get("error") or 0) for row in found.values()]
    assert errors == sorted(errors, reverse=True)
    assert set(compare(*paths, "--exact")[1]) == {n for n, case in VALUES.items() if not case[3]}


W, V = torch.ones(2, 2), torch.arange(4.0)
# The two checkpoints, and the names of the findings.
KEYS = {
    "one each": ({"a": W, "b": W + 1}, {"a": W, "c": W + 1}, ["b", "c"]),
    "a renamed layer": ({"fc1.weight": W}, {"fc2.weight": W}, ["fc1.weight", "fc2.weight"]),
    "tied weights": ({"embed": W, "head": W}, {"embed": W}, []),
    "a wrapper beside its twin": ({"a": W, "module.a": V}, {"a": W, "module.a": -V}, ["module.a"]),
    "renamed sections": (
        {"model": {"a": W}, "optim": {"state": {0: {"m": V}}}},
        {"state_dict": {"a": W}, "optimizer": {"state": {0: {"m": -V}}}},
        ["optim.state.0.m"],
    ),
    "a missing section": ({"model": {"a": W}}, {"model": {"a": W}, "ema": {"b": V}}, ["ema.b"]),
    "another parameter's state": (
        {"a": W, "state": {0: {"m": V}}},
        {"a": W, "state": {1: {"m": V}}},
        ["state.0.m", "state.1.m"],
    ),
    "plain values": (
        {"a": W, "args": argparse.Namespace(out="x"), "param_groups": [{"lr": 0.1, "eps": 0}]},
        {"a": W, "args": argparse.Namespace(out="y"), "param_groups": [{"lr": 0.2, "eps": 0.0}]},
        ["param_groups.0.lr"],
    ),
}


@pytest.mark.parametrize(("tested", "reference", "names"), KEYS.values(), ids=KEYS)
def test_keys_pair_by_name_and_the_rest_are_reported(saved, tested, reference, names):
    status, found = compare(*saved(tested, reference))
    assert (status, list(found)) == (1 if names else 0, names)


def test_other_plain_values_are_settings_unless_exact(saved):
    paths = saved({"a": W, "epoch": 3, "note": "x"}, {"a": W, "epoch": 4})
    done = probe("compare", *paths)
    assert (done.returncode, "epoch is 3, against 4" in done.stdout) == (0, True)
    assert list(compare(*paths, "--exact")[1]) == ["epoch", "note"]


def test_a_tensor_that_cannot_be_read_is_a_gap(saved):
    state = {"a": W, "b": W.to_sparse()}
    assert compare(*saved(state, state)) == (2, {})
    assert compare(*saved(state, state), "--accept-gaps", "unpaired") == (0, {})
    assert compare(*saved({"epoch": 1}, {"epoch": 1})) == (2, {})


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_whole_module_is_read_and_no_pickle_is_executed(saved, tmp_path):
    model = nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.BatchNorm1d(3)))
    model.register_buffer("cache", V, persistent=False)
    loop = [Trap(tmp_path / "sprung")]
    loop.append(loop)
    paths = saved({"model": model, "x": loop}, {"model": model.state_dict(), "x": loop})
    assert compare(*paths, "--exact") == (0, {})
    assert not (tmp_path / "sprung").exists()


def test_a_hugging_face_folder_compares_with_its_state_dict(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM  # noqa: PLC0415

    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 64}
    config = LlamaConfig(
        num_hidden_layers=2, num_attention_heads=2, tie_word_embeddings=True, **sizes
    )
    model = LlamaForCausalLM(config)
    torch.save(model.state_dict(), tmp_path / "state.pt")
    model.bfloat16().save_pretrained(tmp_path / "folder", max_shard_size="4KB")
    assert len(list(tmp_path.glob("folder/*.safetensors"))) > 2
    done = probe("compare", tmp_path / "folder", tmp_path / "state.pt")
    assert done.returncode == 0
    assert "dtype is bfloat16, against float32" in done.stdout
    assert "lm_head.weight is model.embed_tokens.weight" in done.stderr


def trained(shard):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 2))
    optimizer = torch.optim.SGD(shard(model).parameters(), 0.1, momentum=0.9)
    for x in torch.randn(2, 4, 5):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return model, optimizer


def large():
    """It takes more than one reading, and no cut of it is even."""
    return torch.randn(3, 701, 503, generator=torch.Generator().manual_seed(0))


def save_on_ranks(folder):
    model, optimizer = get_state_dict(*trained(fully_shard))
    dcp.save({"model": model, "optimizer": optimizer}, checkpoint_id=folder / "fsdp")
    mesh = init_device_mesh("cpu", (2, 2))
    layouts = {"a": [Shard(2), Shard(1)], "b": [Shard(0), Shard(0)], "c": [Replicate(), Shard(2)]}
    state = {name: distribute_tensor(large(), mesh, layout) for name, layout in layouts.items()}
    dcp.save(state, checkpoint_id=folder / "mesh")
    dcp.save(state, checkpoint_id=folder / "each", use_collectives=False)
    writer = dcp.HuggingFaceStorageWriter(str(folder / "hub"), save_distributed=True)
    dcp.save(state, storage_writer=writer)
    torch.save(state | {"d": V}, folder / f"rank{dist.get_rank()}.pt")


def test_the_chunks_of_four_ranks_are_joined(tmp_path):
    on_ranks(folder_config(tmp_path / "unused"), 4, save_on_ranks, tmp_path)
    model, optimizer = trained(lambda model: model)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, tmp_path / "single.pt")
    assert compare(tmp_path / "fsdp", tmp_path / "single.pt") == (0, {})
    state = copy.deepcopy(state)
    state["optimizer"]["state"][2]["momentum_buffer"] *= 1.02
    torch.save(state, tmp_path / "single.pt")
    assert list(compare(tmp_path / "single.pt", tmp_path / "fsdp")[1]) == [
        "optimizer.state.2.weight.momentum_buffer"
    ]

    whole = {"a": large(), "b": large(), "c": large()}
    whole["c"][2, 700, 502] += 1
    save_file(whole, tmp_path / "whole")
    for folder in ("mesh", "each", "hub"):
        assert list(compare(tmp_path / folder, tmp_path / "whole", "--exact")[1]) == ["c"], folder
    done = probe("compare", tmp_path / "rank0.pt", tmp_path / "rank1.pt")
    assert (done.returncode, "DTensor" in done.stderr) == (2, True)
    (tmp_path / "each" / "__3.metadata").unlink()
    one_line(probe("compare", tmp_path / "each", tmp_path / "whole"), "its chunks hold only")


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


def flip_a_weight(path):
    data = bytearray(path.read_bytes())
    data[data.index(weights()["embed.weight"].numpy().tobytes()) + 9] ^= 1
    path.write_bytes(data)


def compress(path):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def index_with(files):
    index = json.dumps({"weight_map": files})
    return lambda folder: (folder / "model.safetensors.index.json").write_text(index)


def spoil_header(path):
    path.write_bytes(path.read_bytes().replace(b"[9,8]", b"[9,9]"))


DAMAGE = [
    ("safetensors", cut, "cut short"),
    ("safetensors", spoil_header, "embed.weight has a shape that does not fit"),
    ("safetensors", lambda path: path.write_bytes(b""), "empty"),
    ("safetensors", lambda path: path.write_text("version https://git-lfs.github.com"), "Git LFS"),
    ("safetensors", lambda path: path.write_bytes(pickle.dumps({})), "neither"),
    ("safetensors", os.remove, "no file or folder"),
    ("torch.save", cut, "cut short"),
    ("torch.save", flip_a_weight, "CRC error"),
    ("torch.save", compress, "compressed"),
    ("legacy", cut, "cut short"),
    ("sharded safetensors", lambda folder: (folder / "part-1").unlink(), "part-1"),
    ("sharded safetensors", index_with({"x": "part-0"}), "lists x"),
    ("sharded safetensors", index_with({"x": "../reference"}), "outside its folder"),
    ("distributed", lambda folder: (folder / ".metadata").unlink(), ".metadata"),
    ("distributed", lambda folder: cut(folder / ".metadata"), "cut short"),
    ("distributed", lambda folder: cut(folder / "__0_0.distcp"), "cut short"),
    ("distributed", lambda folder: flip_a_weight(folder / "__0_0.distcp"), "CRC error"),
    ("distributed", lambda folder: (shutil.rmtree(folder), folder.mkdir()), "no checkpoint"),
]


@pytest.mark.parametrize(("name", "damage", "words"), DAMAGE)
def test_a_damaged_checkpoint_is_named_with_what_is_wrong(tmp_path, name, damage, words):
    save_file(weights(), tmp_path / "reference")
    FORMATS[name](weights(), tmp_path / "tested")
    damage(tmp_path / "tested")
    done = probe("compare", tmp_path / "tested", tmp_path / "reference")
    one_line(done, str(tmp_path / "tested"), words)


def test_options_for_runs_are_refused(saved):
    one_line(probe("compare", *saved(W, W), "--step", "1"), "--exact")


def test_memory_does_not_grow_with_a_tensor(tmp_path):
    def peak_mib(count):
        torch.save({"a": torch.ones(count)}, tmp_path / "a.pt")
        save_file({"a": torch.ones(count, dtype=torch.bfloat16)}, tmp_path / "b.safetensors")
        # A child's peak begins as its parent's, so a small process stands between.
        measure = (
            "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:], stdout=2);"
        )
        measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        command = ["python", "-c", measure, "probe", "compare", "a.pt", "b.safetensors"]
        return int(subprocess.check_output(command, cwd=tmp_path)) / 1024

    assert peak_mib(32 << 20) < peak_mib(1) + 48


@pytest.mark.parametrize(("wrong", "status"), [("ema_state_dict", 0), ("model_state_dict", 1)])
def test_the_model_is_paired_and_not_its_average(saved, wrong, status):
    state = {"ema_state_dict": weights(), "model_state_dict": weights()}
    state[wrong]["embed.weight"] *= 2
    assert compare(*saved(state, weights()))[0] == status


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_numpy_arrays_of_protocol_5_are_tensors(tmp_path, factor, status):
    array = torch.arange(12.0).view(3, 4).numpy()
    torch.save({"c": array * factor, "fortran": array.T}, tmp_path / "a.pt", pickle_protocol=5)
    torch.save({"c": array, "fortran": array.T.copy()}, tmp_path / "b.pt")
    assert compare(tmp_path / "a.pt", tmp_path / "b.pt")[0] == status


@pytest.mark.parametrize(("flag", "status"), [("maximize", 1), ("foreach", 0)])
def test_a_flag_of_the_optimizer_is_a_finding_if_it_changes_the_update(saved, flag, status):
    states = [{"model": weights(), "param_groups": [{flag: value}]} for value in (True, False)]
    paths = saved(*states)
    assert compare(*paths)[0] == status
    assert "0 calls" not in probe("compare", *paths).stdout
