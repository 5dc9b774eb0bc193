"""Task grad_probe, and the comparison of two of its runs."""

import csv
import json
import math
import stat
import subprocess
import zlib

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from probe import CompareError, GradComparator, PrecisionDebugger
from probe_selftest import workloads
from tests.e2e.helpers import one_line
from trials import jobs, training
from trials.ranks import on_ranks


def config(folder, section=None, **top):
    path = folder.with_suffix(".json")
    whole = {"task": "grad_probe", "dump_path": str(folder), "grad_probe": section or {}}
    path.write_text(json.dumps(whole | top))
    return path


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def summary(folder, step=0, rank=0):
    header, *body = rows(folder / f"rank{rank}/grad_summary_{step}.csv")
    return {row[0]: dict(zip(header, row, strict=True)) for row in body}


def steps_in(folder):
    return sorted(int(path.stem.split("_")[-1]) for path in folder.glob("rank0/*.csv"))


def compare(*arguments):
    command = ["probe", "compare-grads", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def found(*arguments):
    done = compare(*arguments, "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == bool(lines), done.stderr
    return [(line["step"], line["name"], line["kind"]) for line in lines]


def with_gradients(steps):
    """Each step is the gradients by name; one that it lacks is None."""
    model = nn.Module()
    for name, gradient in {k: v for step in steps for k, v in step.items()}.items():
        model._parameters[name] = nn.Parameter(torch.zeros(gradient.shape, dtype=gradient.dtype))
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    PrecisionDebugger.monitor(model)
    for step in steps:
        for name, parameter in model.named_parameters():
            parameter.grad = step.get(name)
        optimizer.step()


def from_arrays(steps):
    with_gradients([{k: torch.from_numpy(v) for k, v in step.items()} for step in steps])


def record(folder, steps, section=None):
    jobs.run(config(folder, section), from_arrays, steps)
    return folder


def awkward():
    return {
        "strided": torch.tensor([[-1.0, 0.1, 0, 3], [0.5, -0.0, -7, 1], [2, 2, 2, -2]]).t(),
        "half": torch.full((1000,), 60000.0, dtype=torch.float16),
        "nan": torch.tensor([math.nan, 1, -1], dtype=torch.bfloat16),
        "scalar": torch.tensor(-2.0, dtype=torch.float64),
        "sparse": torch.eye(3).to_sparse(),
        "empty": torch.zeros(0, 2),
    }


def with_awkward():
    with_gradients([awkward()])


def test_level_two_has_the_figures_of_float64_and_a_bit_or_two_for_each_sign(tmp_path):
    folder = tmp_path / "grads"
    done = jobs.run(config(folder, {"grad_level": "L2", "bounds": [-1, 0.1, 2]}), with_awkward)
    assert "warning" not in done.stderr
    table = summary(folder)
    assert list(table) == list(awkward())
    assert ",".join(table["half"]) == (
        "param_name,(-inf, -1],(-1, 0.1],(0.1, 2],(2, inf),=0,max,min,norm,shape"
    )
    for name, gradient in awkward().items():
        g = gradient.to_dense().double().numpy()
        assert json.loads(table[name]["shape"]) == list(g.shape)
        bits = np.load(folder / f"rank0/step0/{name}.signs-v1.npy")
        two = (g == 0).any() or np.isnan(g).any()
        assert bits.shape == (1 + two, math.ceil(g.size / 8))
        planes = np.unpackbits(bits, axis=1, count=g.size, bitorder="little")
        np.testing.assert_array_equal(planes, [~(g <= 0).ravel(), ~(g >= 0).ravel()][: 1 + two])
        if g.size:
            masks = g <= -1, (g > -1) & (g <= 0.1), (g > 0.1) & (g <= 2), g > 2, g == 0
            wanted = [*map(np.mean, masks), g.max(), g.min(), np.linalg.norm(g)]
            cells = [float(cell) for cell in list(table[name].values())[1:-1]]
            np.testing.assert_allclose(cells, wanted, rtol=1e-6)
    for path in (folder, *folder.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o750 if path.is_dir() else 0o640)


def test_level_zero_has_checksums_and_cannot_be_compared(tmp_path):
    folder = tmp_path / "grads"
    section = {"grad_level": "L0", "param_list": ["half", "strided", "stridde"]}
    done = jobs.run(config(folder, section), with_awkward)
    assert "no 'stridde'; did you mean 'strided'?" in done.stderr
    assert {name: row["MD5"] for name, row in summary(folder).items()} == {
        name: f"{zlib.crc32(awkward()[name].float().numpy().tobytes()):08x}"
        for name in ("strided", "half")
    }
    assert not (folder / "rank0/step0").exists()
    one_line(compare(folder, folder), "level L0", "L1 or L2")


def test_with_no_bounds_each_cell_has_its_header(tmp_path):
    section = {"grad_level": "L2", "bounds": []}
    folder = record(tmp_path / "grads", [{"w": np.array([0.0, 2])}], section)
    assert rows(folder / "rank0/grad_summary_0.csv") == [
        ["param_name", "(-inf, inf)", "=0", "max", "min", "norm", "shape"],
        ["w", "1.0", "0.5", "2.0", "0.0", "2.0", "[2]"],
    ]


def train_watched(watched):
    model, step = workloads.build("cnn", bf16=True)
    if watched:
        PrecisionDebugger.set_init_step(10)
        PrecisionDebugger.monitor(model)
    losses = [step() for _ in range(4)]
    return training.fingerprint([*losses, *model.parameters(), torch.get_rng_state()])


def test_training_is_bit_identical_and_only_the_chosen_steps_are_kept(tmp_path):
    folder = tmp_path / "grads"
    watched = jobs.run(
        config(folder, {"grad_level": "L2"}, step=[10, "12-20"]), train_watched, True
    )
    assert watched.value == jobs.run(None, train_watched, False).value
    assert steps_in(folder) == [10, 12, 13]


def with_optimizers(kind):
    class Calling(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    model = nn.Linear(4, 3).to(torch.bfloat16 if kind == "masters" else torch.float32)
    weight, bias = model.parameters()
    stranger = torch.optim.SGD(nn.Linear(4, 3).parameters(), 0.1)
    masters = [p.detach().float().clone() for p in (weight, bias)]
    optimizers = {
        "two": lambda: [torch.optim.SGD([bias], 0.1), torch.optim.Adam([weight])],
        "closure": lambda: [Calling(model.parameters(), 0.1)],
        "masters": lambda: [torch.optim.SGD([master], 0.1) for master in masters],
        "main_grad": lambda: [torch.optim.SGD([masters[0].flatten()[:5].clone()], 0.1)],
    }[kind]()
    PrecisionDebugger.monitor(model)
    for step in range(3):

        def backward(size=step + 1.0):
            for p in model.parameters():
                p.grad = torch.full_like(p, -9 if kind == "main_grad" else size)
                if kind == "main_grad":
                    p.main_grad = torch.full_like(p, size)

        stranger.step()
        stranger.step()
        if kind != "closure":
            backward()
        for optimizer in optimizers:
            optimizer.step(backward) if kind == "closure" else optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("kind", ["two", "closure", "masters", "main_grad"])
def test_a_step_is_counted_once_however_many_optimizers_there_are(tmp_path, kind):
    folder = tmp_path / "grads"
    jobs.run(config(folder), with_optimizers, kind)
    assert steps_in(folder) == [0, 1, 2]
    for step in range(3):
        maxima = [(name, float(row["max"])) for name, row in summary(folder, step).items()]
        assert maxima == [("weight", step + 1), ("bias", step + 1)]


def parallel(kind):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 7), nn.Tanh(), nn.Linear(7, 1)).double()
    batch = torch.randn(8, 6, dtype=torch.float64)
    if kind != "alone":
        batch = batch.chunk(2)[dist.get_rank()]
    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    if kind == "fsdp2":
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    PrecisionDebugger.monitor(model)
    for _ in range(2):
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("kind", ["ddp", "fsdp2"])
def test_a_rank_has_the_gradients_of_the_whole_model(tmp_path, kind):
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    jobs.run(config(alone), parallel, "alone")
    on_ranks(config(shared, rank=[1]), 2, parallel, kind)
    assert [path.name for path in shared.iterdir()] == ["rank1"]
    for own, whole in zip(summary(shared, 1, 1).values(), summary(alone, 1).values(), strict=True):
        assert own["shape"] == whole["shape"]
        assert float(own["norm"]) == pytest.approx(float(whole["norm"]), rel=1e-9)
    assert found(alone / "rank0", shared / "rank1", "-o", tmp_path, "--no-pictures") == []
    assert {cell for row in rows(tmp_path / "similarities.csv")[1:] for cell in row[1:]} == {"1.0"}


ODD_NAMES = ["=cmd|a,b", '../up/"$\\x$', "summary", "\x1b[2J\n" + "é" * 200]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs that differ in one way for each parameter, and the second in msprobe's files."""
    rng = np.random.default_rng(0)
    names = ["turns", "scaled", "nan", "zeroed", "lost", "idle", "noise", *ODD_NAMES, *"abcd"]
    first = [{name: rng.normal(size=(10, 10)) for name in names} for _ in range(3)]
    for step in first:
        step["zeroed"] = step["nan"] = -abs(step["nan"])
        step["noise"] *= 1e-9
    del first[1]["idle"]
    second = [{name: array.copy() for name, array in step.items()} for step in first]
    second[0]["turns"][0, :3] *= -1
    second[1]["turns"][0, :7] *= -1
    second[1]["scaled"] *= 2
    second[2]["nan"][:] = np.nan
    second[2]["zeroed"][:5] = 0
    second[2]["zeroed"] *= np.linalg.norm(first[2]["zeroed"]) / np.linalg.norm(second[2]["zeroed"])
    second[0]["noise"] *= -3
    del second[2]["lost"]
    folder = tmp_path_factory.mktemp("runs")
    return (
        record(folder / "first", first),
        record(folder / "second", second),
        record(folder / "bools", second, {"sign_files": "msprobe"}),
    )


def test_each_way_of_parting_is_found_at_its_step(runs):
    first, second, bools = runs
    findings = [
        (1, "turns", "direction"),
        (1, "scaled", "magnitude"),
        (2, "nan", "not_finite"),
        (2, "lost", "missing"),
        (2, "zeroed", "direction"),
    ]
    assert found(first, second) == found(second, first) == findings
    assert found(first, first) == []
    # msprobe's files do not tell zero from negative.
    assert found(first, bools) == findings[:-1]
    assert np.load(bools / "rank0/step0/turns.npy").dtype == bool
    assert found(first, second, "--least-at-first", "0.98")[0] == (0, "turns", "direction")
    assert found(first, second, "--most-fall", "1", "--norm-tolerance", "0.5") == findings[2:4]


def test_the_table_the_pictures_and_the_verdict(runs, tmp_path, capsys):
    assert GradComparator.compare_distributed(*runs[:2], tmp_path) is False
    printed = capsys.readouterr()
    assert printed.out.startswith("The gradients part at step 1")
    assert "not drawn" not in printed.err
    table = {row[0]: row[1:] for row in rows(tmp_path / "rank0/similarities.csv")}
    assert table["step"] == ["0", "1", "2"]
    assert table["turns"] == ["0.97", "0.93", "1.0"]
    assert table["nan"] == ["1.0", "1.0", "0.0"]
    assert table["idle"] == ["1.0", "", "1.0"]
    assert table["'=cmd|a,b"] == ["1.0"] * 3
    assert float(table["summary"][1]) == pytest.approx(1 - 7 / 1400)
    pictures = {path.name: path for path in tmp_path.rglob("*.png")}
    assert len(pictures) == 2 + 12
    assert {"summary_similarities.png", "overview.png", "lost_similarities.png"} < set(pictures)
    for path in pictures.values():
        assert path.parent == tmp_path / "rank0/similarities_picture"
        assert path.read_bytes().startswith(b"\x89PNG")
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert {path.parent.name for path in runs[0].parent.rglob("*.npy")} == {
        "step0",
        "step1",
        "step2",
    }


def test_msprobes_folders_are_read_and_damage_costs_only_its_own_gradient(tmp_path):
    def write(name, signs):
        (tmp_path / name / "step3").mkdir(parents=True)
        text = 'param_name,max,min,norm,shape\r\nw,1,-1,2.0,"[2, 2]"\r\nb,1,-1,1.5,[]\r\n'
        (tmp_path / name / "grad_summary_3.csv").write_text(text, "utf-8-sig")
        np.save(tmp_path / name / "step3/w.npy", signs)
        np.save(tmp_path / name / "step3/b.npy", np.array(True))
        return tmp_path / name

    signs = np.array([[True, True], [False, False]])
    good = write("good", signs)
    assert found(good, write("fortran", np.asfortranarray(signs))) == []
    assert found(good, write("turned", signs.T.copy())) == [(3, "w", "direction")]
    for name, wrong in {"shape": signs.ravel(), "type": signs.astype(np.float32)}.items():
        done = compare(good, write(name, wrong))
        assert done.returncode == 2
        assert "w.npy" in done.stderr
        assert "1 pair of gradients compared" in done.stdout
    done = compare(good, good, "-o", tmp_path / "out", "--python", "no-such-python")
    assert (done.returncode, "not drawn" in done.stderr) == (0, True)
    (tmp_path / "type/grad_summary_3.csv").rename(tmp_path / "type/grad_summary_4.csv")
    one_line(compare(good, tmp_path / "type"), "no step in common")
    with pytest.raises(CompareError, match="is no folder"):
        GradComparator.compare(good, tmp_path / "absent", tmp_path / "out")
