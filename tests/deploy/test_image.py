"""The Dockerfile's steps, in clean roots, and the image that they make."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.deploy import clean_root
from tests.deploy.control_plane import DEPLOY, free_ports
from tests.e2e.helpers import failed_ops, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or shutil.which("debootstrap") is None,
        reason="it needs root and debootstrap",
    ),
]


@pytest.fixture
def image(tmp_path):
    cache = Path(os.environ["PROBE_CACHE"])
    # At the checkout's own path, the compiler cache serves. PyPI has only the CUDA build.
    arguments = {"SOURCE": str(DEPLOY.parent), "DEVICE": "cuda"}
    caches = {"/root/.cache/probe": cache, "/root/.cache/pip": Path.home() / ".cache/pip"}
    yield clean_root.build(DEPLOY.parent, tmp_path / "roots", arguments, caches)
    shutil.rmtree(tmp_path / "roots")


def test_with_no_compiler_and_no_root_the_image_serves_trains_and_catches_a_fault(image, tmp_path):
    assert not (image.root / "usr/bin/g++").exists()
    mounts = [("--ro-bind", DEPLOY.parent, "/mnt")]
    for target in ("/data", "/etc/probe", "/tmp"):
        volume = tmp_path / Path(target).name
        volume.mkdir()
        os.chown(volume, 10001, 10001)
        (image.root / target.lstrip("/")).mkdir(exist_ok=True)
        mounts.append(("--bind", volume, target))
    (port,) = free_ports(1)
    found_by = {"PROBE_SERVER": f"127.0.0.1:{port}", "PROBE_TLS_PATH": "/etc/probe/tls"}

    def command(*words):
        return image.command(words, mounts, found_by, read_only=True)

    def run(*words):
        return subprocess.run(command(*words), stdout=subprocess.PIPE, text=True, check=False)

    assert run("id", "-u").stdout == "10001\n"
    assert run("probe", "certs", "/etc/probe/tls").returncode == 0
    section = {"host": "127.0.0.1", "port": port, "tls_path": "/etc/probe/tls"}
    config = {"task": "tensor", "run": "image", "spool_path": "/tmp/spool", "tensor": section}
    (tmp_path / "tmp/config.json").write_text(json.dumps(config))
    # Its own command, but on loopback, since this is the host's network.
    words = [word.replace("0.0.0.0", "127.0.0.1") for word in image.default_command]
    with subprocess.Popen(command(*words, f"--port={port}", "--workers=1")) as server:
        try:
            wait_for(lambda: server.poll() is not None or run("probe", "health").returncode == 0)
            job = ["/mnt/examples/train.py", "/tmp/config.json", "--fault=approximate_gelu"]
            assert run("python", *job).returncode == 0
            listed = run("probe", "results", "image", "--wait", "--json")
        finally:
            server.kill()
    assert failed_ops(map(json.loads, listed.stdout.splitlines())) == {"aten::gelu"}
