"""When `probe alerts` and `probe metrics` cannot tell, and how probe.Client asks them."""

import json
import math
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect

import probe
from probe import PrecisionDebugger
from probe.monitor._readings import Monitoring, Reading, Statistics, Stream
from probe.monitor._route import Route
from tests.e2e import monitoring
from tests.e2e.helpers import in_one_step, wait_for
from tests.e2e.monitored_jobs import keys, lines
from trials import jobs
from trials.local_server import LocalServer
from trials.ranks import on_ranks

NAN = {"rules": [{"rule_name": "AnomalyNan"}]}


def diverge(config):
    """In the second micro-batch of step 2."""
    folder = tempfile.mkdtemp(dir=Path(config["spool_path"]).parent)
    model, optimizer, _ = monitoring.monitored(folder, config, grad_acc_steps=2)
    monitoring.train(model, optimizer, 2, 2)
    for bias in (0, math.nan):
        model.b.bias.data[0] = bias
        model(monitoring.batch()).sum().backward()
    optimizer.step()
    monitoring.train(model, optimizer, 1, 2)


def train_soundly(config):
    folder = tempfile.mkdtemp(dir=Path(config["spool_path"]).parent)
    monitoring.train(*monitoring.monitored(folder, config)[:2], 2, 1)


@pytest.fixture(scope="module")
def diverged(server):
    for run, alert in ("unwatched", {}), ("watched", NAN):
        jobs.run(None, diverge, keys(server, run, **monitoring.EVERY_STREAM, alert=alert))
    return probe.Client(server.address, server.certs)


def doubt(server, *words):
    done = server.probe("alerts", *words)
    assert done.returncode == 2, done
    return done.stderr.strip().partition("the earliest is at ")[2]


def test_a_nan_that_no_rule_looked_at_is_named(server, diverged):
    for flags in ([], ["--json"], ["--follow"], ["--limit=1"], ["--rule=PeerDeparture"]):
        named = doubt(server, "unwatched", *flags)
        assert named == "step 2, rank 0: activation of b.output [micro 1] holds NaN"
    assert server.probe("alerts", "unwatched", "--json").stdout == ""
    assert server.probe("alerts", "unwatched", "--step=0-1").returncode == 0
    assert server.probe("alerts", "watched", "--rule=PeerDeparture").returncode == 0


def test_the_page_does_not_show_such_a_run_as_sound(server, diverged, ui, page, run):
    jobs.run(None, train_soundly, keys(server, run, **monitoring.EVERY_STREAM))
    for name, words, count in (("unwatched", "could not tell", 1), (run, "no alert", 0)):
        page.goto(ui.link("monitor", run=name))
        page.reload()
        expect(page.locator(".badge", has_text=words)).to_be_visible()
        expect(page.locator(".badge", has_text="NaN or infinity")).to_have_count(count)


@pytest.mark.parametrize(
    "chosen",
    [
        "--step=3",
        "--name=a",
        "--stream=actv_grad,grad_unreduced,grad_reduced",
        "--stream=param_updated,exp_avg,grad_reduced",
        "--stream=param_updated,param_origin",
    ],
)
def test_it_is_the_one_that_the_rule_would_have_named(server, diverged, chosen):
    report = server.probe("alerts", "watched", chosen).stdout
    assert f"EARLIEST  {doubt(server, 'unwatched', chosen).removesuffix(' holds NaN')}\n" in report


def test_ranks_that_diverge_together_are_not_taken_for_healthy(server, run):
    on_ranks(None, 2, diverge, keys(server, run))
    assert doubt(server, run).startswith("step 2, rank 0: unreduced gradient of ")


def send(config, steps, readings_of):
    path = Path(config["spool_path"]).with_name(config["run"] + ".json")
    path.write_text(json.dumps(config))
    link = Route.to(path.read_bytes(), path).link([])
    for step in range(steps):
        link.send(Monitoring(step, readings=readings_of(step)), 0, 0, False)


def reading(stream, name, kind="", elements=100, **counts):
    return Reading(stream, name, kind, elements=elements, statistics=Statistics(**counts))


def odd_readings(step):
    spreading = {333: 1, 340: 50}.get(step, 0)
    return [
        reading(Stream.ACTIVATION, "healthy.mask", negative_infinity_count=9),
        reading(Stream.ACTIVATION_GRADIENT, "healthy.empty", elements=0),
        reading(Stream.COMMUNICATION, "healthy.gather", "pre_0", nan_count=3),
        reading(Stream.COMMUNICATION, "healthy.gather", "post_0", negative_infinity_count=9),
        reading(Stream.ACTIVATION, "scores", negative_infinity_count=9, nan_count=spreading),
        reading(Stream.REDUCED_GRADIENT, "weight", positive_infinity_count=int(step == 777)),
    ]


def test_masks_are_no_news_and_hide_no_nan_in_a_long_run(server, run):
    jobs.run(None, send, keys(server, run), 1000, odd_readings)
    assert server.probe("alerts", run, "--name=healthy").returncode == 0
    assert doubt(server, run) == "step 333, rank 0: activation of scores holds NaN"
    assert doubt(server, run, "--step=0-9,334-999").startswith("step 340,")
    assert doubt(server, run, "--step=341-999").endswith(
        "step 777, rank 0: reduced gradient of weight holds an infinity"
    )


def capture_until(told):
    in_one_step(torch.ones, 3)
    PrecisionDebugger.flush()
    wait_for(told.exists)


@pytest.mark.parametrize("killed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_following_waits_for_a_run_and_ends_if_it_sends_no_readings(server, run, tmp_path, killed):
    followers = [
        subprocess.Popen(server.command(name, run, "--follow"), stderr=subprocess.PIPE, text=True)
        for name in ("metrics", "alerts")
    ]
    try:
        assert all("waiting for readings" in each.stderr.readline() for each in followers)
        job = jobs.Job(server.config(run), capture_until, tmp_path / "go")
        wait_for(lambda: server.probe("results", run, "--json").stdout)
        assert [each.poll() for each in followers] == [None, None]
        if killed:
            job.process.kill()
            job.process.join()
        else:
            (tmp_path / "go").touch()
            job.finish()
        for each in followers:
            assert "has ended, and has no readings" in each.communicate(timeout=60)[1]
            assert each.returncode == 2
    finally:
        for each in followers:
            each.kill()


def many_readings(_):
    return [reading(Stream.REDUCED_GRADIENT, str(i), sum_of_squares=1) for i in range(500)]


def test_lost_readings_are_called_readings(tmp_path):
    with LocalServer(tmp_path, ["--workers", "0"]) as own:
        config = keys(own, "lossy", queue_bytes=1 << 20, spool_bytes=0, block_seconds=0)
        own.process.send_signal(signal.SIGSTOP)
        try:
            job = jobs.Job(None, send, config, 100, many_readings)
            wait_for(lambda: "dropping" in job.stderr() or not job.process.is_alive())
        finally:
            own.process.send_signal(signal.SIGCONT)
        assert "dropping the monitor's readings" in job.finish().stderr
        lost = 100 - len(lines(own, "metrics", "lossy", "--name=0"))
        wanted = f"Gap (lost_calls): {lost} record{'s' * (lost > 1)} of readings"
        for command in ("results", "alerts", "metrics", "first-nan"):
            done = own.probe(command, "lossy")
            assert wanted in done.stdout + done.stderr
        assert own.probe("alerts", "lossy").returncode == 2


def test_the_client_gives_readings_with_numbers_as_numbers(diverged):
    found = list(diverged.readings("unwatched", stream="weight_before", name="b.bias"))
    assert [(r.step, math.isnan(r.norm)) for r in found] == [(s, s >= 2) for s in range(4)]
    bias = monitoring.Net().b.bias
    assert (found[0].max, found[0].zeros, found[2].nans) == (bias.max().item(), None, 1)
    assert {r.step for r in diverged.readings("unwatched", latest=True)} == {3}
    (run,) = (run for run in diverged.runs() if run.name == "unwatched")
    assert (run.readings, run.alerts) == (len(list(diverged.readings("unwatched"))), 0)
    with pytest.raises(probe.NotFoundError, match="no reading meets"):
        list(diverged.readings("unwatched", rank=5))


def test_the_client_gives_alerts_and_raises_where_none_says_nothing(diverged):
    first = next(diverged.alerts("watched", rule="AnomalyNan"))
    assert (first.step, first.name, first.micro_step, first.expected) == (2, "b.output", 1, None)
    assert math.isnan(first.value)
    assert list(diverged.alerts("watched", step=range(2))) == []
    with pytest.raises(probe.ClientError, match="not finite"):
        list(diverged.alerts("unwatched"))
