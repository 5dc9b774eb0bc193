"""Runs a function on several Gloo ranks."""

import datetime
import tempfile
from pathlib import Path

import torch.distributed as dist

from trials import jobs


def _as_rank(meeting, rank, ranks, function, *args):
    timeout = datetime.timedelta(minutes=2)
    dist.init_process_group("gloo", f"file://{meeting}", timeout, ranks, rank)
    value = function(*args)
    dist.barrier()
    return value


def on_ranks(config, ranks, function, *args):
    with tempfile.TemporaryDirectory() as folder:
        meeting = Path(folder) / "meeting"
        started = [
            jobs.Job(config, _as_rank, meeting, rank, ranks, function, *args)
            for rank in range(ranks)
        ]
        return [job.finish() for job in started]
