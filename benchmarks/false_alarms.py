"""Counts verdicts on healthy training: `./dev run python -m benchmarks.false_alarms`."""

import argparse
import collections
import tempfile
from pathlib import Path
from typing import Any

from probe_selftest import workloads
from trials import decoder, jobs, real_models
from trials.local_server import LocalServer

# In "bf16-weights" the model itself is in bfloat16, where "bf16" is autocast.
PRECISIONS = ("float32", "bf16", "bf16-weights")
SYNTHETIC = (*workloads.NAMES, "llm-tiny")
Row = dict[str, Any]


def runs(name: str) -> list[tuple[str, str]]:
    count = 3 if name in real_models.CUT else 2 if name in SYNTHETIC else 1
    return [(name, precision) for precision in PRECISIONS[:count]]


def train(name: str, precision: str, steps: int, compiled: bool) -> list[float]:
    """Returns the losses."""
    bf16 = precision != "float32"
    model, step = (
        (workloads if name in workloads.NAMES else decoder).build(name, bf16)
        if name in SYNTHETIC
        else real_models.build(name, bf16, pure=precision == "bf16-weights")
    )
    if compiled:
        model.compile()
    losses = []
    for _ in range(steps):
        with jobs.captured(model):
            loss = step()
        losses.append(loss.item())
    return losses


def false_alarms(rows: list[Row], verdict: str) -> list[Row]:
    return [row for row in rows if row["verdict"] == verdict and not row["known_inaccuracy"]]


def report(
    server: LocalServer, name: str, precision: str, steps: int | None = None, compiled: bool = False
) -> list[Row]:
    """Prints one row, then each kind of finding. Returns every call."""
    run = f"{name}-{precision}"
    steps = steps or (20 if name in (*SYNTHETIC, *real_models.CUT) else 2)
    losses = jobs.run(server.config(run), train, name, precision, steps, compiled).value
    rows = server.results(run)
    fail, warn = (len(false_alarms(rows, verdict)) for verdict in ("fail", "warn"))
    known = sum(row["verdict"] == "fail" for row in rows) - fail
    skip = sum(row["verdict"] == "skip" for row in rows)
    print(
        f"{run:26} {steps:5} {len(rows):8,} {fail:5} {warn:5} {known:6} {skip:6,}"
        f"  {losses[0]:.2f} to {losses[-1]:.2f}",
        flush=True,
    )
    kinds = collections.defaultdict(list)
    for row in rows:
        if row["verdict"] != "pass" and row["skip"] != "uninitialised":
            kinds["known" if row["known_inaccuracy"] else row["verdict"], row["op"]].append(row)
    for (verdict, op), found in kinds.items():
        worst = max(found, key=lambda row: row["score"] or 0)
        print(f"    {len(found)} {verdict} {op} ({worst['blame']}): {worst['reason']}", flush=True)
    regions = [row for row in rows if row["op"].startswith("Compiled.")]
    for op, row in {row["op"]: row for row in regions if row["verdict"] == "pass"}.items():
        scores = [other["score"] or 0 for other in regions if other["op"] == op]
        print(
            f"    {len(scores)} {op}, scores up to {max(scores):.2f}: {row['reason']}", flush=True
        )
    return rows


def main() -> None:
    names = [*SYNTHETIC, *real_models.NAMES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=names, help="by default, all")
    parser.add_argument("--precision", choices=PRECISIONS, help="by default, all that a model has")
    parser.add_argument("--steps", type=int, help="by default 20, or 2 of a model that is not cut")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the stores")
    parser.add_argument("--compile", action="store_true", help="with torch.compile")
    options = parser.parse_args()
    print(f"{'run':26} steps    calls  fail  warn  known   skip  loss")
    for name, precision in (run for model in options.names or names for run in runs(model)):
        if options.precision not in (None, precision):
            continue
        with (
            tempfile.TemporaryDirectory(dir=options.keep, delete=not options.keep) as folder,
            LocalServer(Path(folder)) as server,
        ):
            report(server, name, precision, options.steps, options.compile)


if __name__ == "__main__":
    main()
