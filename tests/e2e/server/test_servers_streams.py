"""A group and one server get the same made-up streams, and must give the same answers."""

import base64
import json
import random
import shutil
import subprocess
import time

import pytest

from tests.e2e.questions import pages, rpc
from trials.local_server import LocalGroup, LocalServer

NO_WORKERS = ("--workers", "0")
OP, MONITOR, RULE, FIRST_WEIGHT = 1, 2, 3, 4
NAMES = [{"id": i + 1, "text": t} for i, t in enumerate(["aten::exp", "m", "own", "a", "b", "c"])]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    with LocalGroup(folder, 3, NO_WORKERS) as group, LocalServer(folder, NO_WORKERS) as alone:
        yield group.servers, alone


def hello(run, rank, launch=0):
    token = base64.b64encode(f"{rank:8}{launch:8}".encode()).decode()
    who = {"run": run, "rank": rank, "token": token, "started_unix_seconds": 1 + launch}
    return {"hello": {"protocol_version": 3, "environment": {"job": str(launch)}, **who}}


def batch(entries):
    numbered = [{"position": i + 1, **entry} for i, entry in enumerate(entries)]
    return {"batch": {"dictionary": {"names": NAMES}, "entries": numbered, "acknowledge": True}}


def bring(server, first, entries):
    admin = server.folder / "admin"
    admin.mkdir(exist_ok=True)
    for source, name in [("ca.crt",) * 2, ("admin.crt", "client.crt"), ("admin.key", "client.key")]:
        shutil.copy(server.certs / source, admin / name)
    command = server.grpcurl_command(admin, "probe.v1.IngestService/Import", flags=["-d", "@"])
    text = json.dumps(first) + json.dumps(batch([*entries, {"goodbye": True}]))
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def judged_calls(seed, count):
    choose = random.Random(seed).choice
    call = {"kind": "KIND_OPERATOR", "op": {"name": {"id": OP}}}
    return [
        {
            "call": {**call, "sequence": i + 1, "step": seed % 2 + i // 50},
            "verdict": {"outcome": "OUTCOME_" + choose(["PASS", "PASS", "WARN", "FAIL"])},
        }
        for i in range(count)
    ]


def readings(rank, steps):
    """Rank 2's gradients spike from step 5 on. In step 6 every rank's own rule fires."""
    entries = []
    for step in range(steps):
        figures = {"sum_of_squares": 2500 if rank == 2 and step >= 5 else 1}
        reading = {"stream": "STREAM_UNREDUCED_GRADIENT", "elements": 100, "statistics": figures}
        monitoring = {
            "readings": [
                {**reading, "name": {"id": FIRST_WEIGHT + i}, "order": i} for i in range(3)
            ],
            "alerts": [{"reading": 1, "rule": {"id": RULE}}] * (step == 6),
            "monitored_ranks": 4,
            "peer_threshold": 10,
            "on_alert": {"full_steps": 2},
        }
        call = {"kind": "KIND_MONITORING", "op": {"name": {"id": MONITOR}}, "step": step}
        entries.append({"call": {**call, "sequence": step + 1, "monitoring": monitoring}})
    return entries


def told(server, first, entries, what, others=lambda: None):
    """Stays connected as a rank, while `others` come, until an acknowledgement has `what`."""
    flags = ["-d", "@", "-max-time", "90"]
    command = server.grpcurl_command(server.certs, "probe.v1.IngestService/Upload", flags=flags)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as rank:
        for message in [first, batch(entries), *[batch([])] * 1000]:
            print(json.dumps(message), file=rank.stdin, flush=True)
            answer = ""
            while not answer.endswith(("\n}\n", "{}\n")):
                line = rank.stdout.readline()
                assert line
                answer += line
            if message is first:
                others()
            if heard := json.loads(answer).get(what):
                rank.communicate()
                return heard
            time.sleep(0.1)
    return None


def check_browsing(servers, alone, run, size, skips, **narrow):
    """What the page asks, with each window from the next server."""
    for sides in [(256, 256), (2, 3)]:
        request = {"run": run, "max_rows": sides[0], "max_columns": sides[1]}
        expected = rpc(alone, "MapRun", "Browse", **request)
        assert rpc(servers[-1], "MapRun", "Browse", **request) == expected
        assert "cells" in expected
    request = {"run": run, "size": size, "with_total": True, "filter": narrow}
    marks = ["", ""]
    for turn, skip in enumerate(skips):
        windows = [
            json.loads(rpc(each, "ReadWindow", "Browse", skip=skip, bookmark=mark, **request))
            for each, mark in zip([alone, servers[turn % len(servers)]], marks, strict=True)
        ]
        marks = [window.pop("bookmark", "") for window in windows]
        assert windows[0] == windows[1]
        assert ("results" in windows[0]) == (turn < len(skips) - 1)


def test_results_windows_and_maps_are_the_same_though_ranks_have_moved(both):
    group, alone = both
    for launch, servers in enumerate([2, 3]):
        for rank in range(4):
            for server in (group[rank % servers], alone):
                bring(server, hello("calls", rank, launch), judged_calls(rank + launch, 300))
    check_browsing(group, alone, "calls", 3, [0, 0, 1700, 1, 1_000_000])
    check_browsing(group, alone, "calls", 3, [0, 0, 1100, 200], attempts=[1])
    total = json.loads(rpc(alone, "ReadWindow", "Browse", run="calls", with_total=True))["total"]
    check_browsing(group, alone, "calls", 3, [int(total) - 3, 0])
    some = {"run": "calls", "filter": {"steps": [0], "outcomes": ["OUTCOME_FAIL"]}, "page_size": 9}
    expected = pages([alone], "ListResults", "results", **some)
    assert len(expected) > 27
    assert pages(group, "ListResults", "results", **some) == expected
    judged = pages(group, "ListResults", "results", order="ORDER_JUDGED", **some)
    assert sorted(judged, key=expected.index) == expected


def test_a_rank_hears_of_an_operator_that_has_failed_on_another_server(both):
    group, _ = both
    bring(group[0], hello("failing", 0), judged_calls(0, 20))
    assert told(group[1], hello("failing", 1), [], "failed_ops") == ["aten::exp"]


def test_readings_are_held_against_those_on_other_servers(both):
    group, alone = both
    for servers in (group, [alone] * 3):
        for rank in range(3):
            bring(servers[rank], hello("read", rank), readings(rank, 8))
    asked = {"service": "Monitor", "run": "read"}
    for server in (group[0], alone):
        bring(server, hello("read", 3), readings(3, 8))
        rpc(server, "GetMonitoring", compare_peers=True, **asked)
    for method in ("GetMonitoring", "ListSeries", "ReadCurves"):
        assert rpc(group[1], method, **asked) == rpc(alone, method, **asked) != "{}\n"
    after = {"after": [{"rank": 2, "steps": 6, "last_step": 5}], **asked}
    assert rpc(group[0], "ReadCurves", **after) == rpc(alone, "ReadCurves", **after)
    alerts = pages(group, "ListAlerts", "alerts", page_size=4, **asked)
    assert alerts == pages([alone], "ListAlerts", "alerts", page_size=4, **asked)
    assert (alerts[0]["rank"], alerts[0]["step"], alerts[0]["rule"]) == (2, "5", "PeerDeparture")
    raised = pages(group, "ListAlerts", "alerts", page_size=4, order="ORDER_RAISED", **asked)
    assert sorted(raised, key=alerts.index) == alerts


def test_a_departure_on_one_server_orders_a_capture_on_another(both):
    group, _ = both

    def others():
        for rank in (0, 2, 3):
            bring(group[rank % 3], hello("ordered", rank), readings(rank, 6))

    order = told(group[1], hello("ordered", 1), readings(1, 6), "control", others)
    assert order["full_steps"] == 2
