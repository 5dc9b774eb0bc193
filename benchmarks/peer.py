"""Runs msprobe on a workload, in an environment of its own that shares this one's torch."""

import functools
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks import harness
from trials import environments
from trials.environments import call as _call

VERSION = "8.1.1"
# Its own requirements would replace numpy and more, so they are left out and these given instead.
NEEDS = (
    *("einops", "pandas<3", "pyyaml", "rich", "tqdm", "openpyxl", "matplotlib", "psutil", "pytz"),
    *("tabulate", "pwinput", "pyopenssl", "twisted", "service_identity", "tensorboard"),
)

# Its command, with a name put back that NumPy 2 has dropped.
_COMMAND = "import numpy; numpy.unicode_ = numpy.str_; from msprobe.msprobe import main; main()"

Task = Literal["statistics", "tensor"]


@dataclass(frozen=True)
class Figures:
    """Ready for Row.peer: each is a few words instead if msprobe was not run, or failed."""

    slowdown: list[float] | str  # Of a captured step, against plain ones in the same process.
    stored_mib: list[float] | str  # For one step.


@functools.cache
def _python() -> Path | None:
    """None, with a line on why, if its environment cannot be made."""
    itself = ("--no-deps", f"mindstudio-probe=={VERSION}")
    try:
        return environments.python_with(f"msprobe-{VERSION}", itself, NEEDS, shares_torch=True)
    except RuntimeError as error:
        print(f"msprobe cannot be installed, so it has no figures: {error}", file=sys.stderr)
        return None


@functools.cache
def measure(options: harness.Options, workload: str, task: Task) -> Figures:
    """Captures two steps at level L1, to disk, and times the second. The answer is remembered."""
    python = _python() if options.peer else None
    if python is None:
        why = "not installed" if options.peer else "not run"
        return Figures(why, why)
    with tempfile.TemporaryDirectory() as folder:
        try:
            # As a script: under `-m`, runpy's frames make msprobe's stack walks ten times slower.
            _call(python, "-P", Path(__file__).with_name("peer_job.py"), workload, task, folder)
        except RuntimeError as error:
            print(f"msprobe failed on {workload}, task {task}: {error}", file=sys.stderr)
            return Figures("failed", "failed")
        slowdown = json.loads(Path(folder, "slowdown.json").read_text())
        return Figures([slowdown], [harness.folder_mib(Path(folder, "dump", "step1"))])


def monitor_slowdown(
    options: harness.Options, workload: str, config: dict[str, Any]
) -> list[float] | str:
    """Of a step under msprobe's TrainerMon, ready for Row.peer."""
    python = _python() if options.peer else None
    if python is None:
        return "not installed" if options.peer else "not run"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "monitor.json")
        path.write_text(json.dumps(config))
        path.chmod(0o640)
        try:
            _call(python, "-P", Path(__file__).with_name("peer_monitor_job.py"), workload, folder)
        except RuntimeError as error:
            print(f"msprobe's monitor failed: {error}", file=sys.stderr)
            return "failed"
        return [json.loads(Path(folder, "slowdown.json").read_text())]


def compare_seconds(options: harness.Options, input_file: Path, output: Path) -> list[float] | str:
    """The time of msprobe's `compare`, ready for Row.peer."""
    python = _python() if options.peer else None
    if python is None:
        return "not installed" if options.peer else "not run"
    command = ("-f", "pytorch", "compare", "-i", input_file, "-o", output)
    try:
        seconds = harness.seconds(lambda: _call(python, "-c", _COMMAND, *command))
    except RuntimeError as error:
        print(f"msprobe failed to compare: {error}", file=sys.stderr)
        return "failed"
    return [seconds] if any(output.glob("*.xlsx")) else "failed"


def installed() -> bool:
    return _python() is not None


def graph(input_file: Path, output: Path, *flags: str) -> None:
    """Has msprobe, which must be installed, write its .vis files."""
    command = ("-f", "pytorch", "graph", "-i", str(input_file), "-o", str(output), *flags)
    _call(str(_python()), "-c", _COMMAND, *command)
