"""Training jobs on the workloads and the real models, for trials.jobs to run."""

import hashlib
import importlib

import torch

from probe_selftest import workloads
from trials import faults
from trials.jobs import captured


def fingerprint(tensors: list[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def train(name: str, steps: int, bf16: bool = False, capture: bool = True) -> str:
    """Returns a fingerprint of every loss, the final weights and the random state."""
    family = workloads if name in workloads.NAMES else importlib.import_module("trials.real_models")
    model, step = family.build(name, bf16)
    losses = []
    for _ in range(steps):
        if capture:
            with captured(model):
                losses.append(step())
        else:
            losses.append(step())
    return fingerprint([*losses, *model.state_dict().values(), torch.get_rng_state()])


def train_with(fault: faults.Fault, steps: int = 1) -> None:
    planted = faults.plant(fault)
    train(fault.workload, steps, fault.bf16)
    del planted
