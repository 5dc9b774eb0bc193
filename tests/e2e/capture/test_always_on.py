"""The overhead budget, the flight recorder, and orders to a running job."""

import collections
import json
import subprocess
import sys
import time

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e.helpers import failed_ops, findings, of, one_line
from trials import faults, jobs, training
from trials.jobs import captured


def by_step(rows):
    return collections.Counter(row["step"] for row in rows)


def test_a_small_budget_still_checks_every_combination_and_finds_a_fault(judge, server, run):
    rows = judge(training.train_with, faults.FAULTS["tail_not_computed"], 30, budget=0.001)
    assert failed_ops(rows) == {"aten::gelu_backward"}
    coverage = rows[0]["coverage"]
    assert coverage["sent_combinations"] == coverage["combinations"] > 50
    assert (coverage["sent_calls"], coverage["steps"]) == (len(rows), 30)
    assert coverage["sent_calls"] < coverage["calls"]
    assert "Coverage: " in server.probe("results", run).stdout


def views_and_one_call_in_some_steps():
    x = torch.ones(5, 5)
    for step in range(6):
        with captured():
            time.sleep(0.02)  # This earns the time to look at the next step.
            for _ in range(20):
                x.view(25).detach(), torch.empty(3)
            if step % 2 == 0:
                x[: step + 1, : step + 1].exp()
    PrecisionDebugger.alert()


@pytest.mark.parametrize("keys", [{"budget": 1.0}, {"flight_recorder": True}], ids=str)
def test_coverage_counts_only_calls_that_compute(judge, server, run, keys):
    rows = judge(views_and_one_call_in_some_steps, **keys)
    assert [(row["op"], row["step"]) for row in rows] == [("aten::exp", s) for s in (0, 2, 4)]
    coverage = server.attempts(run)[0]["coverage"]
    figures = ("steps", "calls", "sent_calls", "combinations", "sent_steps")
    assert [int(coverage[name]) for name in figures] == [6, 3, 3, 3, 3]


def a_large_call_and_a_small_one():
    large = torch.ones(1 << 19)
    with captured():
        large.sum(), large[:1].expand(1 << 19).amax()


def test_a_budget_leaves_out_a_call_that_is_larger_than_the_queue_and_says_so(server, run):
    config = server.config(run, budget=1.0, queue_bytes=1 << 20)
    stderr = jobs.run(config, a_large_call_and_a_small_one).stderr
    assert "the budget leaves out calls of aten::sum whose inputs (2 MiB)" in stderr
    assert [row["op"] for row in server.results(run)] == ["aten::amax"]


@pytest.mark.parametrize("keys", [{"budget": 0.2}, {"flight_recorder": True}], ids=str)
def test_training_stays_bit_identical(server, run, keys):
    plain = jobs.run(None, training.train, "cnn", 5, False, False).value
    assert jobs.run(server.config(run, **keys), training.train, "cnn", 5).value == plain


def slow_steps(steps, changes):
    """Ten alike calls a step, with time enough between steps to earn the checking of a few."""
    for step in range(steps):
        x = changes.get(step, lambda: torch.randn(200_000))()
        with captured():
            time.sleep(0.02)
            for _ in range(10):
                x = x.cos()


def new_shape():
    return torch.randn(700, 700).t()


def test_checking_rotates_over_a_steps_calls_and_new_shapes_come_first(judge):
    rows = judge(slow_steps, 150, {140: new_shape}, budget=0.1)
    assert {row["api"] for row in rows} == {f"Tensor.cos.{n}.forward" for n in range(10)}
    assert len(rows) < rows[0]["coverage"]["calls"] / 2
    assert rows[0]["coverage"]["sent_combinations"] == 2
    assert next(row for row in rows if row["step"] == 140)["api"] == "Tensor.cos.0.forward"


def overflow_in_one_step():
    for step in range(6):
        x = torch.ones(20_000 + step)
        with captured():
            time.sleep(0.1)
            y = (x * (1e38 if step == 3 else 1)).mul(10)
            for _ in range(2000):
                y.neg()


def test_a_non_finite_value_raises_attention(judge):
    sent = by_step(judge(overflow_in_one_step, budget=0.2))
    assert sent[2] < sent[3] == 2002


def wrong_sine(sound, x):
    return sound(x) + 1


def fail_then_repeat(runs):
    planted = faults.plant(faults.Fault("aten::sin", "", wrong_sine))
    x = torch.randn(1_000_000)
    with captured():
        x.sin(), x.cos()
    PrecisionDebugger.flush()
    subprocess.run(runs, check=False, capture_output=True)
    time.sleep(2.5)  # Two heartbeats, which bring the news.
    with captured():
        for _ in range(5):
            x.sin(), x.cos()
    del planted


def test_a_failure_raises_attention_to_its_operator(judge, server, run):
    rows = judge(fail_then_repeat, server.command("results", run, "--wait"), budget=0.01)
    assert (len(of(rows, "aten::sin")), len(of(rows, "aten::cos"))) == (6, 1)


def nan_kernel(sound, x):
    return sound(x).index_fill_(0, torch.tensor(7), torch.nan)


def long_job(end):
    x = torch.randn(50_000)
    for step in range(40):
        with captured():
            mask = torch.zeros(4).masked_fill(torch.ones(4, dtype=torch.bool), -torch.inf)
            planted = step == 30 and end == "nan"
            if planted:
                planted = faults.plant(faults.Fault("aten::tanh", "", nan_kernel))
            x = (x + torch.rand_like(x)).tanh().cos()
            del planted, mask
        if step == 30 and end == "alert":
            PrecisionDebugger.alert("the loss jumped")
        if step == 30 and end == "exception":
            raise KeyError


RING = {"flight_recorder": True, "queue_bytes": 8 << 20}


def test_the_recorder_of_a_healthy_job_sends_nothing(judge, server, run):
    assert judge(long_job, None, **RING) == []
    runs = map(json.loads, server.probe("runs", "--json").stdout.splitlines())
    assert next(row for row in runs if row["name"] == run)["lost"] == 0


def test_a_nan_brings_the_call_that_made_it_with_the_steps_before(server, run):
    done = jobs.run(server.config(run, **RING), long_job, "nan")
    assert done.stderr.count("aten::tanh gave a NaN at step 30") == 1
    rows = server.results(run)
    assert [(row["op"], row["step"], row["cause"]) for row in rows if row["verdict"] == "fail"] == [
        ("aten::tanh", 30, "nan_made")
    ]
    sent = by_step(rows)
    assert sent[30] == sent[29] == sent[25] == rows[0]["coverage"]["calls"] / 40
    assert min(sent) > 10 and max(sent) == 30
    assert "no_data" not in {row["skip"] for row in rows}


def overflow_a_large_tensor():
    x = torch.rand(4_000_000)
    with captured():
        torch.ones(2).exp()
        x.mul(1e39)


def test_a_call_too_large_for_the_ring_keeps_its_statistics_and_spares_the_others(judge):
    rows = judge(overflow_a_large_tensor, **RING)
    assert [(row["op"], row["skip"]) for row in rows[1:]] == [
        ("aten::exp", None),
        ("aten::mul.Tensor", "no_data"),
    ]


def test_an_alert_sends_the_recorder(server, run):
    assert "the loss jumped" in jobs.run(server.config(run, **RING), long_job, "alert").stderr
    rows = server.results(run)
    assert by_step(rows)[30] > 0 and findings(rows) == []


def test_an_exception_that_ends_the_job_sends_the_recorder(server, run):
    with pytest.raises(RuntimeError, match="the job is ending with exit status 1"):
        jobs.run(server.config(run, **RING), long_job, "exception")
    assert max(by_step(server.results(run))) == 30


def test_so_does_one_that_ends_a_script(server, run):
    script = "import sys, probe, torch; d = probe.PrecisionDebugger(sys.argv[1]); d.start(); "
    command = [
        sys.executable,
        "-c",
        script + "torch.ones(2).exp(); 1 / 0",
        server.config(run, **RING),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "the job is ending with ZeroDivisionError" in done.stderr
    assert len(of(server.results(run), "aten::exp")) == 1


def take_orders(capture, orders, never_stop):
    """Gives one order before each three steps, and returns what the command said."""
    said = []
    PrecisionDebugger.start()
    for order in orders:
        deadline = time.monotonic() + 60
        while (
            done := subprocess.run([*capture, *order], capture_output=True, check=False)
        ).returncode:
            assert time.monotonic() < deadline, done.stderr
        said.append(done.stdout.decode())
        time.sleep(2.5)  # Two heartbeats.
        PrecisionDebugger.step()
        for _ in range(2):
            if not never_stop:
                PrecisionDebugger.start()
            torch.ones(100).exp()
            PrecisionDebugger.step()
    return said


@pytest.mark.parametrize("never_stop", [False, True])
def test_orders_turn_a_running_job_on_off_and_up(server, run, never_stop):
    orders = [["on"], ["off"], ["up"], ["on", "--budget", "0.5"], ["reset"]]
    orders.append(["up", "--budget", "0.5"])  # The config's step is far off, so it sends nothing.
    config = server.config(run, "statistics", step=[999])
    done = jobs.run(config, take_orders, server.command("capture", run), orders, never_stop)
    assert done.value[2].startswith("1 rank will capture 1 step whole")
    assert "flight recorder with no budget keeps the calls" in done.value[0]
    assert "a budget turns no step on" in done.value[5]
    verdicts = {row["step"]: row["verdict"] for row in of(server.results(run), "aten::exp")}
    verdicts.pop(11, None)  # The budget may or may not stretch to it.
    assert verdicts == {1: "skip", 2: "skip", 7: "pass", 10: "pass"}
    one_line(server.probe("capture", run, "on"), "connected")
    one_line(server.probe("capture", run, "off", "--budget", "0.1"), "--budget goes with")
    one_line(server.probe("capture", run, "on", "--budget", "3"), "at most 1")
