"""Runs the `probe` program, which does the work of the package's queries and comparisons."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

import probe_install


def program(missing: type[Exception], name: str = "probe") -> str:
    """The path of the one that came with this package, else of the one on PATH."""
    in_build = Path(sys.modules["probe"].__path__[0]).parents[1] / "bin" / name
    installed = probe_install.prefix() / "bin" / name
    found = shutil.which(in_build) or shutil.which(installed) or shutil.which(name)
    if found is None:
        raise missing(f"the program `{name}` is not on PATH")
    return found


def accepting(kinds: str | Iterable[str] | None) -> list[str]:
    """The flags that accept these kinds of gap."""
    return [
        f"--accept-gaps={kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds or ())
    ]
