"""The pytest plug-in, which runs tests within a check of their operators.

pytest loads it wherever probe is installed, so it imports neither probe nor torch until a test is
to be checked. docs/in-process.md is the manual.
"""

import functools
from collections.abc import Callable
from typing import Any

import pytest

# The name of a test's property that counts its checked calls. It also crosses from xdist's workers.
_CHECKED = "probe_checked_calls"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("probe")
    group.addoption("--probe", action="store_true", help="check the operators of every test")
    group.addoption(
        "--probe-accept-gaps",
        default="",
        metavar="KIND,...",
        help="kinds of gap that do not fail a test, such as unknown_operator",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "probe(**arguments): run the test in check_operators")
    config.addinivalue_line("markers", "no_probe: do not check this test, even under --probe")
    if config.getoption("probe") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Summary())


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        wanted = config.getoption("probe") or item.get_closest_marker("probe") is not None
        if wanted and item.get_closest_marker("no_probe") is None:
            item.runtest = functools.partial(_run_checked, item, item.runtest)  # type: ignore[method-assign]


def _run_checked(item: pytest.Item, run_test: Callable[[], None]) -> None:
    from probe._dispatch import check_test  # noqa: PLC0415

    __tracebackhide__ = True
    marker = item.get_closest_marker("probe")
    arguments = dict(marker.kwargs) if marker is not None else {}
    own = arguments.get("accept_gaps", ())
    accepted = filter(None, item.config.getoption("probe_accept_gaps").split(","))
    arguments["accept_gaps"] = [*([own] if isinstance(own, str) else own), *accepted]
    # A suite has tests that compute nothing. One that is marked is meant to.
    with check_test(arguments, may_be_empty=marker is None) as check:
        run_test()
    item.user_properties.append((_CHECKED, check.result.checked + check.checked_within))


class _Summary:
    """Says how much `--probe` has checked, and fails a session in which that is nothing."""

    def __init__(self) -> None:
        self._counts: list[int] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped or (report.when == "call" and report.passed):
            properties: dict[str, Any] = dict(report.user_properties)
            self._counts.append(properties.get(_CHECKED, 0))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._counts and not any(self._counts) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._counts:
            return
        checked = sum(count > 0 for count in self._counts)
        terminalreporter.write_line(
            f"probe: checked {sum(self._counts):,} calls, in {checked:,} of the "
            f"{len(self._counts):,} tests that did not fail"
            + ("" if checked else ". Nothing was checked, so this is no pass"),
            red=not checked,
        )
