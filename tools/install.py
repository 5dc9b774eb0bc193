"""The work of `cmake --install`. docs/install.md shows the folder that it makes."""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tools import bundle, unity

ROOT = Path(__file__).resolve().parents[1]
# These come from the user's torch and Python.
THEIRS = re.compile(r"(ATen|c10|caffe2|torch|pybind11)/|(Python|frameobject)\.h")
NEEDS_PYTHON = re.compile(r"pybind11/|Python\.h|torch/csrc/.*python")
STAND_IN = '''"""Gives way to the compiled module, which is fitted to this torch at first need."""

from probe_install import fitting

fitting.load(__name__)
'''


class Build:
    """The targets of a build folder, as cmake/install.cmake describes them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        lines = (folder / "targets.txt").read_text().splitlines()
        self.facts = dict(line.split("\t", 1) for line in lines)

    def get(self, target: str, fact: str) -> list[str]:
        return [item for item in self.facts.get(f"{target}.{fact}", "").split(";") if item]

    def of_type(self, kind: str) -> list[str]:
        return [key.removesuffix(".TYPE") for key, value in self.facts.items() if value == kind]

    def files(self, targets: Iterable[str]) -> list[Path]:
        """What was compiled of them, which leaves out those that know torch."""
        return [Path(file) for target in targets for file in self.get(target, "file")]

    def linked(self, targets: Iterable[str]) -> list[str]:
        """The targets, and the static libraries that become part of them."""
        found = list(targets)
        for target in found:
            links = self.get(target, "links")
            found += [t for t in self.of_type("STATIC_LIBRARY") if t in links and t not in found]
        return found

    def sources(self, targets: Iterable[str]) -> list[Path]:
        """Those that wait for the user's torch."""
        return [
            Path(self.get(target, "SOURCE_DIR")[0], source)
            for target in targets
            for source in self.get(target, "SOURCES")
            if source.endswith(".cc") and not self.get(target, "file")
        ]


def included(source: Path, folders: list[Path]) -> dict[str, Path | None]:
    """All that a file may include, whatever the conditions; None for what is not in `folders`."""
    found: dict[str, Path | None] = {str(source.relative_to(ROOT)): source}
    waiting = [source]
    while waiting:
        text = waiting.pop().read_text(errors="replace")
        for name in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', text, re.MULTILINE):
            if name not in found:
                places = () if THEIRS.match(name) else (folder / name for folder in folders)
                file = found[name] = next((place for place in places if place.is_file()), None)
                waiting += [file] if file else []
    return found


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def install_unit(name: str, sources: list[Path], folders: list[Path], into: Path) -> None:
    """Installs the sources with their headers, and `name`.cc, which includes them all."""
    files = {path: file for s in sources for path, file in included(s, folders).items() if file}
    for path, file in files.items():
        copy(file, into / path)
    texts = {str(source.relative_to(ROOT)): source.read_text() for source in sources}
    headers = (f.read_text() for p, f in files.items() if p.endswith(".h") and f == ROOT / p)
    (into / f"{name}.cc").write_text(unity.join(texts, headers))


def include_folders(build: Build, targets: list[str]) -> list[Path]:
    named = (folder for target in targets for folder in build.get(target, "INCLUDE_DIRECTORIES"))
    return [ROOT, *map(Path, dict.fromkeys(named))]


def install_part(build: Build, name: str, modules: list[str], prefix: Path) -> dict[str, Any]:
    """Some Python modules that are compiled as one file. Returns that part of the recipe."""
    targets = build.linked(modules)
    folders = include_folders(build, targets)
    install_unit(name, build.sources(targets), folders, prefix / "share/probe/src")
    archives = build.files(targets)
    for archive in archives:
        copy(archive, prefix / "lib/probe" / archive.name)
        subprocess.run(["strip", "-gD", prefix / "lib/probe" / archive.name], check=True)
    for module in modules:
        (prefix / f"share/probe/python/probe/{module}.py").write_text(STAND_IN)
    # That one names the module to its own build, and nothing reads it.
    defined = {d for m in modules for d in build.get(m, "COMPILE_DEFINITIONS") if "EXPORT" not in d}
    return {"modules": modules, "defines": sorted(defined), "archives": [a.name for a in archives]}


def install_cpp_client(build: Build, prefix: Path) -> None:
    """It is made of its own files, and of those of capture that need no Python."""
    folders = include_folders(build, ["_capture"])
    sources = [
        source
        for source in build.sources(["_capture", "probe_client"])
        if not any(map(NEEDS_PYTHON.match, included(source, folders)))
    ]
    # The table of operators is compiled with them, so that the trainer may have any C++ ABI.
    sources += sorted((ROOT / "common/operators").glob("*.cc"))
    install_unit("client", sources, folders, prefix / "share/probe/src")
    copy(ROOT / "client/embed/client.h", prefix / "include/probe/client.h")
    for file in ("install/probe-config.cmake", "cmake/libtorch.cmake"):
        copy(ROOT / file, prefix / "lib/cmake/probe" / Path(file).name)


def licences(libraries: Iterable[Path]) -> Iterator[str]:
    """Of the conda packages that the libraries are from. Other packagers keep no such record."""
    names = {library.resolve().name for library in libraries}
    for folder in {library.resolve().parents[1] / "conda-meta" for library in libraries}:
        for file in sorted(folder.glob("*.json")):
            package = json.loads(file.read_text())
            if any(path.removeprefix("lib/") in names for path in package["files"]):
                yield f"==== {package['name']} {package['version']}: {package.get('license')}\n"
                texts = Path(package.get("extracted_package_dir", folder), "info/licenses")
                for text in sorted(texts.rglob("*")):
                    yield text.read_text(errors="replace") if text.is_file() else ""


def digest(folders: Iterable[Path]) -> str:
    whole = hashlib.sha256()
    for file in sorted(file for folder in folders for file in folder.rglob("*") if file.is_file()):
        whole.update(file.name.encode() + file.read_bytes())
    return whole.hexdigest()


def install(build: Build, prefix: Path) -> None:
    share, lib = prefix / "share/probe", prefix / "lib/probe"
    for earlier in (share / "src", share / "python"):
        shutil.rmtree(earlier, ignore_errors=True)
    programs = build.files(build.of_type("EXECUTABLE"))
    (transport,) = build.files(["probe_transport"])
    bundled = bundle.bundle(transport, programs, prefix, build.facts["compiler"])
    shutil.copytree(build.folder / "share/probe", share, dirs_exist_ok=True)
    libraries = [path for p in (transport, *programs) for path in bundle.dependencies(p).values()]
    (share / "bundled-libraries.txt").write_text("\n".join(licences(libraries)))
    modules = build.of_type("MODULE_LIBRARY")
    if not modules:
        return

    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "client/python", share / "python", ignore=ignored)
    for command in ("probe-fit", "probe-worker"):
        copy(ROOT / "install/python_command.sh", prefix / "bin" / command)
    # Every job needs capture at once. The rest shares the judge, and most jobs never need it.
    parts = {"capture": ["_capture"], "judge": [m for m in modules if m != "_capture"]}
    recipe = {
        "version": build.facts["version"],
        "parts": {name: install_part(build, name, group, prefix) for name, group in parts.items()},
        "libraries": [bundled.name, *(n for n in bundle.dependencies(bundled) if "probe-" in n)],
    }
    install_cpp_client(build, prefix)
    recipe["digest"] = digest([share / "src", lib])
    (share / "recipe.json").write_text(json.dumps(recipe, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("prefix", type=Path)
    options = parser.parse_args()
    install(Build(options.build), options.prefix.resolve())
