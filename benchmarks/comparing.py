"""How long `probe compare` takes: against the size of the runs, and against msprobe."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import harness, peer
from benchmarks.harness import Options, Row, at_least, at_most, benchmark, ratios
from trials import jobs, variations
from trials.local_server import LocalServer

MOST_ROUNDS = 3
APIS = ("Functional.linear", "Tensor.__add__", "Functional.gelu", "Torch.matmul", "Tensor.__add__")
EXTRA_EVERY = 1000


def _tensor(size: float) -> str:
    return (
        '{"type": "torch.Tensor", "dtype": "torch.float32", "shape": [8, 64], '
        f'"Max": {3 * size!r}, "Min": {-2 * size!r}, "Mean": {size / 99!r}, "Norm": {22 * size!r}}}'
    )


def write_long_dump(folder: Path, calls: int, tested: bool) -> None:
    """One step. The tested run is off by rounding everywhere, and has some further calls."""
    folder.mkdir(parents=True)
    counts = dict.fromkeys(APIS, 0)
    with (folder / "dump.json").open("w") as file:
        file.write('{"task": "statistics", "level": "L1", "data": {')
        made = _tensor(1)
        for i in range(calls):
            for extra in (True, False) if tested and i % EXTRA_EVERY == 1 else (False,):
                api = APIS[i % len(APIS)]
                size = (1 + i * 0.618034 % 1) * (1 + 2**-23 * tested)
                given, result = made, _tensor(7 if extra else size)
                file.write(
                    f'{"," if i else ""}\n"{api}.{counts[api]}.forward": {{"input_args": '
                    f'[{given}, {_tensor(0.1)}], "input_kwargs": {{}}, "output": [{result}]}}'
                )
                counts[api] += 1
            made = result
        file.write("}}")


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float
    printed: str


def timed_comparison(status: int, *command: str | Path) -> Cost:
    """It must exit with `status`."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        mib = 0.0
        # The child's own count of its peak would include this process, from which it was forked.
        while (ended := os.waitpid(process.pid, os.WNOHANG))[0] == 0:
            with contextlib.suppress(IndexError):  # It is ending.
                mib = harness.peak_mib(process.pid)
            time.sleep(0.005)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        log.seek(0)
        printed = log.read()
    if process.returncode != status:
        raise RuntimeError(f"the comparison exited with {process.returncode}:\n{printed}")
    return Cost(seconds, mib, printed)


def _growth(where: str, costs: list[tuple[Cost, Cost]], calls: int) -> Iterator[Row]:
    for _, large in costs:
        if f" {calls // EXTRA_EVERY:,} only in the tested run." not in large.printed:
            raise RuntimeError(f"the calls were not aligned:\n{large.printed}")
        if large.seconds > 5 and "probe: compared " not in large.printed:
            raise RuntimeError("no progress was shown")
    seconds = [large.seconds for _, large in costs]
    yield Row(f"{where}: seconds for {calls:,} calls", seconds)
    growth = ratios(seconds, [small.seconds for small, _ in costs])
    yield Row(f"{where}: time, against a tenth of them", growth, at_most(15))


@benchmark("compare-scaling")
def compare_scaling(options: Options) -> Iterator[Row]:
    """Two made-up dumps of one step, with statistics, are compared at 100,000 calls and at a
    million: as folders, and then imported, in a server. Every value differs by rounding and one
    call in 1,000 is extra, so that no short cut applies. At most three rounds.
    """
    sizes = (100_000, 1_000_000)
    rounds = range(min(options.rounds, MOST_ROUNDS))
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        pairs = [(root / f"tested{calls}", root / f"reference{calls}") for calls in sizes]
        for calls, (tested, reference) in zip(sizes, pairs, strict=True):
            write_long_dump(tested, calls, tested=True)
            write_long_dump(reference, calls, tested=False)
        small, large = (("probe", "compare", *pair) for pair in pairs)
        costs = [(timed_comparison(0, *small), timed_comparison(0, *large)) for _ in rounds]
        yield from _growth("folders", costs, sizes[1])
        yield Row("folders: peak MiB at 100,000", [cost.mib for cost, _ in costs])
        yield Row("folders: peak MiB at a million", [cost.mib for _, cost in costs], at_most(100))

        with LocalServer(root, ["--workers", "0"]) as server:
            for dump in (dump for pair in pairs for dump in pair):
                server.probe("import", dump).check_returncode()
                shutil.rmtree(dump)
            server.stop()  # So that its peak is the comparison's.
            server.start()
            few, many = (server.command("compare", a.name, b.name) for a, b in pairs)
            yield from _growth(
                "server",
                [(timed_comparison(0, *few), timed_comparison(0, *many)) for _ in rounds],
                sizes[1],
            )
            assert server.process is not None
            yield Row("server: peak MiB", [harness.peak_mib(server.process.pid)], at_most(1024))


@benchmark("compare")
def compare(options: Options) -> Iterator[Row]:
    """One step at level L1 is dumped twice, with another epsilon in one layer norm. probe and
    msprobe are each given the same input file, and write the workbook with stacks, and the advice.
    Times are those of the whole commands. msprobe runs once.
    """
    for workload, task in (("deep", "statistics"), ("small", "tensor"), ("wide", "tensor")):
        with tempfile.TemporaryDirectory() as folder:
            root, paths = Path(folder), {}
            for side, epsilon in (("npu", 1e-3), ("bench", None)):
                config = {"task": task, "level": "L1", "dump_path": str(root / side), task: {}}
                (root / "config.json").write_text(json.dumps(config))
                change = variations.Variation(workload, steps=1, epsilon=epsilon)
                jobs.run(root / "config.json", variations.train, change)
                paths[f"{side}_path"] = str(root / side / "step0" / "rank" / "dump.json")
            (root / "input.json").write_text(json.dumps(paths))
            flags = ("compare", "-i", root / "input.json", "-o")
            ours = [
                timed_comparison(1, "probe", *flags, root / "ours").seconds
                for _ in range(options.rounds)
            ]
            theirs = peer.compare_seconds(options, root / "input.json", root / "theirs")
            yield Row(f"{workload}, {task}: seconds", ours, peer=theirs)
            if not isinstance(theirs, str):
                faster = [theirs[0] / seconds for seconds in ours]
                yield Row(f"{workload}, {task}: times as fast as msprobe", faster, at_least(20))
