"""The graph and the side-by-side view, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from probe_selftest import workloads
from tests.e2e import graphs
from tests.e2e.compare.test_compare_values import classifier, with_options
from tests.e2e.comparisons import call, compared, sample, tensor
from tests.e2e.dumps import folder_config
from tests.e2e.graphs import tree_dump
from trials import faults, jobs
from trials.jobs import captured
from trials.page import LocalPage
from trials.ranks import on_ranks

X = tensor([1.0, 2.0])
HOSTILE = "<script>alert(1)</script>\"'&#?=模型"
MANY = 30_000


def small_model(fault_from_step):
    model, step = workloads.build("small")
    planted = []
    for number in range(2):
        if number == fault_from_step:
            planted.append(faults.plant(faults.FAULTS["approximate_gelu"]))
        with captured(model):
            step()


@pytest.fixture(scope="module")
def runs(server):
    jobs.run(server.config("graph-faulty"), small_model, 1)
    jobs.run(server.config("graph-sound", "statistics"), small_model, None)
    server.results("graph-faulty")


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    sample(folder / "sample", "small_statistics_mix")
    module = f"Module.{HOSTILE}.Net.forward.0"
    records = {"Torch.abs.0.forward": call([X, HOSTILE], X), module: call([X], X)}
    tree_dump(folder / HOSTILE.replace("/", ""), records, {"Torch.abs.0.forward": module})
    start = {"Torch.abs.0.forward": call([X], X)}
    end = {"Torch.neg.0.forward": call([X], -X)}
    tree_dump(folder / "extra", start | {"Torch.clone.0.forward": call([X], X)} | end)
    tree_dump(folder / "lacking", start | end | {"Module.tail.Tail.forward.0": call([X], X)})
    (folder / "many").mkdir()
    data = {f"Torch.abs.{i}.forward": call([]) for i in range(MANY)}
    (folder / "many" / "dump.json").write_text(
        json.dumps({"task": "statistics", "level": "L1", "data": data})
    )
    on_ranks(folder_config(folder / "ranks", "statistics"), 3, graphs.exchanges)
    with LocalPage(["probe", "ui", folder]) as running:
        running.folder = folder
        yield running


def selected(page):
    return page.get_by_role("treeitem", selected=True)


def item(page, key):
    return page.locator(f"[data-node={json.dumps(key, ensure_ascii=False)}]")


def detail(page):
    return page.get_by_role("region", name="Selected node")


def expect_at(page, key):
    expect(selected(page)).to_have_attribute("data-node", key)
    if not key.startswith("pass/"):
        expect(detail(page).get_by_role("heading")).to_have_text(key.removeprefix("reference/"))


@pytest.mark.usefixtures("runs")
def test_a_comparison_opens_at_its_first_divergence(ui, page):
    page.goto(ui.link("compare", run="graph-faulty"))
    page.get_by_label("Reference", exact=True).select_option("graph-sound")
    findings = page.get_by_role("region", name="Findings")
    expect(findings).to_contain_text("First divergence The computation differs")
    expect(findings).to_contain_text("step 1, rank 0")
    expect_at(page, "Functional.gelu.0.forward/gelu.0")
    expect(selected(page)).to_contain_text("begins here")
    expect(selected(page)).to_be_in_viewport()
    expect(item(page, "Module.blocks.0.up.Linear.forward.0")).to_contain_text("identical")
    expect(item(page, "Module.blocks.0.down.Linear.forward.0")).to_contain_text("inherited")
    expect(detail(page)).to_contain_text("F.gelu(")
    detail(page).get_by_role("link", name="blocks.0", exact=True).click()
    expect_at(page, "Module.blocks.0.Block.forward.0")
    expect(selected(page)).to_contain_text("begins inside")

    page.get_by_label("Step", exact=True).select_option("0")
    expect(selected(page)).to_contain_text("identical")
    expect_at(page, "pass/0")
    findings.get_by_role("link").first.click()
    expect(selected(page)).to_contain_text("begins here")


@pytest.mark.usefixtures("runs")
def test_a_graph_opens_at_the_failure_and_leads_to_its_call(ui, page, server):
    page.goto(ui.link("graph", run="graph-faulty"))
    expect_at(page, "Functional.gelu.0.forward/gelu.0")
    expect(selected(page)).to_contain_text("✕fail")
    (failed,) = server.results("graph-faulty", "--verdict", "fail")
    expect(detail(page).get_by_role("link", name="Open the call")).to_have_attribute(
        "href", re.compile(rf"^#/call\?run=graph-faulty%40\w+&id={failed['id']}$")
    )
    expect(detail(page)).to_contain_text(failed["reason"])
    detail(page).get_by_role("link", name="Forward", exact=True).click()
    expect(selected(page)).to_contain_text("fail inside")


def test_calls_that_one_run_lacks_stand_in_their_places(dumps, page):
    page.goto(dumps.link("compare", run=dumps.folder / "extra", reference=dumps.folder / "lacking"))
    expect_at(page, "reference/Module.tail.Tail.forward.0")
    expect(page.get_by_role("treeitem", level=2)).to_have_text([
        re.compile(r"Torch\.abs\.0.*identical.*Torch\.abs\.0"),
        re.compile(r"Torch\.clone\.0.*only tested.*no counterpart"),
        re.compile(r"Torch\.neg\.0.*identical.*Torch\.neg\.0"),
        re.compile(r"no counterpart.*only reference.*tail Tail"),
    ])  # fmt: skip
    page.get_by_text(re.compile("to the same values")).click()
    page.get_by_role("link", name="Torch.clone.0.forward").click()
    expect_at(page, "Torch.clone.0.forward")


def test_a_finding_by_values_and_its_figures_are_those_of_the_command(ui, page, server):
    for run, options in (("means", {"parts": 2, "mean_of_means": True}), ("whole", {})):
        jobs.run(server.config(f"graph-{run}"), with_options, classifier, options)
    result = compared("graph-means", "graph-whole", run=server.probe)
    page.goto(ui.link("compare", run="graph-means", reference="graph-whole"))
    findings = page.get_by_role("region", name="Findings")
    expect(findings).to_contain_text("The gradients differ")
    expect(findings).to_contain_text(result.findings[0]["reason"])
    expect(findings).to_contain_text(re.search(r"Compared \d+ values by name.*", result.notes)[0])


def test_the_tree_works_by_keyboard_and_each_node_has_a_link(dumps, page):
    page.goto(dumps.link("graph", run=dumps.folder / "sample", node="pass/0"))
    expect_at(page, "pass/0")
    tree = page.get_by_role("tree")
    expect(tree.get_by_role("treeitem")).to_have_text(
        [re.compile(x) for x in ("Forward", "Backward", "optimizer")]
    )
    head = "Module.head.Linear.backward.0"
    moves = [
        ("ArrowDown", "pass/1", "false"),
        ("ArrowRight", "pass/1", "true"),
        ("ArrowRight", "Functional.cross_entropy.0.backward", None),
        ("ArrowDown", "Tensor.flatten.0.backward", None),
        ("ArrowDown", head, "false"),
        ("Enter", head, "true"),
        ("ArrowDown", "Functional.linear.4.backward", None),
        ("ArrowLeft", head, "true"),
        ("ArrowLeft", head, "false"),
        ("End", "optimizer", "false"),
        ("Home", "pass/0", "false"),
    ]
    for key, node, expanded in moves:
        tree.press(key)
        expect_at(page, node)
        if expanded:
            expect(selected(page)).to_have_attribute("aria-expanded", expanded)
        assert tree.get_attribute("aria-activedescendant") == selected(page).get_attribute("id")

    page.get_by_label("Search").fill("PARAMETERS_grad")
    page.get_by_label("Search").press("Enter")
    expect_at(page, "Module.head.Linear.parameters_grad")
    expect(page.get_by_role("status")).to_have_text("1 of 10")
    page.get_by_label("Search").press("Shift+Enter")
    expect_at(page, "Module.tokens.Embedding.parameters_grad")
    page.reload()
    expect_at(page, "Module.tokens.Embedding.parameters_grad")
    assert [
        selected(page).get_attribute(f"aria-{x}") for x in ("level", "posinset", "setsize")
    ] == ["3", "2", "2"]
    page.get_by_label("Search").fill("nothing")
    page.get_by_label("Search").press("Enter")
    expect(page.get_by_role("status")).to_have_text("No match")


def test_names_stay_text(dumps, page):
    run = dumps.folder / HOSTILE.replace("/", "")
    page.goto(
        dumps.link("compare", run=run, reference=dumps.folder / "extra", node="Torch.abs.0.forward")
    )
    expect(detail(page)).to_contain_text(HOSTILE)
    module = f"Module.{HOSTILE}.Net.forward.0"
    item(page, module).click()
    expect_at(page, module)
    page.reload()
    expect_at(page, module)
    expect(selected(page)).to_contain_text(HOSTILE)
    assert page.locator("main script").count() == 0


def test_a_step_with_very_many_calls_is_never_loaded_whole(dumps, page):
    fetched = []
    page.on(
        "requestfinished",
        lambda asked: fetched.append(asked) if "graph-rows" in asked.url else None,
    )
    page.goto(dumps.link("graph", run=dumps.folder / "many", node="Torch.abs.20000.forward"))
    expect_at(page, "Torch.abs.20000.forward")
    page.get_by_role("tree").press("End")
    expect_at(page, f"Torch.abs.{MANY - 1}.forward")
    page.get_by_role("tree").hover()
    page.mouse.wheel(0, -28 * 10_010)
    expect(item(page, f"Torch.abs.{MANY - 10_020}.forward")).to_be_visible()
    assert page.get_by_role("treeitem").count() < 50
    assert 0 < sum(len(asked.response().json()) for asked in fetched) < MANY / 10


def test_a_batch_of_messages_leads_to_the_other_ranks(dumps, page):
    batch = "Distributed.batch_isend_irecv.0.forward"
    page.goto(dumps.link("graph", run=dumps.folder / "ranks", node=batch))
    expect(selected(page)).to_contain_text("1 send 1 receive")
    expect(detail(page).get_by_role("listitem")).to_have_text(
        ["send to rank 1", "receive from rank 2"]
    )
    item(page, "Distributed.send.0.forward").click()
    expect_at(page, "Distributed.send.0.forward")
    detail(page).get_by_role("link", name="rank 2").click()
    expect_at(page, "Distributed.irecv.0.forward")
    expect(selected(page)).to_contain_text("critical")
    expect(page).to_have_url(re.compile(r"rank=2&.*node=Distributed\.irecv"))


@pytest.mark.refusals
def test_what_is_not_there_is_said(dumps, page):
    page.goto(dumps.link("graph", run=dumps.folder / "sample", step=7))
    expect(page.get_by_role("main").get_by_role("alert")).to_contain_text("no record of step 7")
    page.goto(dumps.link("graph", run=dumps.folder / "sample", node="gone"))
    expect(page.get_by_role("status")).to_have_text("No such node in this step")
