"""Each call of a compiled graph gets a verdict, and compiling under probe changes nothing."""

import contextlib
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch._functorch.config
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

import probe
from trials import jobs
from trials.jobs import captured

BOTH = "the graph that Inductor was given and Dynamo's graph"
slow = partial(pytest.param, marks=pytest.mark.slow)


def compiled_rows(rows):
    return [row for row in rows if row["op"].startswith(("Compiled.", "Python."))]


def assert_all_judged(rows):
    doubtful = [row for row in rows if row["verdict"] in ("fail", "warn")]
    doubtful += [row for row in compiled_rows(rows) if row["verdict"] != "pass"]
    assert [(row["op"], row["reason"]) for row in doubtful] == []
    assert compiled_rows(rows)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm, self.down = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Linear(32, 4)

    def forward(self, x):
        return self.down(F.dropout(self.norm(self.up(x)).relu(), 0.2))


def train(wrap=torch.compile, batches=(8, 8), dtype=None):
    model = Net()
    run = wrap(model)
    for batch in batches:
        with captured(model):
            with torch.autocast("cpu", dtype, enabled=dtype is not None):
                loss = run(torch.randn(batch, 16)).square().mean()
            loss.backward()


def differentiate(function, *shapes, **options):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with captured():
        outputs = torch.utils._pytree.tree_leaves(torch.compile(function, **options)(*inputs))
        sum((x * torch.randn_like(x)).sum() for x in outputs if x.requires_grad).backward()


def dynamic_shapes():
    train(partial(torch.compile, dynamic=True), (8, 5, 13))


def autocast():
    train(dtype=torch.bfloat16)


def graph_break():
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.softmax(-1)

    differentiate(broken, (8, 16))


def checkpointing_around():
    train(lambda model: partial(checkpoint, torch.compile(model), use_reentrant=False))


def checkpointing_inside():
    differentiate(
        lambda x, w: checkpoint(lambda x: (x @ w).tanh(), x, use_reentrant=False), (8, 4), (4, 4)
    )


def views_and_unused_outputs():
    def function(x, y):
        z = (x * y).exp()
        return z.t(), z[1:], x.view(-1), z.argmax(-1), y.detach() + 1

    differentiate(function, (8, 16), (16,))


def changing_scalar():
    scale = torch.compile(lambda x, temperature: (x / temperature).softmax(-1))
    for temperature in (0.5, 0.7, 0.9):
        with captured():
            scale(torch.randn(8, 16), temperature)


def overlapping_inputs():
    def function(a, b):
        a.mul_(2)
        return b + 1

    whole = torch.randn(32)
    with captured():
        torch.compile(function)(whole[:20], whole[10:30])


def compiled_optimizer():
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, foreach=True)
    step = torch.compile(optimizer.step)
    for _ in range(3):
        model(torch.randn(8, 16)).square().mean().backward()
        with captured(model):
            step()


def draws_in_other_layouts():
    def function(x, image):
        noisy = image + torch.randn_like(image)
        return F.dropout(x.t(), 0.5) * 3, F.dropout(noisy, 0.5), F.gumbel_softmax(x)

    x = torch.randn(8, 16, requires_grad=True)
    image = torch.randn(2, 4, 5, 5).to(memory_format=torch.channels_last)
    with captured():
        sum(y.square().sum() for y in torch.compile(function)(x, image)).backward()


def shapes_from_values(slope=1.0):
    def function(x):
        chosen = x[x > 0]
        return Silu.apply(torch.cat([chosen, chosen.sin()])), (x > 1).sum().item() * x

    SLOPE[0] = slope
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        differentiate(function, (64,), fullgraph=True)


def writes_an_activation():
    def function(x, y):
        y = y.sin()
        y.register_hook(lambda gradient: gradient / 2)
        return x.relu_() * y, x[1]

    x, y = (torch.randn(8, 8, requires_grad=True) for _ in range(2))
    with captured():
        hidden = x * 2
        sum(z.square().sum() for z in (*torch.compile(function)(hidden, y), hidden)).backward()


def checkpointed_dropout():
    def block(x, w):
        return F.silu(F.dropout(x @ w))

    differentiate(partial(checkpoint, block, use_reentrant=False), (8, 8), (8, 8))


def single_row_products():
    """Inductor takes these apart, and rounds each term to bfloat16."""
    x, weights = torch.randn(512, 1, 16).bfloat16(), torch.randn(512, 16, 16).bfloat16()
    with captured():
        torch.compile(lambda x, w: torch.bmm(x, w) * 3)(x, weights)


def unfused_bias():
    """As Inductor does on a GPU."""
    aten = torch.ops.aten

    def unfuse(graph):
        for node in graph.find_nodes(op="call_function", target=aten.addmm.default):
            with graph.inserting_before(node):
                product = graph.call_function(aten.mm.default, node.args[1:])
            product.meta = dict(node.meta)
            node.target, node.args = aten.add.Tensor, (product, node.args[0])

    with torch._inductor.config.patch(post_grad_custom_post_pass=unfuse):
        train()


def custom_operator():
    @torch.library.custom_op("compiled::triple_", mutates_args=("x",))
    def triple_(x: torch.Tensor) -> None:
        x.mul_(3)

    def function(x):
        y = x.sin()
        triple_(y)
        return y.cos()

    with captured():
        torch.compile(function)(torch.randn(64))


def flex():
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 128, 128, device="cpu")
    attend = partial(
        flex_attention, score_mod=lambda s, b, h, q, k: s - (q - k) / 16, block_mask=mask
    )
    with captured():
        torch.compile(attend)(*torch.randn(3, 1, 2, 128, 16))


def eager_random_numbers():
    train(partial(torch.compile, options={"fallback_random": True}))


SLOPE = [1.0]


class Silu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return g * x.sigmoid() * (1 + SLOPE[0] * x * (1 - x.sigmoid()))


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, g):
        return g


def custom_functions(slope=1.0, backend="inductor"):
    SLOPE[0] = slope
    differentiate(
        lambda x, y: Silu.apply(x) * Round.apply(y), (64,), (64,), fullgraph=True, backend=backend
    )


def compiled_halves(slope=1.0):
    """As Megatron's fused activations are."""
    forward = torch.compile(lambda x: x * x.sigmoid())
    backward = torch.compile(lambda g, x, k: g * x.sigmoid() * (1 + k * x * (1 - x.sigmoid())))

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, g):
            return backward(g, *ctx.saved_tensors, slope)

    with captured():
        Fused.apply(torch.randn(64, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(
    "job",
    [
        train,
        *map(
            slow,
            (dynamic_shapes, autocast, graph_break, checkpointing_around, checkpointing_inside),
        ),
        *map(
            slow,
            (views_and_unused_outputs, changing_scalar, overlapping_inputs, compiled_optimizer),
        ),
        *map(slow, (unfused_bias, eager_random_numbers, custom_functions, compiled_halves)),
        *map(slow, (draws_in_other_layouts, shapes_from_values, single_row_products)),
        slow(writes_an_activation),
    ],
)
def test_healthy_code_passes_against_both_graphs(judge, job):
    rows = judge(job)
    assert_all_judged(rows)
    assert [row["reason"] for row in compiled_rows(rows) if BOTH not in row["reason"]] == []


@pytest.mark.parametrize("job", [slow(custom_operator), slow(flex), slow(checkpointed_dropout)])
def test_dynamos_graph_stands_in_for_a_higher_order_operator(judge, job):
    rows = judge(job)
    assert_all_judged(rows)
    assert all("tolerance of Dynamo's graph" in row["reason"] for row in compiled_rows(rows))


def recomputed_dropout():
    torch._functorch.config.activation_memory_budget = 0.0
    differentiate(lambda x, w: F.dropout(x @ w, 0.5), (8, 16), (16, 16))


@pytest.mark.parametrize(
    ("job", "op", "stage"),
    [
        slow(recomputed_dropout, "Compiled.<lambda>.backward", "aot_autograd"),
        slow(partial(custom_functions, 0.99), "Compiled.<lambda>.backward", "aot_autograd"),
        slow(partial(shapes_from_values, 0.99), "Compiled.function.backward", "aot_autograd"),
        (
            partial(custom_functions, 0.99, "aot_eager"),
            "Compiled.<lambda>.backward",
            "after_dynamo",
        ),
        slow(partial(compiled_halves, 0.99), "Autograd.Fused.backward", None),
    ],
)
def test_a_backward_that_is_not_the_derivative_fails(judge, job, op, stage):
    (row,) = (row for row in judge(job) if row["verdict"] == "fail")
    assert (row["op"], row["stage"], row["phase"]) == (op, stage, "backward")
    assert row["source"].startswith(__file__)


def vendors_back_end(error):
    def backend(graph, _):
        return lambda x: [torch.from_numpy(np.tanh(x.numpy() * 2) * (1 + error))]

    with captured():
        torch.compile(lambda x: (x * 2).tanh(), backend=backend)(torch.randn(64))


@pytest.mark.parametrize(
    ("job", "verdict"),
    [
        (partial(train, partial(torch.compile, backend="aot_eager")), "pass"),
        (partial(train, partial(torch.compile, backend="aot_eager"), dtype=torch.bfloat16), "pass"),
        (partial(vendors_back_end, 0), "pass"),
        (partial(vendors_back_end, 0.001), "fail"),
    ],
)
def test_any_back_end_is_held_against_dynamos_graph(judge, job, verdict):
    assert {row["verdict"] for row in compiled_rows(judge(job))} == {verdict}


def trained_with(optimizer, backend, within):
    weight = nn.Parameter(torch.ones(4))
    optimizer = optimizer([weight], lr=0.1)
    step = torch.compile(optimizer.step, backend=backend)
    for gradient in (1.0, 2.0, 3.0):
        weight.grad = torch.full((4,), gradient)
        with within():
            step()
    return [(x.tolist(), x._version) for x in (weight, *optimizer.state[weight].values())]


@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
@pytest.mark.parametrize(
    "optimizer", [torch.optim.Adam, partial(torch.optim.SGD, momentum=0.9), slow(torch.optim.NAdam)]
)
def test_a_compiled_optimizer_is_judged_and_its_state_is_left_alone(
    server, run, optimizer, backend
):
    watched = jobs.run(server.config(run), trained_with, optimizer, backend, captured).value
    assert watched == jobs.run(None, trained_with, optimizer, backend, contextlib.nullcontext).value
    assert_all_judged(server.results(run))


def stops_the_trace_with_flags_set():
    def function(x):
        with sdpa_kernel(SDPBackend.MATH):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    with captured():
        torch.compile(function, backend="aot_eager")(torch.randn(8))
    return torch.backends.cuda.flash_sdp_enabled()


def test_a_graph_that_cannot_be_followed_is_a_gap_and_leaves_no_flag_set(server, run):
    assert jobs.run(server.config(run), stops_the_trace_with_flags_set).value
    assert [row["skip"] for row in compiled_rows(server.results(run))] == ["opaque"]


def rounds_less():
    with captured():
        torch.compile(lambda x: (x * 3 + 1).tanh() * x - x)(torch.randn(4096, dtype=torch.bfloat16))


@pytest.mark.slow
def test_a_verdict_says_when_compiled_code_rounds_less_than_eager(judge):
    (row,) = compiled_rows(judge(rounds_less))
    assert row["reason"].endswith("so it is closer to the exact result than eager")


class Quantise(torch.autograd.Function):
    @staticmethod
    def forward(w):
        return (w * 8).round() / 8

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def dropped_backward():
    """Under torch.func.grad, Dynamo differentiates the forward and ignores the backward."""
    gradient = torch.compile(torch.func.grad(lambda w: Quantise.apply(w).square().sum() + w.sum()))
    with captured():
        gradient(torch.randn(64))


@pytest.mark.slow
def test_with_rerun_a_fault_in_tracing_is_found(judge):
    (row,) = (row for row in judge(dropped_backward, rerun=True) if row["verdict"] == "fail")
    assert row["stage"] == "dynamo"


def train_with_state():
    model, seen = Net(), []

    def forward(x):
        seen.append(len(seen))
        return model(x)

    run, optimizer = torch.compile(forward), torch.optim.SGD(model.parameters(), 0.1)
    with captured(model):
        run(torch.randn(8, 16)).sum().backward()
        optimizer.step()
    return seen, [x.tolist() for x in (*model.state_dict().values(), torch.get_rng_state())]


@pytest.mark.slow
def test_a_rerun_leaves_weights_buffers_lists_and_the_random_state_as_they_were(server, run):
    plain = jobs.run(server.config(run + "-plain"), train_with_state).value
    assert jobs.run(server.config(run, rerun=True), train_with_state).value == plain
    rows = server.results(run)
    assert not [row for row in rows if row["verdict"] in ("fail", "warn")]
    assert any(row["op"] == "Python.forward" for row in rows)


# It prints the keys of both caches, the generated code and the gradients.
SCRIPT = """
import hashlib, os, sys, torch
from torch._dynamo.utils import counters
def make():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Dropout(0.2))
    return model, torch.compile(model)
def step():
    torch.manual_seed(1)
    model.zero_grad()
    run(torch.randn(8, 16)).square().sum().backward()
way = sys.argv[1]
if way == "checked":
    import probe
model, run = make()
step()
if way != "plain":
    import probe
    with probe.check_operators(accept_gaps="not_replayed") as check:
        step()
    late = "it agrees with the graph that Inductor was given, but" in check.result.report
    assert (check.result.skipped, late) == ((0, False) if way == "checked" else (2, True))
cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
for folder, _, files in sorted(os.walk(cache)):
    if "graph" in os.path.relpath(folder, cache) or "aotautograd" in folder:
        print(os.path.relpath(folder, cache))
    print(*sorted(name for name in files if name.endswith((".py", ".cpp"))), end="")
print(hashlib.sha256(model[0].weight.grad.numpy().tobytes()).hexdigest())
print(dict(counters["aot_autograd"]), counters["inductor"]["fxgraph_cache_hit"], file=sys.stderr)
"""


@pytest.mark.slow
def test_every_cache_works_and_keys_code_and_results_stay_the_same(tmp_path):
    def start(way, cache, **variables):
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / cache)} | variables
        command = [sys.executable, "-c", SCRIPT, way]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done

    plain = start("plain", "first").stdout
    assert start("checked", "second").stdout == plain
    warm = start("checked", "first")
    assert (warm.stdout, "'autograd_cache_hit': 1" in warm.stderr) == (plain, True)
    half_warm = start("checked", "first", TORCHINDUCTOR_AUTOGRAD_CACHE="0")
    assert (half_warm.stdout, half_warm.stderr.split()[-1]) == (plain, "2")
    assert start("imported late", "first").stdout == plain


@pytest.mark.slow
def test_a_call_into_an_extension_is_a_gap(tmp_path):
    from torch.utils.cpp_extension import load_inline  # noqa: PLC0415

    source = """
        #include <torch/csrc/utils/pybind.h>
        void twice(at::Tensor x) { x.data_ptr<float>()[0] *= 2; }
        int version() { return 1; }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", twice).def("version", version); }
    """
    built = load_inline("twice", source, build_directory=str(tmp_path), no_implicit_headers=True)
    twice, x = built.twice, torch.ones(4)
    with probe.check_operators(accept_gaps="unseen_kernel") as check:
        for _ in range(100):  # The interpreter calls a builtin in another way once it is warm.
            twice(x * built.version())
    assert check.result.unseen == 100


def mostly_unknown():
    @torch.library.custom_op("compiled::unknown", mutates_args=())
    def unknown(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    left, right, other = torch.ones(4, 8), torch.ones(8, 2), torch.ones(384)
    with captured():
        left @ right  # 4 * 2 sums of 8 products are 128 operations.
        unknown(other)


def test_results_give_the_share_of_the_arithmetic_that_was_judged(judge, server, run):
    judge(mostly_unknown)
    assert "Judged: 25% of the arithmetic" in server.probe("results", run).stdout
    assert json.loads(server.probe("results", run, "--summary").stdout)["judged_arithmetic"] == 0.25
