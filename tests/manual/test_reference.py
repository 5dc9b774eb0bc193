"""The manual names every key, flag and RPC, and nothing that is not there."""

import re
import subprocess

import pytest

import probe
from tests.manual.pages import NAMES, ROOT, Page

PAGES = {name: Page(name) for name in NAMES}
FLAG = r"(?<![\w-])--?[a-z][\w-]*"
# Their lines build and measure probe itself, and take from minutes to an hour each.
FOR_DEVELOPERS = {"accuracy", "architecture", "performance", "testing"}


def text(*names):
    return "\n".join(PAGES[name].text for name in names or NAMES)


def flags_of(*command):
    said = subprocess.check_output([*command, "--help"], text=True)
    heads = re.findall(r"^  (?: {8})?(-[\w-]+(?:, +-[\w-]+)*)", said, re.M)
    return set(re.findall(FLAG, " ".join(heads))) - {"-h", "--help"}


@pytest.fixture(scope="module")
def commands():
    names = subprocess.check_output(["probe", "--complete", ""], text=True).replace("=", "").split()
    assert "first-nan" in names
    return {name: flags_of("probe", name) for name in names}


def test_every_command_and_flag_is_described(commands):
    """A flag must be on the page of commands, or on one that its command's row leads to."""
    manual = PAGES["docs/cli.md"]
    for name, flags in commands.items():
        rows = "".join(re.findall(rf"^\|[^|]*`probe {name}[ `].*", manual.text, re.M))
        assert rows, name
        linked = [(manual.path.parent / to).read_text() for to in re.findall(r"\((\S+\.md)", rows)]
        assert flags - set(re.findall(FLAG, "\n".join([manual.text, *linked]))) == set(), name


def test_every_flag_of_the_server_is_described():
    assert flags_of("probe-server") <= set(re.findall(FLAG, text("docs/configuration.md")))
    assert "--keep-runs" in flags_of("probe-server")


def test_commands_within_the_text_use_flags_that_exist(commands):
    known = commands | {"server": flags_of("probe-server")}
    quoted = re.findall(r"`probe[ -]([\w-]+) ([^`]*)`", text())
    assert len(quoted) > 50
    for name, rest in quoted:
        if name in known:
            assert set(re.findall(FLAG, rest.split(" -- ")[0])) - {"--help"} <= known[name], rest


@pytest.mark.parametrize(
    ("sources", "pages"),
    [
        (["client", "tool", "policy", "../../server/server"], ["configuration"]),
        (["monitor"], ["monitor", "alerts"]),
    ],
)
def test_every_config_key_is_described(sources, pages):
    code = "".join((ROOT / f"common/config/{name}_config.cc").read_text() for name in sources)
    getters = "String|Strings|Choice|Boolean|Integer|Number|Text|Ranges|Object|Objects|Has"
    keys = set(re.findall(rf'\.(?:{getters})\(\s*"(\w+)"', code))
    assert len(keys) > 20
    described = re.findall(r"[`.](\w+)(?=`)", text(*(f"docs/{name}.md" for name in pages)))
    assert keys - set(described) == set()


def test_every_rpc_is_described():
    protos = "".join(path.read_text() for path in ROOT.glob("proto/probe/v1/*.proto"))
    names = set(re.findall(r"^ *(?:rpc|service) (\w+)", protos, re.M))
    assert "Upload" in names
    assert names - set(re.findall(r"`(\w+)`", text("docs/protocol.md"))) == set()


def test_every_public_name_is_described():
    assert [name for name in probe.__all__ if not re.search(rf"[`. ]{name}\b", text())] == []


@pytest.mark.parametrize("name", NAMES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.prose):
        path = (page.path.parent / target).resolve() if target else page.path
        assert path.exists(), target
        assert not anchor or anchor in Page(path).anchors(), f"{target}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [name for name in NAMES[1:] if f"]({name})" not in text("README.md")] == []


def test_every_page_with_something_to_type_has_a_test_that_types_it():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    tried = re.findall(r'^@pytest.mark.doc\("(.*)"\)', tests, re.M)
    left = {page.path.stem for name, page in PAGES.items() if page.pieces and name not in tried}
    assert left == FOR_DEVELOPERS
