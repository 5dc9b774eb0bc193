"""A call that a receiver fails to take is reported to it as a gap."""

import pytest
import torch

from probe import _capture, _hooks


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_receiver_that_raises_is_told_of_a_gap():
    gaps = []

    def take(gap, _call, _chunks):
        if not gap:
            raise MemoryError
        gaps.append(gap)

    x, receiver = torch.ones(3), _capture.receiver_of(take)
    _capture.begin_check(receiver, _hooks.prepare)
    try:
        x.sin()
    finally:
        _capture.end_check()
    assert len(gaps) == 1
