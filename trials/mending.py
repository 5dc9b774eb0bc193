"""Trains with a planted fault, with and without handler `fix`, beside a healthy job."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from probe_selftest import workloads
from trials import faults, jobs, more_faults
from trials.jobs import captured
from trials.training import fingerprint

EVERY_FAULT = {**faults.FAULTS, **{k: fault for k, (fault, _) in more_faults.MORE_FAULTS.items()}}


@dataclass(frozen=True)
class Course:
    """What a job made of its model. Some faults hardly show in the loss."""

    losses: list[float]
    state: str  # A fingerprint of the weights, the buffers and the random state.

    def loss_distance(self, healthy: "Course") -> float:
        gaps = torch.tensor(self.losses).double() - torch.tensor(healthy.losses).double()
        return float(gaps.nan_to_num(torch.inf).abs().max())


def config_for(folder: Path, top: dict[str, Any] | None = None, **section: Any) -> Path:
    """Writes a config of task free_benchmark, whose files go under `folder`/dump."""
    path = folder / "free_benchmark.json"
    whole = {"task": "free_benchmark", "dump_path": str(folder / "dump"), "free_benchmark": section}
    path.write_text(json.dumps(whole | (top or {})))
    return path


def train(workload: str, bf16: bool, steps: int, fault: str | None, debugged: bool) -> Course:
    model, step = workloads.build(workload, bf16)
    planted = fault and faults.plant(EVERY_FAULT[fault])
    losses = []
    for _ in range(steps):
        with captured(model) if debugged else torch.enable_grad():
            losses.append(step().item())
    del planted
    return Course(losses, fingerprint([*model.state_dict().values(), torch.get_rng_state()]))


@functools.cache
def healthy(workload: str, bf16: bool, steps: int) -> Course:
    return jobs.run(None, train, workload, bf16, steps, None, False).value


def beside(name: str, steps: int, config: Path | None, planted: bool = True) -> jobs.Finished:
    """Trains the workload of the fault `name`."""
    fault, debugged = EVERY_FAULT[name], config is not None
    return jobs.run(
        config, train, fault.workload, fault.bf16, steps, name if planted else None, debugged
    )
