"""The page's controls keep what is typed, its filters find what is meant, and its lists fit."""

import re

import pytest
import torch
from playwright.sync_api import expect
from torch import nn

from tests.e2e.monitored_jobs import Trainer, keys
from trials import faults, jobs
from trials.jobs import captured
from trials.local_server import LocalServer
from trials.page import LocalPage

RUN, MONITORED = "controls", "controls-monitored"
FILTERS = [
    ("op", "layer_norm", {"native_layer_norm"}),
    ("op", "LayerNorm", {"native_layer_norm"}),
    ("op", "pool", {"avg_pool2d"}),
    ("op", "avgpool", {"avg_pool2d"}),
    ("op", "*POOL*", {"avg_pool2d"}),
    ("op", "exp", {"exp"}),  # And not _foreach_exp, since the run has exp itself.
    ("op", "~exp", {"exp", "_foreach_exp"}),
    ("op", "exp,gelu,pool", {"exp", "gelu", "avg_pool2d"}),
    ("op", "sum", set()),  # And not cumsum.
    ("op", "aten::layer_norm", set()),
    ("op", "sharding*", {"copy_in"}),
    ("op", "sh*", set()),
    ("op", "a*", {"avg_pool2d"}),  # And not all of aten.
    ("module", "Tokens", {"embedding"}),
    ("module", "avgpool", {"avg_pool2d"}),
]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm, self.shrink = nn.Embedding(9, 8), nn.LayerNorm(8), nn.AvgPool2d(2)

    def forward(self, x):
        return self.shrink(nn.functional.gelu(self.norm(self.tokens(x))))


def two_faults(sound, x):
    """One cause in the tensors of 64 elements, and another in the rest."""
    return faults.tail_not_computed(sound, x) if x.numel() == 64 else sound(x) * 2


def train():
    library = torch.library.Library("sharding", "DEF")
    library.define("copy_in(Tensor x) -> Tensor")
    library.impl("copy_in", lambda x: x + 1, "CPU")
    model, words = Model().requires_grad_(False), torch.randint(9, (2, 4))
    planted = faults.plant(faults.Fault("aten::tanh", "", two_faults))
    inputs = [torch.rand(size) + 1 for size in (64, 64, 99, 99, 99)]
    for _ in range(2):
        with captured(model):
            x = model(words)
            torch.ops.sharding.copy_in(x.cumsum(0).exp())
            torch._foreach_exp([x])
            x[0, 0, 0].item()
            for each in inputs:
                each.tanh()
    del planted


def monitor(config):
    layers = [nn.Sequential(nn.Linear(16, 16)) for _ in range(2)]
    for layer in layers:
        layer.add_module("norm1", nn.LayerNorm(16))
    model = nn.Sequential(nn.Sequential(*layers), nn.Tanh(), nn.Linear(16, 4))
    Trainer(config, [(0, 6)], model).train(30).monitor.stop()


@pytest.fixture(scope="module")
def trained(server):
    jobs.run(server.config(RUN), train)
    server.results(RUN)


@pytest.fixture(scope="module")
def monitored(server):
    rules = [{"rule_name": "AnomalyTurbulence", "args": {"threshold": 20}}]
    more = {"ur_distribution": True, "format": "tensorboard", "alert": {"rules": rules}}
    jobs.run(None, monitor, keys(server, MONITORED, **more))


def rows_of(page):
    return page.locator(".list-rows > a")


def computing(rows):
    return {row["op"].split("::")[1].split(".")[0] for row in rows if not row["view"]}


@pytest.mark.usefixtures("trained")
@pytest.mark.parametrize(("key", "item", "found"), FILTERS)
def test_a_filter_finds_what_is_meant_and_an_exact_name_stays_exact(ui, key, item, found):
    totals = ui.ask("call-totals", run=RUN, **{key: item})
    rows = ui.ask("call-rows", run=RUN, op=totals["op"], module=totals["module"], count=999)["rows"]
    assert (computing(rows), len(rows)) == (found, totals["total"])


@pytest.mark.usefixtures("trained")
def test_typing_and_clicking_lose_nothing(page, ui):
    page.goto(ui.link("records", run=RUN, find="tanh"))
    search = page.get_by_label("Name or module")
    search.select_text()
    page.keyboard.press("Backspace")
    page.keyboard.type("gelu\n")
    expect(search).to_have_value("gelu")
    expect(rows_of(page).last).to_contain_text("gelu.0✓pass")

    page.get_by_role("link", name="Calls", exact=True).click()
    page.get_by_label("Ranks").focus()
    for key in ("0", "Tab", "1", "Enter", "-", "1"):
        page.keyboard.press(key)
    expect(page.get_by_label("Steps")).to_have_value("1-1")
    expect(page).to_have_url(re.compile(r"rank=0&step=1$"))
    page.go_back()  # What was typed and not applied goes with the view.
    expect(page.get_by_label("Steps")).to_have_value("")
    expect(rows_of(page).first).to_be_visible()
    assert "step=" not in page.url

    page.get_by_label("Operator").fill("LayerNorm")
    page.get_by_text("worst and earliest first").click(delay=100)
    expect(rows_of(page)).to_have_text([re.compile("native_layer_norm")] * 2)
    expect(page.get_by_text('named exactly "LayerNorm"')).to_be_visible()
    page.get_by_label("Module").fill("nothing")
    rows_of(page).first.click(delay=100)
    expect(page.get_by_role("heading", level=1)).to_have_text("aten::native_layer_norm")


@pytest.mark.usefixtures("trained")
def test_a_finding_lists_only_its_own_calls(page, ui):
    page.goto(ui.link("overview", run=RUN))
    page.locator(".finding", has_text="tail not computed").get_by_text("List them").click()
    expect(page.get_by_text("4 calls of one finding")).to_be_visible()
    expect(rows_of(page)).to_have_text([re.compile("tail not computed")] * 4)
    assert ui.ask("call-totals", run=RUN, verdict="fail", op="tanh")["total"] == 10


@pytest.mark.usefixtures("trained")
def test_a_plain_number_is_offered_no_picture(page, ui):
    (call, _) = ui.ask("call-rows", run=RUN, op="_local_scalar_dense", count=9)["rows"]
    page.goto(ui.link("call", run=RUN, id=call["id"]))
    expect(page.get_by_text("Device against bench")).to_be_visible()
    expect(page.get_by_role("button", name="Show the error")).to_have_count(0)


@pytest.mark.usefixtures("trained")
def test_the_graphs_search_outlasts_a_change_of_step_and_a_run_is_its_own_reference(page, ui):
    page.goto(ui.link("compare", run=RUN))
    page.get_by_label("Reference", exact=True).select_option(f"{RUN} (itself)")
    expect(page.get_by_role("region", name="Findings")).to_contain_text("No divergence")
    page.get_by_label("Search").fill("cumsum")
    page.get_by_label("Step", exact=True).select_option("1")
    expect(page).to_have_url(re.compile(r"step=1&node=Tensor\.cumsum"))
    expect(page.get_by_label("Search")).to_have_value("cumsum")


@pytest.mark.usefixtures("trained")
@pytest.mark.parametrize("width", [420, 1280])
def test_names_can_be_read_in_any_window(page, ui, width):
    page.set_viewport_size({"width": width, "height": 800})
    is_whole = "cell => cell.scrollWidth <= cell.clientWidth && cell.clientWidth > 0"
    for view, name in ("calls", "aten::tanh"), ("records", "gelu.0"):
        page.goto(ui.link(view, run=RUN))
        cell = rows_of(page).get_by_role("gridcell").filter(has_text=name).first
        expect(cell).to_be_in_viewport(ratio=0.9)
        assert cell.evaluate(is_whole)
        assert page.locator("#view").evaluate(is_whole)
        last = page.get_by_role("columnheader").nth(7)
        last.scroll_into_view_if_needed()
        expect(last).to_be_in_viewport()


@pytest.mark.slow
@pytest.mark.refusals
def test_the_chosen_call_stays_chosen_and_a_deleted_run_leaves_nothing(page, tmp_path):
    with LocalServer(tmp_path, ["--workers", "0"]) as server, LocalPage(server.command("ui")) as ui:
        jobs.run(server.config("live"), train)
        page.goto(ui.link("calls", run="live", op="gelu,tanh"))
        expect(rows_of(page)).to_have_count(12)
        page.get_by_role("grid").press("Home")
        expect(page).to_have_url(re.compile(r"call=0:0:\d+&at=0"))
        shared = page.url
        server.stop()
        server.flags = []  # It now judges, and the ten failures of tanh come first.
        server.start()
        chosen = page.get_by_role("row", selected=True)
        for _ in ("while it is shown", "from the link"):
            expect(chosen).to_have_attribute("aria-rowindex", "12")
            expect(chosen).to_contain_text("passaten::gelu")
            page.goto("about:blank")
            page.goto(shared)

        page.goto(ui.link("overview", run="live"))
        expect(page.locator(".map")).to_be_visible()
        assert server.probe("delete", "live").returncode == 0
        expect(page.get_by_text("This cannot be shown")).to_be_visible()
        expect(page.locator(".card:visible")).to_have_count(0)


@pytest.mark.usefixtures("monitored")
def test_the_monitor_keeps_the_tensor_the_scale_and_the_alerts_step(page, ui):
    page.goto(ui.link("overview", run=MONITORED))
    expect(page.get_by_role("heading", name="Earliest: step 6")).to_be_visible()
    expect(page.get_by_text("Nothing has arrived")).to_have_count(0)
    page.get_by_role("link", name="See the curves").click()
    expect(page).to_have_url(re.compile("stream=unreduced_gradient"))
    page.get_by_label("Scale").select_option("linear")
    page.get_by_label("To step").focus()
    page.keyboard.type("2\n5\n")
    expect(page.get_by_role("slider").first).to_have_attribute("aria-valuemax", "25")
    page.get_by_role("slider", name="of 2.weight").press("End")
    page.get_by_role("table").get_by_role("link", name="2.weight").first.click()
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", "6")
    expect(page.get_by_label("Scale")).to_have_value("linear")
    page.set_viewport_size({"width": 420, "height": 800})
    expect(page.get_by_role("slider")).to_have_attribute("viewBox", "0 0 360 240")
    page.get_by_label("Stream").select_option("adam_update")
    expect(page.locator(".chart svg")).to_have_accessible_name(
        "Histograms of adam update of 2.weight by step"
    )


@pytest.mark.usefixtures("monitored")
def test_adams_histograms_count_the_tensors_elements(ui):
    asked = {"stream": "adam_ratio", "tensor": "2.weight", "from": 1, "to": 4}
    (chart,) = ui.ask("curves", run=MONITORED, **asked)["charts"]
    assert [each["step"] for each in chart["histograms"]["steps"]] == [1, 2, 3, 4]
    # After one step every ratio is 1 or -1.
    first = chart["histograms"]["steps"][0]["counts"]
    assert (len(first), first[0] + first[-1]) == (30, 16 * 4)


@pytest.mark.usefixtures("monitored")
@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("0.0.norm1", ["norm1.bias", "norm1.weight"]),  # The first of its name is shortened.
        ("0.1.norm1", ["0.1.norm1.bias", "0.1.norm1.weight"]),
        ("0.0.norm9", []),
    ],
)
def test_a_tensor_is_found_by_its_name_in_the_model(ui, name, found):
    charts = ui.ask("curves", run=MONITORED, stream="reduced_gradient", name=name)["charts"]
    assert sorted(chart["tensor"] for chart in charts) == found


@pytest.mark.slow
@pytest.mark.refusals
def test_a_replay_with_no_worker_says_so_and_ends(page, tmp_path):
    with LocalServer(tmp_path) as own:
        jobs.run(own.config(RUN), train)
        (failed, *_) = own.results(RUN, "--verdict", "fail")
    own.flags = ["--workers", "0"]
    with own, LocalPage(own.command("ui")) as ui:
        page.goto(ui.link("call", run=RUN, id=failed["id"]))
        expect(page.locator(".loading")).to_contain_text("the server runs no replay workers")
        expect(page.get_by_role("button", name="Try again")).to_be_visible()
