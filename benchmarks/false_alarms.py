"""Counts verdicts on healthy training: `./dev run python -m benchmarks.false_alarms`."""

import argparse
import collections
import tempfile
from pathlib import Path
from typing import Any

from trials import jobs, real_models, training, workloads
from trials.local_server import LocalServer


def report(server: LocalServer, name: str, bf16: bool) -> list[dict[str, Any]]:
    """Prints one row, then each kind of finding. Returns every call."""
    run = f"{name}-{'bf16' if bf16 else 'float32'}"
    steps = 20 if name in workloads.NAMES else 2
    jobs.run(server.config(run), training.train, name, steps, bf16)
    rows = server.results(run)
    count = collections.Counter(row["verdict"] for row in rows)
    top = max((row for row in rows if row["verdict"] == "pass"), key=lambda row: row["score"])
    print(
        f"{run:20} {steps:5} {len(rows):8,} {count['fail']:5} {count['warn']:5} {count['skip']:6,}"
        f"  {top['score']:.2f} ({top['op']})",
        flush=True,
    )
    kinds = collections.defaultdict(list)
    for row in rows:
        if row["verdict"] != "pass" and row["skip"] != "uninitialised":
            kinds[row["verdict"], row["op"]].append(row)
    for (verdict, op), found in kinds.items():
        worst = max(found, key=lambda row: row["score"] or 0)
        print(f"    {len(found)} {verdict} {op} ({worst['blame']}): {worst['reason']}", flush=True)
    return rows


def main() -> None:
    names = [*workloads.NAMES, *real_models.NAMES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=names, help="by default, all")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the stores")
    options = parser.parse_args()
    print(f"{'run':20} steps    calls  fail  warn   skip  highest passing score")
    for name in options.names or names:
        for bf16 in (False, True) if name in workloads.NAMES else (False,):
            with (
                tempfile.TemporaryDirectory(dir=options.keep, delete=not options.keep) as folder,
                LocalServer(Path(folder)) as server,
            ):
                report(server, name, bf16)


if __name__ == "__main__":
    main()
