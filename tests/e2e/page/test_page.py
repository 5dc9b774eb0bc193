"""The page's views, in real Chromium."""

import math
import re
import subprocess
import sys
import urllib.error
import zipfile

import pytest
import torch
from playwright.sync_api import expect
from torch import nn

from benchmarks import servers
from tests.e2e.dumps import SAMPLES, dump, probe
from tests.e2e.helpers import in_one_step, only, with_fault
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalGroup, LocalServer
from trials.page import LocalPage

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(1)> \"'&#?%+ 模型"
FILE = "<script>\"'训练.py"
SOURCE = "def forward(self, x):\n    return torch.nn.functional.gelu(x) + 1\n"


def faulty_training(folder):
    """The last three values of GELU are zero, in a module and a file with hostile names."""
    path = folder / FILE
    path.write_text(SOURCE)
    scope = {"torch": torch}
    exec(compile(SOURCE, str(path), "exec"), scope)
    model = nn.Sequential(nn.Linear(8, 200))
    model.add_module(HOSTILE, type("Act", (nn.Module,), {"forward": scope["forward"]})())
    planted = faults.plant(faults.Fault("aten::gelu", "", faults.tail_not_computed))
    for _ in range(2):
        with captured(model):
            model(torch.randn(3, 20, 8)).sum().backward()
    del planted


def nan_training():
    in_one_step(lambda: torch.ones(3).exp())
    with captured():
        (torch.full((4,), 1e5).half().float() * 0).sum()


@pytest.fixture(scope="module")
def faulty(server, tmp_path_factory):
    run = f"faulty {HOSTILE}"
    jobs.run(server.config(run, level="mix"), faulty_training, tmp_path_factory.mktemp("job"))
    server.results(run)
    return run


def rows_of(page):
    return page.locator(".list-rows > a")


def test_three_clicks_lead_from_the_runs_to_a_planted_faults_repro(page, ui, faulty, tmp_path):
    page.goto(ui.address)
    page.get_by_role("link", name=faulty, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("1 operator computed wrong numbers")
    expect(page.locator(".finding")).to_contain_text("tail not computed")
    page.get_by_role("link", name="aten::gelu", exact=True).click()

    expect(page.get_by_role("heading", level=1)).to_have_text("aten::gelu")
    expect(page.locator(".source").first).to_have_text("return torch.nn.functional.gelu(x) + 1")
    beyond = page.get_by_role("row", name="Elements beyond their allowance").get_by_role("cell")
    expect(beyond).to_have_text(["Elements beyond their allowance", "3", "0"])
    expect(page.get_by_text("3 of 12,000 elements beyond their allowance")).to_be_visible()
    worst = page.locator("figure", has_text="Worst elements").locator("td:first-child")
    assert set(worst.all_inner_texts()[:3]) == {f"[2, 19, {i}]" for i in (197, 198, 199)}
    crossed = page.get_by_role("img", name="Map of errors").locator("rect:has(+ .cross)")
    expect(crossed).to_have_text([re.compile("rows 57–59, columns 196–199")])  # noqa: RUF001

    with page.expect_download() as download:
        page.get_by_role("button", name="Download repro").click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    (script,) = tmp_path.glob("repro_gelu*.py")
    sound = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert sound.returncode == 0, sound


def test_names_stay_text_in_every_view(page, ui, faulty):
    view = page.locator("#view")
    page.goto(ui.link("overview", run=faulty))
    expect(page.locator(".run-name")).to_have_text(faulty)
    expect(view).to_contain_text(f"Module.{HOSTILE}.Act.forward.0")
    expect(view).to_contain_text(f"{FILE}:2")
    page.goto(ui.link("records", run=faulty, find="模型"))
    expect(rows_of(page).filter(has_text=HOSTILE).first).to_be_visible()
    page.goto(ui.link("calls", run=faulty, module=HOSTILE))
    expect(page.get_by_label("Module")).to_have_value(HOSTILE)
    expect(rows_of(page).first).to_contain_text(HOSTILE)
    rows_of(page).first.click()
    expect(view).to_contain_text(f"{FILE}:2 in forward")
    assert page.title() == f"aten::gelu · {faulty} · probe"
    assert page.locator("body script, #view img").count() == 0


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(300):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("the Tab key does not reach it")


def test_the_keyboard_alone_reaches_a_call_and_no_verdict_is_only_a_colour(page, ui, faulty):
    page.goto(ui.address)
    tab_to(page, page.get_by_role("link", name=faulty, exact=True))
    page.keyboard.press("Enter")
    first = page.get_by_role("link", name="Rank 0, step 0: 1 fail")
    expect(first).to_have_text("✕")
    tab_to(page, first)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Steps")).to_have_value("1")
    tab_to(page, page.get_by_label("Operator"))
    page.keyboard.type("gelu*\n")
    expect(rows_of(page)).to_have_text([re.compile("^✕fail"), re.compile("^✓pass")])
    expect(page.get_by_label("Operator")).to_be_focused()
    tab_to(page, page.get_by_role("grid"))
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("aten::gelu_backward")
    page.go_back()
    expect(page.get_by_role("row", selected=True)).to_contain_text("aten::gelu_backward")


@pytest.mark.refusals
def test_empty_loading_and_refused_states(page, ui, faulty):
    for view, params, words in [
        ("calls", {"op": "nothing"}, "No call meets these filters"),
        ("calls", {"rank": "x"}, 'must be numbers or ranges, such as 0,4-6, not "x"'),
        ("call", {"id": "0:0:99999"}, "This cannot be shown"),
        ("records", {"step": 9}, "Rank 0 has no records of step 9"),
        ("nowhere", {}, "There is no such view"),
    ]:
        page.goto(ui.link(view, run=faulty, **params))
        expect(page.locator(".state")).to_contain_text(words)
    page.route("**/api/overview*", lambda _: None)  # Never answered.
    page.goto(ui.link("overview", run=faulty))
    expect(page.locator(".loading")).to_have_text("Loading…")
    page.unroute_all(behavior="ignoreErrors")


def gated_training(gate):
    in_one_step(lambda: torch.randn(9).exp())
    gate.read_text()
    faulty_exp()


@pytest.mark.refusals
def test_the_overview_follows_a_run_as_it_trains(page, ui, server, run, tmp_path):
    gate = tmp_path / "gate"
    subprocess.run(["mkfifo", gate], check=True)
    page.goto(ui.link("overview", run=run))
    expect(page.get_by_role("alert").filter(has_text=run)).to_be_visible()
    job = jobs.Job(server.config(run), gated_training, gate)
    try:
        expect(page.get_by_text("training now")).to_be_visible()
        expect(page.get_by_role("link", name="Rank 0, step 0")).to_have_text("✓")
        assert [row["live"] for row in ui.ask("runs", jobs=run)["runs"]] == [True]
    finally:
        gate.write_text("")
        job.finish()
    expect(page.get_by_role("link", name="aten::exp")).to_be_visible()
    expect(page.get_by_role("link", name="Rank 0, step 1")).to_have_text("✕")
    expect(page.get_by_text("training now")).to_be_hidden()


def spoil_last(sound, x, *args, **kwargs):
    out = sound(x, *args, **kwargs)
    last = out[(-1,) * out.dim()]
    last.copy_(math.nan if out.dtype == torch.bfloat16 else last + 1)
    return out


def awkward_outputs():
    ops = ("aten::neg", "aten::sin_", "aten::bitwise_not", "aten::exp")
    planted = [faults.plant(faults.Fault(op, "", spoil_last)) for op in ops]
    with captured():
        torch.randn(2, 3, dtype=torch.complex64).neg()
        torch.randn(7, 5).t().sin_()
        (torch.arange(1_100_000) + 2**60).bitwise_not()
        torch.tensor([-math.inf, math.nan, 200, 1], dtype=torch.bfloat16).exp()
    del planted


def test_the_wrong_element_is_found_in_outputs_of_every_kind(ui, server, run):
    jobs.run(server.config(run), awkward_outputs)
    rows = server.results(run, "--verdict", "fail")
    for op, place in [
        ("neg", "[1, 2].real"),
        ("sin_", "[4, 6]"),
        ("bitwise_not", "[1099999]"),
        ("exp", "[3]"),
    ]:
        picture = ui.ask("errors", run=run, id=only(rows, f"aten::{op}")["id"])
        assert (picture["wrong"], picture["worst"][0]["at"]) == (1, place)
        counts = picture["histogram"]
        assert counts["exact"] + sum(counts["bins"]) + counts["unbounded"] == picture["numbers"]
        assert picture["map"]["rows"][-1]["cells"][-1] > 1


def test_the_first_nans_path_in_a_dump_leads_to_its_records(page, tmp_path):
    folder = dump(tmp_path / "<b>\"转储'", nan_training, task="statistics")
    with LocalPage(["probe", "ui", folder]) as ui:
        page.goto(ui.address)
        page.get_by_role("link", name=str(folder)).click()
        expect(page.get_by_text("2 steps of rank 0")).to_be_visible()
        page.get_by_role("link", name="First NaN").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("on rank 0, in step 1")
        hops = page.locator(".path li")
        expect(hops.first).to_contain_text("First infinity in Tensor.half.0.forward")
        hops.filter(has_text="Became a NaN").get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Tensor.__mul__.0.forward")
        with pytest.raises(urllib.error.HTTPError, match="404"):
            ui.ask("dump", run=SAMPLES / "8.1.1")  # It was not named at the start.


def faulty_exp():
    with_fault("aten::exp", faults.tail_not_computed, lambda: torch.randn(9).exp())


def test_msprobes_dump_and_the_folder_of_a_check(page, tmp_path):
    sample, out = SAMPLES / "8.1.1", tmp_path / "out"
    assert probe("check", dump(tmp_path / "dump", faulty_exp), "-o", out).returncode == 1
    with LocalPage(["probe", "ui", sample, out]) as ui:
        page.goto(ui.link("overview", run=sample))
        page.get_by_role("link", name="Rank 0, step 0").click()
        rows_of(page).filter(has_text="Torch.topk.0.forward").click()
        expect(page.get_by_text("output 1", exact=True)).to_be_visible()
        page.goto(ui.address)
        page.get_by_role("link", name="probe_check_").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("1 operator computed wrong")
        page.close()  # Or it would go on asking.
    assert list(out.glob("probe_check_*/probe-*")) == []


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """With no workers, every call stays pending, in order of step and sequence."""
    flags = ["--workers", "0"]
    with (
        LocalServer(tmp_path_factory.mktemp("idle"), flags) as server,
        LocalPage(server.command("ui")) as ui,
    ):
        yield server, ui


@pytest.mark.parametrize("calls", [20_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_a_long_run_opens_and_scrolls_without_being_loaded(page, idle, run, calls):
    server, ui = idle
    servers.send(server, run=run, calls=calls, step_calls=calls // 10_000)
    asked = []
    page.on("request", lambda request: asked.extend(re.findall(r"count=(\d+)", request.url)))

    def selected_is(number):
        link = re.compile(f"id=0:0:{number}&")
        expect(page.get_by_role("row", selected=True)).to_have_attribute("href", link)
        expect(page.get_by_role("row", selected=True)).to_be_in_viewport(ratio=0.9)

    page.goto(ui.link("calls", run=run))
    expect(page.get_by_text(f"{calls:,} calls")).to_be_visible()
    selected_is(1)
    page.get_by_role("grid").press("End")
    selected_is(calls)
    page.locator(".list-scroller").evaluate("bar => bar.scrollTop = bar.scrollHeight / 2")
    middle = re.compile(rf"id=0:0:{calls // 2 // 100}\d\d&")
    expect(rows_of(page).last).to_have_attribute("href", middle)
    before = int(rows_of(page).first.get_attribute("aria-rowindex"))
    page.get_by_role("grid").hover()
    page.mouse.wheel(0, 280)
    expect(rows_of(page).first).to_have_attribute("aria-rowindex", str(before + 10))
    page.goto(ui.link("calls", run=run, at=12_344))
    selected_is(12_345)
    assert rows_of(page).count() < 40
    assert sum(map(int, asked)) <= 2000

    page.goto(ui.link("overview", run=run))
    expect(page.locator(".map a")).to_have_count(50)
    page.get_by_role("link", name=re.compile("steps 9800.9999")).click()
    page.get_by_role("link", name=re.compile("steps 9996.9999")).click()
    page.get_by_role("link", name="step 9999:").click()
    expect(page.get_by_text(f"{calls // 10_000} calls, worst")).to_be_visible()


@pytest.mark.parametrize("ranks", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_many_ranks_share_the_maps_rows(page, idle, run, ranks):
    server, ui = idle
    servers.send(server, run=run, ranks=ranks, calls=10, step_calls=2)
    whole = ui.ask("map", run=run)
    assert (whole["rows"][0]["first"], whole["rows"][-1]["last"]) == (0, ranks - 1)
    assert sum(cell["counts"]["pending"] for cell in whole["cells"]) == ranks * 10
    some = {"run": run, "rank": "3,7-8", "step": "1,4", "op": "clone"}
    assert ui.ask("call-totals", **some)["total"] == 12
    first = ui.ask("call-rows", **some, count=5)
    later = ui.ask("call-rows", **some, count=99, skip=2, bookmark=first["bookmark"])
    ids = [f"{rank}:0:{sequence}" for sequence in (3, 4, 9, 10) for rank in (3, 7, 8)]
    assert [row["id"] for row in first["rows"] + later["rows"]] == ids[:5] + ids[7:]
    page.goto(ui.link("overview", run=run))
    expect(page.locator(".map a")).to_have_count(len(whole["cells"]))
    assert len(whole["rows"]) <= 16


def test_a_group_of_servers_lists_and_maps_every_rank(tmp_path):
    with (
        LocalGroup(tmp_path, 2, ["--workers", "0"]) as group,
        LocalPage(group[0].command("ui")) as ui,
    ):
        servers.send(group[0], run="spread", calls=1500, step_calls=1000)
        servers.send(group[1], run="spread", ranks=2, calls=2500, step_calls=1000)
        cells = ui.ask("map", run="spread")["cells"]
        assert [cell["counts"]["pending"] for cell in cells] == [2000, 1500, 500, 1000, 1000, 500]
        assert ui.ask("call-totals", run="spread")["total"] == 6500
        first = ui.ask("call-rows", run="spread", skip=3000, count=2)
        later = ui.ask("call-rows", run="spread", count=2, bookmark=first["bookmark"])
        ids = [row["id"] for row in first["rows"] + later["rows"]]
        assert sorted(ids[:2]) + ids[2:3] == ["0:0:1001", "0:1:1001", "1:0:1001"]
        last = ui.ask("call-rows", run="spread", skip=6499, count=2)
        beyond = ui.ask("call-rows", run="spread", count=2, bookmark=last["bookmark"])
        assert (len(last["rows"]), beyond["rows"]) == (1, [])
