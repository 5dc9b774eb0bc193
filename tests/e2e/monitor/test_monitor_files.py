"""The monitor's config, the files that it writes, and what reads them."""

import json
import math
import os
import re
import time
from pathlib import Path

import pytest
import torch
from torch import nn

from probe import ConfigError, TrainerMon, csv2tensorboard_by_step
from probe.monitor import SurveyFinished
from probe.monitor._csv_output import KEY_COLUMNS
from probe.monitor._readings import Monitoring, Reading, Stream
from probe.monitor._tensorboard_output import TensorBoardOutput
from tests.e2e.cli.test_private_files import assert_private
from tests.e2e.monitoring import (
    EVERY_STREAM,
    Keeper,
    batch,
    make_monitor,
    monitored,
    rows,
    table,
    train,
)
from trials import environments

GRADIENTS = {"wg_distribution": True, "targets": {"c.bias": {}}}


def run(folder, config, steps=1, **arguments):
    model, optimizer, monitor = monitored(folder, config, **arguments)
    train(model, optimizer, steps, arguments.get("grad_acc_steps", 1))
    monitor.stop()


def rank_folders(folder):
    return sorted((folder / "out").glob("*-rank0-*"))


def read_by_tensorboard(*folders):
    python = environments.python_with("tensorboard", ["tensorboard>=2.20,<3", "setuptools<81"])
    script = Path(__file__).with_name("read_events.py")
    return json.loads(environments.call(python, "-I", script, *folders))


def test_real_tensorboard_reads_the_event_files(tmp_path):
    config = EVERY_STREAM | {"ops": ["shape", "norm", "min"], "monitor_mbs_grad": True}
    model, optimizer, monitor = monitored(
        tmp_path, config | {"format": "tensorboard", "ur_distribution": True}, grad_acc_steps=2
    )
    kept = Keeper(monitor)
    for step in range(4):
        train(model, optimizer, 1, 2, first=step)
        for value in (1e300, math.nan):
            monitor.adhoc_check(torch.tensor([value], dtype=torch.float64), "m", "t", [], ["max"])
    monitor.stop()
    (tmp_path / "csv").mkdir()
    run(tmp_path / "csv", config, 4, grad_acc_steps=2)
    for _ in range(2):  # The second replaces the first.
        converted = csv2tensorboard_by_step(tmp_path / "csv/out", output_dirpath=tmp_path / "tb")
    long_run = TensorBoardOutput(tmp_path / "long", 0)
    for step in range(700):
        counts = tuple(int(i == step % 30) for i in range(30))
        reading = Reading(Stream.ADAM_RATIO, "w", "adam_ratio", histogram=counts)
        long_run.write(Monitoring(step, readings=[reading]))
    long_run.close()
    kinds = sorted(path.name for path in (converted / "rank0").iterdir())
    assert len(kinds) == 8

    direct, long, *others = read_by_tensorboard(
        *rank_folders(tmp_path), tmp_path / "long", *(converted / "rank0" / kind for kind in kinds)
    )
    adhoc = direct["scalars"].pop("m.t/rank0/adhoc_max")
    assert str(adhoc) == str([[i, math.nan if i % 2 else math.inf] for i in range(8)])
    expected = {}
    for step in kept.steps:
        for r in step.readings:
            for op in ("norm", "min") if r.statistics and not r.ops else ():
                point = [step.step, pytest.approx(r.value(op), 1e-5)]
                expected.setdefault(f"{r.tag(0)}_{op}", []).append(point)
    assert direct["scalars"] == expected
    assert len(direct["images"]) == 12
    assert [p["step"] for p in direct["images"]["0:a.weight/rank0/adam_update"]] == [1, 2, 3]
    last = {r.tag(0): list(r.histogram) for r in kept.steps[3].readings if r.histogram}
    assert direct["histograms"] == {f"{tag}_histogram": counts for tag, counts in last.items()}

    # A map's history is bounded, and it is seldom drawn. Its top is 1, and step 699 is in bin 9.
    pictures = long["images"]["0:w/rank0/adam_ratio"]
    assert len(pictures) == 17 and max(p["width"] for p in pictures) == 256
    assert [y for y, grey in enumerate(pictures[-1]["last_column"]) if grey < 255] == [
        *range(80, 84)
    ]

    by_kind = {kind: found["scalars"] for kind, found in zip(kinds, others, strict=True)}
    assert by_kind["actv"]["vp0:a.output:micro1/min"] == expected["0:a.output:1/rank0/actv_min"]
    assert by_kind["grad_reduced"]["vp0:b.bias/norm"] == expected["0:b.bias/rank0/post_grad_norm"]
    assert sum(map(len, by_kind.values())) == sum("mg_direction" not in tag for tag in expected)


def test_csv_files_their_columns_and_small_values(tmp_path):
    config = EVERY_STREAM | {"ops": ["max", "norm"], "step_count_per_record": 2, "ndigits": 3}
    model, optimizer, monitor = monitored(tmp_path, config, start_iteration=1)
    kept = Keeper(monitor)
    train(model, optimizer, 2)
    monitor.ops = ["nans", "norm"]
    train(model, optimizer, 1)
    monitor.stop()
    (folder,) = rank_folders(tmp_path)
    assert {path.name for path in folder.glob("actv_[0-9]*")} == {"actv_0-1.csv", "actv_2-3.csv"}
    lines = (folder / "actv_0-1.csv").read_text().splitlines()
    assert lines[0] == "vpp_stage,name,step,micro_step,max,norm,shape,dtype"
    assert re.fullmatch(
        r'0,\.input,1,0,\d\.\d{1,3},\d+\.\d{1,3},"\[3, 5, 7\]",torch.float32', lines[1]
    )
    found = table(tmp_path, "exp_avg_sq")
    assert [(found["a.bias", s]["max"] == "", found["a.bias", s]["nans"]) for s in (2, 3)] == [
        (False, ""),
        (True, "0"),
    ]
    small = [r for r in kept.steps[1].readings if r.stream is Stream.EXP_AVG_SQ]
    assert min(r.value("max") for r in small) < 1e-5
    for reading in small:
        assert float(found[reading.name, 2]["max"]) == pytest.approx(reading.value("max"), 5e-3)


def test_files_are_private_and_names_stay_text(tmp_path):
    names = ["=SUM(A1)", 'a,"b"', "line\nbreak\x1b", "/slash", "é"]
    model = nn.Sequential()
    for name in names:
        model.add_module(name, nn.Linear(7, 7, False))
    rules = {"rules": [{"rule_name": "AnomalyNan", "args": {"threshold": 0}}], "dump": True}
    before = os.umask(0)
    try:
        for form in ("csv", "tensorboard"):
            config = {"wg_distribution": True, "stack_info": True, "alert": rules, "format": form}
            run(tmp_path, config, model=model)
        csv2tensorboard_by_step(tmp_path / "out", process_num=2)
    finally:
        os.umask(before)
    assert_private(tmp_path / "out")
    written = [row["name"].removesuffix(".weight") for row in rows(tmp_path, "grad_reduced")]
    assert written[:2] + written[3:] == ["'=SUM(A1)", 'a,"b"', "/slash", "é"]
    assert written[2].startswith("line\\nbreak") and written[2].isprintable()


def test_time_tags_have_the_year_and_the_local_zone(tmp_path, monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "WEST+5")
            time.tzset()
            run(tmp_path, GRADIENTS)
            tag = rank_folders(tmp_path)[0].name.partition("-rank")[0]
            assert abs(time.mktime(time.strptime(tag, "%Y%b%d_%H-%M-%S")) - time.time()) < 600
    finally:
        time.tzset()


def two_runs(folder):
    for start, tag in (0, "2025Dec31_23-00-00"), (1, "2026Jan01_01-00-00"):
        run(folder, GRADIENTS, start_iteration=start)
        (made,) = (
            path for path in rank_folders(folder) if "-00-00-rank0-00000000" not in path.name
        )
        made.rename(made.with_name(f"{tag}-rank0-00000000"))
    return rank_folders(folder)


def test_append_output(tmp_path, capfd):
    older, newer = two_runs(tmp_path)

    def resume(step, *tags):
        run(tmp_path, GRADIENTS | {"append_output": tags}, start_iteration=step)
        (path,) = tmp_path.rglob(f"grad_reduced_{step}-{step}.csv")
        return path.parent, capfd.readouterr().err

    assert resume(2, "Dec01_00-00-00", "Dec31_23-00-00") == (older, "")
    folder, said = resume(3, "2025Dec01_00-00-00", "2026Jan02_00-00-00")
    assert folder == newer and older.name in said and newer.name in said
    folder, said = resume(4, "2020Mar01_00-00-00", "2020Mar02_00-00-00")
    assert folder not in (older, newer) and "gets a new one" in said


def test_conversion_chooses_no_run_in_silence_and_names_what_is_wrong(tmp_path, capfd):
    older, newer = two_runs(tmp_path)
    base = tmp_path / "out"
    csv2tensorboard_by_step(base)
    said = capfd.readouterr().err
    assert older.name in said and newer.name in said
    (newer / "grad_reduced_0-0.csv").write_bytes((older / "grad_reduced_0-0.csv").read_bytes())
    with pytest.raises(ValueError, match=r"0-0.csv:2: vp0:c.bias at step 0 is also in .*2025Dec31"):
        csv2tensorboard_by_step(base)
    target = csv2tensorboard_by_step(
        base, "2026Jan01_00-00-00", None, 1, ["grad_reduced"], base / "x"
    )
    assert [path.name for path in (target / "rank0").iterdir()] == ["grad_reduced"]
    (newer / "grad_reduced_0-0.csv").write_text("vpp_stage,name,step,norm\n0,w,0")
    for arguments, problem in (
        ({"time_start": "2026Jan01_00-00-00"}, "0-0.csv:2: it has not as many cells"),
        ({"time_start": "yesterday"}, "'yesterday' is not a time tag"),
        ({"time_end": "2001Jan01_00-00-00"}, "has no CSV file"),
        ({"process_num": 0}, "process_num must be from 1 to 128"),
        ({"data_type_list": ["grads"]}, "data_type_list must be a list of actv"),
    ):
        with pytest.raises(ValueError, match=problem):
            csv2tensorboard_by_step(base, **arguments)


def test_stack_info_and_print_struct(tmp_path):
    run(tmp_path, {"stack_info": True, "start_step": 1}, 3)
    lines = (rank_folders(tmp_path)[0] / "stack_info.csv").read_text().splitlines()
    assert lines[0] == "module_name,stack_info" and len(lines) == 6
    assert re.match(r'0:a,"File \S+monitoring.py, line \d+, in forward \| .* in train \|', lines[1])

    model, optimizer, _ = monitored(tmp_path, {"print_struct": True, "start_step": 9})
    with pytest.raises(SurveyFinished, match=r"module_struct\.json"):
        train(model, optimizer, 1)
    structure = json.loads((tmp_path / "out/module_struct.json").read_text())
    assert structure["0:a"] == {
        "input": {"config": "tuple[1]", "0": "size=(3, 5, 7), dtype=torch.float32"},
        "output": {"config": "tensor", "tensor": "size=(3, 5, 13), dtype=torch.float32"},
        "input_grad": {"config": "tuple[1]", "0": "None"},
        "output_grad": {"config": "tuple[1]", "0": "size=(3, 5, 13), dtype=torch.float32"},
    }
    assert optimizer.state == {} and "step" not in vars(optimizer)
    monitor = make_monitor(tmp_path, {"targets": structure, "xy_distribution": True})
    monitor.set_monitor(model, optimizer)
    model(batch())
    assert len(monitor.generate_xy_metrics()[0]) == 10
    monitor.stop()


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"mg_direction": "yes"}, '"mg_direction" must be true or false'),
        ({"mv_distribution": 1}, '"mv_distribution" must be true or false'),
        ({"targets": ["a"]}, '"targets" must be an object'),
        ({"targets": {"a": 1}}, '"targets.a" must be an object'),
        ({"module_ranks": [0.5]}, '"module_ranks" must be a list of integers'),
        ({"ndigits": 21}, '"ndigits" must be an integer from 1 to 20'),
        ({"eps": "small"}, '"eps" must be a number'),
        ({"append_output": ["Dec03_21-34-40"]}, '"append_output" is invalid'),
        ({"cc_distribution": {"cc_codeline": ["a["]}}, '"cc_distribution.cc_codeline" has'),
        ({"alert": {"rules": [{"rule_name": "Odd"}]}}, '"alert.rules[0].rule_name" must be one of'),
        ({"alert": {"rules": [{"rule_name": "AnomalyTurbulence"}]}}, 'args.threshold" is needed'),
    ],
)
def test_an_error_names_the_key(tmp_path, config, problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        make_monitor(tmp_path, config)


def test_what_only_warns(tmp_path, capfd):
    config = {"start_step": -1, "step_interval": 0, "collect_times": "9", "monitor_mbs_grad": 1}
    config |= {"format": "xml", "ur_distribution": True, "ops": ["median"], "mg_distribution": True}
    run(tmp_path, config | {"wg_distribution": True, "alert": {}, "targets": {"c": {}, "z": {}}}, 2)
    said = capfd.readouterr().err
    assert all(f'"{key}"' in said for key in config) and "['z']" in said
    assert len(said.splitlines()) == len(config) + 1
    found = rows(tmp_path, "grad_unreduced")
    assert len(found) == 4 and list(found[0]) == [*KEY_COLUMNS[:3], "norm", "shape", "dtype"]


def test_encodings_comments_and_unusable_paths(tmp_path):
    path = tmp_path / "monitor.json"
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text('{\r\n // Why.\r\n "ops": ["max"], "collect_times": 1e8}', encoding)
        assert TrainerMon(path).ops == ["max", "shape", "dtype"]
    path.write_text('{\n"ops": [,]}')
    with pytest.raises(ConfigError, match=r"monitor\.json:2: not valid JSON"):
        TrainerMon(path)
    with pytest.raises(ConfigError, match=r"cannot read .*absent\.json"):
        TrainerMon(tmp_path / "absent.json")
    (tmp_path / "out").touch()
    with pytest.raises(ConfigError, match="MONITOR_OUTPUT_DIR"):
        monitored(tmp_path, {})
