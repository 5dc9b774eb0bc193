"""A job whose GELU goes wrong at step 40."""

import time

import torch
import torch.distributed as dist

from probe import PrecisionDebugger, WrongResultError
from trials import faults
from trials.jobs import captured

FIRST_BAD_STEP = 40


def train(steps=45, faulty_rank=0, pause=0.0, also=None):
    """Returns the last step, and the error that ended the job or else its findings."""
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 1))
    rank = dist.get_rank() if dist.is_initialized() else 0
    if dist.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    planted = []
    for step in range(steps):
        if step == FIRST_BAD_STEP and faulty_rank in (rank, "all"):
            planted += [faults.plant(faults.FAULTS[n]) for n in ("approximate_gelu", also) if n]
        try:
            with captured(model):
                model(torch.full((4, 8), 1.25)).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        except WrongResultError as error:
            return step, error
        time.sleep(pause if step >= FIRST_BAD_STEP else 0)
    return step, PrecisionDebugger.findings(wait=True)
