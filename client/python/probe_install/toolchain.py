"""Finds the torch, the Python headers and the compiler to fit with, or says what is missing."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

OLDEST_TORCH = (2, 7)
NEWEST_TRIED_TORCH = (2, 16)
OLDEST_COMPILERS = {"__clang_major__": ("Clang", 16), "__GNUC__": ("GCC", 12)}


class FitError(ImportError):
    """probe cannot be fitted to this torch. The message names the cause."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"probe: {cause}")


@dataclass(frozen=True)
class Torch:
    version: str
    commit: str
    folder: Path
    cxx11_abi: bool

    @staticmethod
    def installed() -> "Torch":
        try:
            import torch  # noqa: PLC0415
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise FitError(
                f"{sys.executable} has no torch; install the one you train with"
            ) from None
        version, folder = str(torch.__version__), Path(torch.__file__).parent
        return Torch(version, torch.version.git_version, folder, torch.compiled_with_cxx11_abi())

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    def check(self) -> None:
        if self.release < OLDEST_TORCH:
            oldest = ".".join(map(str, OLDEST_TORCH))
            raise FitError(f"torch {self.version} is not supported; {oldest} and later are")
        if not self.cxx11_abi:
            raise FitError(
                f"this build of torch {self.version} is not supported: it has the old C++ ABI "
                "(_GLIBCXX_USE_CXX11_ABI=0). PyPI's builds have the new one"
            )

    def include_folders(self) -> list[Path]:
        # pip keeps the headers inside the package, and conda and Debian beside other libraries'.
        places = [self.folder / "include", Path(sys.prefix, "include"), Path("/usr/include")]
        found = next((place for place in places if (place / "torch/library.h").exists()), None)
        if found is None:
            raise FitError(f"torch {self.version} has no C++ headers in {places[0]}")
        folders = [found, found / "torch/csrc/api/include"]
        if not (found / "pybind11").exists() and (spec := importlib.util.find_spec("pybind11")):
            folders.append(Path(spec.origin or "").parent / "include")
        # Naming it would put it ahead of the compiler's own headers, which breaks them.
        return [folder for folder in folders if folder != places[-1]]

    def libraries(self) -> list[Path]:
        return [self.folder / f"lib/lib{name}.so" for name in ("c10", "torch_cpu", "torch_python")]


def python_headers() -> Path:
    folder = Path(sysconfig.get_config_var("INCLUDEPY") or "")
    for place in (Path(sysconfig.get_path("include")), folder):
        if (place / "Python.h").exists():
            return place
    raise FitError(
        f"Python's headers are needed once, and {folder} has no Python.h. On Debian and Ubuntu: "
        f"apt-get install python{sysconfig.get_python_version()}-dev"
    )


def compiler() -> list[str]:
    """The command of one that is new enough."""
    command = shlex.split(os.environ.get("CXX", ""))
    advice = (
        "Install g++ 12 or later (apt-get install g++), or name one in CXX. "
        "A host with none can use what `probe-fit` has made on another"
    )
    if not command:
        command = [name for name in ("g++", "c++", "clang++") if shutil.which(name)][:1]
    if not command:
        raise FitError(f"a C++ compiler is needed once, and PATH has none. {advice}")
    try:
        macros = subprocess.check_output([*command, "-dM", "-E", "-xc++", os.devnull], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise FitError(
            f"the compiler {shlex.join(command)} does not run ({error}). {advice}"
        ) from None
    for macro, (name, oldest) in OLDEST_COMPILERS.items():
        if found := re.search(rf"#define {macro} (\d+)", macros):
            if int(found[1]) < oldest:
                raise FitError(f"{shlex.join(command)} is {name} {found[1]}, too old. {advice}")
            break
    return command
