"""The commands read a name in a filter as the page does."""

import json

import pytest

from tests.e2e.monitored_jobs import keys, lines
from tests.e2e.page.test_page_controls import FILTERS, computing, monitor, train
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
        done = server.probe("results", trained, f"--{key}", item, "--summary")
        (gap,) = json.loads(done.stdout)["gaps"]
        assert (done.returncode, done.stderr) == (2, "")
        assert gap["missing"].endswith(f"nothing matches --{key} {item}")


def test_each_item_gets_one_message(server, ui, trained):
    done = server.probe("results", trained, "--op", "exp,pool,glu", "--json")
    assert done.returncode == 2
    assert (done.stderr.count('"pool"'), done.stderr.count('"glu"')) == (1, 0)
    assert "Gap (unmatched_filter): nothing matches --op glu." in done.stderr
    totals = ui.ask("call-totals", run=trained, op="exp,pool,glu")
    assert [gap["missing"] for gap in totals["gaps"]] == ["nothing matches --op glu"]
    assert (totals["op"], len(totals["notes"])) == ("exp,~pool,glu", 1)


def test_metrics(server, run):
    jobs.run(None, monitor, keys(server, run))
    rows = lines(server, "metrics", run, "--name", "0.0.norm1,2.bias", "--latest")
    assert {row["name"] for row in rows} == {"norm1.weight", "norm1.bias", "2.bias"}
    done = server.probe("alerts", run, "--name", "2.bias,nosuch")
    assert (done.returncode, "nothing matches --name nosuch" in done.stdout) == (2, True)
