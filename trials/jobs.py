"""Runs a function as a training job of its own, since a process can have only one debugger."""

import contextlib
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from probe import PrecisionDebugger

# Jobs are forked from a process that has imported torch and done nothing else, which takes no time.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["probe", "torch._dynamo"])


@dataclass(frozen=True)
class Finished:
    value: Any
    stderr: str


@contextlib.contextmanager
def captured(model: torch.nn.Module | None = None) -> Iterator[None]:
    """One step."""
    PrecisionDebugger.start(model)
    try:
        yield
    finally:
        PrecisionDebugger.stop()
        PrecisionDebugger.step()


def _main(
    config: Path | None, function: Callable[..., Any], args: Any, log: str, answer: Connection
) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if config is not None:
        PrecisionDebugger(config)
    answer.send(function(*args))


class Job:
    """Starts at once. With a `config`, the job's debugger is made before `function` is called."""

    def __init__(self, config: Path | None, function: Callable[..., Any], *args: Any) -> None:
        descriptor, self._log = tempfile.mkstemp(prefix="probe-job-")
        os.close(descriptor)
        self._answer, theirs = _CONTEXT.Pipe(duplex=False)
        self.process = _CONTEXT.Process(
            target=_main, args=(config, function, args, self._log, theirs)
        )
        self.process.start()
        theirs.close()

    def stderr(self) -> str:
        return Path(self._log).read_text(errors="replace")

    def finish(self) -> Finished:
        """Waits for the process to exit. Raises if it fails."""
        value = None
        with contextlib.suppress(EOFError):
            value = self._answer.recv()
        self.process.join()
        stderr = self.stderr()
        os.unlink(self._log)
        if self.process.exitcode != 0:
            raise RuntimeError(f"the job ended with status {self.process.exitcode}:\n{stderr}")
        return Finished(value, stderr)


def run(config: Path | None, function: Callable[..., Any], *args: Any) -> Finished:
    return Job(config, function, *args).finish()
