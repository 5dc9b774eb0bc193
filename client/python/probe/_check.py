"""The process in which `probe check` runs a dump's APIs, under capture.

Its standard input is a socket to the CLI. It sends one line when it is ready. For each task it then
gets the forward record and the backward one, each as a line of JSON (a probe.v1.Call, or null)
followed by the bytes of those of its tensors that have content. Once all that the task ran has been
acknowledged, it answers with one line: the fields of `Outcome`.
"""

import argparse
import contextlib
import dataclasses
import importlib
import json
import os
import runpy
import select
import socket
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from probe import PrecisionDebugger
from probe._check_dumped import Dumped, check_fused, is_fused
from probe._check_records import CannotRun, Record
from probe._check_replay import Replay

_loaded: list[object] = []


@dataclasses.dataclass
class Outcome:
    # Why that half was not run, as "kind: detail".
    forward: str = ""
    backward: str = ""
    generated: bool = False
    compared: int = 0
    distributed: int = 0


@contextlib.contextmanager
def _captured() -> Iterator[None]:
    PrecisionDebugger.start()
    try:
        yield
    finally:
        PrecisionDebugger.stop()


def _submit(dumped: Dumped) -> None:
    """Records the dump's results as those of a registered API, for the server to judge."""
    prefix, _, api = dumped.name.rpartition(".")
    holder = types.SimpleNamespace(**{api: lambda *_, **__: dumped.results})
    PrecisionDebugger.register_custom_api(holder, api, prefix)
    try:
        with _captured():
            getattr(holder, api)(*dumped.args, **dumped.kwargs)
    finally:
        PrecisionDebugger.restore_custom_api(holder, api)


def _reason(error: Exception) -> str:
    return str(error if isinstance(error, CannotRun) else CannotRun.of(error))


def _run(forward: Record, backward: Record | None, device: torch.device) -> Outcome:
    outcome = Outcome(generated=not forward.has_inputs)
    if is_fused(forward):
        _submit(check_fused(forward))
        return Outcome(
            backward="unknown_operator: only its forward results are checked", compared=1
        )
    replay = Replay(forward, device)
    results = replay.forward(_captured)
    comparisons = []
    if forward.has_dtensor:
        outcome.distributed += 1
    else:
        comparisons.append(Dumped.of_forward(replay, results))
    if backward is not None:
        outcome.generated |= not backward.has_inputs
        try:
            gradients = replay.backward(results, backward, _captured)
            if forward.has_dtensor or backward.has_dtensor:
                outcome.distributed += 1
            else:
                comparisons.append(Dumped.of_backward(replay, backward, gradients))
        except Exception as error:
            outcome.backward = _reason(error)
    for dumped in filter(None, comparisons):
        outcome.compared += 1
        if dumped.doubtful:
            _submit(dumped)
    return outcome


def _preload(name: str) -> None:
    if name.endswith(".py"):
        _loaded.append(runpy.run_path(name, run_name="probe_preload"))
    elif name.endswith(".so"):
        torch.ops.load_library(name)
    else:
        importlib.import_module(name)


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
    parser.add_argument("config")
    parser.add_argument("--device", required=True)
    parser.add_argument("--preload", action="append", default=[])
    parser.add_argument("--jit-compile", action="store_true")
    options = parser.parse_args()
    threading.Thread(target=_end_with_the_cli, daemon=True).start()
    warnings.simplefilter("ignore")
    for name in options.preload:
        _preload(name)
    device = _device(options.device)
    if device.type == "npu":
        torch.get_device_module(device).set_compile_mode(jit_compile=options.jit_compile)
    PrecisionDebugger(options.config)
    channel = socket.socket(fileno=sys.stdin.fileno()).makefile("rwb")

    def answer(fields: dict[str, Any]) -> None:
        PrecisionDebugger.step()
        if not PrecisionDebugger.flush():
            raise ConnectionError("what was captured did not reach probe check")
        channel.write(json.dumps(fields).encode() + b"\n")
        channel.flush()

    # The client connects at its first start, and says that it runs where its model is.
    PrecisionDebugger.start(torch.nn.ParameterList([torch.zeros(1, device=device)]))
    torch.zeros(1)  # With a call to acknowledge, the answer waits until it has.
    PrecisionDebugger.stop()
    answer({})
    while line := channel.readline():
        forward = Record.read(line, channel)
        backward = Record.read(channel.readline(), channel)
        assert forward is not None
        try:
            outcome = _run(forward, backward, device)
        except Exception as error:
            outcome = Outcome(_reason(error), _reason(error))
        # An error on an accelerator may poison the process, and must end it here, at its own task.
        torch.ones(1, device=device).item()
        answer(dataclasses.asdict(outcome))


if __name__ == "__main__":
    try:
        _serve()
    except BaseException as failure:
        print(traceback.format_exception_only(failure)[0].splitlines()[0], flush=True)
    os._exit(1)  # The CLI has gone, or will say why this has. Nothing is left to send.
