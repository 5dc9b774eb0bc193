"""A server whose first worker takes as long to start as one that is being fitted."""

import signal
import subprocess
import sys

import pytest

from tests.e2e.helpers import wait_for
from trials import local_server


def flags_for_a_wait(folder, seconds):
    python = folder / "python"
    python.write_text(f'#!/bin/sh\ntouch "$0.began"; sleep {seconds}; exec "{sys.executable}" "$@"')
    python.chmod(0o755)
    (folder / "empty.py").touch()
    return ["--workers=1", f"--python={python}", f"--load-library={folder}/empty.py"]


def test_it_can_be_stopped_meanwhile(tmp_path):
    subprocess.run(["probe", "certs", tmp_path / "certs"], check=True, capture_output=True)
    flags = [f"--data={tmp_path}/store", f"--tls-path={tmp_path}/certs", "--host=127.0.0.1"]
    command = ["probe-server", *flags, "--port=0", *flags_for_a_wait(tmp_path, 100)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        wait_for((tmp_path / "python.began").exists)
        server.send_signal(signal.SIGINT)
        assert "stopped before a replay worker was ready" in server.communicate()[1]


@pytest.mark.slow
def test_it_waits_longer_than_grpc_would(tmp_path, monkeypatch):
    monkeypatch.setattr(local_server, "START_SECONDS", 600)
    with local_server.LocalServer(tmp_path, flags_for_a_wait(tmp_path, 130)) as server:
        assert "worker_ended" not in server.log.read_text()
