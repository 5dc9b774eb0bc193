"""Lets ranks settle things through their job's store, where a rank that is absent hangs nobody."""

import collections
import hashlib
import os
import time
from typing import Any

import torch.distributed as dist

from probe._session import warn

# For a rank that has been through a whole step with this one, and has yet to sign.
PATIENCE_SECONDS = 30.0

_uses: collections.Counter[str] = collections.Counter()


def store() -> Any:
    return dist.distributed_c10d._get_default_store()


def new_key(topic: str) -> str:
    """The same on every rank that has asked about this topic as often."""
    _uses[topic] += 1
    launch = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return f"probe/monitor/{launch}/{topic}/{_uses[topic]}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


class Agreement:
    """That every rank of a group will follow the same plan. Making one signs it."""

    def __init__(self, group: Any, plan: str) -> None:
        self._ranks = dist.get_process_group_ranks(group)
        self._key = new_key(digest(f"{self._ranks} {plan}"))
        self._holds: bool | None = None
        store().add(self._key, 1)

    def holds(self) -> bool:
        """The first call may wait. All that have signed get the same answer."""
        if self._holds is None:
            verdict, deadline = f"{self._key}/verdict", time.monotonic() + PATIENCE_SECONDS
            while not (signed := store().add(self._key, 0) >= len(self._ranks)):
                if store().check([verdict]) or time.monotonic() > deadline:
                    break
                time.sleep(0.02)
            self._holds = store().compare_set(verdict, "", "yes" if signed else "no") == b"yes"
            if not self._holds:
                warn(
                    f"the {len(self._ranks)} ranks that share tensors with this one do not all "
                    "monitor them alike, so figures are those of this rank's shards"
                )
        return self._holds
