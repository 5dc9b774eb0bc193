"""Copies programs and libraries, with all that they need, into a folder that works anywhere.

The libraries get private names, since a training process may have other builds of them. It must
have only one C++ runtime, its host's, because strings and exceptions pass between torch and the
judge. So the libraries ask for a small stand-in, which adds what an older runtime lacks. Programs
have their process to themselves, and bring a whole runtime.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

# The C library is the host's, and there can be only one.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util))\.so")
PREFIX = "probe-"
RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")
ADDITIONS = "probe-runtime-additions.so"
ADDITIONS_SOURCE = Path(__file__).resolve().parents[1] / "install/runtime_additions.cc"
# The newest symbol versions that a host is taken to have: those of GCC 12.
HOST_HAS = {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)}

Version = tuple[int, ...]


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def dependencies(file: Path) -> dict[str, Path]:
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", _output("ldd", file), re.MULTILINE)
    return {name: Path(path) for name, path in found if not SYSTEM.match(Path(name).name)}


def versioned_needs(files: Iterable[Path]) -> set[tuple[str, str, Version]]:
    """The symbols that the files take from others, such as ("pow", "GLIBC", (2, 29))."""
    listing = _output("nm", "-D", "--undefined-only", "-j", *files)
    found = re.findall(r"^(\w+)@([A-Z]+)_([\d.]+)$", listing, re.MULTILINE)
    return {(name, family, tuple(map(int, number.split(".")))) for name, family, number in found}


def _build_additions(users: Iterable[Path], compiler: str, output: Path) -> None:
    # The loader wants every version that a library asks for, even with no symbol in it.
    nodes: dict[str, list[str]] = {}
    for name, family, version in sorted(versioned_needs(users)):
        if family in HOST_HAS:
            names = nodes.setdefault(f"{family}_{'.'.join(map(str, version))}", [])
            names += [name] * (version > HOST_HAS[family])
    lines = [f"{node} {{ {''.join(f'{n}; ' for n in names)}}};" for node, names in nodes.items()]
    with tempfile.NamedTemporaryFile("w") as script:
        script.write("\n".join([*lines, "PROBE { local: *; };"]))
        script.flush()
        # A symbol that a newer library needs and the source lacks is an error here, by its name.
        link = f"-Wl,-soname,{ADDITIONS},--version-script,{script.name},--no-undefined-version"
        flags = ["-std=c++20", "-O2", "-fPIC", "-shared", "-s", link]
        _output(compiler, *flags, ADDITIONS_SOURCE, "-o", output)
    _output("patchelf", "--remove-rpath", output)


def _copy(source: Path, target: Path, renames: dict[str, str], rpath: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # An earlier copy may be running.
    shutil.copyfile(source, target).chmod(0o755)
    _output("strip", "--strip-unneeded", target)
    words = [word for pair in renames.items() for word in ("--replace-needed", *pair)]
    if words:
        _output("patchelf", *words, target)
    if ".so" in target.name:
        _output("patchelf", "--set-soname", target.name, target)
    _output("patchelf", "--force-rpath", "--set-rpath", rpath, target)


def bundle(library: Path, programs: Sequence[Path], prefix: Path, compiler: str) -> Path:
    """Fills `prefix`/bin and `prefix`/lib/probe, and returns the path of the bundled `library`."""
    folder = prefix / "lib/probe"
    needed = {n: p for file in (library, *programs) for n, p in dependencies(file).items()}
    runtime = {name: needed.pop(name) for name in RUNTIME}
    private = {name: PREFIX + name for name in needed}
    libraries = {library.name: library} | {private[name]: path for name, path in needed.items()}
    for name, source in libraries.items():
        _copy(source, folder / name, private | {RUNTIME[0]: ADDITIONS}, "$ORIGIN")
    _build_additions(libraries.values(), compiler, folder / ADDITIONS)
    for program in programs:
        rpath = "$ORIGIN/../lib/probe:$ORIGIN/../lib/probe/runtime"
        _copy(program, prefix / "bin" / program.name, private, rpath)
    for name, source in runtime.items() if programs else ():
        _copy(source, folder / "runtime" / name, {}, "$ORIGIN")
    return folder / library.name
