"""The page shows no tick for what was not checked, and leads to a NaN."""

import re
import zlib

import pytest
import torch
import torch.distributed as dist
from playwright.sync_api import expect
from torch import nn

from tests.e2e.comparisons import call, tensor, write_dump
from tests.e2e.dumps import dump
from tests.e2e.helpers import in_one_step, with_section
from trials import jobs
from trials.jobs import captured
from trials.page import LocalPage
from trials.ranks import on_ranks

RUN = "unchecked-nan"


def train_into_nan():
    """The last rank makes a NaN in step 2."""
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Tanh()), torch.rand(8, 64)
    last = not dist.is_initialized() or dist.get_rank() == 1
    for step in range(3):
        with captured(model), torch.no_grad():
            y = (model(x) + (-2 if last and step == 2 else 2)).sqrt()
            if dist.is_initialized():
                dist.all_reduce(y)


@pytest.fixture(scope="module")
def statistics(server):
    on_ranks(server.config(RUN, "statistics"), 2, train_into_nan)
    server.results(RUN)


def selected(page):
    return page.get_by_role("treeitem", selected=True)


@pytest.mark.usefixtures("statistics")
def test_the_graph_of_statistics_has_no_tick_and_opens_at_the_nan(page, ui):
    page.goto(ui.link("graph", run=RUN))
    expect(selected(page)).to_have_attribute("data-node", "Tensor.sqrt.0.forward/sqrt.0")
    expect(selected(page)).to_contain_text("NaN")
    expect(page).to_have_url(re.compile("rank=1&attempt=0&step=2"))
    expect(page.get_by_role("treeitem").filter(has_text="Linear")).to_contain_text("not checked")
    expect(page.get_by_role("button", name="view: ")).to_be_visible()
    expect(page.locator(".badge.pass")).to_have_count(0)
    page.get_by_label("Rank", exact=True).select_option("0")
    expect(selected(page)).to_contain_text(re.compile("allreduce.*NaN"))
    page.get_by_label("Step", exact=True).select_option("0")
    expect(selected(page)).to_have_attribute("data-node", "pass/0")
    expect(page.get_by_role("tree")).not_to_contain_text("NaN")


@pytest.mark.usefixtures("statistics")
def test_a_nan_from_outside_the_filter_is_said_to_be(page, ui):
    heading = page.get_by_role("heading", level=1)
    page.goto(ui.link("first-nan", run=RUN, rank=0))
    expect(heading).to_have_text("The NaN on rank 0, in step 2, came from outside the filter")
    page.get_by_role("link", name="Search the whole run").click()
    expect(heading).to_have_text("The first NaN is on rank 1, in step 2")
    expect(page.locator(".card", has_text="Where it was born")).to_contain_text("Tensor.sqrt.0")
    assert ui.ask("first-nan", run=RUN, rank=1)["outside"] is None


def root_of_ones():
    torch.ones(3).sqrt()


def test_records_show_their_checksums_and_that_they_were_not_checked(page, ui, server, run):
    config = server.config(run, "statistics", level="mix")
    jobs.run(with_section(config, {"summary_mode": "md5"}), in_one_step, root_of_ones)
    server.results(run)
    page.goto(ui.link("records", run=run, find="sqrt"))
    checksum = f"{zlib.crc32(torch.ones(3).numpy().tobytes()):08x}"
    expect(page.locator(".list-rows > a")).to_contain_text([checksum, "not checked"])


def test_the_graph_of_a_dump_opens_at_the_step_of_its_nan(page, tmp_path):
    folder = dump(tmp_path / "dump", train_into_nan, task="statistics")
    with LocalPage(["probe", "ui", folder]) as ui:
        page.goto(ui.link("graph", run=folder))
        expect(selected(page)).to_have_attribute("data-node", "Tensor.sqrt.0.forward")
        expect(page.get_by_label("Step", exact=True)).to_have_value("2")


def views_and_a_sum():
    x = torch.rand(4, 4)
    with captured():
        x.t().sum()
    with captured():
        x.t()


def test_a_step_of_views_alone_gets_no_tick(page, ui, server, run):
    jobs.run(server.config(run), views_and_a_sum)
    server.results(run)
    page.goto(ui.link("overview", run=run))
    expect(page.get_by_role("link", name="Rank 0, step 0: 1 pass, 1 view")).to_have_text("✓")
    expect(page.get_by_role("link", name="Rank 0, step 1: 1 view")).to_have_text("–")  # noqa: RUF001


@pytest.mark.parametrize("mode", ["statistics", "tensor"])
def test_a_diverging_tensor_has_one_relative_error(page, tmp_path, mode):
    x = tensor([float(i % 7) for i in range(1, 400)])
    wrong = x.clone()
    wrong[5] += 2
    for name, y in ("tested", wrong), ("reference", x):
        records = {"Torch.abs.0.forward": call([x], y), "Torch.relu.0.forward": call([y], y)}
        write_dump(tmp_path / name, records, mode)
    with LocalPage(["probe", "ui", tmp_path]) as ui:
        runs = {"run": tmp_path / "tested", "reference": tmp_path / "reference"}
        (finding,) = ui.ask("comparison", **runs)["findings"]
        error = float(re.search(r"([\d.]+) \(relative\)", finding["reason"])[1])
        page.goto(ui.link("compare", **runs))
        expect(selected(page).locator(".badge")).to_have_text("◆begins here")
        inherited = page.get_by_role("treeitem").filter(has_text="relu").locator(".badge")
        assert float(inherited.inner_text().split()[-1]) == pytest.approx(error, rel=0.05)
