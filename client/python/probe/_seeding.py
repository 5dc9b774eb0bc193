"""seed_all: makes two runs comparable."""

import importlib.util
import os
import random

import torch
import torch.nn.functional as F

from probe import _hooks


# Each of the three is hooked under its own name. TorchScript must be able to compile them.
def dropout(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    if p < 0.0 or p > 1.0:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    return torch.dropout(input, 0.0, training)


def dropout2d(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    return dropout(input, p, training, inplace)


def dropout3d(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    return dropout(input, p, training, inplace)


def _remove_dropout() -> None:
    for function in (dropout, dropout2d, dropout3d):
        setattr(F, function.__name__, function)
        _hooks.hook_replacements("Functional", F, [function.__name__])


def seed_all(seed: int = 1234, mode: bool = False, rm_dropout: bool = True) -> None:
    """Seeds Python, NumPy, torch and every device, and asks for repeatable kernels.

    With `mode`, torch uses only deterministic algorithms. With `rm_dropout`, F.dropout,
    F.dropout2d and F.dropout3d, and the modules that call them, drop nothing from now on.
    """
    if type(seed) is not int or not 0 <= seed < 2**32:
        raise ValueError(f"seed must be an integer from 0 to {2**32 - 1}, not {seed!r}")
    for name, flag in (("mode", mode), ("rm_dropout", rm_dropout)):
        if not isinstance(flag, bool):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    os.environ["PYTHONHASHSEED"] = str(seed)
    os.environ["HCCL_DETERMINISTIC"] = str(mode)
    if torch.version.cuda is not None:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    random.seed(seed)
    if importlib.util.find_spec("numpy") is not None:
        importlib.import_module("numpy.random").seed(seed)
    torch.manual_seed(seed)  # It seeds every device's generators too.
    torch.use_deterministic_algorithms(mode)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    if rm_dropout:
        _remove_dropout()
