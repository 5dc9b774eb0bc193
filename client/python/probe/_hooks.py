"""Tells capture which of torch's callables are APIs, and under what names."""

import functools
import inspect
import os
import sysconfig
from collections.abc import Callable, Iterable
from types import ModuleType

import torch
import torch.distributed
import torch.nn.functional

from probe import _capture, _imports, _local_means, _msprobe_apis
from probe._capture import HookKind
from probe._regions import checkpoints, compiled_call, extensions, functions, rerun, triton_kernels

# They reach operators, though no operator has their name.
_CONVERSIONS = {"as_tensor", "cpu", "cuda", "new_tensor", "tensor", "type", "xpu", "__invert__"}
# They have an operator's name and never run one, yet are called all the time.
_QUERIES = ("is_", "size", "dim", "numel", "storage_offset", "element_size", "get_", "result_type")
_NPU_OTHERS = {"copy_memory_", "empty_with_format", "fast_gelu", "one_", "scatter_update"}
_NPU_COLLECTIVES = ("all_gather_into_tensor_uneven", "reduce_scatter_tensor_uneven")
# Frameworks that shard gradients call the last two, which are the halves of the first, themselves.
_CLIPPING = ("clip_grad_norm_", "clip_grad_value_", "get_total_norm", "clip_grads_with_norm_")

# Functions of modules that a job may import late, or never.
_LATER = {
    "torch._dynamo.convert_frame": {"_compile": HookKind.COMPILER},
    "torch._inductor.compile_fx": {"compile_fx_inner": HookKind.COMPILER},
    "torch._inductor.output_code": {"CompiledAOTI.__call__": HookKind.UNSEEN},
    "torch.cuda.graphs": {"CUDAGraph.replay": HookKind.UNSEEN},
    "megatron.core.optimizer.optimizer": {"MegatronOptimizer.clip_grad_norm": HookKind.CLIPPING},
    "accelerate.accelerator": {
        "Accelerator.clip_grad_norm_": HookKind.CLIPPING,
        "Accelerator.clip_grad_value_": HookKind.CLIPPING,
    },
    "torch.distributed.fsdp.fully_sharded_data_parallel": {
        "FullyShardedDataParallel.clip_grad_norm_": HookKind.CLIPPING
    },
    "torch.distributed.fsdp.sharded_grad_scaler": {
        "ShardedGradScaler.unscale_": HookKind.OPTIMIZER,
        "ShardedGradScaler.update": HookKind.OPTIMIZER,
    },
}

_prepared = False


def _find(owner: object, path: str) -> object:
    return functools.reduce(lambda o, part: getattr(o, part, None), path.split("."), owner)


def _hook_apis(
    prefix: str, owner: object, names: Iterable[str], kind: HookKind = HookKind.API
) -> None:
    for name in names:
        _capture.add_hook(_find(owner, name), kind, f"{prefix}.{name.rpartition('.')[2]}")


def _hook_others(kinds: dict[str, HookKind], owner: object) -> None:
    for path, kind in kinds.items():
        _capture.add_hook(_find(owner, path), kind, "")


def _watch(path: str, watcher: Callable[..., None], owner: object) -> None:
    _capture.add_watcher(_find(owner, path), watcher)


def _hook_torch_npu(torch_npu: ModuleType) -> None:
    """Those of its APIs that are operator objects are named as such, and need no hook."""
    names = [n for n in vars(torch_npu) if n.startswith(("npu_", "_npu_")) or n in _NPU_OTHERS]
    _hook_apis("NPU", torch_npu, names, HookKind.VENDOR_API)
    # It brings collectives of its own, and replaces some of torch's.
    collectives = [*_msprobe_apis.DISTRIBUTED, *_NPU_COLLECTIVES]
    for path in ("distributed", "distributed.distributed_c10d"):
        _hook_apis("Distributed", _find(torch_npu, path), collectives, HookKind.COLLECTIVE)
    _hook_apis("Distributed", torch.distributed, collectives, HookKind.COLLECTIVE)


def hook_replacements(prefix: str, owner: object, names: Iterable[str]) -> None:
    """For APIs that other functions have just been put in the place of."""
    if _prepared:
        _hook_apis(prefix, owner, names)


def refresh() -> None:
    """Hooks what the job has made since the last captured step."""
    _hook_optimizers(torch.optim.Optimizer)
    rerun.watch_entries()
    extensions.watch_loaded()


def _hook_optimizers(kind: type) -> None:
    """For the names of their state. torch wraps a class's `step` as it makes an instance."""
    for subclass in kind.__subclasses__():
        if getattr(step := vars(subclass).get("step"), "hooked", False):
            _capture.add_hook(step, HookKind.OPTIMIZER_STEP, "")
        _hook_optimizers(subclass)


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
    _hook_apis(prefix, owner, names, HookKind.UNLISTED_API)


def prepare() -> None:
    """Declares every hook. None is in place until capture starts."""
    global _prepared  # noqa: PLW0603
    if _prepared:
        return
    _prepared = True
    # One object may go by two names, as F.conv2d and torch.conv2d do; the first here wins.
    _hook_apis("Functional", torch.nn.functional, _msprobe_apis.FUNCTIONAL)
    _hook_apis("VF", torch._VF, _msprobe_apis.VF)
    _hook_apis("Torch", torch, _msprobe_apis.TORCH)
    _hook_apis("Tensor", torch.Tensor, _msprobe_apis.TENSOR)
    _hook_apis("Distributed", torch.distributed, _msprobe_apis.DISTRIBUTED, HookKind.COLLECTIVE)
    _imports.when_imported("torch_npu", _hook_torch_npu)

    operators = _CONVERSIONS | {
        name.partition("::")[2].partition(".")[0] for name in torch._C._dispatch_get_all_op_names()
    }
    _hook_apis("Tensor", torch._C.TensorBase, ["apply_"], HookKind.UNLISTED_API)
    _hook_apis("Torch", torch._C, ["_to_dlpack", "_to_dlpack_versioned"], HookKind.UNLISTED_API)
    _hook_other_builtins("Torch", torch, operators)
    _hook_other_builtins("Tensor", torch._C.TensorBase, operators)
    _hook_other_builtins("Functional", torch._C._nn, operators)
    for family in ("fft", "linalg", "special"):
        _hook_other_builtins("Torch", getattr(torch, family), operators, stem=family + "_")
    _capture.add_indexing_hooks(torch.Tensor)
    _capture.add_indexing_hooks(torch.nn.Parameter)

    for operator_type in (torch._ops.OpOverload, torch._ops.OpOverloadPacket):
        _capture.add_hook(operator_type.__call__, HookKind.OPERATOR_OBJECT, "")
    _capture.add_hook(inspect.unwrap(torch.nn.Module.__call__), HookKind.MODULE, "")
    scaler = torch.amp.GradScaler
    for function in (scaler.unscale_, scaler.step, scaler.update):
        _capture.add_hook(function, HookKind.OPTIMIZER, "")
    _hook_others(dict.fromkeys(_CLIPPING, HookKind.CLIPPING), torch.nn.utils)
    for entry in (torch.autograd.backward, torch.autograd.grad):
        _capture.add_hook(entry, HookKind.PLACE, "")
    for module, kinds in _LATER.items():
        _imports.when_imported(module, functools.partial(_hook_others, kinds))
    run_graph = functools.partial(_watch, "CompiledFxGraph.__call__", compiled_call.watch_graph)
    _imports.when_imported("torch._inductor.output_code", run_graph)
    for module, path in triton_kernels.LAUNCHERS.items():
        _imports.when_imported(module, functools.partial(_watch, path, triton_kernels.watch_launch))
    for path, watcher in _local_means.WATCHERS.items():
        watch = functools.partial(_watch, path, watcher)
        _imports.when_imported("torch.distributed.tensor", watch)
    _capture.add_watcher(
        vars(torch._C._FunctionBase)["apply"], functions.watch_apply, in_kernels=True
    )
    _watch("_engine_run_backward", checkpoints.watch_engine, torch.autograd.graph)
    for path in ("tolist", "numpy"):
        _watch(path, functions.watch_taking_out, torch._C.TensorBase)
    _watch("mark_dirty", functions.watch_mark_dirty, torch.autograd.function.FunctionCtx)
    for path in ("apply", "apply_boxed"):
        _watch(path, functions.watch_backward, torch.autograd.function.BackwardCFunction)

    folders = [os.path.dirname(torch.__file__), os.path.dirname(__file__)]
    folders.append(sysconfig.get_path("stdlib"))
    _capture.set_library_folders([folder + os.sep for folder in folders])
