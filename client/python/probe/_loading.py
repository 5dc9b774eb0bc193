"""Loads what a flag such as `--preload` names: a module, a Python file or a shared library."""

import importlib
import runpy

import torch

# A file's globals hold its kernels' registrations, which end with them.
_loaded: list[object] = []


def preload(name: str) -> None:
    if name.endswith(".py"):
        _loaded.append(runpy.run_path(name, run_name="probe_preload"))
    elif name.endswith(".so"):
        torch.ops.load_library(name)
    else:
        importlib.import_module(name)
