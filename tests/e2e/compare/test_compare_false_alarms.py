"""Differences that `probe compare` must not blame on a call, each beside one that it must find."""

import json
import shutil

import pytest
import torch

from tests.e2e.comparisons import call, compare_records, compared, sample, tensor, write_dump
from tests.e2e.dumps import dump
from trials import jobs
from trials.jobs import captured


def by_chunks(buffer, x):
    for half in buffer.chunk(2):
        half.copy_(x)


def by_slices(buffer, x):
    buffer[:4].copy_(x)
    buffer[4:].copy_(x)


def by_assignment(buffer, x):
    buffer[:4] = x
    buffer[4:] = x


def by_index(buffer, x):
    buffer.index_copy_(0, torch.arange(4), x)
    buffer.t().narrow(1, 4, 4).t().copy_(x)


def leaving_half(buffer, x):
    buffer.chunk(2)[0].copy_(x)


FILLS = (by_chunks, by_slices, by_assignment, by_index)


def fill_buffers(garbage, fills):
    """Each buffer is made outside the step, so that what was in its memory is known to differ."""
    x = torch.randn(4, 16, requires_grad=fills == (by_assignment,))
    for fill in fills:
        buffer = torch.rand(8, 16) * garbage
        with captured():
            fill(buffer, x * 2)
            buffer.sum()


@pytest.mark.parametrize("task", ["statistics", "tensor"])
@pytest.mark.parametrize(
    ("fills", "found"),
    [(FILLS, []), ((by_assignment,), []), ((leaving_half,), [("inputs", "Tensor.sum.0.forward")])],
    ids=["filled", "filled with gradients", "half filled"],
)
def test_a_buffer_is_judged_only_when_a_call_reads_it(tmp_path, task, fills, found):
    for side, garbage in (("a", 3), ("b", 1e9)):
        dump(tmp_path / side, fill_buffers, garbage, fills, task=task)
    assert compared(tmp_path / "a", tmp_path / "b").causes() == found


def test_a_server_too_judges_a_buffer_only_when_a_call_reads_it(server, run):
    for side, garbage in (("a", 3), ("b", 1e9)):
        jobs.run(server.config(run + side, "statistics"), fill_buffers, garbage, FILLS)
    assert compared(run + "a", run + "b", run=server.probe).causes() == []


def test_other_data_is_still_found_through_a_view(tmp_path):
    def records(x):
        return {
            "Tensor.flatten.0.forward": call([x], x.flatten()),
            "Torch.exp.0.forward": call([x.flatten()], x.flatten().exp()),
        }

    result = compare_records(tmp_path, records(tensor([[1.0, 2]])), records(tensor([[1.0, 3]])))
    assert result.causes() == [("inputs", "Torch.exp.0.forward")]


def shard(value):
    figures = dict.fromkeys(("Max", "Min", "Mean", "Norm"), value)
    return {
        "type": "torch.Tensor",
        "dtype": "torch.float32",
        "shape": [1],
        "dtensor": True,
    } | figures


def test_equal_shards_of_dtensors_do_not_prove_a_kernel_wrong(tmp_path):
    """In one run the gradient is a partial sum, which each call first adds up over the ranks."""

    def records(whole):
        return {
            "Tensor.lerp_.0.forward": call([shard(0.0), shard(1.0), 0.5], shard(whole / 2)),
            "Tensor.addcmul_.0.forward": call(
                [shard(0.0), shard(1.0), shard(1.0)], shard(whole**2)
            ),
        }

    result = compare_records(tmp_path, records(1.0), records(3.0))
    assert result.causes() == [("results", "Tensor.lerp_.0.forward")]
    assert "placements or another rank's values may differ" in result.findings[0]["reason"]


def sort_keys(folder):
    for file in folder.glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), sort_keys=True))
    return folder


def test_a_dump_saved_again_with_sorted_keys_is_the_same_dump(tmp_path):
    original = sample(tmp_path / "original", "small_statistics_mix")
    resaved = sort_keys(shutil.copytree(original, tmp_path / "resaved"))
    assert compared(original, resaved).status == 0
    assert compared(resaved, original).status == 0


def test_sorted_keys_do_not_move_a_finding(tmp_path):
    def records(fault):
        made, x = {}, tensor([0.5, 1.0])
        for name in ("tanh", "sin", "exp", "cos", "abs"):
            y = getattr(torch, name)(x) + (fault if name == "sin" else 0)
            made[f"Torch.{name}.0.forward"], x = call([x], y), y
        return made

    faulty = sort_keys(write_dump(tmp_path / "faulty", records(0.1)))
    sound = write_dump(tmp_path / "sound", records(0))
    for pair in ((faulty, sound), (sound, faulty)):
        assert compared(*pair).causes() == [("computation", "Torch.sin.0.forward")]
