"""Tells capture which of torch's callables are APIs, and under what names."""

import functools
import inspect
import os
import sysconfig
from collections.abc import Iterable

import torch
import torch.distributed
import torch.nn.functional

from probe import _capture, _msprobe_apis
from probe._capture import HookKind

# They reach operators, though no operator has their name.
_CONVERSIONS = {"as_tensor", "cpu", "cuda", "new_tensor", "tensor", "type", "xpu", "__invert__"}
# They have an operator's name and never run one, yet are called all the time.
_QUERIES = ("is_", "size", "dim", "numel", "storage_offset", "element_size", "get_", "result_type")


def _hook_apis(prefix: str, owner: object, names: Iterable[str]) -> None:
    for name in names:
        target = functools.reduce(lambda o, part: getattr(o, part, None), name.split("."), owner)
        _capture.add_hook(target, HookKind.API, f"{prefix}.{name.rpartition('.')[2]}")


def _hook_other_builtins(prefix: str, owner: object, operators: set[str], stem: str = "") -> None:
    """Gives a name to what msprobe does not record, such as `view` and the foreach functions.

    Only builtins qualify: a Python function could hide an API that msprobe does count.
    """
    names = [
        name
        for name, target in vars(owner).items()
        if stem + name in operators
        and not name.startswith(_QUERIES)
        and (inspect.isbuiltin(target) or inspect.ismethoddescriptor(target))
    ]
    _hook_apis(prefix, owner, names)


def prepare() -> None:
    """Declares every hook. None is in place until capture starts."""
    # One object may go by two names, as F.conv2d and torch.conv2d do; the first here wins.
    _hook_apis("Functional", torch.nn.functional, _msprobe_apis.FUNCTIONAL)
    _hook_apis("VF", torch._VF, _msprobe_apis.VF)
    _hook_apis("Torch", torch, _msprobe_apis.TORCH)
    _hook_apis("Tensor", torch.Tensor, _msprobe_apis.TENSOR)
    _hook_apis("Distributed", torch.distributed, _msprobe_apis.DISTRIBUTED)

    operators = _CONVERSIONS | {
        name.partition("::")[2].partition(".")[0] for name in torch._C._dispatch_get_all_op_names()
    }
    _hook_other_builtins("Torch", torch, operators)
    _hook_other_builtins("Tensor", torch._C.TensorBase, operators)
    _hook_other_builtins("Functional", torch._C._nn, operators)
    for family in ("fft", "linalg", "special"):
        _hook_other_builtins("Torch", getattr(torch, family), operators, stem=family + "_")
    _capture.add_indexing_hooks(torch.Tensor)
    _capture.add_indexing_hooks(torch.nn.Parameter)

    for operator_type in (torch._ops.OpOverload, torch._ops.OpOverloadPacket):
        _capture.add_hook(operator_type.__call__, HookKind.OPERATOR_OBJECT, "")
    _capture.add_hook(torch.nn.Module.__call__, HookKind.MODULE, "")
    scaler = torch.amp.GradScaler
    clipping = (torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_)
    for function in (*clipping, scaler.unscale_, scaler.step, scaler.update):
        _capture.add_hook(function, HookKind.OPTIMIZER, "")
    for entry in (torch.autograd.backward, torch.autograd.grad):
        _capture.add_hook(entry, HookKind.PLACE, "")

    folders = [os.path.dirname(torch.__file__), os.path.dirname(__file__)]
    folders.append(sysconfig.get_path("stdlib"))
    _capture.set_library_folders([folder + os.sep for folder in folders])
