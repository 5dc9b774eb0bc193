"""What an installed probe needs before `probe` itself can be imported. It imports no torch."""

from pathlib import Path


def prefix() -> Path:
    """The folder with bin, lib and share."""
    here = Path(__file__).parent
    # A wheel has it inside this package, and `cmake --install` puts this in share/probe/python.
    return here if (here / "share").is_dir() else here.parent.parent.parent.parent
