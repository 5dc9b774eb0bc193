"""The page's curves, in a real browser."""

import pytest
from playwright.sync_api import expect
from torch import nn

from tests.e2e.helpers import wait_for
from tests.e2e.monitored_jobs import SPIKED, Trainer, keys, lines
from trials import jobs
from trials.ranks import on_ranks

ODD = '<script>alert("层")<'


def train_deep(config, told):
    model = nn.Sequential(nn.Linear(16, 16), *(nn.Linear(16, 16) for _ in range(6)))
    model.add_module(ODD, nn.Linear(16, 4))
    trainer = Trainer(config, [(1, 6)], model).train(10)
    if told:
        wait_for(told.exists)
        trainer.train(2)


@pytest.fixture(scope="module")
def deep(server):
    on_ranks(None, 2, train_deep, keys(server, "deep-model"), None)
    assert server.probe("alerts", "deep-model").returncode == 1
    return "deep-model"


def test_the_earliest_alert_leads_to_its_curve_which_the_keyboard_reads(server, ui, page, deep):
    page.goto(ui.link(""))
    page.get_by_role("row", name=deep).get_by_role("link", name="alert").click()
    heading = f"Earliest: step 6, rank 1, unreduced gradient of {SPIKED}"
    expect(page.get_by_role("heading", name=heading)).to_be_visible()
    expect(page.get_by_role("slider")).to_have_count(12)
    expect(page.locator(".alert-mark")).to_have_count(1)
    page.get_by_role("table").get_by_role("link", name=SPIKED).first.press("Enter")
    expect(page.get_by_role("slider")).to_have_count(1)

    page.reload()
    chart = page.get_by_role("slider", name=f"norm of {SPIKED} by step, 1 alert")
    expect(page.locator("figcaption .alerted")).to_contain_text("rank 1")
    chart.press("ArrowRight")
    flags = ["--name", SPIKED, "--stream", "unreduced_gradient", "--step", "7"]
    norms = " ".join(
        f"rank {r['rank']}: {r['norm']:.3g}" for r in lines(server, "metrics", deep, *flags)
    )
    expect(chart).to_have_attribute("aria-valuetext", f"Step 7 {norms}")
    dashes = "lines => lines.map(line => getComputedStyle(line).strokeDasharray)"
    assert len(set(page.locator(".chart .curve").evaluate_all(dashes))) == 2


def test_filters_and_pages_are_links_and_names_stay_text(ui, page, deep):
    page.goto(ui.link("monitor", run=deep, stream="reduced_gradient"))
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text("13 to 16 of 16 tensors")).to_be_visible()
    page.get_by_label("Name has").fill("script")
    page.get_by_label("Name has").press("Enter")
    expect(page.get_by_role("slider")).to_have_count(2)
    expect(page.get_by_role("link", name=f"{ODD}.weight")).to_be_visible()
    page.goto(ui.link("monitor", run=deep, rank=1, **{"from": 3, "to": 5}))
    expect(page.get_by_role("slider").first).to_have_attribute("aria-valuemax", "5")
    expect(page.locator(".legend")).to_have_text("rank 1")
    page.goto(ui.link("monitor", run=deep, name="nothing"))
    expect(page.get_by_text("No tensor of this stream has such a name")).to_be_visible()


@pytest.mark.refusals
def test_curves_appear_and_grow_while_the_job_trains(server, ui, page, run, tmp_path):
    page.goto(ui.link("monitor", run=run))
    expect(page.get_by_text("There is no run")).to_be_visible()
    job = jobs.Job(None, train_deep, keys(server, run), tmp_path / "go")
    try:
        expect(page.get_by_role("slider").first).to_have_attribute("aria-valuemax", "9")
    finally:
        (tmp_path / "go").touch()
        job.finish()
    expect(page.get_by_role("slider").first).to_have_attribute("aria-valuemax", "11")
