"""Runs a function on several Gloo ranks."""

import datetime
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch.distributed as dist

from trials import jobs


def _as_rank(meeting: Path, rank: int, ranks: int, function: Callable[..., Any], *args: Any) -> Any:
    timeout = datetime.timedelta(minutes=2)
    dist.init_process_group("gloo", f"file://{meeting}", timeout, ranks, rank)
    value = function(*args)
    dist.barrier()
    return value


def on_ranks(
    config: Path | None, ranks: int, function: Callable[..., Any], *args: Any
) -> list[jobs.Finished]:
    with tempfile.TemporaryDirectory() as folder:
        meeting = Path(folder) / "meeting"
        started = [
            jobs.Job(config, _as_rank, meeting, rank, ranks, function, *args)
            for rank in range(ranks)
        ]
        return [job.finish() for job in started]
