"""Task grad_probe: writes the figures and the signs of gradients as their optimizer steps."""

import difflib
import json
import os
import sys
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from probe import _capture, _ending, _identity
from probe import _gradient_figures as figures
from probe._events.optimizers import Step, StepSubscriber, StepWatch
from probe._job_folders import JobFolders
from probe._session import warn
from probe._text import csv_text, printable
from probe.monitor._error_shield import ErrorShield

Parameters = dict[str, torch.Tensor]


def _may_have_master(parameter: torch.Tensor) -> bool:
    return hasattr(parameter, "main_grad") or parameter.element_size() < 4


def _are_masters(held: list[torch.Tensor], parameters: Parameters) -> bool:
    """Whether tensors that are not the model's are wider copies of its, as Megatron steps them."""
    copied = [p for p in parameters.values() if _may_have_master(p)]
    if not held or not copied:
        return False
    if {id(getattr(p, "main_param", None)) for p in copied} & set(map(id, held)):
        return True
    largest = max(held, key=torch.numel)
    alike = [p for p in copied if (p.shape, type(p.data)) == (largest.shape, type(largest.data))]
    if any(torch.equal(largest.to(p.device, p.dtype), p) for p in alike):
        return True
    # A distributed optimizer holds flat pieces, which match nothing.
    return all(t.dim() == 1 for t in held) and any(hasattr(p, "main_grad") for p in copied)


def _whole_gradient(parameter: torch.Tensor) -> torch.Tensor | None:
    """For a sharded one, every rank must call this."""
    main = getattr(parameter, "main_grad", None)
    gradient = parameter.grad if main is None else main
    if gradient is None:
        return None
    gradient = gradient.detach()
    if hasattr(gradient, "full_tensor"):
        gradient = gradient.full_tensor()
        gradient = gradient.wait() if hasattr(gradient, "wait") else gradient
    return gradient


class GradProbe(StepSubscriber):
    """There can be only one. Nothing that goes wrong in it reaches the job.

    A step takes in any number of optimizers, and ends when a parameter is stepped again.
    """

    def __init__(self, section: bytes, dump_path: bytes, first_step: int) -> None:
        self._config = json.loads(section)
        self._dump_path = dump_path
        self._roots: Mapping[str, torch.nn.Module] = {}
        self._pid: int | None = None
        self._folders: JobFolders | None = None
        self._shield = ErrorShield("grad_probe: ")
        self._masters: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        self._served = False  # Whether any optimizer has stepped the model.
        self.move_to(first_step)

    def move_to(self, step: int) -> None:
        self._step = step
        self._begun: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()
        self._stepped: set[str] = set()  # The parameters whose optimizer has returned.
        self._rows: dict[str, str | None] = {}  # None for a parameter that has no row.

    def watch(self, roots: Mapping[str, torch.nn.Module]) -> None:
        """These take the place of any earlier models."""
        self._roots = roots
        self._masters.clear()
        names = list(self._parameters())
        if _identity.rank() == 0:
            print(f"probe: the parameters are {printable(', '.join(names))}", file=sys.stderr)
        for name in sorted(set(self._config["param_list"]) - set(names)):
            near = difflib.get_close_matches(name, names, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            warn(f"param_list: the model has no {name!r}{hint}")
        if self._pid is None:
            StepWatch(self)
            _ending.at_exit(_ending.Stage.CAPTURE, self._at_exit)
        self._pid = os.getpid()

    def _parameters(self) -> Parameters:
        return {
            prefix + name: parameter
            for prefix, root in self._roots.items()
            for name, parameter in root.named_parameters()
        }

    def _stepped_by(self, optimizer: torch.optim.Optimizer) -> Parameters:
        parameters = self._parameters()
        held = {id(t): t for group in optimizer.param_groups for t in group["params"]}
        if optimizer not in self._masters:
            own = set(map(id, parameters.values()))
            with torch.no_grad():
                others = [tensor for key, tensor in held.items() if key not in own]
                self._masters[optimizer] = _are_masters(others, parameters)
        masters = self._masters[optimizer]
        return {
            name: p
            for name, p in parameters.items()
            if id(p) in held or (masters and _may_have_master(p))
        }

    def gradients_are_ready(self, step: Step) -> None:
        if os.getpid() != self._pid:
            return
        optimizer = step.optimizer
        parameters = self._shield.attempt("a step", self._stepped_by, optimizer)
        if not parameters:
            return
        self._served = True
        # Optimizers of master copies may each stand for all the parameters.
        joins = self._masters[optimizer] and optimizer not in self._begun
        if not joins and not self._stepped.isdisjoint(parameters):
            self.move_to(self._step + 1)
        self._begun[optimizer] = set(parameters)
        if _capture.selects_step(self._step):
            _capture.note_step(self._step)
            self._shield.attempt("a step", self._record, parameters)

    def step_ends(self, step: Step) -> None:
        self._stepped.update(self._begun.get(step.optimizer, ()))

    def _record(self, parameters: Parameters) -> None:
        wanted = set(self._config["param_list"]) or parameters
        names = [name for name in parameters if name in wanted and name not in self._rows]
        if not names:
            return
        rank = _identity.rank()
        writes = _capture.selects_rank(rank) or not _identity.has_process_group()
        folder = os.path.join(self._dump_path, b"rank%d" % rank)
        if writes and self._folders is None:
            place = Path(os.fsdecode(folder))
            self._folders = JobFolders(place.parent, place.name, by_step=False)
            self._folders.mark(place)
        for name in names:
            self._rows[name] = None
            gradient = _whole_gradient(parameters[name])
            if gradient is not None and writes:
                self._rows[name] = self._shield.attempt(
                    name, _capture.unseen, self._describe, name, gradient, folder
                )
            elif writes and parameters[name].requires_grad:
                self._shield.warn_once(name, f"{name} has no gradient at step {self._step}")
        if writes:
            rows = [self._header(), *filter(None, map(self._rows.get, self._parameters()))]
            path = os.path.join(folder, b"grad_summary_%d.csv" % self._step)
            _capture.write_file(path, "".join(rows).encode("utf-8-sig", "replace"), False)

    def _header(self) -> str:
        level = self._config["grad_level"]
        intervals = figures.interval_names(self._config["bounds"]) if level == "L2" else []
        first = ["param_name", *(["MD5"] if level == "L0" else intervals)]
        # "=0" must stay as it is for the programs that read it.
        cells = [f'"{cell}"' if "," in cell else cell for cell in first]
        return ",".join([*cells, "max", "min", "norm", "shape"]) + "\r\n"

    def _describe(self, name: str, gradient: torch.Tensor, folder: bytes) -> str:
        """Writes its signs, and returns its row."""
        gradient = gradient.to_dense() if gradient.layout != torch.strided else gradient
        if gradient.is_complex():
            gradient = torch.view_as_real(gradient.resolve_conj())
        gradient = gradient.resolve_neg().contiguous()
        level = self._config["grad_level"]
        cells: list[object] = [figures.checksum(gradient)] if level == "L0" else []
        if level == "L2":
            cells += figures.interval_shares(gradient, self._config["bounds"])
        cells += figures.statistics(gradient)
        if level != "L0":
            packed = self._config["sign_files"] == "packed"
            signs = figures.packed_signs(gradient) if packed else figures.bool_signs(gradient)
            step_folder = os.path.join(folder, b"step%d" % self._step)
            _capture.write_signs(step_folder, printable(name).encode(errors="replace"), signs)
        shape = csv_text(str(list(gradient.shape)))
        return ",".join([csv_text(name), *map(str, cells), shape]) + "\r\n"

    def _at_exit(self) -> None:
        if self._served:
            _capture.report_shortfall()
        else:
            text = "nothing was written, as no torch optimizer stepped the model"
            self._shield.warn_once(text, text)
