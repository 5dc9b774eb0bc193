"""Packs a folder that `cmake --install` has made, as the wheel and as the server's archive."""

import argparse
import base64
import csv
import hashlib
import io
import json
import platform
import tarfile
import tomllib
import zipfile
from pathlib import Path

from tools import bundle

ROOT = Path(__file__).resolve().parents[1]


def platform_tag(prefix: Path) -> str:
    binaries = [prefix / "bin/probe", prefix / "bin/probe-server", *prefix.glob("lib/**/*.so*")]
    glibc = max(v for _, family, v in bundle.versioned_needs(binaries) if family == "GLIBC")
    return f"manylinux_{glibc[0]}_{glibc[1]}_{platform.machine()}"


def metadata(version: str, tag: str) -> dict[str, str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = {"console_scripts": project["scripts"], **project["entry-points"]}
    entry_points = "".join(
        f"[{group}]\n" + "".join(f"{name} = {entry}\n" for name, entry in entries.items())
        for group, entries in groups.items()
    )
    return {
        "METADATA": f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {version}\n"
        f"Summary: {project['description']}\nRequires-Python: {project['requires-python']}\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: probe\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": entry_points,
    }


def write_wheel(prefix: Path, version: str, folder: Path) -> Path:
    """The Python packages come to the top, and all else goes inside `probe_install`."""
    tag, info = f"py3-none-{platform_tag(prefix)}", f"probe-{version}.dist-info"
    path, record = folder / f"probe-{version}-{tag}.whl", io.StringIO()
    packages = prefix / "share/probe/python"
    with zipfile.ZipFile(path, "w") as wheel:

        def add(name: str, data: bytes, mode: int = 0o100644) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            csv.writer(record).writerow([name, f"sha256={digest}", len(data)])

        for file in sorted(file for file in prefix.rglob("*") if file.is_file()):
            inside = "probe_install" / file.relative_to(prefix)
            name = file.relative_to(packages) if file.is_relative_to(packages) else inside
            add(str(name), file.read_bytes(), file.stat().st_mode)
        for leaf, text in metadata(version, tag).items():
            add(f"{info}/{leaf}", text.encode())
        add(f"{info}/RECORD", f"{record.getvalue()}{info}/RECORD,,\r\n".encode())
    return path


def write_archive(prefix: Path, version: str, folder: Path) -> Path:
    def unowned(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    path = folder / f"probe-{version}-linux-{platform.machine()}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(prefix, f"probe-{version}", filter=unowned)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["wheel", "package"])
    parser.add_argument("prefix", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    recipe = json.loads((options.prefix / "share/probe/recipe.json").read_text())
    write = write_wheel if options.kind == "wheel" else write_archive
    print(write(options.prefix, recipe["version"], options.folder))
