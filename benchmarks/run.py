"""Measures how much probe slows training, and how fast it judges: `./dev bench`."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from probe import PrecisionDebugger
from trials import jobs, workloads
from trials.local_server import LocalServer

# Measured apart from this run, on two cores of an AMD EPYC with torch 2.14.1, in plain steps. The
# floor is a dispatcher hook that only reads, or copies, each tensor.
FLOOR = {"statistics": {"wide": 1.04, "deep": 1.2}, "tensor": {"wide": 1.03, "deep": 1.2}}
MSPROBE = {"statistics": {"wide": 4.3, "deep": 304}, "tensor": {"wide": 12.8, "deep": 563}}
MSPROBE_VERDICTS = {"wide": "stalls after 30", "deep": "6"}
WARM_UP = 2


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(name: str, rounds: int, wait: list[str]) -> list[dict[str, float]]:
    """Alternates plain and captured steps, and lets the server finish between them."""
    model, step = workloads.build(name)

    def captured_step() -> None:
        with jobs.captured(model):
            step()

    def drain() -> None:
        PrecisionDebugger.flush()
        subprocess.run(wait, capture_output=True, check=False)

    times = []
    for _ in range(WARM_UP + rounds):
        plain = min(seconds(step) for _ in range(3))
        captured = seconds(captured_step)
        times.append({"plain": plain, "captured": captured, "judged": captured + seconds(drain)})
    return times[WARM_UP:]


def spread(values: list[float], digits: int) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def row(label: str, measured: str, floor: object = "", peer: object = "") -> None:
    print(f"{label:40}{measured:28}{floor!s:8}{peer}".rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    print(f"Median (least to most) of {rounds} rounds; one training thread; server on this host.\n")
    row("", "probe", "floor", "msprobe 8.1.1")
    for name in ("wide", "deep"):
        for task in ("statistics", "tensor"):
            with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
                wait = server.command("results", name, "--wait")
                times = jobs.run(server.config(name, task), measure, name, rounds, wait).value
                counts = json.loads(server.probe("runs", "--json").stdout)
            if counts["lost"] or counts["pending"] or counts["failed"]:
                raise SystemExit(f"the run did not go as it should: {counts}")
            slowdown = spread([t["captured"] / t["plain"] for t in times], 2)
            row(f"{name}: slowdown, {task} task", slowdown, FLOOR[task][name], MSPROBE[task][name])
        calls = counts["calls"] / (WARM_UP + rounds)
        rate = spread([calls / t["judged"] for t in times], 0)
        row(f"{name}: verdicts a second", rate, "", MSPROBE_VERDICTS[name])
        row(
            f"{name}: plain steps to the last verdict",
            spread([t["judged"] / t["plain"] for t in times], 1),
        )
        row(f"{name}: plain step, in ms", spread([1000 * t["plain"] for t in times], 1))
        print()
    print("The floor and msprobe's figures were measured apart; see docs/performance.md.")


if __name__ == "__main__":
    main()
