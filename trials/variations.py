"""The workloads, trained with one thing changed, for comparing two runs."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from probe_selftest import workloads
from trials import faults
from trials.jobs import captured


@dataclass(frozen=True)
class Variation:
    workload: str = "small"
    steps: int = 2
    bf16: bool = False
    threads: int = 1
    epsilon: float | None = None  # Of the last layer norm but one.
    nudge: float = 0  # Added to one element of the last matrix but one.
    learning_rate: float | None = None
    extra_factor: float | None = None  # The first norm's result is multiplied by it.
    fault: str | None = None


def _set_learning_rate(rate: float) -> None:
    def change(optimizer: torch.optim.Optimizer, *_: object) -> None:
        optimizer.param_groups[0]["lr"] = rate

    register_optimizer_step_pre_hook(change)


def train(change: Variation) -> None:
    torch.set_num_threads(change.threads)
    model, step = workloads.build(change.workload, change.bf16)
    norms = [m for m in model.modules() if isinstance(m, nn.LayerNorm | nn.GroupNorm)]
    if change.epsilon is not None:
        norms[-2].eps = change.epsilon
    with torch.no_grad():
        [p for p in model.parameters() if p.dim() > 1][-2].view(-1)[5] += change.nudge
    if change.learning_rate is not None:
        _set_learning_rate(change.learning_rate)
    if (factor := change.extra_factor) is not None:
        norms[0].register_forward_hook(lambda _module, _inputs, result: result * factor)
    planted = faults.plant(faults.FAULTS[change.fault]) if change.fault else None
    for _ in range(change.steps):
        with captured(model):
            step()
    del planted
