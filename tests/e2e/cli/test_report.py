"""`probe report`: the page for a vendor, and JUnit XML."""

import os
import re
import stat
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from tests.e2e.helpers import in_one_step, numbered_calls, one_line
from trials import faults, jobs
from trials.jobs import captured

RUN = "<script>alert(1)</script> \"报告\" & 'more' \uffff"
MODULE = "</pre><img src=x onerror=alert(2)>]]>层"
FILE = "<b>训练\x07.py"
SECRET = 7351.0  # Every element, and so every statistic, begins with these digits.
LOOKS_SECRET = re.compile(r"7[,.]?35|1[,.]?47")


def leaky_job():
    planted = [
        faults.plant(faults.Fault("aten::neg", "", lambda _, x: x.clone())),
        faults.plant(faults.Fault("aten::abs", "", lambda _, x: x + SECRET)),
    ]

    class Wrong(torch.nn.Module):
        forward = eval(compile("lambda self, x: (x.neg(), x.abs(), x.cos())", FILE, "eval"))

    model = torch.nn.ModuleDict({MODULE: Wrong()})
    secret = SECRET + torch.arange(64.0) / 100
    with captured(model):
        model[MODULE](secret)
        torch.empty(3)
    del planted


@pytest.fixture(scope="module")
def report(server, tmp_path_factory):
    jobs.run(server.config(RUN), leaky_job)
    folder = tmp_path_factory.mktemp("reports")

    def write(name, *flags):
        done = server.probe("report", RUN, "--wait", "-o", folder / name, *flags)
        assert done.returncode == 1, done
        return folder / name

    return write


SECRETIVE = """
import sys, torch, probe
from trials import faults
planted = faults.plant(faults.Fault("aten::neg", "", lambda _, x: x.clone()))
def main(token, key):
    torch.ones(3).neg()  # Ask hunter3 about this.
with probe.PrecisionDebugger(sys.argv[1]).capture():
    main(token="hunter1 \\" hunter4", key=f'''hunter2''')
"""


def test_a_report_has_no_absolute_path_and_no_string_of_the_source(server, run, tmp_path):
    (tmp_path / "train.py").write_text(SECRETIVE)
    script = [sys.executable, tmp_path / "train.py", server.config(run)]
    root = Path(__file__).parents[3]
    subprocess.run(
        script, env=os.environ | {"PYTHONPATH": os.pathsep.join([str(root), *sys.path])}, check=True
    )

    def written(*flags):
        files = [tmp_path / "report.html", tmp_path / "report.xml"]
        server.probe("report", run, "--wait", "-o", files[0], "--junit", files[1], *flags)
        return "".join(file.read_text() for file in files)

    plain = written()
    assert ("train.py:6" in plain, "main(token=" in plain) == (True, True)
    assert re.findall(rf"hunter\d|{tmp_path}|{root}|{sys.prefix}", plain) == []
    assert all(word in written("--verbatim") for word in ("hunter1", str(tmp_path)))


def test_names_are_text_in_a_real_browser(report, page):
    page.goto(report("names.html").as_uri())
    assert page.locator("h1").inner_text() == RUN.replace("\uffff", "\\uffff")
    findings = page.locator("section").all_inner_texts()
    assert [text.splitlines()[0] for text in findings] == ["FAIL aten::neg", "FAIL aten::abs"]
    assert f"Module.{MODULE}.Wrong.forward.0" in findings[0]
    assert "<b>训练\\x07.py:1" in findings[0]
    assert "self = float32[64] on cpu" in findings[0]
    assert page.locator("script, img, b, link, [src], [href]").count() == 0
    assert page.get_by_role("row", name="aten::cos").inner_text().split()[1:4] == ["0", "0", "1"]


@pytest.mark.parametrize("name", ["report.html", "report.xml"])
def test_values_are_there_only_when_asked_for(report, name):
    def told(*flags):
        """But for the scores, the paths and the versions, whose digits are a matter of chance."""
        text = report(name, *flags).read_text()
        return re.sub(r"up to \S+ times|<td>[\d,]{7,}</td>|\S+\.py:\d+", "", text)

    assert LOOKS_SECRET.search(told("--values"))
    assert LOOKS_SECRET.findall(told()) == []
    assert "base64" not in told()
    assert stat.filemode(report(name).stat().st_mode) == "-rw-r-----"


def test_a_repro_from_the_page_runs(report, page, tmp_path):
    page.goto(report("values.html", "--values").as_uri())
    for link in page.locator("section").first.get_by_role("link").all():
        with page.expect_download() as begun:
            link.click()
        begun.value.save_as(tmp_path / begun.value.suggested_filename)
    (script,) = tmp_path.glob("*.py")
    assert "PASS" in subprocess.check_output([sys.executable, script], text=True)


def cases_of(path):
    suites = ElementTree.parse(path).getroot()
    cases = {c.get("name"): [part.tag for part in c] for c in suites.iter("testcase")}
    for element in (suites, suites[0]):
        assert int(element.get("tests")) == len(cases)
        for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            assert int(element.get(count)) == sum(tag in tags for tags in cases.values())
    return cases


def test_junit_has_a_case_for_each_operator(report):
    path = report("cases.xml")
    assert cases_of(path) == {
        "coverage": ["system-out"],
        "aten::neg": ["failure"],
        "aten::abs": ["failure"],
        "aten::cos": [],
        "aten::empty.memory_format": ["skipped"],
    }
    assert MODULE in ElementTree.parse(path).find(".//failure").text
    assert list(cases_of(report("some.xml", "--op", "abs"))) == ["coverage", "aten::abs"]


def test_junit_is_green_only_if_something_was_checked(server, run, tmp_path):
    files = ["--wait", "-o", tmp_path / "page.html", "--junit", tmp_path / "junit"]
    jobs.run(server.config(run), numbered_calls, 1, 10)
    assert server.probe("report", run, *files).returncode == 0
    assert cases_of(tmp_path / "junit")["coverage"] == ["system-out"]
    assert "No call failed." in (tmp_path / "page.html").read_text()
    jobs.run(server.config(run + "-none"), in_one_step, torch.empty, 3)
    assert server.probe("report", run + "-none", *files).returncode == 2
    assert cases_of(tmp_path / "junit")["coverage"] == ["error", "system-out"]
    assert "because no value was checked." in (tmp_path / "page.html").read_text()


def test_bad_input_leaves_an_earlier_report_alone(report, server, tmp_path):
    earlier = tmp_path / "earlier.html"
    earlier.write_text("kept")
    one_line(server.probe("report", "no-such-run", "-o", earlier), "no-such-run")
    one_line(server.probe("report", RUN), "-o FILE or --junit FILE")
    one_line(server.probe("report", RUN, "-o", tmp_path), "is a folder")
    one_line(server.probe("report", RUN, "-o", earlier, "--junit", earlier), "different files")
    assert earlier.read_text() == "kept"
