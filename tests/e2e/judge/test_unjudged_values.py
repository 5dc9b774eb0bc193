"""What a server says of a call whose values it cannot judge."""

import torch

from tests.e2e.helpers import in_one_step, of, only, with_fault
from trials import jobs
from trials.local_server import LocalServer
from trials.more_faults import spoiling


def trespasses_with_no_reference():
    @torch.library.custom_op("mylib::untidy", mutates_args=())
    def untidy(x: torch.Tensor) -> torch.Tensor:
        x.numpy()[0] = 7
        return x + 1

    flat = torch.zeros(64)
    in_one_step(untidy, torch.ones(4))
    with_fault("aten::uniform_", spoiling(lambda _: flat[40:41].fill_(1)), flat[8:40].uniform_)


def test_memory_is_checked_even_where_values_cannot_be(judge):
    rows = judge(trespasses_with_no_reference)
    assert only(rows, "mylib::untidy")["cause"] == "input_changed"
    assert only(rows, "aten::uniform_")["cause"] == "out_of_bounds_write"


def scratch_space():
    @torch.library.custom_op("mylib::lent", mutates_args=())
    def lent(x: torch.Tensor, workspace: torch.Tensor) -> torch.Tensor:
        workspace.numpy()[0] = 7
        return x + 1

    for dtype in (torch.uint8, torch.float32):
        in_one_step(lent, torch.ones(4), torch.zeros(4, dtype=dtype))
    layer, x = torch.nn.LSTM(8, 8), torch.randn(5, 2, 8)
    in_one_step(lambda: layer(x)[0].sum().backward())


def test_a_kernel_may_write_to_the_bytes_that_it_is_lent(judge):
    rows = judge(scratch_space)
    assert only(rows, "aten::mkldnn_rnn_layer_backward")["verdict"] == "pass"
    failed = [row for row in rows if row["verdict"] in ("fail", "warn")]
    assert [(row["step"], row["cause"]) for row in failed] == [(1, "input_changed")]


def effects(path):
    torch.from_file(str(path), shared=True, size=4)
    path.unlink()
    torch.ops.aten._print("printed by the job")
    torch.empty(3)
    torch.distributions.Gamma(1.0, 1.0).sample()


def test_what_cannot_be_checked_is_skipped_with_the_reason_and_never_run(judge, server, tmp_path):
    rows = judge(in_one_step, effects, tmp_path / "file")
    for op, skip in {
        "aten::from_file": "side_effects",
        "aten::_print": "side_effects",
        "aten::empty.memory_format": "uninitialised",
        "aten::_standard_gamma": "random",
    }.items():
        assert {row["skip"] for row in of(rows, op)} == {skip}
    assert not (tmp_path / "file").exists()
    assert "printed by the job" not in server.log.read_text()


def just_beyond_the_limit():
    """A zero may be off by twice the least normal number."""
    with_fault("aten::sqrt", spoiling(lambda out: out.fill_(1.001 * 2**-125)), torch.zeros(1).sqrt)


BROKEN_REFERENCES = """
import probe

@probe.reference("aten::sin")
def _(x):
    raise ValueError("\\nthe width must be even")

@probe.reference("aten::cos")
def _(x):
    x.cos()

@probe.reference("aten::tan")
def _(x):
    assert (x == 1).all(), "only ones will do"
    return x
"""


def trigonometry():
    x = torch.ones(3)
    x.sin(), x.cos(), x.tan()


def test_a_reason_gives_the_references_exception_and_tells_error_from_allowance(tmp_path):
    library = tmp_path / "references.py"
    library.write_text(BROKEN_REFERENCES)
    with LocalServer(tmp_path, ["--workers", "1", "--load-library", str(library)]) as server:
        jobs.run(server.config("broken"), in_one_step, trigonometry)
        jobs.run(server.config("close"), just_beyond_the_limit)
        rows = server.results("broken") + server.results("close")
        report = server.probe("results", "close").stdout
    raising, silent, fussy = (only(rows, f"aten::{name}") for name in ("sin", "cos", "tan"))
    assert raising["skip"] == silent["skip"] == "replay_error"
    assert "the width must be even" in raising["reason"]
    assert "neither returned nor wrote" in silent["reason"]
    assert "only ones will do" in fussy["reason"]
    assert "off by 2.353e-38 where 2.351e-38 is allowed" in only(rows, "aten::sqrt")["reason"]
    assert "1 of 1 call on rank 0, just over the allowed error" in report
