"""The monitor's readings on a server: series, alerts across ranks, and the captures that follow."""

import csv
import json
import subprocess

import pytest
import torch
from torch import nn

from probe import ConfigError, PrecisionDebugger
from tests.e2e import monitoring
from tests.e2e.helpers import in_one_step, one_line, wait_for
from tests.e2e.monitored_jobs import SPIKED, TURBULENCE, Trainer, captured_steps, keys, lines, train
from trials import jobs
from trials.local_server import LocalServer
from trials.ranks import on_ranks

CAPTURING = {"rules": TURBULENCE, "capture_steps": 1}


def place(row):
    return row["step"], row["rank"], row["stream"], row["name"]


@pytest.fixture(scope="module")
def spiked(server):
    """Four ranks, of which rank 2 has a gradient spike in step 6."""
    config = keys(server, "spiked-ranks", alert=CAPTURING, param_distribution=True)
    on_ranks(None, 4, train, config, 10, [(2, 6)])
    return config["run"]


def test_a_spike_on_one_of_four_ranks_is_named_before_what_all_inherit(server, spiked):
    alerts = lines(server, "alerts", spiked)
    assert [(*place(row), row["rule"]) for row in alerts[:2]] == [
        (6, 2, "unreduced_gradient", SPIKED, "AnomalyTurbulence"),
        (6, 2, "unreduced_gradient", SPIKED, "PeerDeparture"),
    ]
    assert [place(row) for row in alerts[2:6]] == [
        (6, rank, "reduced_gradient", SPIKED) for rank in range(4)
    ]
    report = server.probe("alerts", spiked)
    assert report.returncode == 1
    assert f"EARLIEST  step 6, rank 2: unreduced gradient of {SPIKED}" in report.stdout
    assert f"probe results {spiked}" in report.stdout
    assert report.stdout.count("AnomalyTurbulence: ") == 1


def test_zeros_that_were_not_counted_are_not_shown_as_nan(server, spiked):
    done = server.probe("metrics", spiked, "--statistic", "zeros")
    assert {row.split()[-1] for row in done.stdout.splitlines()[3:]} == {"-"}
    assert '"ops" has "zeros"' in done.stderr


def test_a_filter_that_meets_no_call_says_so(server, spiked, tmp_path):
    for words in (
        ["results", spiked, "--op", "nosuch"],
        ["results", spiked, "--step", "9", "--json"],
        ["report", spiked, "--rank", "9", "-o", tmp_path / "page.html"],
    ):
        done = server.probe(*words)
        assert done.returncode == 2
        assert "could not tell" in done.stdout + done.stderr
        assert "get no verdict" not in done.stdout + done.stderr


def test_the_step_after_the_spike_is_in_the_store_whole(server, spiked):
    rows = server.results(spiked)
    assert {(row["rank"], row["step"]) for row in rows} == {(rank, 7) for rank in range(4)}
    own = [row for row in rows if row["rank"] == 2]
    assert {row["phase"] for row in own} == {"forward", "backward", "optimizer"}
    assert {row["verdict"] for row in own if row["op"] == "aten::addmm"} == {"pass"}
    assert any("Linear" in (row["module"] or "") for row in own)
    assert server.probe("results", spiked).returncode == 0
    assert {row["step"] for row in lines(server, "find", spiked)} == {7}


def test_filters_choose_alerts_and_one_that_meets_no_reading_cannot_tell(server, spiked):
    (alert,) = lines(server, "alerts", spiked, "--rule", "PeerDeparture")
    assert alert["value"] > 100 * alert["expected"]
    assert len(lines(server, "alerts", spiked, "--limit", "3")) == 3
    assert server.probe("alerts", spiked, "--step", "0-5").returncode == 0
    one_line(server.probe("metrics", spiked, "--name", "module.2.wieght"), f"mean --name {SPIKED}")
    for flags in (["--rank", "9"], ["--stream", "actv"], ["--step", "50"]):
        done = server.probe("alerts", spiked, *flags)
        assert (done.returncode, "no reading meets the filters" in done.stderr) == (2, True)
    one_line(server.probe("metrics", spiked, "--stream", "weights"), "weight_before")
    one_line(server.probe("alerts", spiked, "--rule", "AnomalyNaN"), "not valid", "AnomalyNan")


def test_the_overview_merges_the_ranks(server, spiked):
    latest = lines(server, "metrics", spiked, "--latest", "--stream", "grad_unreduced")
    greatest = max((row for row in latest if row["name"] == SPIKED), key=lambda row: row["norm"])
    printed = server.probe("metrics", spiked).stdout.splitlines()
    assert "960 readings of steps 0 to 9, from 4 ranks" in printed[0]
    (row,) = [line for line in printed if line.split()[:2] == ["unreduced_gradient", SPIKED]]
    assert row.endswith(f"{greatest['norm']:.3g} (rank {greatest['rank']})")


def test_a_run_file_keeps_readings_and_alerts(server, spiked, tmp_path):
    assert server.probe("export", spiked, "--file", tmp_path / "run").returncode == 0
    with LocalServer(tmp_path, ["--workers", "0"]) as other:
        assert other.probe("import", tmp_path / "run").returncode == 0
        for command in ("alerts", "metrics"):
            assert lines(other, command, spiked) == lines(server, command, spiked)
        other.stop()
        other.start()
        assert other.probe("alerts", spiked).returncode == 1
        assert other.probe("check-store").returncode == 0
        assert other.probe("delete", spiked).returncode == 0
        assert other.probe("check-store").returncode == 0


def spike_and_go_on(config):
    Trainer(config, [(1, 5)]).train_until_all_have_captured()


def test_the_server_finds_a_departure_that_no_rule_does_and_orders_the_capture(server, run):
    on_ranks(None, 3, spike_and_go_on, keys(server, run, alert={"capture_steps": 1}))
    first = lines(server, "alerts", run)[0]
    assert (*place(first), first["rule"]) == (5, 1, "unreduced_gradient", SPIKED, "PeerDeparture")
    captured = captured_steps(server, run)
    assert sorted(rank for rank, _ in captured) == [0, 1, 2]
    assert all(step > 5 for _, step in captured)
    # The order may reach the ranks in different steps.
    assert server.probe("results", run, "--accept-gaps=unproved_collective").returncode == 0


def test_healthy_ranks_raise_nothing_and_the_run_reads_sensibly(server, run):
    config = keys(server, run, **monitoring.EVERY_STREAM, alert={"capture_steps": 1})
    on_ranks(None, 2, train, config, 150)
    done = server.probe("alerts", run)
    assert (done.returncode, done.stderr) == (0, "")
    assert "no alert in " in done.stdout
    (listed,) = [row for row in lines(server, "runs") if row["name"] == run]
    assert (listed["calls"], listed["lost"], listed["alerts"]) == (0, 0, 0)
    assert listed["readings"] == len(lines(server, "metrics", run))
    results = server.probe("results", run)
    assert results.returncode == 2
    assert "Monitor: 0 alerts in " in results.stdout
    assert server.probe("first-nan", run).returncode == 2


def train_with_files(folder, config):
    model, optimizer, _ = monitoring.monitored(folder, config, grad_acc_steps=2)
    monitoring.train(model, optimizer, 2, micro_batches=2)
    with torch.no_grad():
        model.c.weight[0, :2] = torch.tensor([torch.inf, -torch.inf])
        model.b.bias[0] = -torch.inf
    monitoring.train(model, optimizer, 1, micro_batches=2, first=2)


def test_the_server_has_the_figures_of_the_csv_files(server, run, tmp_path):
    config = keys(server, run, **monitoring.EVERY_STREAM, **monitoring.EXACT, format="csv")
    jobs.run(None, train_with_files, tmp_path, config)
    for prefix in ("actv", "actv_grad", "grad_reduced", "exp_avg_sq", "param_origin"):
        written = monitoring.table(tmp_path, prefix)
        rows = lines(server, "metrics", run, "--stream", prefix)
        assert len(rows) == len(written)
        for row in rows:
            key = (row["name"], row["step"], row["micro_step"])
            own = written[key if "actv" in prefix else key[:2]]
            for op in monitoring.OPS:
                assert float(row[op]) == pytest.approx(float(own[op]), 1e-9, nan_ok=True), (key, op)


def train_oddly_named(config):
    names = ["=1+1", "<b>层\x1b[2J", "a,b"]
    model = nn.Sequential()
    for name, sizes in zip(names, [(16, 8), (8, 8), (8, 4)], strict=True):
        model.add_module(name, nn.Linear(*sizes, bias=False))
    Trainer(config, model=model).train(40)


def test_names_stay_text_and_a_long_series_is_thinned(server, run, tmp_path):
    jobs.run(None, train_oddly_named, keys(server, run))
    assert "<b>层\\x1b[2J.weight" in server.probe("metrics", run).stdout
    flags = ["--stream", "reduced_gradient", "--points", "8", "--csv", tmp_path / "out.csv"]
    assert server.probe("metrics", run, *flags).stdout == ""
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert {row["name"] for row in rows} == {"'=1+1.weight", "<b>层\\x1b[2J.weight", "a,b.weight"}
    kept = [float(row["norm"]) for row in rows if row["name"] == "a,b.weight"]
    whole = lines(server, "metrics", run, "--stream", "reduced_gradient", "--name", "a*b")
    assert len(kept) <= 8
    assert max(kept) == max(row["norm"] for row in whole)


def train_when_told(config, told):
    trainer = Trainer(config, [(0, 5)]).train(3)
    wait_for(told.exists)
    trainer.train(4)


def test_following_gives_each_reading_and_alert_once_and_ends_with_the_job(server, run, tmp_path):
    followers = [
        subprocess.Popen(server.command(name, run, "--follow", "--json"), stdout=subprocess.PIPE)
        for name in ("metrics", "alerts")
    ]
    config = keys(server, run, alert={"rules": TURBULENCE})
    job = jobs.Job(None, train_when_told, config, tmp_path / "go")
    early = followers[0].stdout.readline()
    (tmp_path / "go").touch()
    job.finish()
    readings, alerts = ([json.loads(line) for line in each.stdout] for each in followers)
    assert [each.wait() for each in followers] == [0, 1]
    assert sorted([json.loads(early), *readings], key=place) == sorted(
        lines(server, "metrics", run), key=place
    )
    assert alerts == lines(server, "alerts", run)


def test_captures_are_limited_and_leave_training_as_it_is(server, run):
    spikes = [(0, step) for step in (5, 7, 20, 40)]
    config = keys(server, run, alert={**CAPTURING, "capture_steps": 2, "max_captures": 2})
    watched = jobs.run(None, train, config, 45, spikes).value
    assert captured_steps(server, run) == {(0, 6), (0, 7), (0, 21), (0, 22)}
    assert watched == jobs.run(None, train, None, 45, spikes).value


def test_the_flight_recorder_brings_the_step_of_the_spike_itself(server, run):
    config = keys(server, run, flight_recorder=True, alert={"rules": TURBULENCE})
    done = jobs.run(None, train, config, 9, [(0, 5)])
    assert "sending the flight recorder: the monitor raised an alert at step 5" in done.stderr
    assert captured_steps(server, run) == {(0, step) for step in range(1, 6)}


def with_debugger(config, debuggers, when):
    """The debugger counts its steps from 100."""

    def make_debugger():
        PrecisionDebugger(debuggers).set_init_step(100)

    if when == "before":
        make_debugger()
    trainer = Trainer(config, [(0, 5)])
    if when == "later":
        trainer.train(2)
    if when != "before":
        make_debugger()
    while trainer.step < 9:
        with jobs.captured(trainer.model):
            trainer.train()


@pytest.mark.parametrize("when", ["before", "after"])
def test_beside_a_debugger_there_is_one_stream_under_its_name(server, run, when):
    debuggers = server.config(run, "statistics", step=[101])
    done = jobs.run(None, with_debugger, keys(server, "other", alert=CAPTURING), debuggers, when)
    assert f"join PrecisionDebugger's run '{run}'" in done.stderr
    assert len(server.attempts(run)) == 1
    assert lines(server, "alerts", run)[0]["step"] == 5
    rows = server.results(run)
    assert {row["step"] for row in rows} == {101, 106}
    assert {row["step"] for row in rows if (row["op"], row["verdict"]) == ("aten::mm", "pass")} == {
        106
    }


def test_a_debugger_that_is_made_in_mid_run_takes_capture_over(server, run):
    debuggers = server.config(None, step=[101])
    jobs.run(None, with_debugger, keys(server, run, alert=CAPTURING), debuggers, "later")
    assert captured_steps(server, run) == {(0, 101), (0, 104)}
    assert {row["op"] for row in server.results(run)} >= {"aten::addmm", "aten::tanh_backward"}
    assert {row["step"] for row in lines(server, "metrics", run)} == set(range(9))


def test_a_rank_that_the_debugger_leaves_out_captures_only_after_an_alert(server, run):
    debuggers = server.config(run, rank=[1])
    jobs.run(None, with_debugger, keys(server, run, alert=CAPTURING), debuggers, "after")
    assert captured_steps(server, run) == {(0, 106)}


def test_a_debugger_that_writes_a_folder_keeps_to_it(server, run, tmp_path):
    debuggers = tmp_path / "config.json"
    debuggers.write_text(json.dumps({"dump_path": str(tmp_path / "dump"), "step": [101]}))
    done = jobs.run(None, with_debugger, keys(server, run, alert=CAPTURING), debuggers, "after")
    assert '"capture_steps" has no effect' in done.stderr
    assert [path.name for path in (tmp_path / "dump").iterdir()] == ["step101"]
    assert lines(server, "alerts", run)[0]["step"] == 5


def check_at_the_end(config):
    trainer = Trainer(config).train(2)
    trainer.monitor.adhoc_check(torch.tensor([3.0, 4.0]), "loss", "last")


def test_readings_come_through_a_shared_folder_and_from_the_spool(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    with LocalServer(tmp_path, ["--workers", "0", "--nfs-path", str(shared)]) as own:
        jobs.run(None, check_at_the_end, keys(own, "shared", nfs_path=str(shared)))
        wait_for(lambda: own.probe("metrics", "shared", "--stream", "adhoc").returncode == 0)
        own.stop()
        away = jobs.run(None, check_at_the_end, keys(own, "spooled", exit_wait_seconds=0))
        assert "probe upload" in away.stderr
        own.start()
        assert own.probe("upload", tmp_path / "spool").returncode == 0
        rows = lines(own, "metrics", "spooled")
        assert rows == lines(own, "metrics", "shared")
        assert (len(rows), rows[-1]["norm"]) == (25, 5)


def test_a_run_without_readings_says_how_to_get_them(server, run):
    jobs.run(server.config(run), in_one_step, torch.ones, 3)
    for command in ("metrics", "alerts"):
        one_line(server.probe(command, run), "has no readings", "TrainerMon")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"port": "http"}, '"port" must be'),
        ({"tls_path": "/nowhere"}, "/nowhere"),
        ({"run": "a\nb"}, '"run" is invalid'),
        ({"alert": {"peer_threshold": 0.5}}, "peer_threshold.* must be above 1"),
        ({"alert": {"capture_steps": 1000}}, "capture_steps"),
    ],
)
def test_a_bad_key_is_named_when_the_monitor_is_made(server, tmp_path, config, words):
    with pytest.raises(ConfigError, match=words):
        monitoring.make_monitor(tmp_path, keys(server, "unused") | config)


def test_keys_that_need_a_server_say_so(tmp_path, capsys):
    monitoring.make_monitor(tmp_path, {"run": "r", "alert": {"capture_steps": 1}})
    assert capsys.readouterr().err.count('has no effect without "host"') == 2
