"""Compiles the parts of probe that know torch, for the torch that is installed, and loads them.

A part is one file. It appears whole or not at all, under a name for the probe, the torch and the
Python that it is for. It names no path, so it can be copied to another host with the same three.
"""

import contextlib
import ctypes
import fcntl
import hashlib
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from probe_install import prefix, toolchain
from probe_install.toolchain import FitError, Torch

# For this long, a command that has failed is not tried again by each of the other ranks.
FAILURE_SECONDS = 300
# The judge's time goes to torch's kernels and to parts that are compiled already.
OPTIMISATION = {"capture": "-O2", "judge": "-O1"}
FLAGS = ["-std=c++20", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-w", "-pipe"]


def folders() -> list[Path]:
    """Where parts are looked for. A new one goes to the first that can be written."""
    if chosen := os.environ.get("PROBE_FIT_DIR"):
        return [Path(chosen).absolute()]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return [Path(sys.prefix, "lib/probe-fitted"), *[cache / "probe/fitted"] * cache.is_absolute()]


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Gives False where the file system has no locks. Then each process compiles for itself."""
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        except BlockingIOError:
            _say(f"waiting for another process to fit {path.stem}")
            fcntl.flock(file, fcntl.LOCK_EX)
            held = True
        except OSError:
            held = False
        yield held


def _say(text: str) -> None:
    sys.stderr.write(f"probe: {text}\n")
    sys.stderr.flush()


class Fitter:
    """Any number of threads, processes and hosts may fit at once. Raises only FitError."""

    def __init__(self, home: Path, torch: Torch) -> None:
        torch.check()
        self.home, self.torch = home, torch
        self.recipe = json.loads((home / "share/probe/recipe.json").read_text())
        # A vendor's build may have the version and the commit of another.
        sizes = [library.stat().st_size for library in torch.libraries() if library.exists()]
        python = sysconfig.get_config_var("SOABI")
        # Hosts with different systems may share a home folder.
        key = (self.recipe["digest"], torch.version, torch.commit, sizes, platform.libc_ver())
        digest = hashlib.sha256(repr((key, FLAGS, OPTIMISATION)).encode()).hexdigest()[:16]
        self.name = f"torch-{torch.version}-{python}-{digest}"

    @staticmethod
    def for_this_process() -> "Fitter":
        return Fitter(prefix(), Torch.installed())

    def fit(self, part: str, again: bool = False) -> Path:
        """Returns the part's file. With `again`, it tries even if that has just failed."""
        files = [folder / self.name / f"{part}.so" for folder in folders()]
        if found := next((file for file in files if os.access(file, os.R_OK)), None):
            return found
        compile_command = self._compile_command(part)
        refusals = []
        for file in files:
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                with _locked(file.with_suffix(".lock")) as alone:
                    if not file.exists():
                        self._make(file, compile_command, alone, again)
                return file
            except OSError as error:
                refusals.append(f"{file.parents[1]} ({error.strerror})")
        raise FitError(
            f"cannot write to {' or to '.join(refusals)}. Set PROBE_FIT_DIR to a folder of yours, "
            "or run `probe-fit` as the user who installed probe"
        )

    def _compile_command(self, part: str) -> list[str]:
        headers = [*self.torch.include_folders(), toolchain.python_headers()]
        return [
            *toolchain.compiler(),
            *FLAGS,
            OPTIMISATION[part],
            *(f"-D{define}" for define in self.recipe["parts"][part]["defines"]),
            "-I.",  # First, since torch has headers of another protobuf.
            *(f"-isystem{folder}" for folder in headers),
            *("-c", f"{part}.cc"),
        ]

    def _link_command(self, part: str, compiled: Path) -> list[str]:
        def ours(names: list[str]) -> list[str]:
            return [str(self.home / "lib/probe" / name) for name in names]

        archives = ours(self.recipe["parts"][part]["archives"])
        return [
            *toolchain.compiler(),
            *("-shared", str(compiled), "-Wl,--as-needed,--exclude-libs,ALL"),
            *("-Wl,--start-group", *archives, "-Wl,--end-group"),
            # The host's runtime comes before the additions to it, and our protobuf before torch's.
            *("-lstdc++", *ours(self.recipe["libraries"]), *map(str, self.torch.libraries())),
        ]

    def _make(self, file: Path, compile_command: list[str], alone: bool, again: bool) -> None:
        part, log = file.stem, file.with_suffix(".log")
        heading = shlex.join(compile_command) + "\n"
        with contextlib.suppress(FileNotFoundError):
            recent = time.time() - log.stat().st_mtime < FAILURE_SECONDS
            if recent and not again and log.read_text(errors="replace").startswith(heading):
                raise self._failure(log)
        for abandoned in file.parent.glob(f"{part}-*") if alone else ():
            shutil.rmtree(abandoned, ignore_errors=True)
        _say(f"fitting {part} to torch {self.torch.version}; this takes a minute or two, once")
        with tempfile.TemporaryDirectory(prefix=f"{part}-", dir=file.parent) as scratch:
            compiled, linked = Path(scratch, "part.o"), Path(scratch, "part.so")
            steps = {compiled: compile_command, linked: self._link_command(part, compiled)}
            for output, command in steps.items():
                done = subprocess.run(
                    [*command, "-o", output],
                    cwd=self.home / "share/probe/src",
                    env=os.environ | {"LC_ALL": "C", "TMPDIR": scratch},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    check=False,
                )
                if done.returncode != 0:
                    log.write_bytes(os.fsencode(heading) + done.stdout)
                    raise self._failure(log)
            with open(linked, "rb") as written:
                os.fsync(written.fileno())
            linked.replace(file)
        log.unlink(missing_ok=True)

    def _failure(self, log: Path) -> FitError:
        lines = log.read_text(errors="replace").splitlines()[1:] or ["it was killed"]
        first = next((line for line in lines if "error" in line), lines[-1])
        newest = ".".join(map(str, toolchain.NEWEST_TRIED_TORCH))
        untried = self.torch.release > toolchain.NEWEST_TRIED_TORCH
        return FitError(
            f"{log.stem} does not compile for torch {self.torch.version}"
            + f", which is newer than this probe knows ({newest})" * untried
            + f": {first[:300]}\nThe whole output is in {log}; `probe-fit` tries again"
        )


def _load_transport(path: Path) -> None:
    """Loads the bundled libraries too, so that the parts find them by name."""

    def malloc_of(library: str | None) -> int | None:
        return ctypes.cast(ctypes.CDLL(library).malloc, ctypes.c_void_p).value

    # They are to prefer their own OpenSSL and protobuf to any that the process has made global. But
    # they would then also pass over a preloaded malloc, and free its blocks with the C library's.
    own_first = os.RTLD_DEEPBIND if malloc_of(None) == malloc_of("libc.so.6") else 0
    ctypes.CDLL(str(path), os.RTLD_LOCAL | own_first)


def load(name: str) -> None:
    """Puts the compiled module `name`, such as "probe._capture", in sys.modules."""
    fitter = Fitter.for_this_process()
    parts = fitter.recipe["parts"]
    file = fitter.fit(next(p for p in parts if name.removeprefix("probe.") in parts[p]["modules"]))
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    try:
        _load_transport(fitter.home / "lib/probe" / fitter.recipe["libraries"][0])
        module = importlib.util.module_from_spec(spec)
    except (OSError, ImportError) as error:
        cause = (
            "This host's C++ runtime is older than that of GCC 12, or than the compiler's"
            if re.search("GLIBCXX|CXXABI|GCC_", str(error))
            else f"If torch {fitter.torch.version} is supported, remove the file to fit it again"
        )
        raise FitError(f"cannot load {file}: {error}. {cause}") from None
    sys.modules[name] = module
    spec.loader.exec_module(module)
