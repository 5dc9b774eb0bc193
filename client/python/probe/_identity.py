"""Works out who this process is: its run, its rank and what it runs on."""

import contextlib
import os
import platform
import re
import socket
import sys
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.distributed
import torch.utils.data

from probe import _launch, _numerics_setup


def has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _from_launcher(variable: str, default: int) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else default


def rank() -> int:
    """The global rank. A process that is alone is rank 0."""
    return torch.distributed.get_rank() if has_process_group() else _from_launcher("RANK", 0)


def is_unranked() -> bool:
    return not has_process_group() and _from_launcher("RANK", -1) < 0


def is_dataloader_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def world_size() -> int:
    if has_process_group():
        return torch.distributed.get_world_size()
    return _from_launcher("WORLD_SIZE", 1)


def knows_world_size() -> bool:
    """False under a launcher that gives only RANK."""
    return has_process_group() or is_unranked() or _from_launcher("WORLD_SIZE", 0) > rank()


def _first_match(path: str, pattern: str) -> str:
    with contextlib.suppress(OSError):
        if found := re.search(pattern, Path(path).read_text(errors="replace"), re.MULTILINE):
            return found[1]
    return ""


def _own_launch() -> dict[str, str | int]:
    return _launch.describe(alone=knows_world_size() and world_size() == 1)


def default_run() -> str:
    """A name that every rank of a job derives alike. No rank waits for another."""
    if name := os.environ.get("PROBE_RUN"):
        return name
    script = re.sub(r"[^\w.-]", "", Path(sys.argv[0]).stem).strip("-.")[:40] or "python"
    if world_size() == 1:
        return f"{script}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    return f"{script}-{str(_own_launch()['key'])[:8]}"


def _group_token() -> str:
    """The first rank to ask leaves a token in the group's store. No rank waits for another."""
    if not has_process_group():
        return ""
    key = "probe/job/" + os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    with contextlib.suppress(Exception):
        store = torch.distributed.distributed_c10d._get_default_store()
        token = store.compare_set(key, "", uuid.uuid4().hex)
        return bytes(token).decode()
    return ""


def _training_device(models: Sequence[torch.nn.Module]) -> torch.device:
    """Never initialises an accelerator that the job has not touched."""
    for model in models:
        for parameter in model.parameters():
            if parameter.device.type not in ("cpu", "meta"):
                return parameter.device
    accelerator = torch.accelerator.current_accelerator()
    backend = getattr(torch, accelerator.type, None) if accelerator else None
    if accelerator and getattr(backend, "is_initialized", lambda: False)():
        return torch.device(accelerator.type, torch.accelerator.current_device_index())
    return torch.device("cpu")


def describe_device(device: torch.device) -> dict[str, str]:
    """Empty for a backend that will not describe itself."""
    with contextlib.suppress(Exception):
        return _properties(device)
    return {}


def _properties(device: torch.device) -> dict[str, str]:
    if device.type == "cpu":
        return {
            "device_name": _first_match("/proc/cpuinfo", r"^model name\s*: (.*)")
            or platform.machine(),
            "driver": f"{torch.backends.cpu.get_cpu_capability()} kernels",
        }
    properties = torch.get_device_module(device).get_device_properties(device)
    version = r"(\d+\.\d+[\w.]*)"
    driver = (
        getattr(properties, "driver_version", "")
        or _first_match("/proc/driver/nvidia/version", version)
        or _first_match("/sys/module/amdgpu/version", version)
        or _first_match("/usr/local/Ascend/driver/version.info", version)
    )
    return {
        "device_name": str(getattr(properties, "name", "")),
        "device_uuid": str(getattr(properties, "uuid", "")),
        "driver": str(driver),
    }


def environment(models: Sequence[torch.nn.Module]) -> dict[str, object]:
    """The fields of probe.v1.Environment."""
    fields: dict[str, object] = {
        "host": socket.gethostname(),
        "torch_version": str(torch.__version__),
        "python_version": platform.python_version(),
        "world_size": world_size(),
        "pid": os.getpid(),
        "job": _group_token(),
        "launch": _own_launch(),
        "unranked": is_unranked(),
        "packages": _numerics_setup.packages(),
        "variables": _numerics_setup.variables(),
    }
    # A backend that will not describe itself must not stop training.
    with contextlib.suppress(Exception):
        device = _training_device(models)
        fields["device"] = str(device)
        fields.update(describe_device(device))
    return fields
