"""Handler `fix` for operators: finds out which, and starts the worker that has their references."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
from typing import Any

import torch

from probe import _capture
from probe._free_benchmark.checkpointing import recompute_whole_segments
from probe._free_benchmark.notes import counted, say
from probe._program import program

_SERVER_FLAGS = ("tls_path", "tls_server_name", "tls_passphrase_file")


def _suspects(keys: dict[str, Any]) -> list[str]:
    command = [program(ValueError), "suspects", "--json"]
    if host := keys["host"]:
        host = f"[{host}]" if ":" in host and not host.startswith("[") else host
        command += ["--server", f"{host}:{keys['port']}"]
        for key in _SERVER_FLAGS:
            if keys[key] or key == "tls_path":
                command += ["--" + key.replace("_", "-"), keys[key]]
    command += ["--", keys["fix_from"]]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", env=_environment(), check=False
    )
    if done.returncode != 1:
        notes = "; ".join(line.removeprefix("probe: ") for line in done.stderr.splitlines())
        raise ValueError(f'"free_benchmark.fix_from" gives no operator: {notes}')
    sys.stderr.write(done.stderr)
    return [json.loads(line)["op"] for line in done.stdout.splitlines()]


def _environment() -> dict[str, str]:
    """For programs that are no part of the job."""
    variables = {k: value for k, value in os.environ.items() if not k.startswith("PROBE_EXEC_")}
    # The script may have had to extend its path to import probe.
    path = os.pathsep.join(filter(None, sys.path))
    return variables | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1", "PROBE_PYTHON": sys.executable}


def _require_known(names: list[str]) -> None:
    """Of ATen's only, since the job may yet define others."""
    known = set(torch._C._dispatch_get_all_op_names())
    known |= {name.partition(".")[0] for name in known}
    for name in names:
        if name.startswith("aten::") and name not in known:
            raise ValueError(f'"free_benchmark.fix_ops" has "{name}", which this torch lacks')


class OperatorFix:
    def __init__(self, keys: dict[str, Any]) -> None:
        _require_known(keys["fix_ops"])
        libraries = [os.path.abspath(path) for path in keys["load_library"]]
        for path in libraries:
            if not os.path.isfile(path):
                raise ValueError(f'"free_benchmark.load_library" has "{path}", which is no file')
        if any(path.endswith(".py") for path in libraries):
            self._command = [sys.executable, "-m", "probe._worker_host"]
        else:
            self._command = [program(ValueError, "probe-worker")]
        self._command += [f"--references={_capture.REFERENCE_PROTOCOL}"]
        self._command += [f"--load-library={path}" for path in libraries]
        names = keys["fix_ops"] + (_suspects(keys) if keys["fix_from"] else [])
        self._names = list(dict.fromkeys(names))
        self._worker: subprocess.Popen[bytes] | None = None

    def begin(self) -> None:
        recompute_whole_segments()
        self._socket, theirs = socket.socketpair()
        for end in (self._socket, theirs):
            end.setblocking(True)  # Whatever socket.setdefaulttimeout was told.
        with theirs:
            try:
                # In a session of its own, it is spared a Ctrl-C that the job means to survive.
                self._worker = subprocess.Popen(
                    self._command,
                    stdin=theirs.fileno(),
                    stdout=2,
                    env=_environment(),
                    start_new_session=True,
                )
            except OSError as error:
                say(f"warning: cannot start the worker: {error}")
        _capture.substitute(self._names, self._socket.fileno())
        say(f"the reference takes the place of {', '.join(self._names)}")

    def move_to(self, step: int) -> None:
        pass

    def close(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)
        if self._worker is not None:
            self._worker.kill()
            self._worker.wait()
        for name, (fixed, kept) in zip(self._names, _capture.substitutions(), strict=True):
            if fixed + kept == 0:
                say(f"warning: {name} was never called, so this job says nothing of it")
            elif kept:
                say(f"warning: fixed {fixed:,} of {counted(fixed + kept, 'call')} of {name}")
            else:
                say(f"fixed {counted(fixed, 'call')} of {name}")
