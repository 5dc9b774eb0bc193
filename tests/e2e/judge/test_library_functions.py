"""Healthy training through libraries' autograd functions and checkpoints raises no alarm."""

import functools
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils import checkpoint as checkpointing

from tests.e2e.answers import summary
from trials import environments, jobs
from trials.jobs import captured
from trials.ranks import on_ranks

PRECISIONS = ("float32", "bfloat16", "autocast")
WIDTH = 32


def gradients_of_a_step(model, loss_of, precision):
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
        loss = loss_of(model)
    loss.backward()
    return [loss, *(weight.grad for weight in model.parameters()), *model.buffers()]


def as_bytes(tensor):
    if tensor is None:
        return None
    local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return local.detach().double().numpy().tobytes()


def train(build, precisions, *args):
    """Takes one captured step in each precision, and requires the results of a plain step.

    `build` takes the dtype and `args`, and returns a model and the function that gives its loss.
    """
    for precision in precisions:
        dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        outcomes = []
        for watched in (False, True):
            torch.manual_seed(0)
            model, loss_of = build(dtype, *args)
            if watched:
                with captured(model):
                    tensors = gradients_of_a_step(model, loss_of, precision)
            else:
                tensors = gradients_of_a_step(model, loss_of, precision)
            outcomes.append([as_bytes(x) for x in (*tensors, torch.get_rng_state())])
        assert outcomes[0] == outcomes[1], f"capture changed the results in {precision}"


def quiet_rows(server, run, task="tensor"):
    """The run's calls. None is a finding, and there is no gap that `task` could have filled."""
    rows = server.results(run)
    alarms = [
        f"step {row['step']}: {row['op']}: {row['verdict']}, {row['cause']}: {row['reason']}"
        for row in rows
        if row["verdict"] in ("fail", "warn")
    ]
    assert not alarms, "\n".join(alarms)
    gaps = summary(server, run)["gaps"]
    assert [gap for gap in gaps if task == "tensor" or gap["kind"] != "nothing_checked"] == []
    return rows


def functions_in(rows):
    """The custom functions whose backward was recorded, each with its verdicts or skips."""
    met = {}
    for row in rows:
        if row["op"].startswith("Autograd."):
            met.setdefault(row["op"].split(".")[1], set()).add(row["skip"] or row["verdict"])
    return met


def assert_met(rows, proved=(), excused=()):
    """The `proved` functions pass. The `excused` ones may be skipped as meant to differ."""
    met = functions_in(rows)
    assert set(met) >= {*proved, *excused}, met
    assert all(met[name] == {"pass"} for name in proved), met
    assert all(verdicts <= {"pass", "by_design"} for verdicts in met.values()), met


def regression(model, dtype, rows=16):
    x, y = torch.randn(2, rows, WIDTH, dtype=dtype)
    x.requires_grad_()
    return model, lambda model: (model(x).float() - y).square().mean()


def mlp(bias=True):
    return nn.Sequential(nn.Linear(WIDTH, 64, bias), nn.GELU(), nn.Linear(64, WIDTH, bias))


# The models of transformers.

SIZES = {
    "vocab_size": 64,
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
REFORMER = {
    "vocab_size": 64,
    "hidden_size": WIDTH,
    "num_attention_heads": 2,
    "attention_head_size": 16,
    "feed_forward_size": 64,
    "attn_layers": ["local", "lsh"],
    "axial_pos_shape": [4, 4],
    "axial_pos_embds_dim": [16, 16],
    "max_position_embeddings": 16,
    "local_attn_chunk_length": 4,
    "lsh_attn_chunk_length": 4,
    "num_buckets": 2,
    # After LSH attention, Reformer's backward draws another dropout mask, which is a real fault.
    "hidden_dropout_prob": 0.0,
}
CONFIGS = {
    "bloom": SIZES | {"hidden_dropout": 0.1, "attention_dropout": 0.1},
    "gpt2": SIZES | {"num_hidden_layers": 2},
    "ibert": SIZES | {"quant_mode": True},
    "llama": SIZES | {"num_hidden_layers": 2, "attention_dropout": 0.1},
    "phimoe": SIZES | {"num_key_value_heads": 2, "num_local_experts": 4},
    "recurrent_gemma": SIZES | {"num_hidden_layers": 3, "lru_width": WIDTH},
    "reformer": REFORMER,
    "sew-d": SIZES
    | {
        "conv_dim": (8, 8),
        "conv_stride": (2, 2),
        "conv_kernel": (4, 4),
        "num_conv_pos_embeddings": 4,
        "num_conv_pos_embedding_groups": 2,
        "position_buckets": 8,
        "mask_time_prob": 0.0,
    },
    "yoso": SIZES | {"use_expectation": True},
}


def transformer(dtype, kind, reentrant=None):
    import transformers  # noqa: PLC0415

    # Reformer seeds its dropout from the operating system, so no two steps would be alike.
    torch.seed = lambda: int(torch.randint(1 << 30, ()))
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind], use_cache=False)
    model = transformers.AutoModel.from_config(config).to(dtype).train()
    model.pooler = None
    if reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    batch = torch.randn(2, 80, dtype=dtype) if kind == "sew-d" else torch.randint(3, 64, (2, 16))

    def loss_of(model):
        states = model(batch).last_hidden_state.float()
        return (states - torch.randn_like(states)).square().mean()

    return model, loss_of


def bitnet(dtype):
    from transformers.integrations.bitnet import AutoBitLinear  # noqa: PLC0415

    return regression(AutoBitLinear(WIDTH, WIDTH, online_quant=True).to(dtype), dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "proved", "excused"),
    [
        ("bloom", ["GeLUFunction"], []),
        ("ibert", [], ["SymmetricQuantFunction", "FixedPointMul", "floor_ste", "round_ste"]),
        ("phimoe", [], ["PhimoeMultiplier"]),
        ("recurrent_gemma", [], ["SqrtBoundDerivative"]),
        ("reformer", [], ["_ReversibleFunction", "ReverseSort"]),
        ("sew-d", ["XSoftmax", "XDropout"], []),
        ("yoso", [], ["YosoCumulation"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_functions_of_transformers_raise_no_alarm(server, run, kind, proved, excused):
    jobs.run(server.config(run), train, transformer, PRECISIONS, kind)
    assert_met(quiet_rows(server, run), proved, excused)


@pytest.mark.slow
def test_quantisers_with_a_compiled_forward_raise_no_alarm(server, run):
    jobs.run(server.config(run), train, bitnet, ["float32"])
    assert_met(quiet_rows(server, run), excused=["WeightQuant", "ActQuant"])


def assert_quiet_recomputation(server, run, task):
    assert any(row["phase"] == "recompute" for row in quiet_rows(server, run, task))


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [True, False], ids=["reentrant", "hooks"])
@pytest.mark.parametrize(
    ("kind", "task"), [("bloom", "tensor"), ("llama", "tensor"), ("gpt2", "statistics")]
)
def test_checkpointed_transformers_with_dropout_raise_no_alarm(server, run, kind, task, reentrant):
    jobs.run(server.config(run, task), train, transformer, PRECISIONS, kind, reentrant)
    assert_quiet_recomputation(server, run, task)


# The quantised training of torchao.


@pytest.fixture(scope="module")
def torchao():
    return environments.folder_with("torchao", "0.18.0")


def quantised(dtype, folder, recipe):
    sys.path.append(str(folder))
    from torchao import float8, quantization  # noqa: PLC0415
    from torchao.prototype import quantized_training as training  # noqa: PLC0415
    from torchao.quantization import qat  # noqa: PLC0415
    from torchao.sparsity import supermask  # noqa: PLC0415

    model = mlp(bias=False).to(dtype)
    match recipe:
        case "qat_int":
            activations = qat.IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False)
            weights = qat.IntxFakeQuantizeConfig(torch.int4, group_size=16)
            config = qat.QATConfig(activation_config=activations, weight_config=weights)
            quantization.quantize_(model, config)
        case "qat_float8":
            both = qat.Float8FakeQuantizeConfig()
            quantization.quantize_(model, qat.QATConfig(activation_config=both, weight_config=both))
        case "float8":
            config = float8.Float8LinearConfig(emulate=True)
            float8.convert_to_float8_training(model, config=config)
        case "int8_weights":
            quantization.quantize_(model, training.int8_weight_only_quantized_training())
        case "int8_mixed":
            quantization.quantize_(
                model, training.Int8MixedPrecisionTrainingConfig(module_swap=True)
            )
        case "bitnet":
            quantization.quantize_(model, training.bitnet_training())
        case "supermask":
            model[0] = supermask.SupermaskLinear.from_linear(model[0], 0.5, 4).to(dtype)
        case "nf4":
            frozen = quantization.to_nf4(torch.randn(WIDTH, WIDTH, dtype=dtype), 16, 4)
            model.register_forward_hook(lambda _, __, y: nn.functional.linear(y, frozen))
    return regression(model, dtype, rows=32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "excused"),
    [
        ("qat_int", ["_Round"]),
        ("qat_float8", ["_RoundToFloat8"]),
        ("float8", ["matmul_with_hp_or_float8_args"]),
        ("int8_mixed", ["_Int8MixedPrecisionTrainingLinearFunction"]),
        ("supermask", ["GetSubnet", "ApplyMask"]),
        ("int8_weights", []),
        ("bitnet", []),
        ("nf4", []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_functions_of_torchao_raise_no_alarm(server, run, torchao, recipe, excused):
    jobs.run(server.config(run), train, quantised, PRECISIONS, torchao, recipe)
    assert_met(quiet_rows(server, run), excused=excused)


# Functions in the manner of libraries that need an accelerator.


class Router(torch.autograd.Function):
    """The weights of the eight best experts. In bfloat16 the eighth often ties with the ninth."""

    @staticmethod
    def forward(context, logits):
        context.shares = logits.softmax(-1)
        weights, context.chosen = context.shares.topk(8)
        return weights

    @staticmethod
    def backward(context, gradient):
        shares = context.shares
        spread = torch.zeros_like(shares).scatter_(-1, context.chosen, gradient)
        return shares * (spread - (spread * shares).sum(-1, keepdim=True))


class Tiled(torch.autograd.Function):
    """Like DeepSpeed's TiledMLP, it gives the weight its gradient by an inner backward pass."""

    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x)
        context.weight = weight
        return torch.cat([(tile @ weight).tanh() for tile in x.chunk(2)])

    @staticmethod
    def backward(context, gradient):
        x = context.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            for tile, part in zip(x.chunk(2), gradient.chunk(2), strict=True):
                (tile @ context.weight).tanh().backward(part)
        return x.grad, None


def through(dtype, function):
    def after(layer, _, y):
        if function is Router:
            return Router.apply(y / 10).repeat(1, WIDTH // 8)
        return Tiled.apply(y, layer.weight)

    model = nn.Linear(WIDTH, WIDTH, dtype=dtype)
    model.register_forward_hook(after)
    return regression(model, dtype)


@pytest.mark.parametrize("function", [Router, Tiled])
def test_a_function_that_trains_correctly_raises_no_alarm(server, run, function):
    jobs.run(server.config(run), train, through, ["float32", "bfloat16"], function)
    assert_met(quiet_rows(server, run), excused=[function.__name__])


# The activation checkpointing of torch.


def saves_products(_, operator, *args, **kwargs):
    policy = checkpointing.CheckpointPolicy
    products = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)
    return policy.MUST_SAVE if operator in products else policy.PREFER_RECOMPUTE


class Checkpointed(nn.Module):
    """`how` has the arguments of the checkpoint."""

    def __init__(self, inner, **how):
        super().__init__()
        self.inner, self.how = inner, how

    def forward(self, x):
        return checkpointing.checkpoint(self.inner, x, **self.how)


def checkpointed(dtype, layers, manner):
    def block():
        match layers:
            case "dropout":
                return nn.Sequential(mlp(), nn.Dropout(0.2), nn.LayerNorm(WIDTH))
            case "batch_norm":
                return nn.Sequential(mlp(), nn.BatchNorm1d(WIDTH), nn.ReLU(inplace=True))
            case "attention":
                return nn.TransformerEncoderLayer(WIDTH, 2, 64, dropout=0.1)
            case "fused_attention":
                # Without gradients, torch runs such a layer as one fused operator.
                layer = nn.TransformerEncoderLayer(WIDTH, 2, 64, batch_first=True).eval()
                return nn.Sequential(nn.Unflatten(0, (2, -1)), layer, nn.Flatten(0, 1))
            case "lstm":
                lstm = nn.LSTM(WIDTH, WIDTH)
                lstm.register_forward_hook(lambda _, __, results: results[0])
                return nn.Sequential(lstm, nn.Linear(WIDTH, WIDTH))

    def wrapped():
        match manner.split("_in_"):
            case ["selective"]:
                contexts = checkpointing.create_selective_checkpoint_contexts
                context_fn = functools.partial(contexts, saves_products)
                return Checkpointed(block(), use_reentrant=False, context_fn=context_fn)
            case [inner, outer]:
                nested = Checkpointed(block(), use_reentrant=inner == "reentrant")
                both = nn.Sequential(block(), nested, nn.Tanh())
                return Checkpointed(both, use_reentrant=outer == "reentrant")
        return Checkpointed(block(), use_reentrant=manner == "reentrant")

    return regression(nn.Sequential(wrapped(), wrapped()).to(dtype), dtype)


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize(
    ("layers", "manner"),
    [
        *(
            (layers, manner)
            for layers in ("dropout", "batch_norm", "attention")
            for manner in ("reentrant", "hooks", "selective")
        ),
        ("fused_attention", "reentrant"),
        ("fused_attention", "hooks_in_reentrant"),
        ("lstm", "reentrant"),
        ("dropout", "hooks_in_hooks"),
        ("dropout", "hooks_in_reentrant"),
        ("dropout", "reentrant_in_hooks"),
        ("dropout", "reentrant_in_reentrant"),
    ],
)
def test_a_faithful_recomputation_raises_no_alarm(server, run, layers, manner, task):
    jobs.run(server.config(run, task), train, checkpointed, PRECISIONS, layers, manner)
    assert_quiet_recomputation(server, run, task)


def forgets_the_random_state(dtype, reentrant):
    block = nn.Sequential(mlp(), nn.Dropout(0.2), nn.LayerNorm(WIDTH))
    return regression(Checkpointed(block, use_reentrant=reentrant, preserve_rng_state=False), dtype)


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize("reentrant", [True, False], ids=["reentrant", "hooks"])
def test_a_recomputation_with_another_dropout_mask_does_raise_one(server, run, reentrant, task):
    jobs.run(server.config(run, task), train, forgets_the_random_state, ["float32"], reentrant)
    rows = server.results(run)
    assert {row["cause"] for row in rows if row["verdict"] == "fail"} == {"new_random_draw"}


# Parallel training on two ranks.


class Residual(nn.Module):
    """After FSDP's hooks have broken the graph, Dynamo compiles no module of torch's own."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return x + self.inner(x)


def parallel(dtype, kind, variant):
    from torch.distributed import fsdp  # noqa: PLC0415
    from torch.distributed.tensor import parallel as tp  # noqa: PLC0415

    mesh = dist.init_device_mesh("cpu", (2,))
    model = nn.Sequential(mlp(), mlp()).to(dtype)
    if variant == "checkpointed":
        model = nn.Sequential(*(Checkpointed(block, use_reentrant=False) for block in model))
    elif variant == "compiled":
        model = nn.Sequential(*map(Residual, model))
        for block in model:
            block.compile()
    match kind:
        case "ddp":
            model = nn.parallel.DistributedDataParallel(model)
        case "fsdp1":
            shard = functools.partial(fsdp.FullyShardedDataParallel, device_id=torch.device("cpu"))
            model = shard(nn.Sequential(*map(shard, model)))
        case "fsdp2":
            for module in (*model, model):
                fsdp.fully_shard(module, mesh=mesh)
        case "tensor_parallel":
            for block in model:
                plan = {"0": tp.ColwiseParallel(), "2": tp.RowwiseParallel()}
                tp.parallelize_module(block, mesh, plan)
    if kind != "tensor_parallel":
        torch.manual_seed(dist.get_rank())
    return regression(model, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "variant", "excused"),
    [
        ("fsdp1", "plain", []),
        ("fsdp1", "checkpointed", []),
        ("fsdp2", "plain", ["RegisterPostBackwardFunction"]),
        ("fsdp2", "checkpointed", ["RegisterPostBackwardFunction"]),
        ("tensor_parallel", "plain", ["Redistribute", "_FromTorchTensor", "_ToTorchTensor"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sharded_training_raises_no_alarm(server, run, kind, variant, excused):
    on_ranks(server.config(run), 2, train, parallel, PRECISIONS, kind, variant)
    rows = quiet_rows(server, run)
    assert {row["rank"] for row in rows} == {0, 1}
    assert_met(rows, excused=excused)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ddp", "fsdp2"])
def test_data_parallel_training_of_a_compiled_model_raises_no_alarm(server, run, kind):
    on_ranks(server.config(run), 2, train, parallel, ["float32"], kind, "compiled")
    graphs = [row for row in quiet_rows(server, run) if row["op"].startswith("Compiled.")]
    assert {(row["rank"], row["verdict"]) for row in graphs} == {(0, "pass"), (1, "pass")}
