"""Judges torch's own operator samples: `./dev run python -m benchmarks.opinfo_sweep`."""

import argparse
import collections
import contextlib
import itertools
import random
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from trials import jobs
from trials.local_server import LocalServer

Row = dict[str, Any]

# Calls that compute no deterministic value.
NOT_DETERMINISTIC = {"random", "uninitialised", "no_values", "raised"}


def _forward_and_backward(op: Any, sample: Any) -> None:
    results = tree_leaves(op(sample.input, *sample.args, **sample.kwargs))
    outputs = [x for x in results if torch.is_tensor(x) and x.requires_grad]
    grads = [torch.randn_like(x) for x in outputs]
    torch.autograd.backward(outputs, grads)


def run_samples(
    dtypes: list[str], operators: int | None, samples: int | None, only: str
) -> list[str]:
    """Each operator and dtype takes one step. Returns their names, by step."""
    from torch.testing._internal.common_methods_invocations import op_db  # noqa: PLC0415

    warnings.simplefilter("ignore")
    chosen = [op for op in op_db if not only or op.name in only.split(",")]
    if operators is not None:
        chosen = random.Random(0).sample(chosen, operators)
    names = []
    for op, name in itertools.product(chosen, dtypes):
        dtype = getattr(torch, name)
        if dtype not in op.supported_dtypes("cpu"):
            continue
        grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        torch.manual_seed(0)
        inputs = list(itertools.islice(op.sample_inputs("cpu", dtype, requires_grad=grad), samples))
        with jobs.captured():
            for sample in inputs:
                with contextlib.suppress(Exception):  # What torch refuses is not at issue.
                    _forward_and_backward(op, sample)
        names.append(f"{op.full_name} {name}")
    return names


@dataclass(frozen=True)
class Sweep:
    rows: list[Row]  # Each with "sample", the OpInfo entry and dtype that led to it.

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
    operators: int | None = None,
    samples: int | None = None,
    only: str = "",
) -> Sweep:
    names = jobs.run(server.config("opinfo"), run_samples, dtypes, operators, samples, only).value
    return Sweep([row | {"sample": names[row["step"]]} for row in server.results("opinfo")])


def report(result: Sweep) -> None:
    for verdict in ("skip", "warn", "fail"):
        kinds = collections.defaultdict(list)
        for row in result.with_verdict(verdict):
            kinds[row["op"], row["sample"].split()[-1] if verdict != "skip" else ""].append(row)
        for (op, _), rows in sorted(kinds.items()):
            row = max(rows, key=lambda row: row["score"] or 0)
            print(f"{verdict} {len(rows):4} {op} [{row['sample']}] {row['id']}: {row['reason']}")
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
    parser.add_argument("--dtypes", default="float32,bfloat16")
    parser.add_argument("--samples", type=int, help="at most this many of each entry")
    parser.add_argument("--only", default="", help="OpInfo names, separated by commas")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the store")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(dir=options.keep, delete=not options.keep) as folder,
        LocalServer(Path(folder)) as server,
    ):
        report(sweep(server, options.dtypes.split(","), None, options.samples, options.only))
        print(f"workers lost: {server.log.read_text().count('starting another')}")


if __name__ == "__main__":
    main()
