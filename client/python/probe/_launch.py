"""Tells this launch of a training program from every other, so that a server keeps jobs apart.

All the ranks of a launch must come to the same key, and so must the restarts that its launcher makes.
No rank waits for another.
"""

import contextlib
import datetime
import functools
import os
import socket
import time
import uuid
from pathlib import PurePath

import torch.distributed

_STORE_KEY = "probe/launch"
_STORE_PATIENCE = datetime.timedelta(seconds=10)
# What the ranks of one launch have in common where nothing unique is known.
_SHARED = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "SLURM_JOB_ID", "SLURM_STEP_ID")


def _torchrun_agent() -> str | None:
    """Names this node's torchrun by its log folder, which is new at each launch."""
    folders = PurePath(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents
    return f"{socket.gethostname()}:{folders[2]}" if len(folders) > 3 else None


def _shared_store() -> torch.distributed.Store | None:
    if not torch.distributed.is_available():
        return None
    # torchrun's own store outlasts restarts, and is there before any process group.
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return torch.distributed.TCPStore(address, port, timeout=_STORE_PATIENCE)
    if torch.distributed.is_initialized():
        return torch.distributed.distributed_c10d._get_default_store()
    return None


def _unique_key(alone: bool) -> str | None:
    if given := os.environ.get("PROBE_JOB"):
        return f"given {given}"
    agent = _torchrun_agent()
    if agent and os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE"):
        return agent
    own = agent or uuid.uuid4().hex
    if alone:
        return own
    # The first rank to ask leaves its key for the others.
    with contextlib.suppress(Exception):
        if (store := _shared_store()) is not None:
            return bytes(store.compare_set(_STORE_KEY, "", own)).decode()
    return None


@functools.cache
def _of_process(_pid: int, alone: bool) -> dict[str, str | int]:
    key = _unique_key(alone)
    text = key or " ".join(os.environ.get(name, "") for name in _SHARED)
    return {
        # The key is stored with the run, and so must not show paths or addresses.
        "key": uuid.uuid5(uuid.NAMESPACE_OID, ascii(text)).hex,
        "key_may_repeat": key is None,
        "started_unix_micros": time.time_ns() // 1000,
    }


def describe(alone: bool) -> dict[str, str | int]:
    """The fields of probe.v1.Launch. `alone` says that the job has no other rank."""
    return _of_process(os.getpid(), alone)
