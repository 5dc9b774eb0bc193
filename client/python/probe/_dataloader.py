"""`enable_dataloader`: each batch that a DataLoader hands out begins a step."""

import functools
import threading
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from probe import _dispatch
from probe._session import Session, warn


@functools.cache
def _warn_once() -> None:
    warn('start(), stop() and step() do nothing, since "enable_dataloader" is true')


def is_in_charge(session: Session) -> bool:
    """Whether the job's own start, stop and step are to be ignored."""
    if session.settings["follows_dataloader"]:
        _warn_once()
    return session.settings["follows_dataloader"]


def follow(session: Session) -> None:
    original = _BaseDataLoaderIter.__next__
    # A dataset may itself read from a DataLoader, and so may a thread that fetches ahead.
    fetching = threading.Lock()
    step_has_batch = False

    @functools.wraps(original)
    def fetch(iterator: _BaseDataLoaderIter) -> Any:
        nonlocal step_has_batch
        if _dispatch.in_progress() or not fetching.acquire(blocking=False):
            return original(iterator)
        try:
            session.stop()
            if step_has_batch:
                session.next_step()
            step_has_batch = False
            batch = original(iterator)
            step_has_batch = True
            session.start(None)
            return batch
        finally:
            fetching.release()

    _BaseDataLoaderIter.__next__ = fetch  # type: ignore[assignment, method-assign]
