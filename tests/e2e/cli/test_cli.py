"""The report, its filters, and judging a run again."""

import csv
import json
import subprocess

import pytest
import torch

from probe import PrecisionDebugger
from tests.e2e.delivery.test_delivery import wait_for
from tests.e2e.helpers import failed_ops, of, one_line, only
from trials import faults, jobs, training
from trials.jobs import captured
from trials.local_server import LocalServer

RUN = "it's a <run> =1"
GELU = "aten::gelu"


def train_with_approximate_gelu():
    training.train_with(faults.FAULTS["approximate_gelu"], steps=2)


@pytest.fixture(scope="module")
def rows(server):
    jobs.run(server.config(RUN), train_with_approximate_gelu)
    return server.results(RUN)


def test_report_fits_a_screen_and_says_what_where_and_how_much(server, rows):
    done = server.probe("results", RUN)
    assert done.returncode == 1
    assert len(done.stdout.splitlines()) <= 24
    skipped = sum(row["verdict"] == "skip" for row in rows)
    for words in (
        "FAIL  aten::gelu  2 of 2 calls on rank 0",
        "times the allowed error",
        "Module.blocks.0.Block.forward.0",
        "workloads.py:",
        'approximate="tanh"',
        f"{len(rows)} calls: {len(rows) - skipped} checked (2 failed",
        f"{skipped} skipped, 0 lost",
    ):
        assert words in done.stdout
    # The suggested command works as typed, whatever the run is called.
    suggestion = done.stdout.splitlines()[-1].removeprefix("Next: ").partition(", or ")[0]
    flags = f" --server {server.address} --tls-path {server.certs}"
    shown = subprocess.run(
        suggestion + flags, shell=True, capture_output=True, text=True, check=False
    )
    assert shown.returncode == 1
    assert "self = float32[4, 33, 256] on cpu, min" in shown.stdout


def test_results_come_worst_and_earliest_first(rows):
    order = ["fail", "warn", "skip", "pass"]
    keys = [(order.index(r["verdict"]), r["step"], int(r["id"].split(":")[2])) for r in rows]
    assert keys == sorted(keys)
    assert all(row["reason"] for row in rows)


@pytest.mark.parametrize(
    ("flags", "keep"),
    [
        (["--verdict", "fail,skip"], lambda r: r["verdict"] in ("fail", "skip")),
        (["--op", "sum"], lambda r: r["op"].startswith("aten::sum.")),
        (["--op", "aten::gelu", "--op", "*norm*"], lambda r: r["op"] == GELU or "norm" in r["op"]),
        (["--step", "1", "--rank", "0-3"], lambda r: r["step"] == 1),
        (["--module", "blocks.0.qkv"], lambda r: "blocks.0.qkv" in (r["module"] or "")),
    ],
)
def test_filters(server, rows, flags, keep):
    assert server.results(RUN, *flags) == [row for row in rows if keep(row)] != []


def test_exit_status_follows_the_filter(server, rows):
    assert server.probe("results", RUN, "--op", "mm").returncode == 0
    assert server.probe("results", RUN, "--rank", "5").returncode == 2


def test_show_finds_a_call_by_name(server, rows):
    done = server.probe("show", RUN, "Functional.gelu.0.forward", "--step", "1", "--json")
    assert json.loads(done.stdout)["id"] == of(rows, GELU)[1]["id"]


def read_csv(folder, stem):
    (path,) = folder.glob(f"{stem}_{'[0-9]' * 14}_rank0.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbfAPI ")
    assert path.stat().st_mode & 0o777 == 0o640
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_csv_files_have_msprobes_names_and_columns(server, rows, tmp_path):
    server.probe("results", RUN, "--csv", tmp_path, "--chinese-headers")
    two_way, two_way_details, three_way, three_way_details = (
        read_csv(tmp_path, f"{rule}_{kind}")
        for rule in ("accuracy_checking", "api_precision_compare")
        for kind in ("result", "details")
    )
    assert two_way[0] == ["API name", "Forward Test Success", "Backward Test Success", "Message"]
    assert len(two_way) == len(three_way) == len(rows) + 1
    assert {len(row) for row in two_way_details} == {23}
    assert {len(row) for row in three_way_details} == {28}
    assert two_way_details[0][4:6] == ["余弦相似度", "最大绝对误差"]
    name = of(rows, GELU)[0]["name"]
    assert {row[1] for row in three_way if row[0] == name} == {"error"}
    gelu = next(row for row in three_way_details if row[0] == name + ".forward.output.0")
    assert gelu[-3:-1] == ["error", "标杆比对法"]
    server.probe("results", RUN, "--csv", tmp_path / "english")
    assert all(
        cell.isascii()
        for cell in read_csv(tmp_path / "english", "api_precision_compare_details")[0]
    )


class Odd(torch.nn.Module):
    def forward(self, x):
        return x.exp()


def hostile_names():
    model = torch.nn.Sequential()
    model.add_module("\x1b[2J\n模块", Odd())
    PrecisionDebugger.register_custom_api(torch.special, "erf", '=cmd("x"),')
    with captured(model):
        torch.special.erf(model(torch.ones(2)))


def test_users_text_stays_text(server, judge, run, tmp_path):
    row = only(judge(hostile_names), "aten::exp")
    assert row["module"] == "Module.\x1b[2J\n模块.Odd.forward.0"
    assert "Module.\\x1b[2J\\x0a模块.Odd" in server.probe("show", run, row["id"]).stdout
    server.probe("results", run, "--csv", tmp_path)
    names = [line[0] for line in read_csv(tmp_path, "accuracy_checking_result")]
    assert '\'=cmd("x"),.erf.0.forward' in names


def fail_then_wait(marker):
    train_with_approximate_gelu()
    wait_for(marker.exists)


def test_follow_prints_failures_while_the_job_runs_and_ends_with_it(server, run, tmp_path):
    command = server.command("results", run, "--follow", "--json", "--verdict", "fail")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        job = jobs.Job(server.config(run), fail_then_wait, tmp_path / "seen")
        assert [json.loads(follower.stdout.readline())["op"] for _ in range(2)] == [GELU, GELU]
        (tmp_path / "seen").touch()
        job.finish()
        assert follower.stdout.read() == ""
    assert follower.returncode == 1


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ({"op": GELU, "atol": 1e-3}, "pass"),
        ({"op": "gelu", "fail_above": 1e9, "warn_above": 1}, "warn"),
        ({"op": GELU, "accept": "vendor ticket 12"}, "pass"),
        ({"op": GELU, "accept": "known", "accept_cause": "lost_write"}, "fail"),
        ({"op": GELU, "dtype": "bfloat16", "atol": 1}, "fail"),
    ],
)
def test_recheck_applies_thresholds_without_retraining(server, judge, run, tmp_path, rule, verdict):
    before = judge(train_with_approximate_gelu)
    (tmp_path / "policy.json").write_text(json.dumps({"verdicts": [rule]}))
    done = server.probe("recheck", run, "--config", tmp_path / "policy.json")
    assert done.returncode == (verdict == "fail")
    after = server.results(run)
    assert len(after) == len(before)
    assert {row["verdict"] for row in of(after, GELU)} == {verdict}
    assert ("2 accepted" in done.stdout) == ("vendor" in rule.get("accept", ""))
    # With no file the run is judged as it was at first.
    assert server.probe("recheck", run).returncode == 1
    assert sorted(server.results(run), key=before.index) == before


def test_recheck_refuses_a_bad_file_and_keeps_the_verdicts(server, rows, tmp_path):
    for entry, words in (
        ({"op": "gelu", "rtol": "1%"}, '"verdicts[0].rtol" must be a number'),
        ({"operator": "gelu", "accept": "known"}, '"verdicts[0].operator" is not a known key'),
        ({"op": None, "accept": "known"}, '"verdicts[0].op" is empty'),
    ):
        (tmp_path / "policy.json").write_text(json.dumps({"verdicts": [entry]}))
        one_line(server.probe("recheck", RUN, "--config", tmp_path / "policy.json"), words)
    assert server.results(RUN) == rows


def test_msprobes_server_keys_choose_the_calls_and_save_the_failing_ones(tmp_path, run):
    config = tmp_path / "run_ut.json"

    def configure(**keys):
        config.write_text(
            json.dumps({"task": "run_ut", "run_ut": {"is_online": True, "nfs_path": "", **keys}})
        )

    configure(
        white_list=["gelu", "linear"],
        black_list=["linear"],
        error_data_path=str(tmp_path / "errors"),
    )
    with LocalServer(tmp_path, ["--config", str(config)]) as server:
        jobs.run(server.config(run), train_with_approximate_gelu)
        rows = server.results(run)
        assert {row["op"] for row in rows if row["skip"] != "filtered"} == {
            GELU,
            "aten::gelu_backward",
        }
        assert failed_ops(rows) == {GELU}
        configure(rank_list=[1])
        assert server.probe("recheck", run).returncode == 2
        assert {row["reason"] for row in server.results(run)} == {
            "its rank is not in the server's rank_list"
        }

    (folder,) = (tmp_path / "errors").glob("ut_error_data_*/step1/rank0")
    x, device, bench = (
        torch.load(next(folder.glob(f"*gelu.0.{part}.0.pt")), weights_only=True)
        for part in ("input", "output.device", "output.bench")
    )
    assert torch.equal(device, torch.nn.functional.gelu(x, approximate="tanh"))
    assert torch.equal(bench, torch.nn.functional.gelu(x))
