"""Runs the linters and the type checker, or with --format the formatters. `./dev` calls it."""

import argparse
import concurrent.futures
import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CPP_FOLDERS = ("benchmarks", "cli", "client", "common", "comparator", "server", "tests")


def cpp_files() -> list[str]:
    paths = (path for folder in CPP_FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(str(path) for path in paths if path.suffix in (".cc", ".h"))


def run(*command: str) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


class Tidy:
    """Runs clang-tidy, and remembers each file that passed by all that could change its result."""

    def __init__(self, build: Path) -> None:
        self.build = build
        self.passed = Path(os.environ.get("PROBE_CACHE", build)) / "tidy"
        self.passed.mkdir(exist_ok=True)
        listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
        # What each object file was compiled from.
        self.inputs = {
            block.partition(":")[0]: [line.strip() for line in block.splitlines()[1:]]
            for block in listing.split("\n\n")
        }
        # The environment's folder is named for its contents, and stands for its headers.
        self.common = [sys.prefix, (ROOT / ".clang-tidy").read_text()]
        self.common += [path.read_text() for path in sorted(ROOT.glob("[ps]*/**/*.proto"))]

    def key(self, entry: dict[str, str]) -> str:
        inputs = self.inputs[os.path.relpath(self.build / entry["output"], self.build)]
        paths = {
            (self.build / path).resolve() for path in inputs if not path.startswith(sys.prefix)
        }
        own = sorted(
            p for p in paths if p.is_relative_to(ROOT) and not p.is_relative_to(self.build)
        )
        parts = [*self.common, entry["command"].replace(str(ROOT), "")]
        parts += [path.read_text() for path in own]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def check(self, entry: dict[str, str]) -> bool:
        marker = self.passed / self.key(entry)
        if marker.exists():
            return True
        flags = [word for word in shlex.split(entry["command"])[1:] if word != entry["file"]]
        command = ["clang-tidy", "--quiet", entry["file"], "--", *flags]
        done = subprocess.run(command, cwd=self.build, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            marker.touch()
        else:
            print(done.stdout + done.stderr, flush=True)
        return done.returncode == 0

    def check_all(self) -> bool:
        files = set(cpp_files())
        entries = json.loads((self.build / "compile_commands.json").read_text())
        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return all(list(pool.map(self.check, [e for e in entries if e["file"] in files])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--format", action="store_true")
    options = parser.parse_args()
    if options.format:
        run("ruff", "check", "--quiet", "--fix-only")
        return int(
            not (run("clang-format", "-i", *cpp_files()) and run("ruff", "format", "--quiet"))
        )
    checks = {
        "clang-format": run("clang-format", "--dry-run", "--Werror", *cpp_files()),
        "ruff format": run("ruff", "format", "--quiet", "--check"),
        "ruff": run("ruff", "check", "--quiet"),
        "mypy": run("mypy", "--no-error-summary"),
        "clang-tidy": Tidy(options.build.resolve()).check_all(),
    }
    print("lint:", ", ".join(f"{name} {'ok' if ok else 'FAILED'}" for name, ok in checks.items()))
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
