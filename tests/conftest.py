import itertools
import re
import signal

import pytest

from probe.monitor._error_shield import ErrorShield
from tests.e2e.helpers import with_section
from trials import jobs
from trials.local_server import LocalServer

pytest_plugins = ["tests.e2e.browser", "tests.manual.fixtures"]

_numbers = itertools.count()

# A shell starts a background command with Ctrl-C ignored, which the tests' jobs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for every test that needs no other."""
    with LocalServer(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def run(request):
    """A run name of the test's own."""
    return re.sub(r"\W+", "-", request.node.name)[:80] + str(next(_numbers))


@pytest.fixture
def judge(server, run):
    """Runs a function as a job, and returns its calls in the order that they were made."""

    def run_job(function, *args, section=None, **config):
        jobs.run(with_section(server.config(run, **config), section or {}), function, *args)
        return sorted(server.results(run), key=lambda row: int(row["id"].split(":")[2]))

    return run_job


@pytest.fixture
def no_failure_of_the_monitor(capfd):
    """The monitor reports its failures and goes on, so a test would not see them."""
    ErrorShield()._report(print, RuntimeError())
    assert "left" in capfd.readouterr().err, "the report has been reworded, and would go unseen"
    yield
    assert "left" not in capfd.readouterr().err
