"""Checks each operator inside the training process, with no server."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any

import torch

from probe import _capture, _hooks, _identity, _references
from probe._answers import Gap
from probe._session import ConfigError, Session, warn

_DUMP_MODES = {"OFF": "NONE", "all": "ALL", "list": "LISTED", "auto": "FAILED"}


@dataclass(frozen=True)
class Finding:
    """The calls of one operator that failed, or warned, with one cause."""

    op: str
    verdict: str  # "fail" or "warn".
    cause: str
    calls: int
    # The rest is of the first of them.
    row: str  # Its name in the files: "addmm_3".
    name: str
    phase: str
    module: str
    source: str
    reason: str


@dataclass(frozen=True)
class Result:
    """What a check has found in all its blocks so far. The numbers count calls."""

    checked: int = 0  # Those whose values were compared, which leaves out views.
    failed: int = 0
    warned: int = 0
    skipped: int = 0
    unseen: int = 0  # Compiled kernels, and calls that could not be recorded.
    findings: tuple[Finding, ...] = ()  # Failures first, and the earliest first.
    report: str = "no value was checked"
    folder: Path | None = None
    status: int = 2  # As the exit status of `probe results`.
    gaps: tuple[Gap, ...] = ()


def _call_reference(name: str, names: list[str], values: list[Any]) -> Any:
    # Nothing else that the judge runs draws random numbers.
    with torch.random.fork_rng(devices=[]):
        return _references.call(name, names, values)


class _Block:
    """The one check that is on, if any. A forked child is not in its parent's."""

    pid: int | None = None
    # It is the pytest plug-in's, which steps aside for a check that the test makes itself.
    yielding: OperatorCheck | None = None


def in_progress() -> bool:
    return _Block.pid == os.getpid()


class OperatorCheck:
    """What `PtdbgDispatch` and `check_operators` have in common. Raises ConfigError."""

    def __init__(
        self,
        dump_mode: str,
        api_list: Sequence[str] | None,
        debug: bool,
        dump_path: str | os.PathLike[str] | None,
        tag: str | None,
        verdicts: Sequence[Mapping[str, Any]] | None,
        accept_gaps: str | Sequence[str],
        rerun: bool = False,
    ) -> None:
        # It brings protobuf and the whole judge into the process, which capture alone does not.
        from probe import _judge  # noqa: PLC0415

        if not isinstance(dump_mode, str) or dump_mode not in _DUMP_MODES:
            raise ConfigError(f"dump_mode must be OFF, all, list or auto, not {dump_mode!r}")
        names = [] if api_list is None else api_list
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise ConfigError(f"api_list must be a list of operators' names, not {api_list!r}")
        for name, flag in (("debug", debug), ("rerun", rerun)):
            if not isinstance(flag, bool):
                raise ConfigError(f"{name} must be True or False, not {flag!r}")
        if tag is not None and not (isinstance(tag, str) and re.fullmatch(r"[\w-]+", tag, re.A)):
            raise ConfigError(f"tag must be made of letters, digits, _ and -, not {tag!r}")
        if dump_path is None and dump_mode != "OFF":
            raise ConfigError(f"dump_mode {dump_mode} needs a dump_path")
        if dump_path is not None and not (
            isinstance(dump_path, str | os.PathLike) and os.path.isdir(dump_path)
        ):
            raise ConfigError(f"dump_path must be a folder that exists, not {dump_path!r}")

        patterns = [re.sub(r"^(torch\.ops\.)?aten\.", "aten::", name) for name in names]
        if dump_mode == "list":
            for name, pattern in zip(names, patterns, strict=True):
                if not _judge.knows_operator(pattern):
                    warn(f"api_list: no operator is called {name!r}")
            if not names:
                warn("dump_mode is list and api_list is empty, so no tensor is saved")
        elif names:
            warn(f"api_list has no effect, since dump_mode is {dump_mode} and not list")
        self._checker = _judge.Checker(
            getattr(_judge.Dump, _DUMP_MODES[dump_mode]), patterns, debug
        )
        try:
            for warning in self._checker.set_policy(json.dumps({"verdicts": verdicts})):
                warn(warning)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"verdicts is invalid: {error}") from None
        try:
            for kind in [accept_gaps] if isinstance(accept_gaps, str) else accept_gaps:
                self._checker.accept_gap(str(kind))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"accept_gaps is invalid: {error}") from None
        self._root = None if dump_path is None else os.fsencode(os.path.abspath(dump_path))
        self._tag = tag or ""
        self._rerun = rerun
        self._opened = False
        self.yields = False
        self.checked_within = 0  # By the checks to which it has yielded.
        self._suspended: OperatorCheck | None = None
        self.result = Result()

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """Checks the body's operators, and then sets `result`."""
        self._begin()
        try:
            yield
        finally:
            self._end()

    def _begin(self) -> None:
        if in_progress() and _Block.yielding is not None:
            self._suspended = _Block.yielding
            self._suspended._end()
        if in_progress():
            raise RuntimeError("a check of operators is on already, and there can be only one")
        if not self._opened:
            if _references.REGISTRY:  # Looking for one takes the GIL at every operator.
                self._checker.use_references(_references.exists, _call_reference)
            try:
                self._checker.open(self._root, self._tag, _identity.rank())
            except ValueError as error:
                raise ConfigError(str(error)) from None
            self._opened = True
        if Session.current is not None and Session.current.is_monitors:
            Session.current.stop()  # Its monitor starts it again at the next step.
        _Block.pid, _Block.yielding = os.getpid(), self if self.yields else None
        try:
            _capture.begin_check(self._checker.receiver(), _hooks.prepare, self._rerun)
        except BaseException:
            _Block.pid = None
            raise
        _hooks.refresh()

    def _end(self) -> None:
        if not in_progress():
            return  # A forked child, which must not write its parent's rows again.
        checked_before = self.result.checked
        try:
            _capture.end_check()
        finally:
            _Block.pid = None
        for doubt in _references.doubts():
            warn(doubt)
        found = self._checker.summary()
        folder = Path(os.fsdecode(found["folder"])) if found["folder"] else None
        self.result = Result(
            found["checked"],
            found["failed"],
            found["warned"],
            found["skipped"],
            found["unseen"],
            tuple(Finding(**fields) for fields in found["findings"]),
            found["report"] + (f"\nFiles: {str(folder)!r}" if folder else ""),
            folder,
            found["status"],
            tuple(Gap(**fields) for fields in found["gaps"]),
        )
        if found["problem"]:
            warn(f"the check's files are incomplete: {found['problem']}")
        if (suspended := self._suspended) is not None:
            self._suspended = None
            suspended.checked_within += self.result.checked - checked_before
            suspended._begin()


class PtdbgDispatch(OperatorCheck):
    """Checks each operator that runs within `with`, on any thread and device, against the CPU.

    Results are left as they are, and a failure raises nothing. At the end of each block the report
    goes to standard error, and `result` holds it. A second block of one object adds to the first.
    Entering raises RuntimeError within another check, or while PrecisionDebugger is started.
    """

    def __init__(
        self,
        dump_mode: str = "OFF",
        api_list: Sequence[str] | None = None,
        debug: bool = False,
        dump_path: str | os.PathLike[str] | None = None,
        tag: str | None = None,
        process_num: int = 0,
        *,
        verdicts: Sequence[Mapping[str, Any]] | None = None,
        accept_gaps: str | Sequence[str] = (),
    ) -> None:
        """`process_num` has no effect. `verdicts` is the config's list of that name."""
        if dump_path is None:
            raise ConfigError("dump_path is needed; check_operators() writes no files")
        if isinstance(process_num, bool) or not isinstance(process_num, int) or process_num < 0:
            raise ConfigError(f"process_num must be an integer, 0 or more, not {process_num!r}")
        super().__init__(dump_mode, api_list, debug, dump_path, tag, verdicts, accept_gaps)

    def __enter__(self) -> PtdbgDispatch:
        self._begin()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._end()
        print(f"probe: {self.result.report}", file=sys.stderr)


@contextlib.contextmanager
def check_operators(
    *,
    dump_mode: str = "OFF",
    api_list: Sequence[str] | None = None,
    dump_path: str | os.PathLike[str] | None = None,
    tag: str | None = None,
    verdicts: Sequence[Mapping[str, Any]] | None = None,
    accept_gaps: str | Sequence[str] = (),
    rerun: bool = False,
) -> Iterator[OperatorCheck]:
    """`PtdbgDispatch` for unit tests, as a context manager or a decorator.

    Raises AssertionError with the report if a call failed, or if something went unchecked, such as
    an operator with no reference. `accept_gaps` names the kinds of gap that may pass. It writes
    files only with a `dump_path`. With `rerun`, compiled functions and opaque custom functions are
    run again as references for themselves.
    """
    __tracebackhide__ = True
    check = OperatorCheck(dump_mode, api_list, False, dump_path, tag, verdicts, accept_gaps, rerun)
    with _asserting(check, may_be_empty=False):
        yield check


@contextlib.contextmanager
def check_test(arguments: dict[str, Any], may_be_empty: bool) -> Iterator[OperatorCheck]:
    """`check_operators(**arguments)`, for the pytest plug-in."""
    __tracebackhide__ = True
    given = inspect.signature(check_operators).bind(**arguments)
    given.apply_defaults()
    check = OperatorCheck(debug=False, **given.kwargs)
    check.yields = True
    with _asserting(check, may_be_empty):
        yield check


@contextlib.contextmanager
def _asserting(check: OperatorCheck, may_be_empty: bool) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        with check.block():
            yield
    except Exception:
        # The body's own exception goes first, and a wrong operator may be why it was raised.
        if check.result.failed > 0:
            print(f"probe: {check.result.report}", file=sys.stderr)
        raise
    result = check.result
    is_empty = {gap.kind for gap in result.gaps if not gap.accepted} == {"nothing_checked"}
    if result.status == 1 or (result.status != 0 and not (is_empty and may_be_empty)):
        raise AssertionError(result.report)
    if result.warned + result.skipped + result.unseen > 0:
        print(f"probe: {result.report}", file=sys.stderr)
