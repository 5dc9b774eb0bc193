"""Puts one question to a server through the command, JUnit and Python, which must all agree."""

import json
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

import probe


def client_of(server):
    return probe.Client(server.address, server.certs)


def summary(server, run, *flags):
    return json.loads(server.probe("results", run, "--wait", "--summary", *flags).stdout)


def gap_kinds(server, run, *flags):
    return [gap["kind"] for gap in summary(server, run, *flags)["gaps"]]


def junit(server, run, *flags):
    """The exit status, and the file's one suite."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "probe.xml"
        done = server.probe("report", run, "--junit", path, *flags)
        return done.returncode, ElementTree.parse(path).getroot()[0]


def passes(server, run, *flags):
    done = server.probe("results", run, "--wait", *flags)
    assert (done.returncode, "no call failed" in done.stdout) == (0, True), done
    status, suite = junit(server, run, *flags)
    assert (status, suite.get("errors"), suite.get("failures")) == (0, "0", "0")
    return done.stdout


def could_not_tell(server, run, kinds, words):
    """The run has just these kinds of gap, and the headline has the words."""
    done = server.probe("results", run, "--wait")
    headline = done.stdout.splitlines()[0]
    assert done.returncode == 2, done
    assert "could not tell" in headline
    assert words in headline
    assert "no call failed" not in done.stdout
    assert server.probe("results", run, "--json").returncode == 2
    assert server.probe("suspects", run).returncode == 2

    status, suite = junit(server, run)
    (error,) = suite.findall("testcase/error")
    assert (status, error.get("type"), words in error.get("message")) == (2, kinds[0], True)

    client = client_of(server)
    answer = client.summary(run)
    assert (answer.status, list(dict.fromkeys(gap.kind for gap in answer.gaps))) == (2, kinds)
    with pytest.raises(probe.IncompleteError, match=kinds[0]):
        list(client.results(run, verdict="fail"))

    if "nothing_checked" not in kinds:
        assert f"--accept-gaps {','.join(kinds)}" in done.stdout
        assert "accepted gap" in passes(server, run, "--accept-gaps", ",".join(kinds))
        assert list(client.results(run, verdict="fail", accept_gaps=kinds)) == []
    return done.stdout
