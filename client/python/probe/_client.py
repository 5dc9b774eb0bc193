"""Runs, verdicts, tensors and the monitor's readings, for scripts and notebooks."""

from __future__ import annotations

import dataclasses
import json
import operator
import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch

from probe._answers import (
    Alert,
    Call,
    Reading,
    Result,
    Run,
    Summary,
    Verdict,
    alert_from,
    call_from,
    reading_from,
    result_from,
    run_from,
    summary_from,
)
from probe._program import accepting, program

if TYPE_CHECKING:
    import pandas

StrPath = str | os.PathLike[str]
Numbers = int | Iterable[int] | None
Words = str | Iterable[str] | None


class ClientError(RuntimeError):
    """A question could not be answered. The message names the cause."""


class NotFoundError(ClientError, LookupError):
    """There is no such run, call, tensor or reading, or the tensor's values are not stored."""


class IncompleteError(ClientError):
    """Nothing was found, but not everything was checked. The message lists the gaps."""


def _spans(numbers: Iterable[int]) -> list[str]:
    """As ranges, so that a million steps fit on a command line."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and number <= spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return [f"{first}-{last}" if first < last else str(first) for first, last in spans]


def _filters(**filters: Numbers | Words) -> list[str]:
    flags = []
    for name, given in filters.items():
        if given is None:
            continue
        items: list[Any] = (
            [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
        )
        if not items:
            raise ValueError(f"{name} is empty, and so would choose nothing; None chooses all")
        # The program would take the word after "--module=" for its value.
        if "" in items:
            raise ValueError(f"{name} has an empty text; None chooses all")
        if name in ("rank", "step", "attempt"):
            items = _spans(map(operator.index, items))
        flags += [f"--{name}={item}" for item in items]
    return flags


class Client:
    """Asks a probe-server. What is left out comes from PROBE_SERVER, PROBE_TLS_PATH and the like.

    Each question runs the `probe` program, so a client holds no connection, and may be shared
    between threads and across a fork. Errors are ClientError.

    A filter is one value or several; a call must meet every filter that is given.
    """

    def __init__(
        self,
        server: str | None = None,
        tls_path: StrPath | None = None,
        *,
        tls_server_name: str | None = None,
        tls_passphrase_file: StrPath | None = None,
    ) -> None:
        given = {
            "--server": server,
            "--tls-path": tls_path and os.path.abspath(tls_path),
            "--tls-server-name": tls_server_name,
            "--tls-passphrase-file": tls_passphrase_file and os.path.abspath(tls_passphrase_file),
        }
        self._flags = [
            w for flag, value in given.items() if value is not None for w in (flag, str(value))
        ]

    def runs(self, *, all_jobs: bool = False) -> list[Run]:
        """The latest job of each run, or with `all_jobs` every job. Oldest first."""
        return [run_from(row) for row in self._ask("runs", ["--all"] * all_jobs)]

    def summary(
        self,
        run: StrPath,
        *,
        op: Words = None,
        module: Words = None,
        rank: Numbers = None,
        step: Numbers = None,
        attempt: Numbers = None,
        wait: bool = False,
        accept_gaps: Words = None,
    ) -> Summary:
        """Says whether the run passed, failed or has a gap. It takes the filters of `results`."""
        flags = _filters(op=op, module=module, rank=rank, step=step, attempt=attempt)
        flags += ["--summary", *["--wait"] * wait, *accepting(accept_gaps)]
        (row,) = self._ask("results", flags, run)
        return summary_from(row)

    def results(
        self,
        run: StrPath,
        *,
        verdict: Verdict | Iterable[Verdict] | None = None,
        op: Words = None,
        module: Words = None,
        rank: Numbers = None,
        step: Numbers = None,
        attempt: Numbers = None,
        wait: bool = False,
        accept_gaps: Words = None,
    ) -> Iterator[Result]:
        """The verdicts, worst and earliest first. Pages are fetched as they are needed.

        `run` may also be the folder that a check has kept. `op` is like "sum", "aten::sum" or
        "*norm*", and `module` is part of a module's name. With `wait`, all that has arrived is
        judged first.

        If no call failed and the run has a gap that `accept_gaps` does not name, a list of all its
        calls ends with a warning, and an empty list of some `verdict` raises IncompleteError.
        """
        flags = _filters(
            verdict=verdict, op=op, module=module, rank=rank, step=step, attempt=attempt
        )
        flags += ["--wait"] * wait + accepting(accept_gaps)
        rows = self._ask("results", flags, run, doubt="warn" if verdict is None else "raise")
        return (result_from(os.fspath(run), row) for row in rows)

    def frame(
        self,
        run: StrPath,
        *,
        verdict: Verdict | Iterable[Verdict] | None = None,
        op: Words = None,
        module: Words = None,
        rank: Numbers = None,
        step: Numbers = None,
        attempt: Numbers = None,
        wait: bool = False,
        accept_gaps: Words = None,
    ) -> pandas.DataFrame:
        """The same as a pandas frame, with a row for each call and a column for each field."""
        try:
            import pandas  # noqa: PLC0415
        except ImportError:
            raise ImportError("Client.frame needs pandas: pip install pandas") from None
        columns = [field.name for field in dataclasses.fields(Result)]
        results = self.results(
            run,
            verdict=verdict,
            op=op,
            module=module,
            rank=rank,
            step=step,
            attempt=attempt,
            wait=wait,
            accept_gaps=accept_gaps,
        )
        frame = pandas.DataFrame(map(operator.attrgetter(*columns), results), columns=columns)
        return frame.astype(
            {"score": "float64", "rank": "int64", "attempt": "int64", "step": "int64"}
        )

    def calls(
        self,
        run: StrPath,
        prefix: str = "",
        *,
        rank: Numbers = None,
        step: Numbers = None,
        attempt: Numbers = None,
    ) -> Iterator[Call]:
        """Every record whose name begins with `prefix`, by rank and step, as they are needed.

        Modules, APIs and saved values are among them. `run` may also be a dump folder.
        """
        rows = self._ask(
            "find", _filters(rank=rank, step=step, attempt=attempt), run, prefix, doubt="warn"
        )
        return (call_from(os.fspath(run), row) for row in rows)

    def call(self, run: str, id: str) -> Call:
        """The record with an id such as "0:0:103"."""
        if re.fullmatch(r"\d+:\d+:\d+", id) is None:
            raise ValueError(f'an id is like "0:0:103" (rank, attempt, sequence), not {id!r}')
        (found,) = self.calls(run, id)
        return found

    def tensor(
        self,
        run: StrPath,
        name: str,
        *,
        rank: int | None = None,
        step: int | None = None,
        attempt: int | None = None,
    ) -> torch.Tensor:
        """A stored tensor's values, contiguous and on the CPU. `run` may also be a dump folder.

        `name` is one that `calls` gives; of several with it, that of the first rank and step is
        taken. A call's id may stand for the call's name: "0:0:103.input.self".
        """
        with tempfile.TemporaryDirectory(prefix="probe-") as folder:
            file = Path(folder, "tensor.pt")
            flags = [
                *_filters(rank=rank, step=step, attempt=attempt),
                "--print=0",
                f"--output={file}",
            ]
            list(self._ask("tensor", flags, run, name))
            return torch.load(file, weights_only=True)

    def tensors(self, of: Result | Call) -> dict[str, torch.Tensor]:
        """All stored tensors of one call, by the rest of their names: "input.self", "output.0"."""
        call = of if isinstance(of, Call) else self.call(of.run, of.id)
        if call.tensors and not any(tensor.stored for tensor in call.tensors):
            raise NotFoundError(f"of {call.name} only statistics were captured")
        rests = [t.name.removeprefix(call.name) for t in call.tensors if t.stored]
        return {
            rest.removeprefix("."): self.tensor(call.run, call.id + rest, step=call.step)
            for rest in rests
        }

    def readings(
        self,
        run: str,
        *,
        stream: Words = None,
        name: Words = None,
        rank: Numbers = None,
        step: Numbers = None,
        attempt: Numbers = None,
        latest: bool = False,
    ) -> Iterator[Reading]:
        """What the monitor has sent, by series, rank and step. NotFoundError if none is chosen.

        `name` is a tensor's, or whole dotted parts of it. `latest` takes each rank's last step.
        """
        flags = _filters(stream=stream, name=name, rank=rank, step=step, attempt=attempt)
        rows = self._ask("metrics", flags + ["--latest"] * latest, run)
        return (reading_from(run, row) for row in rows)

    def alerts(
        self,
        run: str,
        *,
        rule: Words = None,
        stream: Words = None,
        name: Words = None,
        rank: Numbers = None,
        step: Numbers = None,
        attempt: Numbers = None,
        accept_gaps: Words = None,
    ) -> Iterator[Alert]:
        """The monitor's alerts, earliest first.

        It raises if there is no alert and that proves nothing, as when a rank was cut off or a
        NaN met no rule.
        """
        flags = _filters(rule=rule, stream=stream, name=name, rank=rank, step=step, attempt=attempt)
        rows = self._ask("alerts", flags + accepting(accept_gaps), run, doubt="raise")
        return (alert_from(run, row) for row in rows)

    def _ask(
        self,
        command: str,
        flags: list[str],
        *names: StrPath,
        doubt: Literal["warn", "raise"] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """The program waits while its lines go unread, and is ended with the iterator.

        `doubt` says what to do if the program could not tell. It raises only for an empty answer,
        which would read as a pass, and warns for any other.
        """
        empty = True
        with tempfile.TemporaryDirectory(prefix="probe-") as folder:
            error, notes = Path(folder, "error"), Path(folder, "notes")
            words = [program(ClientError), f"--error-file={error}", *self._flags, command, "--json"]
            with (
                notes.open("wb") as stderr,
                subprocess.Popen(
                    [*words, *flags, *(["--", *names] if names else [])],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                ) as process,
            ):
                try:
                    for line in process.stdout or ():
                        empty = False
                        yield json.loads(line)
                except BaseException:
                    process.terminate()
                    raise
            said = notes.read_text(errors="replace").replace("probe: ", "").strip()
            if error.exists():
                code, _, message = error.read_text(errors="replace").partition(": ")
                raise (NotFoundError if code == "NOT_FOUND" else ClientError)(message)
            if process.returncode not in (0, 1, 2):
                raise ClientError(f"probe ended with status {process.returncode}. {said}".strip())
            if process.returncode == 2 and doubt == "raise" and empty:
                raise IncompleteError(said)
            if process.returncode == 2 and doubt is not None:
                warnings.warn(said, stacklevel=3)
