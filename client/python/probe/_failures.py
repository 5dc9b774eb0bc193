"""What a job is told of its own wrong results, and how its ranks agree on when to act on them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch.distributed

from probe import _identity

_KEY = "probe/on_fail"


@dataclass(frozen=True)
class Failure:
    """The calls of one operator that failed with one cause, described by the first of them.

    docs/cli.md describes the fields, as those of `probe results --json`.
    """

    op: str
    cause: str
    rank: int
    step: int
    phase: str
    id: str
    module: str | None
    source: str | None
    tensors: tuple[str, ...]
    blame: str | None
    known_inaccuracy: str | None
    last_passed_step: int | None
    text: str  # The line that the job's log has for it.

    def __str__(self) -> str:
        return self.text


def failure_from(fields: dict[str, Any]) -> Failure:
    fields = fields | {"tensors": tuple(fields["tensors"])}
    return Failure(**fields)


class WrongResultError(RuntimeError):
    """Raised at the end of a step under `on_fail="raise"`. `failures` are the new ones."""

    __module__ = "probe"  # As a traceback names it.

    def __init__(self, failures: Sequence[Failure]) -> None:
        super().__init__(failures)
        self.failures = tuple(failures)

    def __str__(self) -> str:
        return " ".join(map(str, self.failures))


def raise_error(failures: list[Failure]) -> None:
    raise WrongResultError(failures)


class FailureSchedule:
    """Gives each failure to all the ranks of a job at the end of one and the same step.

    Ranks hear of a failure at different times, and one that stopped alone would leave the others
    waiting in a collective. So they keep one record in the process group's store, of how many steps
    the fastest rank has ended and of when each failure is due. A new failure is made due at the
    first step that no rank has ended yet. No rank waits for another, and there is no collective.

    The store may outlive a restart of the ranks. So the record has an epoch, and a rank that finds
    that an earlier process of its number has used that epoch begins the next.
    """

    def __init__(self) -> None:
        self._record = ""  # As this rank last saw it.
        self._stale_epoch: int | None = None
        self._epoch = 0
        self._ended = 0
        self._given: set[tuple[str, str]] = set()

    def end_step(self, heard: list[Failure]) -> list[Failure]:
        """Takes all that this rank has heard of, and returns the failures that are due now."""
        self._ended += 1
        try:
            due = self._agree(heard) if _identity.has_process_group() else heard
        except torch.distributed.DistError:  # The store has gone with its rank.
            due = heard
        due = [failure for failure in due if (failure.op, failure.cause) not in self._given]
        self._given.update((failure.op, failure.cause) for failure in due)
        return due

    def _agree(self, heard: list[Failure]) -> list[Failure]:
        store = torch.distributed.distributed_c10d._get_default_store()
        own_key = f"{_KEY}/epoch_of/{torch.distributed.get_rank()}"
        if self._stale_epoch is None:
            self._stale_epoch = store.add(own_key, 0)
        while True:
            epoch, ended, entries = json.loads(self._record or "[0, 0, []]")
            if epoch <= self._stale_epoch:
                epoch, ended, entries = self._stale_epoch + 1, 0, []
            known = {(fields["op"], fields["cause"]) for _, fields in entries}
            news = [failure for failure in heard if (failure.op, failure.cause) not in known]
            if ended >= self._ended and not news:
                if self._epoch != epoch:
                    self._epoch = epoch
                    store.set(own_key, str(epoch))
                return [failure_from(fields) for due, fields in entries if due <= self._ended]
            entries += [[max(ended + 1, self._ended), asdict(failure)] for failure in news]
            wanted = json.dumps([epoch, max(ended, self._ended), entries])
            found = bytes(store.compare_set(_KEY, self._record, wanted)).decode()
            # A store that lacks the key, as a new group's does, answers with what was expected.
            self._record = "" if found == self._record else found
