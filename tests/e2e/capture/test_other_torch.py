"""A job whose torch is another release than the server's, with operators that have changed."""

import torch

from tests.e2e.helpers import only
from trials import jobs
from trials.local_server import LocalServer

# The arguments of each operator after `Tensor x`: in the job, and on the bench.
SCHEMAS = {
    "reordered": ("float scale, float shift", "float shift, float scale"),
    "grown": ("float scale", "float scale, float shift=0."),
    "unused": ("float scale, float? limit=None", "float scale"),
    "used": ("float scale, float shift", "float scale"),
    "lacking": ("float scale", "float scale, float shift"),
    "retyped": ("float scale", "str scale"),
    "wrong": ("float scale", "float scale"),
    "new": ("float scale", None),
}

BENCH = """
import torch

usual = lambda x, scale, shift=0: x * scale + shift
reordered = lambda x, shift, scale: x * scale + shift
library = torch.library.Library("release", "DEF")
for name, (_, arguments) in {schemas}.items():
    if arguments:
        library.define(f"{{name}}(Tensor x, {{arguments}}) -> Tensor")
        library.impl(name, reordered if name == "reordered" else usual, "CPU")
"""


def job(version):
    torch.__version__ = version
    library = torch.library.Library("release", "DEF")
    for name, (arguments, _) in SCHEMAS.items():
        library.define(f"{name}(Tensor x, {arguments}) -> Tensor")
        error = float(name == "wrong")
        library.impl(name, lambda x, scale, shift=0, e=error: x * scale + shift + e, "CPU")
    x = torch.randn(16)
    with jobs.captured():
        for name, (arguments, _) in SCHEMAS.items():
            getattr(torch.ops.release, name)(x, *[2.0, 5.0][: arguments.count("float ")])


def test_arguments_are_bound_by_name_and_a_skip_names_both_releases(tmp_path):
    (tmp_path / "bench.py").write_text(BENCH.format(schemas=SCHEMAS))
    flags = ["--workers", "1", "--load-library", str(tmp_path / "bench.py")]
    with LocalServer(tmp_path, flags) as server:
        jobs.run(server.config("other"), job, "2.99.1+cu190")
        jobs.run(server.config("same"), job, f"{torch.__version__.partition('+')[0]}+vendor")
        rows, same = server.results("other"), server.results("same")
        passed = only(rows, "release::grown")["id"]
        shown = server.probe("show", "other", passed).stdout

    both = f"(torch 2.99.1 in the job, {torch.__version__.partition('+')[0]} on the bench)"
    assert both in shown
    for name in ("reordered", "grown", "unused"):
        assert only(rows, f"release::{name}")["verdict"] == "pass"
    for name, verdict, reason in [
        ("used", "skip", "the bench's operator has no argument called shift"),
        ("lacking", "skip", "the call lacks the argument shift"),
        ("retyped", "skip", "where the schema wants str"),
        ("new", "skip", "unknown operator"),
        ("wrong", "fail", "16 of 16 values wrong"),
    ]:
        row = only(rows, f"release::{name}")
        assert row["verdict"] == verdict
        assert reason in row["reason"] and row["reason"].endswith(both)
    assert [row for row in same if "in the job" in row["reason"]] == []
