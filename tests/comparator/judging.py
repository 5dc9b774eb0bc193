"""Judges calls in the test's own process, with no job and no server.

A test's function captures its calls with `in_one_step` or `with_fault`. They are judged once it has
returned, when no fault is planted any more, so the reference runs on sound kernels.
"""

import torch

from probe import _capture, _hooks, _judge
from trials import faults

_steps = []


def in_one_step(function, *args):
    calls = []

    def take(gap, call, chunks):
        calls.append((gap, call, {digest: bytes(data) for digest, data in chunks}))

    receiver = _capture.receiver_of(take)
    _capture.begin_check(receiver, _hooks.prepare)
    try:
        function(*args)
    finally:
        _capture.end_check()
    assert not any(gap for gap, *_ in calls)
    _steps.append(calls)


def with_fault(op, kernel, function, *args):
    planted = faults.plant(faults.Fault(op, "", kernel))
    try:
        in_one_step(function, *args)
    finally:
        planted._destroy()


def judge(function, *args):
    """Returns a row for each call, in order, with some of the fields of `probe results --json`."""
    threads, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()
    _steps.clear()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    try:
        function(*args)
        torch.set_float32_matmul_precision(precision)
        return [
            {"step": step} | _judge.judge_call(call, chunks)
            for step, calls in enumerate(_steps)
            for _, call, chunks in calls
        ]
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision(precision)
