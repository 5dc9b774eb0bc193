"""The page is green only where the command line exits with 0, and never mixes two jobs."""

import json
import os
import re
import signal
import socket

import pytest
import torch
import torch.distributed as dist
from playwright.sync_api import expect
from torch import nn

from probe import PrecisionDebugger
from tests.e2e.helpers import in_one_step, numbered_calls, wait_for, with_fault, with_section
from tests.e2e.monitored_jobs import TURBULENCE, Trainer, keys
from trials import faults, jobs
from trials.jobs import captured
from trials.ranks import on_ranks

# Counts what is painted in the colour of a pass, whatever its classes are.
COUNT_GREEN = """() => {
  const sample = document.body.appendChild(document.createElement('i'));
  sample.style.color = 'var(--pass)';
  const green = getComputedStyle(sample).color;
  sample.remove();
  const styles = [...document.querySelectorAll('#view *')].map(each => getComputedStyle(each));
  return styles.filter(style => style.color === green || style.backgroundColor === green).length;
}"""


def exp():
    return torch.ones(9).exp()


def run_sound(server, run):
    jobs.run(server.config(run), in_one_step, exp)


def lose_calls(server, run):
    """Nothing empties the shared folder until it is full and the job has ended."""
    folder = server.folder / run
    folder.mkdir()
    limits = {"queue_bytes": 2 << 20, "spool_bytes": 4 << 20, "exit_wait_seconds": 1}
    config = with_section(server.config(run, block_seconds=0, **limits), {"nfs_path": str(folder)})
    jobs.run(config, numbered_calls, 30, 100_000)
    server.probe("upload", folder)


def train_until_killed():
    in_one_step(exp)
    PrecisionDebugger.flush()
    os.kill(os.getpid(), signal.SIGKILL)


def kill_trainer(server, run):
    with pytest.raises(RuntimeError, match="status -9"):
        jobs.run(server.config(run), train_until_killed)
    wait_for(lambda: not server.attempts(run)[0].get("connected"))


def capture_on_rank_0(config):
    if dist.get_rank() == 0:
        PrecisionDebugger(config)
        in_one_step(exp)


def leave_out_a_rank(server, run):
    on_ranks(None, 2, capture_on_rank_0, server.config(run))


class Custom(nn.Module):
    def forward(self, x):
        return torch.ops.page_gaps.mystery(x.exp())


def train_with_unknown_operator():
    library = torch.library.Library("page_gaps", "DEF")
    library.define("mystery(Tensor x) -> Tensor")
    library.impl("mystery", lambda x: x + 1, "CPU")
    model = nn.Sequential(Custom())
    with captured(model):
        model(torch.ones(9))
    in_one_step(exp)


def call_unknown_operator(server, run):
    jobs.run(server.config(run), train_with_unknown_operator)


def strand_a_later_job(server, run):
    run_sound(server, run)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = server.config(run, exit_wait_seconds=0)
        jobs.run(with_section(config, {"port": deaf.getsockname()[1]}), in_one_step, exp)


def take_statistics(server, run):
    jobs.run(server.config(run, "statistics"), in_one_step, exp)


# How to make the job, and words of its headline and of the remedy.
CASES = {
    "sound": (run_sound, "No call failed", None),
    "lost_calls": (lose_calls, "lost", "Run the job again"),
    "no_goodbye": (kill_trainer, "rank 0 went away without a goodbye", "If it was killed"),
    "missing_rank": (leave_out_a_rank, "rank 1 of the job's 2 never arrived", "that rank's log"),
    "unknown_operator": (call_unknown_operator, "page_gaps::mystery", "@probe.reference"),
    "undelivered_job": (strand_a_later_job, "has not reached the server", "probe upload"),
    "nothing_checked": (take_statistics, 'the task "statistics" sends no', 'Use the task "tensor"'),
}


@pytest.fixture(scope="module")
def run_of(server):
    """Gives the run of a case, which is made when it is first asked for."""
    made = set()

    def make(case):
        run = f"page-{case}"
        if case not in made:
            CASES[case][0](server, run)
            server.probe("results", run, "--wait")
            made.add(case)
        return run

    return make


def heading(page):
    return page.get_by_role("heading", level=1)


@pytest.mark.parametrize("case", CASES)
def test_a_gap_heads_the_overview_and_leaves_nothing_green(page, ui, server, run_of, case):
    run, (_, words, remedy) = run_of(case), CASES[case]
    sound = case == "sound"
    assert server.probe("results", run).returncode == (0 if sound else 2)
    page.goto(ui.address)
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name=run, exact=True))
    standing = {"sound": "none failed", "nothing_checked": "not checked"}
    expect(row.locator(".badge").first).to_contain_text(standing.get(case, "could not tell"))
    row.get_by_role("link", name=run, exact=True).click()
    expect(heading(page)).to_contain_text(words)
    expect(page.locator(".map")).to_be_visible()
    assert (page.evaluate(COUNT_GREEN) > 0) == sound
    if not sound:
        expect(heading(page)).to_contain_text("Could not tell, because")
        expect(page.locator(".remedy, .gaps")).to_contain_text(remedy)


@pytest.mark.parametrize("case", CASES)
def test_every_answer_has_the_status_of_its_command(ui, server, run_of, case):
    run = run_of(case)
    job = ui.ask("jobs", run=run)["run"]
    for route, params, command in [
        ("overview", {}, ["results", run]),
        ("first-nan", {}, ["first-nan", run]),
        ("comparison", {"reference": job}, ["compare", run, run]),
        ("graph", {"rank": 0, "step": 0}, ["results", run, "--rank", "0", "--step", "0"]),
    ]:
        status = ui.ask(route, run=job, **params)["completeness"]["status"]
        assert (route, status) == (route, server.probe(*command).returncode)


@pytest.mark.parametrize(
    ("case", "marks", "words"),
    [
        ("lost_calls", None, "lost"),
        ("no_goodbye", ["?"], "went away without a goodbye"),
        ("unknown_operator", ["?", "✓"], "no reference for 1 call of page_gaps::mystery"),
    ],
)
def test_a_cell_with_a_gap_explains_itself(page, ui, run_of, case, marks, words):
    page.goto(ui.link("overview", run=run_of(case)))
    cell = page.get_by_role("link", name=f"gap: {case.replace('_', ' ')}").last
    expect(cell).to_have_text("?")
    if marks:
        expect(page.locator(".map a")).to_have_text(marks)
    cell.click()
    expect(page.get_by_role("list", name="Gaps")).to_contain_text(words)
    expect(page.get_by_text("No call meets")).to_have_count(0)


def test_the_graph_the_comparison_and_the_search_for_a_nan_list_their_gaps(page, ui, run_of):
    gaps = page.get_by_role("list", name="Gaps")
    page.goto(ui.link("graph", run=run_of("unknown_operator")))
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("?gap")
    expect(page.get_by_role("treeitem").filter(has_text="Custom")).to_contain_text("gap inside")
    expect(gaps).to_contain_text("@probe.reference")
    assert page.evaluate(COUNT_GREEN) == 0
    page.get_by_label("Step", exact=True).select_option("1")
    expect(gaps).to_have_count(0)
    expect(page.get_by_role("treeitem").first).to_contain_text("pass")
    assert page.evaluate(COUNT_GREEN) > 0

    page.goto(ui.link("compare", run=run_of("no_goodbye"), reference=run_of("sound")))
    expect(page.get_by_role("treeitem").first).to_contain_text("identical")
    expect(page.get_by_role("region", name="Findings")).to_contain_text("Could not tell")
    expect(gaps).to_contain_text("In the tested run, rank 0 went away")
    assert page.evaluate(COUNT_GREEN) == 0
    page.get_by_role("link", name="First NaN").click()
    expect(heading(page)).to_contain_text("Could not tell, because rank 0 went away")
    assert page.evaluate(COUNT_GREEN) == 0


def monitor(config, ending, seen):
    trainer = Trainer(config, [(0, 6)] if ending == "spike" else []).train(8)
    if ending == "nan":
        trainer.plain[0].weight.data.fill_(torch.nan)
        trainer.train()
    if ending == "killed":
        wait_for(seen.exists)
        os.kill(os.getpid(), signal.SIGKILL)
    trainer.monitor.stop()


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("sound", 0, "No alert"),
        ("spike", 1, "The monitor raised"),
        ("nan", 2, "some readings are not finite"),
        ("killed", 2, "without a goodbye"),
    ],
)
def test_a_job_with_only_readings_is_headed_by_its_alerts(
    page, ui, server, run, tmp_path, ending, status, words
):
    rules = {"alert": {"rules": TURBULENCE}} if ending == "spike" else {}
    config = keys(server, run, **rules)
    job = jobs.Job(None, monitor, config, ending, tmp_path / "seen")
    if ending == "killed":
        wait_for(lambda: server.probe("alerts", run).returncode == 0)
        (tmp_path / "seen").touch()
        with pytest.raises(RuntimeError, match="status -9"):
            job.finish()
    else:
        job.finish()
    page.goto(ui.link("overview", run=run))
    expect(heading(page)).to_contain_text(words)
    assert server.probe("alerts", run).returncode == status
    page.get_by_role("link", name="See the curves").click()
    badge = page.locator(".line", has=heading(page)).locator(".badge").first
    expect(badge).to_have_text(re.compile(["no alert", r"\d alert", "could not tell"][status]))
    assert (page.evaluate(COUNT_GREEN) > 0) == (status == 0)


def test_a_mended_job_is_shown_apart_from_the_one_that_failed(page, ui, server, run):
    jobs.run(server.config(run), with_fault, "aten::exp", faults.tail_not_computed, exp)
    server.results(run)
    failed = json.loads(server.probe("results", run, "--summary").stdout)["job"]
    page.goto(ui.link("overview", run=run))
    expect(heading(page)).to_have_text("1 operator computed wrong numbers")
    shared = page.url
    assert shared.endswith(f"%40{failed}")

    jobs.run(server.config(run), numbered_calls, 2, 9)
    server.results(run)
    notice = page.locator("#jobs")
    for _ in ("while it is shown", "from the link"):
        expect(notice).to_contain_text("not the latest job")
        expect(heading(page)).to_have_text("1 operator computed wrong numbers")
        expect(page.locator(".map a")).to_have_text(["✕"])
        page.goto("about:blank")
        page.goto(shared)
    page.get_by_role("link", name="Records", exact=True).click()
    rows = page.locator(".list-rows > a")
    expect(rows.last).to_contain_text("exp")
    notice.get_by_role("link", name="Show the latest job").click()
    expect(rows.last).to_contain_text("cumsum")
    expect(notice).to_contain_text("had 1 failed call")
    page.get_by_label("Job", exact=True).select_option(f"{run}@{failed}")
    expect(rows.last).to_contain_text("exp")

    page.goto(ui.address)
    row = page.get_by_role("row").filter(has_text=run)
    expect(row).to_contain_text("none failed")
    row.get_by_role("link", name="1 earlier job, 1 with findings").click()
    expect(page.locator("td:nth-child(2)")).to_have_text(["✓none failed", "✕failed"])
    page.goto(ui.link("compare", run=run))
    expect(page.get_by_label("Reference", exact=True)).to_contain_text(f"({failed})")
