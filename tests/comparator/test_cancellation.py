"""The rounding of an intermediate result that then cancels is allowed for, and no more."""

import pytest
import torch
import torch.nn.functional as F

import probe
from tests.comparator.judging import in_one_step, judge, with_fault
from tests.e2e.helpers import findings, only
from trials import jobs, saturated
from trials.more_faults import spoiling

# These two really overflow in float16.
CASES = [
    (name, dtype)
    for name in saturated.CASES
    for dtype in (torch.float32, torch.bfloat16, torch.float16)
    if dtype != torch.float16 or name not in ("bce", "soft_margin")
]


def every_case():
    for name, dtype in CASES:
        in_one_step(saturated.CASES[name], dtype)


def test_saturated_activations_losses_and_norms_pass():
    rows = judge(every_case)
    assert [(CASES[row["step"]], *findings([row])) for row in rows if findings([row])] == []
    assert {row["skip"] for row in rows} <= {None, "uninitialised"}
    assert {row["step"] for row in rows} == set(range(len(CASES)))


def confident_logits():
    logits = torch.randn(8, 5000)
    logits[:, 0] = 17  # Its probability is 0.9997.
    return logits.requires_grad_()


def cross_entropy():
    F.cross_entropy(confident_logits(), torch.zeros(8, dtype=torch.long)).backward()


def gelu_tail():
    F.gelu(torch.linspace(-4, -3, 500, requires_grad=True)).sum().backward()


def probabilities_in_float16(_, grad, logp, dim, *args):
    return grad - logp.exp().half() * grad.sum(dim, keepdim=True)


LOG_SOFTMAX = "aten::_log_softmax_backward_data"


FAULTS = {
    "the cancelled element is off by 2%": (
        LOG_SOFTMAX,
        spoiling(lambda grad: grad[3, :1].mul_(1.02)),
        cross_entropy,
    ),
    "an element beside it is off by 0.1%": (
        LOG_SOFTMAX,
        spoiling(lambda grad: grad[3, 1:2].mul_(1.001)),
        cross_entropy,
    ),
    "the intermediate result is narrow": (LOG_SOFTMAX, probabilities_in_float16, cross_entropy),
    "a flat side is off by 1%": (
        "aten::gelu_backward",
        spoiling(lambda x: x.mul_(1.01)),
        gelu_tail,
    ),
}


def faulty(name):
    with_fault(*FAULTS[name])


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_where_a_result_cancels_still_fails(name):
    assert only(judge(faulty, name), FAULTS[name][0])["verdict"] == "fail"


def first_layer():
    """Its weight's gradient is one sum over 100,000 positions."""
    layer = torch.nn.Conv2d(3, 16, 3, padding=1)
    pictures = F.interpolate(torch.randn(8, 3, 12, 12), size=112, mode="bilinear")
    grad = torch.randn(8, 16, 112, 112) + 0.03 * torch.randn(8, 16, 1, 1)
    in_one_step(lambda: layer(pictures).backward(grad))
    with_fault(
        "aten::convolution_backward",
        spoiling(lambda weight: weight.mul_(1.001), 1),
        lambda: layer(pictures).backward(grad),
    )


def test_a_convolutions_weight_gradient_may_be_summed_in_sequence():
    rows = [row for row in judge(first_layer) if row["op"] == "aten::convolution_backward"]
    assert [(row["verdict"], row["known_inaccuracy"]) for row in rows] == [
        ("pass", None),
        ("fail", None),
    ]


def fused_loss_gradient():
    def gradient(logp):
        return logp.exp() - F.one_hot(torch.zeros(len(logp), dtype=torch.long), logp.shape[1])

    @torch.library.custom_op("mylib::loss_gradient", mutates_args=())
    def loss_gradient(logp: torch.Tensor, scale: float) -> torch.Tensor:
        return gradient(logp) * scale

    probe.reference("mylib::loss_gradient")(lambda logp, _: gradient(logp))
    logits = confident_logits().detach()
    logits[:, 0] += 5
    logp = logits.log_softmax(1)
    with probe.check_operators() as check:
        loss_gradient(logp, 1.0)
    with pytest.raises(AssertionError, match="loss_gradient"), probe.check_operators():
        loss_gradient(logp, 2.0)
    return check.result.checked, check.result.warned


def test_a_users_reference_has_its_intermediate_results_allowed_for_too():
    assert jobs.run(None, fused_loss_gradient).value == (1, 0)
