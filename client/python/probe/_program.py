"""Runs the `probe` program, which does the work of the package's queries and comparisons."""

import shutil
import sys
from pathlib import Path


def program(missing: type[Exception]) -> str:
    """The path of the one that came with this package, else of the one on PATH."""
    beside = Path(sys.modules["probe"].__path__[0]).parents[1] / "bin" / "probe"
    found = shutil.which(beside) or shutil.which("probe")
    if found is None:
        raise missing("the program `probe` is not on PATH")
    return found
