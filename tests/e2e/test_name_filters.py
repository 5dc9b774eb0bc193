"""The commands read a name in a filter as the page does."""

import pytest

from tests.e2e.monitored_jobs import keys, lines
from tests.e2e.test_page_controls import FILTERS, computing, monitor, train
from trials import jobs


@pytest.fixture(scope="module")
def trained(server):
    jobs.run(server.config("name-filters"), train)
    server.results("name-filters")
    return "name-filters"


@pytest.mark.parametrize(("key", "item", "found"), FILTERS)
def test_results(server, trained, key, item, found):
    if found:
        assert computing(server.results(trained, f"--{key}", item)) == found
    else:
        assert server.probe("results", trained, f"--{key}", item).returncode == 2


def test_metrics(server, run):
    jobs.run(None, monitor, keys(server, run))
    rows = lines(server, "metrics", run, "--name", "0.0.norm1,2.bias", "--latest")
    assert {row["name"] for row in rows} == {"norm1.weight", "norm1.bias", "2.bias"}
