"""A job with compiled code, custom backwards and checkpoints. It fails if a verdict is wrong."""

import contextlib
from unittest import mock

import torch
import torch.nn.functional as F
from torch._inductor import compile_fx, lowering
from torch.utils.checkpoint import checkpoint

import probe


def checked(job):
    """The status, and the operator and the cause of each finding."""
    torch.manual_seed(0)
    with contextlib.suppress(AssertionError), probe.check_operators() as check:
        job()
    print(check.result.report)
    return check.result.status, [(x.op, x.cause) for x in check.result.findings]


def compiled():
    torch.compiler.reset()
    layers = torch.nn.Linear(16, 32), torch.nn.LayerNorm(32), torch.nn.Tanh(), torch.nn.Dropout(0.2)
    model = torch.compile(torch.nn.Sequential(*layers))
    for rows in (8, 5):
        model(torch.randn(rows, 16)).square().sum().backward()


def miscompiled():
    """Inductor's lowering is wrong, so the graph that it was given shows the fault."""
    wrong = {torch.ops.aten.tanh.default: lowering.lowerings[torch.ops.aten.atan.default]}
    with mock.patch.dict(lowering.lowerings, wrong), uncached():
        compiled()


def wrongly_decomposed():
    """Inductor is given a wrong graph, which only Dynamo's graph shows."""
    wrong = {torch.ops.aten.tanh.default: torch.atan}
    table = compile_fx.select_decomp_table() | wrong
    with mock.patch.object(compile_fx, "select_decomp_table", lambda: table), uncached():
        compiled()


def uncached():
    return torch._inductor.config.patch(force_disable_caches=True)


def custom_backward(slope):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, gradient):
            return slope * gradient * ctx.saved_tensors[0].cos()

    Sine.apply(torch.randn(64, requires_grad=True)).sum().backward()


def overwrites_a_saved_tensor():
    y = torch.randn(64, requires_grad=True).tanh()
    y.data.zero_()
    y.sum().backward()


def checkpointed(restores):
    x = torch.randn(64, requires_grad=True)
    y = checkpoint(
        lambda x: F.dropout(x).sin(), x, use_reentrant=False, preserve_rng_state=restores
    )
    y.sum().backward()


for _ in ("cold", "warm"):
    assert checked(compiled) == (0, [])
for job in (miscompiled, wrongly_decomposed):
    assert checked(job)[1][0][0] == "Compiled.Sequential.forward"
assert checked(lambda: custom_backward(1)) == (0, [])
assert checked(lambda: custom_backward(0.99))[1] == [("Autograd.Sine.backward", "wrong_derivative")]
assert checked(overwrites_a_saved_tensor)[1] == [("aten::tanh_backward", "saved_tensor_changed")]
assert checked(lambda: checkpointed(True)) == (0, [])
assert [cause for _, cause in checked(lambda: checkpointed(False))[1]] == ["new_random_draw"]
