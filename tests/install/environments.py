"""Plain virtual environments with a torch from PyPI. They are several GB each, and are kept."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).resolve().parents[2]


def outside():
    """The environment of a user who has neither the checkout nor conda."""
    ours = (sys.prefix, str(ROOT), os.environ.get("CONDA_PREFIX", sys.prefix))
    path = [folder for folder in os.get_exec_path() if not folder.startswith(ours)]
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "CONDA", "LD_"))}
    return kept | {"PATH": os.pathsep.join(path)}


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    on_path = shutil.which(f"python{version}", path=outside()["PATH"])
    for python in [on_path, *pyenv.glob(f"versions/{version}.*/bin/python")]:
        if (
            python
            and subprocess.run([python, "-V"], capture_output=True, check=False).returncode == 0
        ):
            return python
    return pytest.skip(f"needs Python {version}, on PATH or from pyenv")


class Environment:
    def __init__(self, python, torch):
        self.python_version, self.torch_version = python, torch
        self.folder = Path(os.environ["PROBE_CACHE"], "venvs", f"py{python}-torch{torch}")
        self.torch = self.folder / f"lib/python{python}/site-packages/torch"
        self.variables = outside()
        self.variables["PATH"] = f"{self.folder}/bin:{self.variables['PATH']}"
        if not (self.folder / "complete").exists():
            self.run(find_python(python), "-m", "venv", self.folder)
            neighbours = ["numpy", "grpcio", "protobuf", "tensorboard"]
            self.run("pip", "install", "--no-cache-dir", f"torch=={torch}", *neighbours)
            (self.folder / "complete").touch()

    def run(self, *command, status=0, **variables):
        done = subprocess.run(
            command,
            env=self.variables | variables,
            cwd=self.folder.parent if self.folder.parent.exists() else "/",
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def install(self, source, **variables):
        """Installs probe, and sees that nothing else changes."""
        self.run("pip", "uninstall", "--yes", "probe")
        before = self.run("pip", "freeze").stdout.splitlines()
        self.run("pip", "install", "--no-cache-dir", source, **variables)
        after = self.run("pip", "freeze").stdout.splitlines()
        assert [line for line in after if not line.startswith("probe")] == before

    @contextlib.contextmanager
    def active(self, **variables):
        with mock.patch.dict(os.environ, self.variables | variables, clear=True):
            yield
