"""Copies libprobe_transport and the libraries that it needs into one folder, under private names.

The result loads into a process that has other builds of the same libraries, as a Python with torch
from pip has. Load it with RTLD_DEEPBIND, so that it prefers its own.
"""

import argparse
import re
import shutil
import subprocess
from pathlib import Path

# The C library is the host's, and there can be only one.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util))\.so")
PREFIX = "probe-"


def dependencies(library: Path) -> dict[str, Path]:
    listing = subprocess.check_output(["ldd", library], text=True)
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found if not SYSTEM.match(Path(name).name)}


def bundle(library: Path, folder: Path) -> Path:
    """Returns the path of the bundled `library`."""
    needed = dependencies(library)
    renames = [word for name in needed for word in ("--replace-needed", name, PREFIX + name)]
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in {
        library.name: library,
        **{PREFIX + n: p for n, p in needed.items()},
    }.items():
        copy = shutil.copyfile(source, folder / name)
        for change in (
            renames,
            ["--set-soname", name],
            ["--force-rpath", "--set-rpath", "$ORIGIN"],
        ):
            subprocess.run(["patchelf", *change, copy], check=True)
    return folder / library.name


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="build/lib/libprobe_transport.so")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    print(bundle(options.library, options.folder))
