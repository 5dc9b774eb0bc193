"""Every call of an ordinary job is judged, or is said to have nothing to check."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.checkpoint import checkpoint

from tests.e2e.helpers import failed_ops, findings, in_one_step, of, only, with_fault
from tests.e2e.ranks import on_ranks
from trials import jobs
from trials.more_faults import spoiling

NOTHING_TO_CHECK = {None, "no_values", "uninitialised", "side_effects", "random", "raised"}
FSDP_OPS = ("fsdp::all_gather_copy_in", "fsdp::split_with_sizes_copy", "fsdp::chunk_cat")


def unchecked(rows):
    return {(row["op"], row["reason"]) for row in rows if row["skip"] not in NOTHING_TO_CHECK}


def layers():
    """Two ranks cannot share 31 rows evenly, so FSDP pads them."""
    return nn.Sequential(nn.Linear(16, 31), nn.GELU(), nn.LayerNorm(31), nn.Linear(31, 16))


def train(model, steps=2):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for _ in range(steps):
        with jobs.captured(model):
            checkpoint(model, torch.randn(8, 16), use_reentrant=False).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()


def sharded(dtype=None):
    model, mesh = layers(), init_device_mesh("cpu", (2,))
    policy = fsdp.MixedPrecisionPolicy(dtype, torch.float32)
    for module in (model[0], model[3], model):
        fsdp.fully_shard(module, mesh=mesh, mp_policy=policy)
    return model


def distributed():
    train(nn.parallel.DistributedDataParallel(layers(), gradient_as_bucket_view=True), 3)
    train(sharded())
    train(sharded(torch.bfloat16))


def test_ddp_and_fsdp2_are_judged_whole(server, run):
    on_ranks(server.config(run), 2, distributed)
    rows = server.results(run)
    assert (findings(rows), unchecked(rows)) == ([], set())
    for op in FSDP_OPS:
        assert {(row["verdict"], row["reason"]) for row in of(rows, op)} == {("pass", "exact")}


def faulty_packing():
    def nudge(tensor):
        tensor.detach().numpy().flat[0] += 1e-3

    def last_out(sound, *args, out, **kwargs):
        sound(*args, out=out, **kwargs)
        nudge(out[-1] if isinstance(out, list) else out)

    kernels = (spoiling(nudge), last_out, last_out)
    library = torch.library.Library("fsdp", "IMPL")
    for op, kernel in zip(FSDP_OPS, kernels, strict=True):
        sound = torch.library.get_kernel(op, "CPU")

        def faulty(keys, *args, sound=sound, kernel=kernel, **kwargs):
            return kernel(lambda *a, **k: sound.call_boxed(keys, *a, **k), *args, **kwargs)

        library.impl(
            op.removeprefix("fsdp::"), faulty, "CPU", with_keyset=True, allow_override=True
        )
    shards = [torch.randn(6), torch.randn(4)]
    with jobs.captured():
        _, buffer = torch.ops.fsdp.all_gather_copy_in(shards, torch.zeros(20), [6, 4], 10, 1)
        out = [torch.zeros(2, 6), torch.zeros(2, 4)]
        torch.ops.fsdp.split_with_sizes_copy(buffer.view(2, 10), [6, 4], 1, out=out)
        torch.ops.fsdp.chunk_cat([torch.randn(3, 2), torch.randn(5)], 0, 2, out=torch.zeros(2, 7))


def test_a_fault_in_fsdp2s_packing_fails(judge):
    assert failed_ops(judge(faulty_packing)) == set(FSDP_OPS)


def housekeeping():
    model, file = layers(), io.BytesIO()
    data = torch.utils.data.TensorDataset(torch.randn(8, 16))
    with jobs.captured():
        for (batch,) in torch.utils.data.DataLoader(data, 4, shuffle=True):
            batch.is_pinned(), batch.is_set_to(batch)
            with torch.profiler.record_function("forward"):
                copy.deepcopy(model)(batch).sum().item()
        torch.save(model.state_dict(), file)
        file.seek(0)
        model.load_state_dict(torch.load(file))
        with torch.device("meta"):
            empty = layers()
        empty.to_empty(device="cpu"), model.to("meta")


def test_loading_copying_and_meta_tensors_leave_nothing_unchecked(judge):
    rows = judge(housekeeping)
    assert (findings(rows), unchecked(rows)) == ([], set())


GROUPED = {
    "rows": ((40, 16), (3, 16, 24)),
    "columns": ((3, 24, 16), (16, 40)),
    "inner": ((24, 40), (40, 16)),
}


def grouped_product(layout, dtype):
    left, right = (torch.randn(shape, dtype=dtype) for shape in GROUPED[layout])
    ends = torch.tensor([8, 8, 32], dtype=torch.int32)

    def leave_garbage(out):
        if layout != "inner":
            out.narrow(layout == "columns", 32, 8).fill_(torch.nan)

    def spoil_last_written(out):
        leave_garbage(out)
        (out if layout == "inner" else out.narrow(layout == "columns", 31, 1)).mul_(1.05)

    for change in (leave_garbage, spoil_last_written):
        with_fault("aten::_grouped_mm", spoiling(change), torch._grouped_mm, left, right, ends)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", GROUPED)
def test_a_grouped_product_is_compared_up_to_its_last_offset(judge, layout, dtype):
    sound, spoilt = of(judge(grouped_product, layout, dtype), "aten::_grouped_mm")
    assert (sound["verdict"], sound["overflow"], spoilt["verdict"]) == ("pass", None, "fail")


def bucket_of_gradients():
    """The call is judged in parts, and each part's neighbour is written by the next."""
    in_one_step(torch._foreach_mul_, list(torch.ones(17_000_016).split(17_000_000)), 3.0)


def test_neighbours_in_a_bucket_are_no_stray_write_in_a_large_foreach_call(judge):
    assert only(judge(bucket_of_gradients), "aten::_foreach_mul_.Scalar")["verdict"] == "pass"


def hugging_face_models():
    import transformers  # noqa: PLC0415

    sizes = {
        "vocab_size": 64,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    }
    ids = torch.randint(3, 64, (2, 12))
    mask = F.pad(torch.ones(2, 9, dtype=torch.long), (3, 0))
    for config in (transformers.LlamaConfig(**sizes), transformers.MixtralConfig(**sizes)):
        model = transformers.AutoModelForCausalLM.from_config(config)
        model.gradient_checkpointing_enable()
        with jobs.captured(model):
            model.train()(ids, attention_mask=mask, labels=ids).loss.backward()
            torch.optim.AdamW(model.parameters(), fused=True).step()
            model.eval().generate(ids, attention_mask=mask, max_new_tokens=2, do_sample=True)


@pytest.mark.slow
def test_hugging_face_models_are_judged_whole(judge):
    rows = judge(hugging_face_models)
    assert (findings(rows), unchecked(rows)) == ([], set())
