"""Lets pip install from a checkout or a git URL, by running `./dev wheel`."""

import os
import re
import subprocess
from pathlib import Path


def build_wheel(wheel_directory: str, *_: object, **__: object) -> str:
    # pip's are meant for its own Python, and `./dev` runs another.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    command = ["bash", "dev", "wheel", os.path.abspath(wheel_directory)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit("probe: the wheel was not built; docs/install.md lists what that needs")
    return Path(done.stdout.splitlines()[-1]).name


def build_sdist(sdist_directory: str, *_: object, **__: object) -> str:
    """Of what is committed."""
    name = "probe-" + re.findall(r"probe VERSION (\S+)", Path("CMakeLists.txt").read_text())[0]
    archive = Path(sdist_directory, f"{name}.tar.gz")
    subprocess.run(["git", "archive", f"--prefix={name}/", "-o", archive, "HEAD"], check=True)
    return archive.name
