"""The transport knows no torch, shows only its C interface, and works beside a torch from pip."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools import bundle_transport

BIN = Path(shutil.which("probe")).parent
LIBRARY = BIN.parent / "lib" / "libprobe_transport.so"


def test_it_exports_only_its_c_interface():
    symbols = subprocess.check_output(
        ["nm", "-D", "--defined-only", "-j", LIBRARY], text=True
    ).split()
    assert "probe_submit" in symbols
    assert [name for name in symbols if not name.startswith("probe_")] == []


@pytest.mark.parametrize(
    "path", [LIBRARY, BIN / "probe", BIN / "probe-server"], ids=lambda p: p.name
)
def test_it_and_the_programs_link_no_torch(path):
    assert [name for name in bundle_transport.dependencies(path) if "torch" in name] == []


def reach(python, server, run, tmp_path):
    library = bundle_transport.bundle(LIBRARY, tmp_path / "bundle")
    script = Path(__file__).with_name("reach_server.py")
    output = subprocess.check_output(
        [python, "-I", script, library, server.config(run)], env={}, text=True
    )
    runs = [json.loads(line) for line in server.probe("runs", "--json").stdout.splitlines()]
    assert [(r["ranks"], r["lost"]) for r in runs if r["name"] == run] == [(1, 1)]
    loaded = json.loads(output)
    assert {str(Path(path).parent) for path in loaded if "libgrpc" in path} == {str(library.parent)}
    return loaded


def test_the_bundle_reaches_a_server_beside_another_protobuf(server, run, tmp_path):
    loaded = reach(sys.executable, server, run, tmp_path)
    assert sum("libstdc++" in path for path in loaded) == 2


@pytest.mark.slow
def test_the_bundle_reaches_a_server_beside_a_torch_from_pip(server, run, tmp_path):
    outside = os.pathsep.join(p for p in os.get_exec_path() if not p.startswith(sys.prefix))
    venv = Path(os.environ["PROBE_CACHE"]) / "pip-torch"
    if not (venv / "complete").exists():
        subprocess.run(
            ["python3", "-m", "venv", venv], env=os.environ | {"PATH": outside}, check=True
        )
        subprocess.run(
            [venv / "bin/python", "-m", "pip", "install", "--quiet", "torch"], check=True
        )
        (venv / "complete").touch()
    loaded = reach(venv / "bin/python", server, run, tmp_path)
    assert any(path.startswith(str(venv)) and "libtorch_cpu" in path for path in loaded)
    assert [path for path in loaded if path.startswith(sys.prefix)] == []
