"""Stands in for a container engine: runs a Dockerfile's steps in fresh Debian roots. It needs root.

It knows only the instructions that deploy/Dockerfile has. The roots share this host's network, and
while a step runs they are lent its resolver and its trusted authorities.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.deploy.control_plane import tools

LENT = ("/etc/resolv.conf", "/etc/hosts", "/usr/local/share/ca-certificates", "/etc/pip.conf")
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


@dataclass
class Stage:
    root: Path
    variables: dict = field(default_factory=lambda: {"PATH": os.defpath})
    arguments: dict = field(default_factory=dict)
    user: str = "0:0"
    default_command: list = field(default_factory=list)

    def command(self, words, mounts=(), variables=None, read_only=False):
        flags = [
            "--ro-bind" if read_only else "--bind",
            self.root,
            "/",
            "--clearenv",
            "--chdir",
            "/",
        ]
        flags += [
            "--unshare-pid",
            "--as-pid-1",
            "--die-with-parent",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
        ]
        flags += [word for mount in mounts for word in mount]
        for name, value in (self.variables | (variables or {})).items():
            flags += ["--setenv", name, value]
        user, group = self.user.split(":")
        become = [
            "setpriv",
            f"--reuid={user}",
            f"--regid={group}",
            "--clear-groups",
            "--pdeathsig=keep",
        ]
        return [tools() / "bwrap", "--cap-add", "ALL", *flags, *become, *words]


def _base():
    """Debian 12, as small as debootstrap makes it."""
    root = Path(os.environ["PROBE_CACHE"], "debian-12")
    if not (root / ".complete").exists():
        shutil.rmtree(root, ignore_errors=True)
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root], check=True)
        (root / ".complete").touch()
    return root


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "--archive", "--no-target-directory", source, target], check=True)


def _run(stage, text, caches):
    mounts = [("--ro-bind", path, path) for path in LENT if Path(path).exists()]
    if cache := re.match(r"--mount=type=cache,target=(\S+)", text):
        caches[cache[1]].mkdir(parents=True, exist_ok=True)
        mounts.append(("--bind", caches[cache[1]], cache[1]))
        text = text[cache.end() :]
    path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    lent = {"HOME": "/root", "PATH": path, "PIP_CERT": BUNDLE, "SSL_CERT_FILE": BUNDLE}
    # The compiler cache tells locales apart.
    lent |= {name: value for name, value in os.environ.items() if name.startswith(("LANG", "LC_"))}
    subprocess.run(stage.command(["sh", "-c", text], mounts, lent | stage.arguments), check=True)


def _copy_context(context, stage, target):
    listing = subprocess.check_output(
        ["find", ".", "-maxdepth", "1", "-mindepth", "1"], cwd=context
    )
    left_out = (context / "deploy/Dockerfile.dockerignore").read_text().splitlines()
    for name in {Path(line).name for line in listing.decode().splitlines()} - set(left_out):
        _copy(context / name, stage.root / target.lstrip("/") / name)


def build(context, folder, arguments, caches):
    """Returns the last stage. `caches` gives a folder of this host for each cache mount."""
    text = re.sub(r"^#.*\n", "", (context / "deploy/Dockerfile").read_text(), flags=re.M)
    stages, stage = {}, None
    for line in filter(None, text.replace("\\\n", "").splitlines()):
        instruction, _, rest = line.partition(" ")
        match instruction, shlex.split(rest):
            case "FROM", ["debian:12-slim", *named]:
                stage = stages[named[-1] if named else ""] = Stage(folder / str(len(stages)))
                _copy(_base(), stage.root)
            case "ARG", [setting]:
                name, _, default = setting.partition("=")
                stage.arguments[name] = arguments.get(name, default)
            case "ENV", [setting]:
                stage.variables.update([setting.split("=", 1)])
            case "RUN", _:
                _run(stage, rest, caches)
            case "COPY", ["--from=mambaorg/micromamba:2", "/bin/micromamba", target]:
                _copy(Path(shutil.which("micromamba")).resolve(), stage.root / target.lstrip("/"))
            case "COPY", [".", target]:
                _copy_context(context, stage, stage.arguments[target.removeprefix("$")])
            case "COPY", [origin, source, target]:
                earlier = stages[origin.removeprefix("--from=")]
                _copy(earlier.root / source.lstrip("/"), stage.root / target.lstrip("/"))
            case "USER", [user]:
                stage.user = user
            case "CMD", _:
                stage.default_command = json.loads(rest)
            case _:
                assert instruction == "EXPOSE", line
    for earlier in stages.values():
        if earlier is not stage:
            shutil.rmtree(earlier.root)
    return stage
