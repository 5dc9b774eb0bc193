"""Runs as each Python process under `probe exec` starts, and then runs the job's own sitecustomize.

It imports neither torch nor probe, since most such processes need neither.
"""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType


def _load(package: str, name: str) -> ModuleType:
    """Loads a file of the probe package without the package itself, which imports torch."""
    path = os.path.join(package, *name.split(".")) + ".py"
    spec = importlib.util.spec_from_file_location(f"probe.{name}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _install_driver(package: str) -> None:
    for events in ("_events.modules", "_events.optimizers"):
        _load(package, events)
    _load(package, "_events.data_parallel").install()
    _load(package, "_exec").install()


def _watch_for_torch() -> None:
    probe = importlib.util.find_spec("probe")
    if probe is not None and probe.origin is not None:
        package = os.path.dirname(probe.origin)
        _load(package, "_imports").when_imported("torch", lambda _: _install_driver(package))
    elif importlib.util.find_spec("torch") is not None:
        print(f"probe: {sys.executable} cannot import probe, and is not captured", file=sys.stderr)


def _run_the_jobs_own() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    _run_the_jobs_own()  # First, since it may be what makes probe importable.
finally:
    if "PROBE_EXEC_CONFIG" in os.environ:
        _watch_for_torch()
