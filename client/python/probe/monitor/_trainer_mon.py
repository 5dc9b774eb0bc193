"""TrainerMon: the monitor as the job sees it."""

import functools
import numbers
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from probe import _ending, _identity
from probe._events.optimizers import Step, StepSubscriber, StepWatch
from probe._session import ConfigError, warn
from probe.monitor import _config
from probe.monitor._collection import Collection
from probe.monitor._dynamic import ConfigWatch
from probe.monitor._error_shield import ErrorShield, first_line
from probe.monitor._job import Job
from probe.monitor._outputs import Destination
from probe.monitor._readings import Reading, Stream
from probe.monitor._surveys import SurveyFinished

Model = torch.nn.Module | Sequence[torch.nn.Module]
Metrics = dict[str, dict[str, Any]]

_running: dict["TrainerMon", int] = {}  # With the process that each runs in.


def _stop_all() -> None:
    for monitor, pid in list(_running.items()):
        if pid == os.getpid():
            monitor.stop()


def _hand_over_all(fatal: bool) -> None:
    """For a SIGTERM. Unless the signal is fatal, monitoring goes on afterwards."""
    for monitor, pid in list(_running.items()):
        if pid == os.getpid() and (collection := monitor._collection) is not None:
            monitor._shield.run(collection.hand_over, fatal)


@functools.cache
def _stop_at_exit(_pid: int) -> None:
    _ending.at_exit(_ending.Stage.MONITORS, _stop_all)
    _ending.at_sigterm(_hand_over_all)


def _integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    warn(f"{name} must be an integer, {least} or more, not {value!r}, so it is taken as {least}")
    return least


class TrainerMon(StepSubscriber):
    """Takes statistics of a model at each step of its optimizer. docs/monitor.md is the manual.

    `process_group` is the pipeline's, and only orders alerts. With `params_have_main_grad`, a
    parameter's main_grad is read if it has one. `opt_ty` is ignored. A bad file or argument raises
    ConfigError, here or in set_monitor. Later failures are reported, and training goes on.
    """

    def __init__(
        self,
        config_file_path: str | os.PathLike[str],
        process_group: Any = None,
        params_have_main_grad: bool = True,
        opt_ty: Any = None,
    ) -> None:
        if not isinstance(config_file_path, str | os.PathLike):
            raise ConfigError(f"config_file_path must be a path, not {config_file_path!r}")
        self._path = Path(config_file_path).absolute()
        self._config = _config.parse(_config.read_text(self._path), self._path)
        self._base = Path(os.environ.get("MONITOR_OUTPUT_DIR") or "monitor_output").absolute()
        self._dynamic = os.environ.get("DYNAMIC_MONITOR", "").lower() == "true"
        self._pipeline_group, self._main_grad = process_group, bool(params_have_main_grad)
        self._squash = self._config.squash_name
        self._shield = ErrorShield()
        self._wrapped_optimizer: Any = None
        self._step = 0
        # While monitoring lasts.
        self._job: Job | None = None
        self._destination: Destination | None = None
        self._stepping: StepWatch | None = None
        self._watch: ConfigWatch | None = None
        self._collection: Collection | None = None

    def set_monitor(
        self,
        model: Model,
        optimizer: Any,
        grad_acc_steps: int = 1,
        tp_group: Any = None,
        dp_group: Any = None,
        start_iteration: int = 0,
    ) -> None:
        """Begins, in place of any earlier call. `model` may be a list of virtual-pipeline chunks.

        Call it on every rank, after the model has been wrapped or sharded.
        """
        chunks = list(model) if isinstance(model, list | tuple) else [model]
        modules = [chunk for chunk in chunks if isinstance(chunk, torch.nn.Module)]
        if not modules or len(modules) != len(chunks):
            raise ConfigError(f"model must be a module or a list of them, not {type(model)}")
        if isinstance(optimizer, int) and hasattr(grad_acc_steps, "step"):
            optimizer, grad_acc_steps = grad_acc_steps, optimizer  # As msprobe's manual has them.
        if not callable(getattr(optimizer, "step", None)):
            raise ConfigError(f"optimizer must have a step method, and {type(optimizer)} has none")
        self.stop()
        self._step = _integer("start_iteration", start_iteration, 0)
        self._job = job = Job(
            modules,
            optimizer,
            _integer("grad_acc_steps", grad_acc_steps, 1),
            self._main_grad,
            self._squash,
            _identity.rank(),
            _identity.world_size(),
            self._pipeline_group,
            tp_group,
            dp_group,
        )
        self._destination = Destination(self._base, job)
        if self._dynamic:
            self._watch = ConfigWatch(self._path)
        else:
            try:
                self._begin(self._config)
            except OSError as error:
                raise ConfigError(f"MONITOR_OUTPUT_DIR is unusable: {error}") from None
            except Exception as error:  # As from a version of FSDP that keeps things elsewhere.
                warn(f"the monitor is off, after {type(error).__name__}: {first_line(error)}")
                return
        self._stepping = StepWatch(self, optimizer)
        _running[self] = os.getpid()
        _stop_at_exit(os.getpid())
        self._end_if_finished()

    def stop(self) -> None:
        """Writes what is left, and removes every hook. The end of the process does the same."""
        self._end_collection()
        if self._stepping is not None:
            self._stepping.remove()
        self._job = self._destination = self._stepping = self._watch = None
        _running.pop(self, None)

    @property
    def ops(self) -> list[str]:
        """The statistics that are written. It may be assigned between steps."""
        return list(self._config.ops)

    @ops.setter
    def ops(self, ops: Iterable[str]) -> None:
        self._config.ops = _config.known_ops(ops, "ops")
        self._rehook()

    def generate_xy_metrics(self) -> tuple[Metrics, Metrics]:
        """This step's activations and their gradients so far, each as {tag: {op: value}}."""
        collection = self._collection
        readings = self._shield.run(collection.activations_now) if collection else None
        return self._split(readings or [], Stream.ACTIVATION, Stream.ACTIVATION_GRADIENT)

    def generate_wgrad_metrics(
        self, post_grad_dict: dict[str, torch.Tensor] | None = None
    ) -> tuple[Metrics, Metrics]:
        """The reduced gradients as they are now, and this step's unreduced ones.

        If parameters are sharded, every rank must call it. A `post_grad_dict` that is not empty is
        measured in place of the reduced gradients.
        """
        collection = self._collection
        if collection is None or not self._config.wg_distribution:
            return {}, {}
        readings = self._shield.run(collection.gradients_now) or []
        reduced, unreduced = self._split(
            readings, Stream.REDUCED_GRADIENT, Stream.UNREDUCED_GRADIENT
        )
        if post_grad_dict:
            given = self._shield.run(collection.readings_of, post_grad_dict) or []
            reduced = {reading.name: self._values(reading) for reading in given}
        return reduced, unreduced

    def adhoc_check(
        self,
        target_tensor: torch.Tensor,
        module_name: str,
        tensor_name: str,
        rank_list: Sequence[int] = (),
        ops_list: Iterable[str] = ("norm",),
    ) -> None:
        """Measures any tensor, on any step. An empty `rank_list` means every rank that writes."""
        collection, job = self._collection, self._job
        if collection and job and collection.writes and (not rank_list or job.rank in rank_list):
            ops = _config.numeric(_config.known_ops(ops_list, "ops_list"))
            self._shield.run(collection.check, f"{module_name}.{tensor_name}", target_tensor, ops)

    def reload_xy(self, xy_distribution: bool = False) -> None:
        """Turns activations on or off, between steps."""
        self._config.xy_distribution = bool(xy_distribution)
        self._rehook()

    def set_wrapped_optimizer(self, optimizer: Any) -> None:
        """With monitor_gnorm_with_ad, an older form of set_monitor."""
        self._wrapped_optimizer = optimizer

    def monitor_gnorm_with_ad(
        self, model: Model, optimizer: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        given = self._wrapped_optimizer if optimizer is None else optimizer
        self.set_monitor(model, given, *args, **kwargs)

    def _values(self, reading: Reading) -> dict[str, Any]:
        described = {"shape": torch.Size(reading.shape), "dtype": reading.dtype}
        return {op: described.get(op, reading.value(op)) for op in self._config.ops}

    def _split(self, readings: list[Reading], *streams: Stream) -> tuple[Metrics, Metrics]:
        rank = self._job.rank if self._job else 0
        first, second = (
            {r.tag(rank): self._values(r) for r in readings if r.stream is stream}
            for stream in streams
        )
        return first, second

    def _rehook(self) -> None:
        if self._collection is not None:
            self._collection.rehook()

    def _begin(self, config: _config.Config) -> None:
        assert self._job is not None and self._destination is not None
        self._collection = Collection(
            config, self._job, self._destination, self._step, self._shield
        )
        self._config = config

    def _end_collection(self) -> None:
        collection, self._collection = self._collection, None
        if collection is not None:
            self._shield.run(collection.close)

    def _end_if_finished(self) -> None:
        if self._collection is None or not self._collection.finished:
            return
        if self._watch is None:
            self.stop()
        else:
            self._end_collection()
            self._shield.run(self._watch.switch_off)

    def gradients_are_ready(self, step: Step) -> None:
        try:
            if self._collection is not None:
                self._collection.before_update()
        except SurveyFinished:
            self.stop()
            raise

    def step_ends(self, step: Step) -> None:
        if self._collection is not None:
            self._shield.run(self._collection.after_update)
        self._step += 1
        self._end_if_finished()
        if self._watch is not None and (config := self._shield.run(self._watch.poll)):
            self._end_collection()
            config.start_step = self._step
            self._shield.run(self._begin, config)
            self._end_if_finished()
