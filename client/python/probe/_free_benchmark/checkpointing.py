"""Lets handler `fix` reach the last call of a checkpointed segment."""

import contextlib

from torch.utils.checkpoint import set_checkpoint_early_stop

_for_good = contextlib.ExitStack()


def recompute_whole_segments() -> None:
    """Otherwise recomputation ends by raising within that call, whose saved result stays wrong."""
    _for_good.enter_context(set_checkpoint_early_stop(False))
