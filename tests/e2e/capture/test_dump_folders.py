"""probe export and probe import."""

import json
import os
import pickle
import shutil
import subprocess
import zipfile

import numpy
import pytest
import torch

from probe_selftest import workloads
from tests.e2e.dumps import SAMPLES, dump, read, records
from tests.e2e.helpers import one_line
from trials import jobs
from trials.jobs import captured

ABS = "Torch.abs.{}.forward"


def train(steps=2):
    model, step = workloads.build("cnn")
    for _ in range(steps):
        with captured(model):
            step()


def stacks(folder):
    return {name: lines for names, lines in read(folder / "stack.json").values() for name in names}


def as_bytes(tensor):
    tensor = (
        tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
    )
    return tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).tolist()


def tensors(folder):
    files = (folder / "dump_tensor_data").glob("*")
    return {file.name: as_bytes(torch.load(file, weights_only=True)) for file in files}


def round_trip(server, run, source, out, status=0):
    imported = server.probe("import", source, "--run", run)
    assert imported.returncode == status, imported
    exported = server.probe("export", run, "-o", out)
    assert exported.returncode == 0, exported
    return imported.stderr


def write_dump(folder, values, save=torch.save):
    """A step with one record for each value, whose file `save` writes."""
    (folder / "dump_tensor_data").mkdir(parents=True)
    data = {}
    for i, value in enumerate(values):
        name = f"{ABS.format(i)}.input.0.pt"
        save(value, folder / "dump_tensor_data" / name)
        leaf = {"type": "torch.Tensor", "dtype": str(value.dtype), "shape": list(value.shape)}
        data[ABS.format(i)] = {"input_args": [leaf | {"Max": 1.5, "data_name": name}]}
    (folder / "dump.json").write_text(json.dumps({"task": "tensor", "level": "L1", "data": data}))
    return [folder / "dump_tensor_data" / r["input_args"][0]["data_name"] for r in data.values()]


@pytest.mark.parametrize(("task", "level"), [("tensor", "mix"), ("structure", "L0")])
def test_export_writes_what_the_client_would_and_import_reads_it(
    server, run, tmp_path, task, level
):
    direct = dump(tmp_path / "direct", train, task=task, level=level)
    jobs.run(server.config(run, task, level=level), train)
    done = server.probe("export", run, "-o", tmp_path / "exported")
    assert done.returncode == 0
    if task == "tensor":
        held = sum(len(records(folder)) for folder in tmp_path.glob("exported/*/rank"))
        assert f"Wrote {held} records" in done.stdout
    one_line(server.probe("results", direct), f"probe check {direct}")
    round_trip(server, run + "-again", direct, tmp_path / "again")
    for other in ("exported", "again"):
        for step in ("step0/rank", "step1/rank"):
            ours, theirs = tmp_path / other / step, direct / step
            assert list(records(ours).items()) == list(records(theirs).items())
            assert read(ours / "construct.json") == read(theirs / "construct.json") != {}
            assert stacks(ours) == stacks(theirs) != {}
    if task == "tensor":
        assert tensors(tmp_path / "exported/step1/rank") == tensors(direct / "step1/rank") != {}

    assert server.probe("export", run, "-o", tmp_path / "one", "--step", "1").returncode == 0
    assert os.listdir(tmp_path / "one") == ["step1"]
    one_line(server.probe("export", run, "-o", tmp_path / "none", "--rank", "5"), "no record")


@pytest.mark.parametrize("release", ["8.1.1", "26.2.0"])
def test_msprobes_folders_survive_import_and_export(server, run, tmp_path, release):
    (theirs,) = (SAMPLES / release).glob("step0/*")
    round_trip(server, run, theirs / "dump.json", tmp_path)
    ours = tmp_path / "step0/rank"
    exported = records(ours)
    assert list(exported) == list(records(theirs))
    for name, record in records(theirs).items():
        assert exported[name] | {"is_recompute": False} == record | {"is_recompute": False}
    assert stacks(ours) == stacks(theirs)
    for file in (theirs / "dump_tensor_data").iterdir():
        original = torch.load(file, weights_only=True)
        copy = torch.load(ours / "dump_tensor_data" / file.name, weights_only=True)
        assert as_bytes(copy.to(original.dtype)) == as_bytes(original)


def test_a_run_that_names_no_task_is_exported_as_its_operators(server, run, tmp_path):
    one = {"dtype": "DTYPE_UINT8", "statistics": {}, "content": {"size_bytes": 1, "data": "Bw=="}}
    call = {"kind": "KIND_OPERATOR", "sequence": 1, "op": {"name": {"id": 1}}, "tensors": [one]}
    call |= {"api": {"name": {"id": 2}}, "arguments": [{"name": {"id": 3}, "value": {"tensor": 0}}]}
    texts = ["aten::abs", "Torch.abs", "self"]
    names = [{"id": i + 1, "text": text} for i, text in enumerate(texts)]
    hello = {"protocol_version": 3, "run": run, "token": "A" * 22 + "=="}
    batch = {"dictionary": {"names": names}, "entries": [{"position": 1, "call": call}]}
    tls = {"-cacert": "ca.crt", "-cert": "client.crt", "-key": "client.key"}
    flags = [f"{flag}={server.certs / file}" for flag, file in tls.items()]
    subprocess.run(
        ["grpcurl", *flags, "-d", "@", server.address, "probe.v1.IngestService/Upload"],
        input=json.dumps({"hello": hello}) + json.dumps({"batch": batch}),
        text=True,
        check=True,
    )
    assert "goodbye" in server.probe("export", run, "-o", tmp_path).stderr
    folder = tmp_path / "step0/rank0"
    assert read(folder / "construct.json") == {"Aten.abs.0.forward": ABS.format(0)}
    assert tensors(folder) == {"Aten.abs.0.forward.kwargs.self.pt": (torch.uint8, (), [7])}


def test_older_stacks_and_newer_names_are_read(server, run, tmp_path):
    folder = tmp_path / "in/step3/rank2"
    folder.mkdir(parents=True)
    module, line = "Module.a.Net.forward.0", "File /j/n.py, line 3, in f, \n y = f(x)"
    data = {"Module.a.Net.parameters_grad.0": {"w": [None]}, ABS.format(0): {"input_args": []}}
    files = {
        "dump": {"task": "statistics", "level": "mix", "data": data},
        "stack": {ABS.format(0): [line, "a line of no known form \udc80"]},
        "construct": {
            ABS.format(0): [module, 0],
            module: [None, 0],
            "megatron_micro_step_number": 1,
        },
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    round_trip(server, run, tmp_path / "in", tmp_path / "out")
    out = tmp_path / "out/step3/rank2"
    assert list(records(out)) == ["Module.a.Net.parameters_grad", ABS.format(0)]
    assert stacks(out) == {ABS.format(0): [line, "a line of no known form \ufffd"]}
    assert read(out / "construct.json") == {ABS.format(0): module, module: None}


def save_as_from_a_gpu(value, path, compression=zipfile.ZIP_STORED):
    torch.save(value, path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression, compresslevel=0) as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:3"))


def save_with_numpy(value, path):
    with path.open("wb") as file:
        numpy.save(file, value.detach().resolve_conj().resolve_neg().numpy())


SAVERS = {
    "zip": torch.save,
    "protocol 4": lambda value, path: torch.save(value, path, pickle_protocol=4),
    "legacy": lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
    "gpu": save_as_from_a_gpu,
    "deflated": lambda value, path: save_as_from_a_gpu(value, path, zipfile.ZIP_DEFLATED),
    "numpy": save_with_numpy,
}


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("form", SAVERS)
def test_every_kind_of_tensor_file_is_read(server, run, tmp_path, form):
    grid = torch.arange(600.0).view(20, 30)
    waves = torch.complex(grid, -grid)
    values = [grid.t(), grid[3:9, 1::4], grid[:1].expand(5, 30), grid[:0], grid[2, 2], grid > 7]
    values += [waves.conj(), waves.conj().imag, torch.nn.Parameter(grid)]
    names = "uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 float64 complex128"
    if form != "numpy":
        names += " bfloat16 complex32 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
        names += " float8_e8m0fnu"
    values += [grid[0].to(getattr(torch, name)) for name in names.split()]
    files = write_dump(tmp_path / "in", values, SAVERS[form])
    round_trip(server, run, tmp_path / "in", tmp_path / "out")
    assert tensors(tmp_path / "out/step0/rank") == {
        file.name: as_bytes(value) for file, value in zip(files, values, strict=True)
    }


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_bad_tensor_file_is_named_and_loses_nothing_else(server, run, tmp_path):
    folder = tmp_path / "in"
    files = write_dump(folder, [torch.full((70,), 1.0 * i) for i in range(10)])
    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:-40])
    torch.save(Touch(tmp_path / "ran"), files[2])
    files[3].write_bytes(pickle.dumps(Touch(tmp_path / "ran")))
    torch.save(torch.zeros(3), files[4])
    files[5].write_bytes(files[5].read_bytes().replace(b"\0\0\xa0\x40", b"\0\0\0\0", 1))
    torch.save(torch.zeros(70), files[6], _use_new_zipfile_serialization=False)
    files[6].write_bytes(files[6].read_bytes().replace(b"K\x01\x85", b"K\x09\x85"))
    files[7].rename(tmp_path / "outside.pt")
    files[7].symlink_to(tmp_path / "outside.pt")
    text = (folder / "dump.json").read_text().replace(files[8].name, "../../outside.pt")
    (folder / "dump.json").write_text(text)

    lines = round_trip(server, run, folder, tmp_path / "out", status=2).splitlines()
    causes = ["No such file", "cut short", "names posix.mkdir", "not a file that torch.save wrote"]
    causes += [
        "holds float32[3]",
        "damaged",
        "reaches beyond",
        "is a link",
        "not a plain file name",
    ]
    for line, cause in zip(lines, causes, strict=True):
        assert cause in line
    assert not (tmp_path / "ran").exists()
    out = tmp_path / "out/step0/rank"
    assert [record["input_args"][0]["Max"] for record in records(out).values()] == [1.5] * 10
    assert list(tensors(out)) == [files[9].name]


def test_a_cut_file_keeps_its_whole_records(server, run, tmp_path):
    write_dump(tmp_path / "in", [torch.zeros(1)] * 4)
    path = tmp_path / "in/dump.json"
    text = path.read_text().replace(ABS.format(1) + '"', 'nonsense"')
    path.write_text(text[:-30])
    notes = round_trip(server, run, path, tmp_path / "out", status=2)
    assert "dump.json is cut short" in notes
    assert "nonsense is left out" in notes
    exported = read(tmp_path / "out/step0/rank/dump.json")
    assert list(exported["data"]) == [ABS.format(0), ABS.format(2)]
    assert exported["gaps"] == {"capture_error": 1}
    one_line(server.probe("import", tmp_path / "absent"), "absent", "No such file")
    one_line(server.probe("import", tmp_path / "in/dump_tensor_data"), "is no dump")


def test_importing_twice_never_doubles_a_run(server, run, tmp_path):
    root = tmp_path / run
    for rank in range(2):
        write_dump(root / f"step0/rank{rank}", [torch.zeros(1 + rank)])
    assert "1 record of 1 rank" in server.probe("import", root / "step0/rank1").stdout
    assert "1 record of 1 rank" in server.probe("import", root).stdout
    moved = shutil.move(root, tmp_path / "moved")
    assert "already holds" in server.probe("import", moved, "--run", run).stdout
    assert "2 records in 2 folders" in server.probe("export", run, "-o", tmp_path / "out").stdout
    write_dump(moved / "step1/rank0", [torch.zeros(1)])
    one_line(server.probe("import", moved, "--run", run), "exists", "--run")
