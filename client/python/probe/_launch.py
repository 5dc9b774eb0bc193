"""Tells this launch of a training program from every other, so that a server keeps jobs apart.

All the ranks of a launch must come to the same key, and so must the restarts that its launcher
makes. No rank waits for another.
"""

import contextlib
import datetime
import functools
import json
import os
import socket
import uuid
from pathlib import PurePath
from typing import Any

import torch.distributed

from probe import _capture

_STORE_KEY = "probe/launch"
_STORE_PATIENCE = datetime.timedelta(seconds=10)


def _torchrun_agent() -> str | None:
    """Names this node's torchrun by its log folder, which is new at each launch."""
    folders = PurePath(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents
    return f"{socket.gethostname()}:{folders[2]}" if len(folders) > 3 else None


def _shared_store() -> Any:
    if not torch.distributed.is_available():
        return None
    # torchrun's own store outlasts restarts, and is there before any process group.
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return torch._C._distributed_c10d.TCPStore(address, port, timeout=_STORE_PATIENCE)
    if torch.distributed.is_initialized():
        return torch.distributed.distributed_c10d._get_default_store()
    return None


def _unique_key(alone: bool) -> str | None:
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
    launch: dict[str, str | int] = json.loads(_capture.describe_launch(b""))
    # The key is unique already if PROBE_JOB gives it.
    if launch.get("keyMayRepeat") and (unique := _unique_key(alone)):
        launch = json.loads(_capture.describe_launch(os.fsencode(unique)))
    return launch


def describe(alone: bool) -> dict[str, str | int]:
    """A probe.v1.Launch in protobuf's JSON form. `alone` says that the job has no other rank."""
    return _of_process(os.getpid(), alone)
