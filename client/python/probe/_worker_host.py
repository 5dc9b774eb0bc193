"""The replay worker that probe-server starts when it is given Python files to load."""

import os
import runpy
import sys
from typing import Any

from probe import _references, _worker


def _run_file(path: bytes) -> None:
    file = os.fsdecode(path)
    sys.path.append(os.path.dirname(file))
    # The file's globals must live on: they may hold the libraries that define its operators.
    _loaded.append(runpy.run_path(file, run_name="probe_library"))
    # Another file may yet define other operators, but none of ATen's.
    for doubt in _references.doubts(prefix="aten::"):
        print(f"probe: warning: {file}: {doubt}", file=sys.stderr)


_loaded: list[dict[str, Any]] = []

if __name__ == "__main__":
    sys.exit(_worker.run(sys.argv[1:], _run_file, _references.exists, _references.call))
