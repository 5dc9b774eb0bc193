"""Every call of an ordinary job is judged, or is said to have nothing to check."""

import copy
import functools
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.checkpoint import checkpoint

from tests.e2e.helpers import failed_ops, findings, in_one_step, of, only, with_fault
from trials import jobs
from trials.more_faults import spoiling
from trials.ranks import on_ranks

NOTHING_TO_CHECK = {
    None,
    "by_design",
    "no_values",
    "uninitialised",
    "side_effects",
    "random",
    "raised",
}
FSDP_OPS = ("fsdp::all_gather_copy_in", "fsdp::split_with_sizes_copy", "fsdp::chunk_cat")


def assert_green(server, run):
    rows = server.results(run)
    unchecked = {(row["op"], row["reason"]) for row in rows if row["skip"] not in NOTHING_TO_CHECK}
    assert (findings(rows), unchecked) == ([], set())
    done = server.probe("results", run)
    assert done.returncode == 0, done.stdout + done.stderr
    return rows


def layers():
    """Two ranks cannot share 31 rows evenly, so FSDP pads them."""
    return nn.Sequential(nn.Linear(16, 31), nn.GELU(), nn.LayerNorm(31), nn.Linear(31, 16))


def train(model, steps=2):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for _ in range(steps):
        with jobs.captured(model):
            checkpoint(model, torch.randn(8, 16), use_reentrant=False).square().mean().backward()
            if isinstance(model, fsdp.FullyShardedDataParallel):
                model.clip_grad_norm_(1.0)
            else:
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
    for keys in (
        {},
        {"use_orig_params": True, "mixed_precision": fsdp.MixedPrecision(torch.bfloat16)},
    ):
        train(fsdp.FullyShardedDataParallel(layers(), device_id=torch.device("cpu"), **keys))
    train(sharded())
    train(sharded(torch.bfloat16))


def test_ddp_and_both_fsdps_are_judged_whole(server, run):
    on_ranks(server.config(run), 2, distributed)
    rows = assert_green(server, run)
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


def optimizers_and_scalers():
    optim = torch.optim
    fusable = (optim.Adam, optim.AdamW, optim.Adagrad, functools.partial(optim.SGD, momentum=0.9))
    ways = [(kind, way) for kind in fusable for way in ("fused", "foreach")]
    ways += [(kind, "foreach") for kind in (optim.RMSprop, optim.Adafactor, optim.RAdam)]
    for kind, way in ways:
        model, scaler = (
            nn.Linear(16, 8),
            torch.amp.GradScaler("cpu", 2.0**23, backoff_factor=2**-16),
        )
        optimizer = kind(model.parameters(), lr=0.01, **{way: True})
        for _ in range(3):  # The first step overflows.
            with jobs.captured(model):
                with torch.autocast("cpu", torch.float16):
                    loss = F.mse_loss(model(torch.randn(4, 16)), torch.ones(4, 8))
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()


def common_layers():
    ids, x = torch.randint(9, (2, 6)), torch.randn(2, 6, 16)
    padding = torch.arange(6) > torch.tensor([[3], [5]])
    convolutions = nn.Sequential(
        nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 4, 3)),
        nn.BatchNorm2d(4),
        nn.PReLU(),
        nn.MaxPool2d(2),
        nn.Dropout2d(),
        nn.utils.parametrizations.spectral_norm(nn.ConvTranspose2d(4, 4, 2)),
        nn.InstanceNorm2d(4),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AdaptiveAvgPool2d(2),
    )
    attention, plain = (
        nn.TransformerEncoderLayer(16, 2, 32, p, batch_first=True) for p in (0.1, 0)
    )
    recurrent = nn.LSTM(16, 8), nn.GRU(16, 8)
    bag = nn.EmbeddingBag(9, 4)
    for autocast in (False, True):
        # On a processor with no bfloat16 for oneDNN, torch's LSTM raises unless oneDNN is off.
        torch.backends.mkldnn.enabled = not autocast or torch.ops.mkldnn._is_mkldnn_bf16_supported()
        with jobs.captured():
            with torch.autocast("cpu", enabled=autocast):
                outputs = [convolutions(x.repeat(2, 1, 1, 1)), bag(ids)]
                outputs += [layer(x, src_key_padding_mask=padding) for layer in (attention, plain)]
                outputs += [checkpoint(plain, x.clone().requires_grad_(), use_reentrant=True)]
                outputs += [layer(x)[0] for layer in recurrent]
            sum((y * torch.randn_like(y)).sum() for y in outputs).backward()
    with jobs.captured(), torch.inference_mode():
        plain.eval()(x, src_key_padding_mask=padding), convolutions.eval()(x[None])


def profiled():
    with jobs.captured(), torch.profiler.profile():
        layers()(torch.randn(4, 16)).sum().backward()


@pytest.mark.parametrize("job", [housekeeping, optimizers_and_scalers, common_layers, profiled])
def test_an_ordinary_job_is_judged_whole(server, run, job):
    jobs.run(server.config(run), job)
    assert_green(server, run)


GROUPED = {
    "rows": ((40, 16), (3, 16, 24)),
    "columns": ((3, 24, 16), (16, 40)),
    "inner": ((24, 40), (40, 16)),
}


def grouped_product(layout, dtype):
    left, right = (torch.randn(shape, dtype=dtype) for shape in GROUPED[layout])
    ends = torch.tensor([8, 8, 32], dtype=torch.int32)
    cut = int(layout == "columns")

    def leave_garbage(out):
        if layout != "inner":
            out.narrow(cut, 32, 8).fill_(torch.nan)

    def spoil_last_written(out):
        leave_garbage(out)
        (out if layout == "inner" else out.narrow(cut, 31, 1)).mul_(1.05)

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
def test_hugging_face_models_are_judged_whole(server, run):
    jobs.run(server.config(run), hugging_face_models)
    assert_green(server, run)
