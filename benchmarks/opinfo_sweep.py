"""Judges torch's own samples: `./dev run python -m benchmarks.opinfo_sweep`."""

import argparse
import collections
import contextlib
import itertools
import random
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from probe_selftest.torch_samples import SOURCES
from trials import jobs
from trials.local_server import LocalServer

Row = dict[str, Any]

# Calls that compute no deterministic value.
NOT_DETERMINISTIC = {"random", "uninitialised", "no_values", "raised"}


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    torch.compiler.reset()
    # Dynamo starts from a Python function, which an entry is not.
    return torch.compile(lambda *args, **kwargs: function(*args, **kwargs))  # noqa: PLW0108


def run_samples(
    source: str,
    dtypes: list[str],
    entries: int | None,
    samples: int | None,
    only: str,
    compiled: bool,
) -> list[str]:
    """Each entry and dtype takes one step. Returns their names, by step."""
    warnings.simplefilter("ignore")
    chosen = [entry for entry in SOURCES[source]() if not only or entry.name in only.split(",")]
    if entries is not None:
        chosen = random.Random(0).sample(chosen, entries)
    names = []
    for entry, dtype in itertools.product(chosen, dtypes):
        torch.manual_seed(0)
        taken = list(itertools.islice(entry.samples(getattr(torch, dtype)), samples))
        if not taken:
            continue
        with jobs.captured():
            for sample in taken:
                with contextlib.suppress(Exception):  # What torch refuses is not at issue.
                    sample(_compile if compiled else None)
        names.append(f"{entry.name} {dtype}")
    return names


@dataclass(frozen=True)
class Sweep:
    rows: list[Row]  # Each with "sample", the entry and dtype that led to it.

    def deterministic(self) -> list[Row]:
        return [
            row
            for row in self.rows
            if row["skip"] not in NOT_DETERMINISTIC and not row["reason"].startswith("random")
        ]

    def operators(self) -> tuple[set[str], set[str]]:
        """The deterministic operators that were reached, and those that were judged."""
        rows = self.deterministic()
        return {row["op"] for row in rows}, {row["op"] for row in rows if row["verdict"] != "skip"}

    def with_verdict(self, verdict: str) -> list[Row]:
        return [row for row in self.deterministic() if row["verdict"] == verdict]


def sweep(
    server: LocalServer,
    dtypes: list[str],
    entries: int | None = None,
    samples: int | None = None,
    only: str = "",
    source: str = "operators",
    compiled: bool = False,
) -> Sweep:
    names = jobs.run(
        server.config(source), run_samples, source, dtypes, entries, samples, only, compiled
    ).value
    return Sweep([row | {"sample": names[row["step"]]} for row in server.results(source)])


def report(result: Sweep) -> None:
    for verdict in ("skip", "warn", "fail"):
        kinds = collections.defaultdict(list)
        for row in result.with_verdict(verdict):
            kinds[row["op"], row["sample"].split()[-1] if verdict != "skip" else ""].append(row)
        for (op, _), rows in sorted(kinds.items()):
            row = max(rows, key=lambda row: row["score"] or 0)
            kind = "known" if all(row["known_inaccuracy"] for row in rows) else verdict
            print(f"{kind} {len(rows):4} {op} [{row['sample']}] {row['id']}: {row['reason']}")
    reached, judged = result.operators()
    calls = result.deterministic()
    count = collections.Counter(row["verdict"] for row in calls)
    print(f"\n{len({row['sample'] for row in result.rows}):,} entries, {len(result.rows):,} calls")
    print(
        f"deterministic operators: {len(judged)} of {len(reached)} judged"
        f" ({len(judged) / len(reached):.1%})"
    )
    print(
        f"their {len(calls):,} calls: {dict(count)} ({1 - count['skip'] / len(calls):.1%} judged)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", choices=SOURCES, default="operators")
    parser.add_argument("--dtypes", default="float32,bfloat16")
    parser.add_argument("--samples", type=int, help="at most this many of each entry")
    parser.add_argument("--entries", type=int, help="a seeded choice of this many")
    parser.add_argument("--compile", action="store_true", help="each operator by torch.compile")
    parser.add_argument("--only", default="", help="entries' names, separated by commas")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the store")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(dir=options.keep, delete=not options.keep) as folder,
        LocalServer(Path(folder)) as server,
    ):
        dtypes = options.dtypes.split(",")
        report(
            sweep(
                server,
                dtypes,
                options.entries,
                options.samples,
                options.only,
                options.source,
                options.compile,
            )
        )
        print(f"workers lost: {server.log.read_text().count('starting another')}")


if __name__ == "__main__":
    main()
