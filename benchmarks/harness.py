"""What every benchmark uses: how it is declared, how it takes turns, and what it reports.

@benchmark("name")
def name(options: Options) -> Iterator[Row]:
    '''The method, for `./dev bench --list`.'''
    times = interleave(options.rounds, plain=timed(step), captured=timed(captured_step))
    yield Row("wide: slowdown", ratios(times["captured"], times["plain"]), at_most(1.3))
"""

import functools
import inspect
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build"
MIB = 1 << 20


@dataclass(frozen=True)
class Options:
    rounds: int
    peer: bool  # Whether to run msprobe too.


@dataclass(frozen=True)
class Target:
    limit: float
    is_upper: bool

    def met_by(self, value: float) -> bool:
        return value <= self.limit if self.is_upper else value >= self.limit

    def __str__(self) -> str:
        return f"{'<=' if self.is_upper else '>='} {self.limit:,g}"


def at_most(limit: float) -> Target:
    return Target(limit, is_upper=True)


def at_least(limit: float) -> Target:
    return Target(limit, is_upper=False)


@dataclass(frozen=True)
class Row:
    """One measure, with a value for each round. Its median is held against the target.

    `floor` and `peer` are the same measure of the bare mechanism and of msprobe, taken in the same
    run, or a few words on why there is none.
    """

    label: str
    values: Sequence[float]
    target: Target | None = None
    floor: Sequence[float] | str = ""
    peer: Sequence[float] | str = ""

    @property
    def missed(self) -> bool:
        return self.target is not None and not self.target.met_by(statistics.median(self.values))


Measure = Callable[[Options], Iterator[Row]]


@dataclass(frozen=True)
class Benchmark:
    measure: Measure
    method: str
    by_default: bool


BENCHMARKS: dict[str, Benchmark] = {}


def benchmark(name: str, by_default: bool = True) -> Callable[[Measure], Measure]:
    """Declares a benchmark, in a module that run.py lists. It should raise if it goes wrong."""

    def declare(measure: Measure) -> Measure:
        BENCHMARKS[name] = Benchmark(measure, inspect.getdoc(measure) or "", by_default)
        return measure

    return declare


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def processor_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def timed(action: Callable[[], object]) -> Callable[[], float]:
    return functools.partial(seconds, action)


def interleave(
    rounds: int, /, warm_up: int = 1, **sides: Callable[[], float]
) -> dict[str, list[float]]:
    """Runs each side once a round, so that all meet the same weather. Returns their figures."""
    figures: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(warm_up + rounds):
        for name, side in sides.items():
            figures[name].append(side())
    return {name: values[warm_up:] for name, values in figures.items()}


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Round by round."""
    return [a / b for a, b in zip(above, below, strict=True)]


def peak_mib(pid: int | str = "self") -> float:
    """The most memory that a running process has had resident."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def folder_mib(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / MIB


def build_native() -> None:
    """Builds the programs and the library of benchmarks/native."""
    done = subprocess.run(
        ["cmake", "--build", BUILD, "--target", "benchmarks"],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(f"cannot build the benchmarks:\n{done.stdout[-4000:]}{done.stderr}")


def native(name: str) -> Path:
    return BUILD / "benchmarks" / name
