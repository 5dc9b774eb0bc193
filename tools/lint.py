"""Runs the linters and the type checker, or with --format the formatters. `./dev` calls it."""

import argparse
import subprocess
import sys
from pathlib import Path

from tools.tidy import ROOT, Tidy

CPP_FOLDERS = (
    "benchmarks",
    "cli",
    "client",
    "common",
    "comparator",
    "msprobe",
    "query",
    "server",
    "tests",
    "tools",
    "web",
)
PAGE = ROOT / "web/page"


def cpp_files() -> list[str]:
    paths = (path for folder in CPP_FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(str(path) for path in paths if path.suffix in (".cc", ".h"))


def formatted_files() -> list[str]:
    return [*cpp_files(), *sorted(map(str, PAGE.glob("*.ts")))]


def run(*command: str) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--format", action="store_true")
    options = parser.parse_args()
    if options.format:
        run("ruff", "check", "--quiet", "--fix-only")
        return int(
            not (run("clang-format", "-i", *formatted_files()) and run("ruff", "format", "--quiet"))
        )
    checks = {
        "clang-format": run("clang-format", "--dry-run", "--Werror", *formatted_files()),
        "ruff format": run("ruff", "format", "--quiet", "--check"),
        "ruff": run("ruff", "check", "--quiet"),
        "mypy": run("mypy", "--no-error-summary"),
        # conda's tsc finds the compiler through that variable.
        "tsc": run(
            "env",
            f"CONDA_PREFIX={sys.prefix}",
            "tsc",
            "--noEmit",
            "--project",
            str(options.build / "web"),
        ),
        "clang-tidy": Tidy(options.build.resolve()).check_all(set(cpp_files())),
    }
    print("lint:", ", ".join(f"{name} {'ok' if ok else 'FAILED'}" for name, ok in checks.items()))
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
