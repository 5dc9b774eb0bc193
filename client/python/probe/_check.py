"""The process in which `probe check` runs a dump's APIs, under capture.

Its standard input is a socket to the CLI. For each task it gets the forward record and the backward
one, each as a line of JSON (a probe.v1.Call, or null) followed by the bytes of those of its tensors
that have content.

It sends frames, each of one byte for its kind, four for its size, and that many bytes:

    b   a chunk of a tensor: its digest, and then its bytes
    c   a probe.v1.Call that ran, serialized, after all of its chunks
    g   one byte, the probe.v1.Gap.Reason why a call could not be recorded
    a   an answer, as JSON. The first is a probe.v1.Environment, and says that the process is ready.
        Each task then ends with one that has the fields of `Outcome`.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import select
import socket
import struct
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from probe import _capture, _hooks, _identity
from probe._check_dumped import Dumped, check_fused, is_fused
from probe._check_records import CannotRun, Record
from probe._check_replay import Replay
from probe._loading import preload


@dataclasses.dataclass
class Outcome:
    # Why that half was not run, as "kind: detail".
    forward: str = ""
    backward: str = ""
    generated: bool = False
    compared: int = 0
    distributed: int = 0


class Channel:
    """The socket to the CLI. Frames may be sent from any thread, as a backward pass has its own."""

    def __init__(self) -> None:
        self.file = socket.socket(fileno=sys.stdin.fileno()).makefile("rwb")
        self._lock = threading.Lock()
        self._receiver = _capture.receiver_of(self._take)
        # Of the task in hand. A call's results are the next one's arguments.
        self._sent: set[bytes] = set()

    @contextlib.contextmanager
    def captured(self) -> Iterator[None]:
        """Sends the calls that the body makes."""
        _capture.begin_check(self._receiver, _hooks.prepare)
        try:
            yield
        finally:
            _capture.end_check()

    def send_dumped(self, dumped: Dumped) -> None:
        """Sends a call with the dump's own results, for the server to judge."""
        with self.captured():
            _capture.call_api(
                dumped.name, lambda *_, **__: dumped.results, tuple(dumped.args), dumped.kwargs
            )

    def answer(self, fields: dict[str, Any]) -> None:
        with self._lock:
            self._send(b"a", json.dumps(fields).encode())
            self.file.flush()
            self._sent.clear()

    def _take(self, gap: int, call: bytes, chunks: list[tuple[bytes, memoryview]]) -> None:
        with self._lock:
            for digest, data in chunks:
                if digest not in self._sent:
                    self._send(b"b", digest, data)
                    self._sent.add(digest)
            self._send(*((b"g", bytes([gap])) if gap else (b"c", call)))

    def _send(self, kind: bytes, *parts: bytes | memoryview) -> None:
        self.file.writelines([struct.pack("=cI", kind, sum(map(len, parts))), *parts])


def _reason(error: Exception) -> str:
    return str(error if isinstance(error, CannotRun) else CannotRun.of(error))


def _run(
    forward: Record, backward: Record | None, device: torch.device, channel: Channel
) -> Outcome:
    outcome = Outcome(generated=not forward.has_inputs)
    if is_fused(forward):
        channel.send_dumped(check_fused(forward))
        return Outcome(
            backward="unknown_operator: only its forward results are checked", compared=1
        )
    replay = Replay(forward, device)
    results = replay.forward(channel.captured)
    comparisons = []
    if forward.has_dtensor:
        outcome.distributed += 1
    else:
        comparisons.append(Dumped.of_forward(replay, results))
    if backward is not None:
        outcome.generated |= not backward.has_inputs
        try:
            gradients = replay.backward(results, backward, channel.captured)
            if forward.has_dtensor or backward.has_dtensor:
                outcome.distributed += 1
            else:
                comparisons.append(Dumped.of_backward(replay, backward, gradients))
        except Exception as error:
            outcome.backward = _reason(error)
    for dumped in filter(None, comparisons):
        outcome.compared += 1
        if not dumped.as_replayed:
            channel.send_dumped(dumped)
    return outcome


def _device(name: str) -> torch.device:
    """A number is that of an accelerator. With none in the machine, 0 is the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if not name.isdecimal():
        device = torch.device(name)
    elif accelerator is not None:
        device = torch.device(accelerator.type, int(name))
    elif int(name) == 0:
        device = torch.device("cpu")
    else:
        raise ValueError(f"there is no accelerator, and so no device {name}")
    if accelerator is not None and device.type == accelerator.type:
        torch.accelerator.set_device_index(device.index or 0)
    torch.zeros(1, device=device)
    return device


def _end_with_the_cli() -> None:
    """Even in the middle of a long call."""
    watch = select.poll()
    watch.register(sys.stdin, select.POLLRDHUP)
    watch.poll()
    os._exit(1)


def _serve() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", required=True)
    parser.add_argument("--preload", action="append", default=[])
    parser.add_argument("--jit-compile", action="store_true")
    options = parser.parse_args()
    threading.Thread(target=_end_with_the_cli, daemon=True).start()
    warnings.simplefilter("ignore")
    for name in options.preload:
        preload(name)
    device = _device(options.device)
    if device.type == "npu":
        torch.get_device_module(device).set_compile_mode(jit_compile=options.jit_compile)
    channel = Channel()
    channel.answer(_identity.environment([torch.nn.ParameterList([torch.zeros(1, device=device)])]))
    while line := channel.file.readline():
        forward = Record.read(line, channel.file)
        backward = Record.read(channel.file.readline(), channel.file)
        assert forward is not None
        try:
            outcome = _run(forward, backward, device, channel)
        except Exception as error:
            outcome = Outcome(_reason(error), _reason(error))
        # An error on an accelerator may poison the process, and must end it here, at its own task.
        torch.ones(1, device=device).item()
        channel.answer(dataclasses.asdict(outcome))


if __name__ == "__main__":
    try:
        _serve()
    except BaseException as failure:
        print(traceback.format_exception_only(failure)[0].splitlines()[0], flush=True)
    os._exit(1)  # The CLI has gone, or will say why this has. Nothing is left to send.
