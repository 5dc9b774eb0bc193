"""The replay worker that probe-server starts when it is given Python files to load."""

import inspect
import os
import runpy
import sys
from collections.abc import Callable
from typing import Any

from probe import _worker
from probe._references import REGISTRY


def _run_file(path: bytes) -> None:
    file = os.fsdecode(path)
    sys.path.append(os.path.dirname(file))
    # The file's globals must live on: they may hold the libraries that define its operators.
    _loaded.append(runpy.run_path(file, run_name="probe_library"))


def _find(name: str) -> Callable[..., Any] | None:
    without_overload = name.partition(".")[0] if "::" in name else name
    return REGISTRY.get(name) or REGISTRY.get(without_overload)


def _call(name: str, names: list[str], values: list[Any]) -> Any:
    """Passes an operator's arguments in order, so that the reference may name them as it likes."""
    function = _find(name)
    assert function is not None
    parameters = inspect.signature(function).parameters.values()
    keyword_only = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    by_keyword = keyword_only if "::" in name else set(names) - {""}
    arguments = list(zip(names, values, strict=True))
    return function(
        *(value for key, value in arguments if key not in by_keyword),
        **{key: value for key, value in arguments if key in by_keyword},
    )


_loaded: list[dict[str, Any]] = []

if __name__ == "__main__":
    sys.exit(_worker.run(sys.argv[1:], _run_file, lambda name: _find(name) is not None, _call))
