"""All that probe writes is private to owner and group, and lies where it was asked for."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e.dumps import dump, probe
from tests.e2e.helpers import in_job, only
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalServer

CLIMB = "../../../../escaped"


@pytest.fixture(params=[0o000, pytest.param(0o077, marks=pytest.mark.slow)], ids=oct)
def umask(request):
    before = os.umask(request.param)
    yield request.param
    os.umask(before)


def climbing_names(umask):
    os.umask(umask)
    planted = faults.plant(faults.Fault("aten::tanh", "", lambda _, x: x.sigmoid()))
    model = torch.nn.ModuleDict({"/tmp/escaped": torch.nn.Tanh()})
    with captured(model):
        x = model["/tmp/escaped"](torch.randn(8, 8))
        PrecisionDebugger.save({CLIMB: x, "/escaped": x}, CLIMB)
    del planted
    return os.umask(umask)


def assert_private(folder):
    paths = [folder, *folder.rglob("*")]
    assert len(paths) > 1
    modes = {str(path): stat.filemode(path.lstat().st_mode) for path in paths}
    assert {p: m for p, m in modes.items() if m not in ("drwxr-x---", "-rw-r-----")} == {}


def test_whatever_the_umask_and_whatever_the_names(tmp_path, umask):
    home = tmp_path / "a/b/c/d/e"
    home.mkdir(parents=True)
    settings = home / "server.json"
    settings.write_text(f'{{"run_ut": {{"error_data_path": "{home}/errors"}}}}')
    with LocalServer(home, ["--config", str(settings), "--workers", "1"]) as server:
        config = server.config(CLIMB, level="mix")
        assert jobs.run(config, climbing_names, umask).value == umask
        failure = only(server.results(CLIMB, "--csv", home / "csv"), "aten::tanh")
        assert server.probe("export", CLIMB, "-o", home / "export").returncode == 0
        assert server.probe("export", CLIMB, "--file", home / "run.probe").returncode == 0
        assert server.probe("backup", home / "backup").returncode == 0
        repro = server.probe("repro", CLIMB, failure["id"], "-o", f"{home}/repro/")
    script = repro.stdout.split()[0]
    # The repro is made to fail here as well, so that it writes a smaller one.
    (home / "fault.py").write_text(
        f"import sys; sys.path.append({str(Path(faults.__file__).parents[1])!r})\n"
        "from trials.faults import *; kept = plant(Fault('aten::tanh', '', lambda _, x: -x))"
    )
    shrink = [sys.executable, script, "--shrink", "--preload", home / "fault.py"]
    assert subprocess.run(shrink, capture_output=True, check=False).returncode == 1
    dump(home / "dump", climbing_names, umask, level="mix")
    assert probe("check", home / "dump", "-o", home / "check").returncode == 1

    made = [home / name for name in ("store", "errors", "csv", "export", "repro", "dump", "check")]
    for folder in (*made, home / "backup"):
        assert_private(folder)
    assert stat.filemode((home / "run.probe").stat().st_mode) == "-rw-r-----"
    assert len(list((home / "repro").iterdir())) == 4
    named = list(tmp_path.rglob("*escaped*"))
    assert {next(f.name for f in made if path.is_relative_to(f)) for path in named} == {
        "errors",
        "export",
        "dump",
    }


def test_a_link_in_a_files_place_is_replaced_and_not_followed(tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("untouched")
    folder = dump(tmp_path / "dump", in_job, "one", climbing_names, 0o022, level="mix")
    files = [path for path in folder.rglob("[!.]*") if path.is_file()]
    for path in files:
        path.unlink()
        path.symlink_to(outside)
    dump(folder, in_job, "one", climbing_names, 0o022, level="mix")
    assert outside.read_text() == "untouched"
    assert_private(folder)
