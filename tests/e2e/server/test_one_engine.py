"""The same questions get the same answers from a lone server, from a group and from a dump."""

import json
import re

import pytest

from tests.e2e import rank_scenarios as s
from tests.e2e.dumps import folder_config
from tests.e2e.questions import pages, rpc
from trials.local_server import LocalGroup
from trials.ranks import on_ranks

SCENARIOS = [s.nan_in_forward, s.stale_all_reduce]
NAN, STALE = (s.steps_of(scenario) for scenario in SCENARIOS)
NAN_STEP = s.first_step(s.nan_in_forward)
ONE_TENSOR = ("Torch.log.0.forward.output.0", "--rank", "2", "--step", NAN_STEP)

# Each has the exit status that it must give, so that three equal errors do not pass.
ABOUT_RECORDS = {
    "first-nan": (1, "first-nan", "RUN", NAN),
    "first-nan as JSON": (1, "first-nan", "RUN", NAN, "--json"),
    "first-nan of a sound rank": (0, "first-nan", "RUN", STALE, "--rank", "1"),
    "ranks": (1, "ranks", "RUN", "--json"),
    "compare with itself": (0, "compare", "RUN", "RUN", STALE),
    "find": (0, "find", "RUN", "Torch.log", "--json"),
    "tensor": (0, "tensor", "RUN", *ONE_TENSOR),
}
ABOUT_VERDICTS = {
    "results": (1, "results", "RUN"),
    "every result": (1, "results", "RUN", "--all", "--json"),
    "some results": (1, "results", "RUN", STALE, "--rank", "1-2", "--op", "c10d::*", "--json"),
    "one call": (0, "show", "RUN", "Torch.log.0.forward/log.0", "--rank", "2", NAN, "--json"),
}
# These have no command, and are what the page asks.
ABOUT_THE_PAGE = {
    "window": ("Browse", "ReadWindow", {"skip": 40, "size": 30, "with_total": True}),
    "window of some steps": (
        "Browse",
        "ReadWindow",
        {
            "filter": {"steps": [NAN_STEP], "ranks": [1, 2]},
            "skip": 3,
            "size": 9,
            "with_total": True,
        },
    ),
    "window past the end": ("Browse", "ReadWindow", {"skip": 10**6, "size": 5, "with_total": True}),
    "map": ("Browse", "MapRun", {"max_rows": 3, "max_columns": 4}),
    "steps": ("Query", "ListSteps", {}),
}


@pytest.fixture(scope="module")
def servers(server, tmp_path_factory):
    """Each has the run "imported", which is the dump, and "judged", which has verdicts."""
    folder = tmp_path_factory.mktemp("engine")
    on_ranks(folder_config(folder / "dump", "tensor", "mix"), s.RANKS, s.play, SCENARIOS)
    on_ranks(server.config("judged"), s.RANKS, s.play, SCENARIOS)
    server.results("judged")
    assert server.probe("export", "judged", "--file", folder / "judged.probe").returncode == 0
    with LocalGroup(folder / "group", 3, ("--workers", "0")) as group:
        assert group[0].probe("import", folder / "judged.probe").returncode == 0
        for each in (server, group[0]):
            assert each.probe("import", folder / "dump", "--run", "imported").returncode == 0
        yield {"lone": server, "group": group[1], "dump": folder / "dump"}


def answer(server, run, status, *words):
    done = server.probe(*(run if word == "RUN" else word for word in words))
    assert done.returncode == status, done.stderr
    # Each copy has its own name and time, and a dump numbers its records anew in each step.
    text = re.sub(r"(?m)^.*started at .*\n", "", done.stdout.replace(str(run), "RUN"))
    return re.sub(r"\b(\d+:\d+):\d+\b", r"\1", text) if run != "judged" else text


@pytest.mark.parametrize("other", ["group", "dump"])
@pytest.mark.parametrize("question", ABOUT_RECORDS)
def test_records(servers, question, other):
    expected = answer(servers["lone"], "imported", *ABOUT_RECORDS[question])
    assert expected
    asked = ("lone", servers["dump"]) if other == "dump" else ("group", "imported")
    assert answer(servers[asked[0]], asked[1], *ABOUT_RECORDS[question]) == expected


@pytest.mark.parametrize("question", ABOUT_VERDICTS)
def test_verdicts(servers, question):
    lone, group = (
        answer(servers[s], "judged", *ABOUT_VERDICTS[question]) for s in ("lone", "group")
    )
    assert lone
    assert group == lone


@pytest.mark.parametrize("question", ABOUT_THE_PAGE)
def test_what_the_page_asks(servers, question):
    service, method, request = ABOUT_THE_PAGE[question]
    lone, group = (
        re.sub(
            r'"bookmark": ".*"', "", rpc(servers[name], method, service, run="judged", **request)
        )
        for name in ("lone", "group")
    )
    assert len(lone) > len("{}\n")
    assert group == lone


@pytest.mark.parametrize("name", ["lone", "group"])
def test_windows_and_pages_give_the_same_list(servers, name):
    asked = {"run": "judged", "filter": {"ranks": [0, 1, 3]}}
    listed = pages([servers[name]], "ListResults", "results", page_size=97, **asked)
    bookmark, at = "", 0
    while at + 11 < len(listed):
        request = {"bookmark": bookmark, "skip": 11, "size": 150, "with_total": True, **asked}
        window = json.loads(rpc(servers[name], "ReadWindow", "Browse", **request))
        assert (window["results"], int(window["total"])) == (
            listed[at + 11 : at + 161],
            len(listed),
        )
        bookmark, at = window["bookmark"], at + 161
    assert at > 161
