"""The transport knows no torch, shows only its C interface, and works beside other libraries."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools import bundle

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
    assert [name for name in bundle.dependencies(path) if "torch" in name] == []


def test_the_bundle_reaches_a_server_beside_another_protobuf(server, run, tmp_path):
    library = bundle.bundle(LIBRARY, [], tmp_path / "bundle", "clang++")
    script = Path(__file__).with_name("reach_server.py")
    output = subprocess.check_output(
        [sys.executable, "-I", script, library, server.config(run)], env={}, text=True
    )
    runs = [json.loads(line) for line in server.probe("runs", "--json").stdout.splitlines()]
    assert [(r["ranks"], r["lost"]) for r in runs if r["name"] == run] == [(1, 1)]
    loaded = json.loads(output)
    assert {str(Path(path).parent) for path in loaded if "libgrpc" in path} == {str(library.parent)}
    assert sum("libstdc++" in path for path in loaded) == 1
