"""Judges torch's own samples on DTensors: `./dev run python -m benchmarks.dtensor_sweep`."""

import argparse
import collections
import contextlib
import functools
import itertools
import math
import random
import re
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.utils._pytree import tree_map_only

from probe_selftest.torch_samples import operators
from trials import jobs
from trials.local_server import LocalServer
from trials.ranks import on_ranks

Row = dict[str, Any]


def _spread(mesh: DeviceMesh, choice: random.Random, whole: torch.Tensor) -> torch.Tensor:
    """Gives the tensor placements at random. Every rank must make the same choices."""
    part, placements = whole.detach(), list[Placement]()
    least = list(whole.shape)  # Of any rank's part.
    for size, place in zip(mesh.shape, mesh.get_coordinate() or (), strict=True):
        # An operator may refuse an empty shard, and the other ranks would then wait for that one.
        last = [length - math.ceil(length / size) * (size - 1) for length in least]
        cuts = [Shard(dim) for dim, length in enumerate(last) if length > 0]
        sums = [Partial()] if whole.is_floating_point() else []
        placement = choice.choice([Replicate(), *sums, *cuts, *cuts])
        placements.append(placement)
        if isinstance(placement, Shard):
            part = part.chunk(size, placement.dim)[place]
            least[placement.dim] = last[placement.dim]
        elif placement.is_partial():
            # The terms cancel in part, as those of real sums do.
            shares = [choice.uniform(-2, 2) for _ in range(size - 1)]
            share = [*shares, 1 - sum(shares)][place]
            part = torch.where(part.isfinite(), part * share, part)
    strides = torch.empty(whole.shape, device="meta").stride()
    part = part.clone(memory_format=torch.contiguous_format)
    spread = DTensor.from_local(part, mesh, placements, shape=whole.shape, stride=strides)
    return spread.requires_grad_(whole.requires_grad)


def _on_dtensors(
    mesh: DeviceMesh, choice: random.Random, function: Callable[..., Any]
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        spread = functools.partial(_spread, mesh, choice)
        args, kwargs = tree_map_only(torch.Tensor, spread, (args, kwargs))
        refused, results = torch.zeros(()), None
        try:
            results = function(*args, **kwargs)
        except Exception:  # What torch refuses is not at issue.
            refused += 1
        dist.all_reduce(refused)
        torch.manual_seed(0)  # The gradients are drawn next, and must be the same on all ranks.
        return () if refused else tree_map_only(DTensor, DTensor.full_tensor, results)

    return call


def run_samples(
    shape: tuple[int, ...], dtypes: list[str], entries: int | None, samples: int, only: str
) -> list[str]:
    """Each entry and dtype takes one step. Returns their names, by step."""
    warnings.simplefilter("ignore")
    mesh = init_device_mesh("cpu", shape)
    chosen = [entry for entry in operators() if not only or entry.name in only.split(",")]
    if entries is not None:
        chosen = random.Random(0).sample(chosen, entries)
    names = []
    for entry, dtype in itertools.product(chosen, dtypes):
        torch.manual_seed(0)
        choice = random.Random(entry.name + dtype)
        given = list(itertools.islice(entry.samples(getattr(torch, dtype)), 10 * samples))
        with jobs.captured():
            for sample in choice.sample(given, min(samples, len(given))):
                with contextlib.suppress(Exception):
                    sample(functools.partial(_on_dtensors, mesh, choice))
        names.append(f"{entry.name} {dtype}")
    return names


def sweep(
    server: LocalServer,
    shape: tuple[int, ...],
    dtypes: list[str],
    entries: int | None = None,
    samples: int = 4,
    only: str = "",
) -> list[Row]:
    """Rank 0's DTensor calls, each with "sample", the entry and dtype that led to it."""
    run = "dtensors-" + "x".join(map(str, shape))
    ranks = math.prod(shape)
    done = on_ranks(server.config(run), ranks, run_samples, shape, dtypes, entries, samples, only)
    rows = server.results(run, "--rank", "0")
    return [r | {"sample": done[0].value[r["step"]]} for r in rows if "DTensor." in r["name"]]


def report(rows: list[Row]) -> None:
    kinds = collections.defaultdict(list)
    for row in rows:
        if row["verdict"] == "skip":
            kinds["skip", re.sub(r"^\S+( \d+)? (?=is|has|could)|:.*", "", row["reason"])].append(
                row
            )
        elif row["verdict"] != "pass":
            kinds[row["verdict"], row["op"]].append(row)
    for (verdict, _), alike in sorted(kinds.items()):
        row = alike[0]
        print(
            f"{verdict} {len(alike):4} {row['op']} [{row['sample']}] {row['id']}: {row['reason']}"
        )
        if verdict != "skip":
            print(f"          {row['cause']}: {row['cause_detail']}")
    judged = {row["op"] for row in rows if row["verdict"] != "skip"}
    counts = dict(collections.Counter(row["verdict"] for row in rows))
    print(f"\n{len(rows):,} DTensor calls: {counts}; {len(judged)} operators judged")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mesh", default="3", help="its sizes, separated by commas")
    parser.add_argument("--dtypes", default="float32,bfloat16")
    parser.add_argument("--samples", type=int, default=4, help="this many of each entry")
    parser.add_argument("--entries", type=int, help="a seeded choice of this many")
    parser.add_argument("--only", default="", help="entries' names, separated by commas")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the store")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(dir=options.keep, delete=not options.keep) as folder,
        LocalServer(Path(folder)) as server,
    ):
        shape, dtypes = tuple(map(int, options.mesh.split(","))), options.dtypes.split(",")
        report(sweep(server, shape, dtypes, options.entries, options.samples, options.only))


if __name__ == "__main__":
    main()
