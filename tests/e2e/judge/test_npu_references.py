"""The server judges Ascend's fused operators, which it does not have, from its own formulas."""

import pytest
import torch

from tests.e2e import npu_stand_in
from tests.e2e.helpers import findings, only
from trials.jobs import captured


def call_attention(npu, r):
    causal = torch.ones(2048, 2048, dtype=torch.bool).triu(1)
    for layout, query, key, options in [
        ("BNSD", (2, 4, 6, 8), (2, 2, 9, 8), {"sparse_mode": 3, "atten_mask": causal}),
        (
            "BSND",
            (2, 6, 4, 8),
            (2, 6, 4, 8),
            {"sparse_mode": 2, "atten_mask": causal, "pse": r(2, 4, 6, 6)},
        ),
        ("BSH", (2, 6, 32), (2, 6, 8), {"sparse_mode": 4, "pre_tockens": 2, "next_tockens": 1}),
        ("SBH", (6, 2, 32), (7, 2, 32), {"atten_mask": torch.eye(6, 7, dtype=torch.bool)}),
    ]:
        q, k, v = r(*query), r(*key), r(*key)
        npu.npu_fusion_attention(q, k, v, 4, layout, scale=0.3, **options)
        npu.npu_fusion_attention_grad(q, k, v, r(*query), 4, layout, scale_value=0.3, **options)


def call_everything(dtype, faulty):
    library = npu_stand_in.register((lambda x: x.mul_(1.25)) if faulty else None)
    npu = torch.ops.npu

    def r(*shape):
        return torch.randn(shape).to(dtype)

    def state():
        return {"var": r(9, 7), "m": r(9, 7), "v": r(9, 7).abs()}

    x, mask = r(4, 8), torch.rand(8, 8) > 0.7
    with captured():
        for flag in (False, True):
            npu.npu_apply_adam_w(
                0.9**2,
                0.99**2,
                0.1,
                0.1,
                0.9,
                0.99,
                1e-8,
                r(9, 7),
                r(9, 7).abs(),
                flag,
                flag,
                **state(),
            )
            npu.npu_apply_adam(
                0.9**2, 0.99**2, 0.1, 0.9, 0.99, 1e-8, r(9, 7), False, flag, **state()
            )
            npu.npu_confusion_transpose(r(2, 3, 4), [2, 0, 1], [4, 3, 2], flag)
            npu.npu_confusion_transpose_backward(r(2, 3, 4), [2, 0, 1], [4, 3, 2], flag)
            y = npu.npu_scaled_masked_softmax(r(2, 8, 8), mask, 0.5, flag)
            npu.npu_scaled_masked_softmax_backward(r(2, 8, 8), y, mask, 0.5, flag)
            npu.matmul_backward(r(5, 2, 4), r(1, 2, 3), r(5, 3, 4), [True, flag])
        npu.matmul_backward(r(5, 4), r(3), r(5, 3, 4), [True, True])
        (
            npu.npu_fast_gelu(x),
            npu.fast_gelu(x),
            npu.npu_fast_gelu_backward(r(4, 8), x),
            npu.npu_mish(x),
        )
        npu.npu_layer_norm_eval(x, [8], torch.full((8,), 2.0, dtype=dtype), r(8), 0.1)
        npu.npu_linear(x, r(5, 8), r(5)), npu.npu_linear_backward(r(4, 5), x, r(5, 8))
        gamma = r(8)
        npu.npu_rms_norm_backward(r(4, 8), x, gamma, npu.npu_rms_norm(x, gamma)[1])
        rotary = r(2, 3, 4, 8), r(1, 3, 1, 8), r(1, 3, 1, 8)
        npu.npu_rotary_mul(*rotary), npu.npu_rotary_mul_backward(r(2, 3, 4, 8), *rotary)
        npu.npu_swiglu(x, 0), npu.npu_swiglu_backward(r(4, 4), x)
        npu.npu_group_norm_silu(r(2, 6, 3, 3), r(6), r(6), 3, 1e-3)
        npu.npu_moe_gating_top_k_softmax(x, torch.tensor([False, True, False, False]), 3)
        npu.npu_sort_v2(x, 0, True)
        call_attention(npu, r)
    del library


def npu_rows(rows):
    rows = [row for row in rows if row["op"].startswith("npu::")]
    assert {row["op"] for row in rows} == {f"npu::{name}" for name in npu_stand_in.OPERATORS}
    return rows


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_sound_operators_pass(judge, dtype):
    rows = npu_rows(judge(call_everything, dtype, False))
    assert [(row["op"], row["reason"]) for row in rows if row["verdict"] != "pass"] == []
    assert only(rows, "npu::npu_mish")["api"] == "NPU.npu_mish.0.forward"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_faulty_operators_fail(judge, dtype):
    rows = npu_rows(judge(call_everything, dtype, True))
    assert [(row["op"], row["reason"]) for row in rows if row["verdict"] != "fail"] == []


def attention_with_dropout():
    library = npu_stand_in.register()
    with captured():
        torch.ops.npu.npu_fusion_attention(*torch.randn(3, 1, 2, 5, 8), 2, "BNSD", keep_prob=0.9)
    del library


def test_attention_with_dropout_is_not_judged_against_attention_without(judge):
    rows = judge(attention_with_dropout)
    assert findings(rows) == []
    assert only(rows, "npu::npu_fusion_attention")["skip"] == "random"
