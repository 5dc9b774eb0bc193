"""The monitor's rules, the ranking of their alerts, and changing the config in mid-run."""

import json
import math
import subprocess
import sys

import pytest
import torch

from probe.monitor import anomaly_processor
from tests.e2e.monitoring import EVERY_STREAM, alerts, batch, monitored, rows, train

NAN = {"rule_name": "AnomalyNan"}


def turbulence(threshold=1, **more):
    return {"rule_name": "AnomalyTurbulence", "args": {"threshold": threshold, **more}}


def fired(folder, rules, values, ops=("norm",)):
    """Each step has one tensor, of one value or a list."""
    config = {"alert": {"rules": rules, "dump": True}, "format": "api"}
    _, optimizer, monitor = monitored(folder, config)
    for value in values:
        monitor.adhoc_check(torch.tensor(value, dtype=torch.float32), "m", "t", [], ops)
        optimizer.step()
    monitor.stop()
    return [(a["step"], a["op"], a["rule_name"].removeprefix("Anomaly")) for a in alerts(folder)]


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        pytest.param([1, 1, 1, 1.9, 1, 3, 1], [5], id="a rise"),
        pytest.param([1, 1, 1, 0.6, 1, 0.1, 0.1], [5], id="a fall"),
        pytest.param([[x] * 64 for x in (1, 1, 1, 0.4, 1, 0, 1, 0.1)], [3, 5, 7], id="of many"),
        pytest.param([0.9**i for i in range(60)], [], id="a healthy decline"),
        pytest.param([0.01, 1, 1, 1, 1], [], id="warm-up"),
        pytest.param([0, 0, 0, 0, 1, 1, 1, 1], [], id="zeros at first"),
        pytest.param([1, 1, 1, math.nan, 1, 5, math.inf, 1, 9], [5, 6, 8], id="after a NaN"),
        pytest.param([1, 1, 1, 1e6, 1, 5], [3, 5], id="after a spike"),
    ],
)
def test_turbulence(tmp_path, values, steps):
    assert [step for step, *_ in fired(tmp_path, [turbulence()], values)] == steps


def test_the_first_rule_to_fire_decides_and_none_masks_another(tmp_path):
    rules = [turbulence(warmup_steps=1), NAN | {"args": {"threshold": 5}}]
    assert fired(tmp_path, rules, [1, 9], ["norm", "max"]) == [
        (1, "norm", "Turbulence"),
        (1, "max", "Nan"),
    ]


def test_the_nan_rule_sees_infinities_and_counts_but_not_empty_tensors(tmp_path):
    found = fired(tmp_path, [NAN], [1, math.inf, [1, math.nan], []], ["mean", "nans"])
    assert found == [(1, "mean", "Nan"), (2, "mean", "Nan"), (2, "nans", "Nan")]


def test_the_earliest_alert_is_the_tensor_that_went_wrong(tmp_path, capfd):
    config = EVERY_STREAM | {"ops": ["norm", "max"], "alert": {"rules": [NAN], "dump": True}}
    model, optimizer, monitor = monitored(tmp_path, config, grad_acc_steps=3)
    train(model, optimizer, 2, 3)
    for micro in range(3):
        model.b.bias.data[0] = math.nan if micro else 0
        model(batch()).sum().backward()
    optimizer.step()
    monitor.stop()
    assert "alert: AnomalyNan: norm of 0:b.output:1/rank0/actv at step 2" in capfd.readouterr().err
    assert any(a["tag_name"].endswith("param_origin") for a in alerts(tmp_path))

    folder = tmp_path / "out/anomaly_detected"
    command = [sys.executable, "-m", "probe.monitor.anomaly_processor", "-d", folder, "-k", "3"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (1, "", 3)
    ranked = json.loads((folder / "anomaly_analyse.json").read_text()).values()
    assert [(a["tag_name"], a["op"], a["micro_step"]) for a in ranked] == [
        ("0:b.output:1/rank0/actv", "norm", 1),
        ("0:b.output:1/rank0/actv", "max", 1),
        ("0:c.input:1/rank0/actv", "norm", 1),
    ]


def test_ranking_follows_a_pipeline_there_and_back(tmp_path, capsys):
    in_order = [
        *[(3, 0, "actv", virtual, stage) for virtual in (0, 1) for stage in (0, 1)],
        *[(3, 0, "actv_grad", virtual, stage) for virtual in (1, 0) for stage in (1, 0)],
        *[(3, 1, kind, 0, 0) for kind in ("actv", "acc_grad", "post_0", "post_grad", "exp_avg")],
        (3, 1, "param_updated", 0, 1),
        (10, 0, "actv", 0, 0),
    ]
    for rank in range(2):
        entries = {
            str(i): {"step": step, "micro_step": micro, "tag_name": f"x/rank{rank}/{kind}"}
            | {"vpp_stage": virtual, "pp_stage": stage, "rank": rank, "call_id": -i}
            for i, (step, micro, kind, virtual, stage) in reversed(list(enumerate(in_order)))
            if stage == rank
        }
        (tmp_path / f"rank{rank}").mkdir()
        (tmp_path / f"rank{rank}/anomaly.json").write_text(json.dumps(entries))

    def ranked(*flags):
        status = anomaly_processor.main(["-d", str(tmp_path), "-o", str(tmp_path / "o"), *flags])
        return status, [*map(int, json.loads((tmp_path / "o/anomaly_analyse.json").read_text()))]

    assert ranked() == (1, list(range(8)))
    assert ranked("--topk", "99") == (1, list(range(15)))
    assert ranked("-s", "[10, 11]") == ranked("--step_list", "[10]") == (1, [14])
    assert ranked("--step", "[4]") == (0, [])
    (tmp_path / "rank1/anomaly.json").write_text('{"k": {"step": "3"}}')
    assert ranked()[0] == 2
    assert "rank1/anomaly.json: the entry 'k' has no valid \"step\"" in capsys.readouterr().err


def test_a_new_run_sets_the_last_ones_alerts_aside(tmp_path):
    assert fired(tmp_path, [NAN], [math.nan]) != fired(tmp_path, [NAN], [1]) == []
    (kept,) = tmp_path.rglob("anomaly-before-*.json")
    assert len(json.loads(kept.read_text())) == 1


def as_ranks(folder, monkeypatch, ranks, world_size, value, **keys):
    """Runs them in turn, and returns the ranks whose alerts the processor then lists."""
    for rank in ranks:
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(world_size))
        _, optimizer, monitor = monitored(folder, {"alert": {"rules": [NAN], "dump": True}} | keys)
        monitor.adhoc_check(torch.tensor(value), "m", "t")
        optimizer.step()
        monitor.stop()
    anomaly_processor.main(["-d", str(folder / "out")])
    listed = json.loads((folder / "out/anomaly_analyse.json").read_text())
    return sorted({alert["rank"] for alert in listed.values()})


@pytest.mark.parametrize(
    ("ranks", "world_size", "keys", "left"),
    [
        pytest.param([0, 1], 2, {}, [], id="a smaller job"),
        pytest.param([0, 1, 2], 3, {"module_ranks": [1]}, [], id="fewer ranks write"),
        pytest.param([0], "", {}, [1, 2], id="a job of unknown size"),
        pytest.param(
            [0, 1],
            2,
            {"append_output": ["Jan01_00-00-00", "Dec31_23-59-59"], "module_ranks": [0]},
            [0, 1, 2],
            id="a run that is continued",
        ),
    ],
)
def test_an_earlier_jobs_other_ranks_are_set_aside(
    tmp_path, monkeypatch, ranks, world_size, keys, left
):
    assert as_ranks(tmp_path, monkeypatch, range(3), 3, math.nan) == [0, 1, 2]
    assert as_ranks(tmp_path, monkeypatch, ranks, world_size, 1.0, **keys) == left
    assert len(list(tmp_path.rglob("anomaly-before-*.json"))) == 3 - len(left)


def test_a_rank_whose_file_is_set_aside_by_another_job_goes_on(tmp_path):
    _, optimizer, monitor = monitored(tmp_path, {"alert": {"rules": [NAN], "dump": True}})
    (tmp_path / "out/anomaly_detected/rank0/anomaly.json").rename(tmp_path / "aside")
    monitor.adhoc_check(torch.tensor(math.nan), "m", "t")
    optimizer.step()
    monitor.stop()
    assert len(alerts(tmp_path)) == 1


def test_starting_and_stopping_in_mid_run(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("DYNAMIC_MONITOR", "True")
    config = {"wg_distribution": True, "targets": {"c.bias": {}}, "start_step": 99}
    config["alert"] = {"rules": [NAN | {"args": {"threshold": 0}}], "dump": True}
    model, optimizer, monitor = monitored(tmp_path, config)
    (path,) = tmp_path.glob("config*.json")

    def then_train(steps, **keys):
        path.write_text("// Kept.\n" + json.dumps(config | keys))
        train(model, optimizer, steps)

    train(model, optimizer, 2)
    assert not (tmp_path / "out").exists()
    path.chmod(0o604)
    then_train(5, dynamic_on=True, collect_times=2, step_interval=2)  # Steps 2 to 6.
    assert '"dynamic_on": false' in path.read_text() and path.read_text().startswith("// Kept.")
    assert path.stat().st_mode & 0o777 == 0o604 and not model.c.bias._post_accumulate_grad_hooks
    then_train(2, dynamic_on=True)  # 7 and 8.
    then_train(1, dynamic_on=False)
    then_train(2, dynamic_on=True, ndigits=0)  # 10 and 11.
    assert capfd.readouterr().err.count('"ndigits" must be') == 1
    then_train(3, dynamic_on=True, collect_times=0)  # 12 to 14.
    monitor.stop()
    collected = [3, 5, 8, 9, 10, 11, 12]
    assert [int(row["step"]) for row in rows(tmp_path, "grad_reduced")] == collected
    assert sorted({alert["step"] for alert in alerts(tmp_path)}) == collected


def test_without_the_variable_the_file_is_read_once(tmp_path):
    model, optimizer, monitor = monitored(tmp_path, {"wg_distribution": True, "dynamic_on": False})
    next(tmp_path.glob("config*.json")).write_text('{"dynamic_on": true, "collect_times": 0}')
    train(model, optimizer, 2)
    monitor.stop()
    assert len(rows(tmp_path, "grad_reduced")) == 12
