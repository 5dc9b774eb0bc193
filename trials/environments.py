"""Virtual environments for programs that cannot live in probe's own. They are made once."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def call(*command: str | Path) -> str:
    """Returns what it prints, or raises RuntimeError with its last line."""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError((done.stderr or done.stdout or "no message").strip().splitlines()[-1])
    return done.stdout


def python_with(name: str, *installs: Sequence[str], shares_torch: bool = False) -> Path:
    """The interpreter of an environment in $PROBE_CACHE. Each of `installs` goes to pip install."""
    cache = Path(os.environ["PROBE_CACHE"])
    home = cache / f"{name}-for-{Path(sys.prefix).name}"
    python = home / "bin" / "python"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / ".complete").exists():
            print(f"Installing {name} in {home} (once)", file=sys.stderr)
            shutil.rmtree(home, ignore_errors=True)
            shared = ["--system-site-packages"] if shares_torch else []
            call(sys.executable, "-m", "venv", *shared, home)
            for arguments in installs:
                call(python, "-m", "pip", "install", *arguments)
            (home / ".complete").touch()
    return python


def folder_with(name: str, version: str) -> Path:
    """A folder in $PROBE_CACHE to add to sys.path. It has the package and none that it requires."""
    cache = Path(os.environ["PROBE_CACHE"])
    home = cache / f"{name}-{version}-for-{Path(sys.prefix).name}"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / ".complete").exists():
            print(f"Installing {name} in {home} (once)", file=sys.stderr)
            shutil.rmtree(home, ignore_errors=True)
            pip = [sys.executable, "-m", "pip"]
            call(*pip, "install", "--no-deps", "--target", home, f"{name}=={version}")
            (home / ".complete").touch()
    return home
