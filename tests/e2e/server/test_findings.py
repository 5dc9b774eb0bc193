"""How a server tells of findings: its log, status, metrics and webhook."""

import contextlib
import http.server
import json
import re
import signal
import subprocess
import threading

import pytest

from tests.e2e import late_fault, scripts
from tests.e2e.helpers import wait_for
from tests.e2e.server.test_operations import metrics
from trials import jobs
from trials.local_server import LocalGroup, LocalServer
from trials.ranks import on_ranks

HANG = 0


class Webhook(http.server.ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then with 200."""

    def __init__(self, folder):
        self.statuses, self.bodies, self.release = [], [], threading.Event()
        super().__init__(("127.0.0.1", 0), Handler)
        url = f"http://127.0.0.1:{self.server_port}/s3cret"
        (folder / "server.json").write_text(json.dumps({"run_ut": {"webhook_url": url}}))
        self.flags = ["--config", str(folder / "server.json"), "--log-format", "json"]
        self.flags += ["--workers", "1"]

    def runs(self):
        return [body["run"] for body in self.bodies]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if status == HANG:
            self.server.release.wait()
            return
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Webhook(tmp_path) as webhook, contextlib.ExitStack() as stack:
        threading.Thread(target=webhook.serve_forever).start()
        stack.callback(webhook.shutdown)
        stack.callback(webhook.release.set)
        yield webhook


def fail_last(server, hook):
    """Messages are posted in order, so once this run's has come, no earlier one is under way."""
    jobs.run(server.config("last"), late_fault.train, 41)
    wait_for(lambda: "last" in hook.runs())


def test_many_failed_calls_make_one_message_even_across_a_restart(tmp_path, hook):
    name = '<!channel> & "co"'
    with LocalServer(tmp_path, [*hook.flags, "--metrics-port", "0"]) as server:
        on_ranks(server.config(name), 2, late_fault.train, 60, "all")
        wait_for(lambda: hook.bodies)
        (event,) = server.events("finding")
        assert (event["run"], event["op"], event["step"]) == (name, "aten::gelu", 40)
        (failing,) = json.loads(server.probe("status", "--json").stdout)["failing_runs"]
        assert (failing["run"], int(failing["failed_calls"])) == (name, 40)
        assert name in server.probe("status").stdout
        assert metrics(server)[f"probe_findings{{run={json.dumps(name)}}}"] == 1
        fail_last(server, hook)
        server.stop()
        server.start()
        jobs.run(server.config("after"), late_fault.train, 41)
        wait_for(lambda: "after" in hook.runs())
    assert hook.runs().count(name) == 1
    body = hook.bodies[0]
    (finding,) = body["findings"]
    assert (finding["op"], finding["step"], finding["last_passed_step"]) == ("aten::gelu", 40, 39)
    assert "&lt;!channel&gt; &amp;" in body["text"]
    assert "<" not in body["text"]
    assert not re.search(r"\d\.\d", body["text"]), "that would be a tensor's value"


def test_a_group_posts_once(tmp_path, hook):
    with LocalGroup(tmp_path, 2, hook.flags) as group:
        on_ranks(group.config("spread"), 2, late_fault.train, 45, "all")
        wait_for(lambda: hook.bodies)
        for server in group.servers:
            hook.bodies[:] = [body for body in hook.bodies if body["run"] != "last"]
            fail_last(server, hook)
    assert hook.runs().count("spread") == 1


@pytest.mark.parametrize(("statuses", "tries"), [([503, 429], 3), ([404], 1)])
def test_only_passing_trouble_is_retried(tmp_path, hook, statuses, tries):
    hook.statuses += statuses
    with LocalServer(tmp_path, hook.flags) as server:
        jobs.run(server.config("first"), late_fault.train)
        wait_for(lambda: hook.bodies)
        fail_last(server, hook)
        assert server.events("webhook_failed")
        assert "s3cret" not in server.log.read_text() + server.probe("status", "--json").stdout
    assert hook.runs() == ["first"] * tries + ["last"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_webhook_that_hangs_harms_nothing_and_loses_nothing(tmp_path, hook, ending):
    hook.statuses += [HANG] * 1000
    with LocalServer(tmp_path, hook.flags) as server:
        jobs.run(server.config("first"), late_fault.train)
        wait_for(lambda: hook.bodies)
        assert len(jobs.run(server.config("second"), late_fault.train).value[1]) == 1
        assert server.stop(ending) == (0 if ending == signal.SIGTERM else -ending)
        hook.statuses.clear()
        hook.bodies.clear()
        server.start()
        wait_for(lambda: sorted(hook.runs()) == ["first", "second"])


def test_the_server_of_a_check_posts_nothing(tmp_path, hook):
    (tmp_path / "train.py").write_text(scripts.PLAIN)
    done = subprocess.run(
        ["probe", "check", *hook.flags[:2], "--", "python", "train.py"],
        cwd=tmp_path,
        env=scripts.variables(FAULT="approximate_gelu", AFTER="import time; time.sleep(0.7)"),
        capture_output=True,
        check=False,
    )
    assert (done.returncode, hook.bodies) == (1, [])
