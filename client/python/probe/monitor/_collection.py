"""The life of one config: which steps it collects, with which hooks, and where they go."""

import collections
import copy
import math
import sys
from collections.abc import Callable
from typing import Protocol

import torch

from probe import _capture, _ending
from probe._session import warn
from probe.monitor import _activations
from probe.monitor._activations import Activations
from probe.monitor._alerts import Rules
from probe.monitor._communication import Communication
from probe.monitor._config import Config, numeric
from probe.monitor._error_shield import ErrorShield, first_line
from probe.monitor._exchange import Exchange, Pending
from probe.monitor._job import Job, rank_in
from probe.monitor._names import name_modules
from probe.monitor._outputs import Destination
from probe.monitor._parameters import find_parameters
from probe.monitor._readings import Monitoring, Reading, Stream
from probe.monitor._samples import Key, Sample, Sampler
from probe.monitor._server_output import ServerOutput
from probe.monitor._surveys import Survey, SurveyFinished
from probe.monitor._weights import Weights

# How many steps a device may fall behind before the host waits for it.
_MOST_PENDING = 4
_GRADIENTS = (Stream.REDUCED_GRADIENT, Stream.UNREDUCED_GRADIENT)


class _Hooks(Protocol):
    def attach(self) -> None: ...
    def detach(self) -> None: ...


class Collection:
    """Making one may raise. After that only SurveyFinished is, by `before_update`."""

    def __init__(
        self, config: Config, job: Job, destination: Destination, step: int, shield: ErrorShield
    ) -> None:
        self.config, self._job, self._destination, self._shield = config, job, destination, shield
        self._step, self._collected = step, 0
        self._writers = config.writers(max(job.world_size, job.rank + 1))
        self.writes = job.rank in self._writers
        self._sampler = Sampler(_capture.Meter())
        parameters, used = find_parameters(job, list(config.targets))
        every = config.all_xy or not config.targets
        modules, used_too = name_modules(job.chunks, config.targets, every, job.squash)
        if self.writes and (unused := config.targets.keys() - used - used_too):
            warn(f'nothing on rank {job.rank} matches {sorted(unused)} of "targets"')
        if not self._writers and job.rank == 0:
            warn(f'"module_ranks" has none of the job\'s {job.world_size} ranks')
        self._weights = Weights(parameters, job, config, self.writes, self._sampler, shield)
        self._activations = Activations(modules, job, config, self._sampler, shield)
        talks = config.cc_enable and self.writes and torch.distributed.is_available()
        self._communication = Communication(config, self._sampler, shield) if talks else None
        self._survey = None
        if self.writes and (config.print_struct or config.stack_info):
            self._survey = Survey(name_modules(job.chunks, {}, True, job.squash)[0], shield)
        self._rules = Rules(config.rules, job.rank)
        self._outputs = destination.open(config) if self.writes else []
        shield.run(destination.clear_earlier_alerts, config, self._writers)

        shards = self._weights.shards()
        device = next((p.tensor.device for p in parameters if p.groups), None)
        device = device or (parameters[0].tensor.device if parameters else torch.device("cpu"))
        plan = f"{step} {config.start_step} {config.step_interval} {config.collect_times}"
        self._exchange = Exchange(shards, config.ur_distribution, device, plan, shield)
        gradients = {key: spread for key, spread in shards.items() if key.stream in _GRADIENTS}
        self._make_asked_exchange = lambda: Exchange(gradients, False, device, "asked", shield)
        self._asked_exchange: Exchange | None = None
        self._unsharded = Exchange({}, False, device, "", shield)

        self._pending: collections.deque[tuple[Monitoring, Pending]] = collections.deque()
        self._attached: list[_Hooks] = []
        self._adhoc_calls: collections.Counter[str] = collections.Counter()
        self._last_readings: list[Reading] = []
        self.rehook()

    @property
    def finished(self) -> bool:
        return self._collected >= self.config.collect_times and not self._aborts

    @property
    def collecting(self) -> bool:
        since = self._step - self.config.start_step
        due = since >= 0 and since % self.config.step_interval == 0
        return due and self._collected < self.config.collect_times

    @property
    def _logs_communication(self) -> bool:
        return self.config.cc_enable and self.config.cc_log_only

    @property
    def _aborts(self) -> bool:
        return self.config.print_struct or self._logs_communication

    def rehook(self) -> None:
        """Leaves just the hooks that the present step needs."""
        config, collecting = self.config, self.collecting
        counts = "zeros" in config.ops
        self._sampler.meter.set_near_zero(config.eps if counts else math.nan)
        one_way = not (config.forward_only and config.backward_only)
        wanted: list[tuple[_Hooks | None, bool]] = [
            (self._weights, collecting),
            (self._activations, collecting and self.writes and config.xy_distribution and one_way),
            (self._communication, collecting or self._logs_communication),
            (self._survey, config.print_struct or (collecting and self._collected == 0)),
        ]
        self._hook([hooks for hooks, needed in wanted if needed and hooks is not None])

    def before_update(self) -> None:
        if self._aborts:
            self._abort()
        self._deliver(_MOST_PENDING)
        if self.collecting:
            self._weights.before_update(self._step)

    def after_update(self) -> None:
        if self.collecting:
            self._weights.after_update()
            self._end_step(self._exchange)
            if self._survey is not None and self._collected == 0:
                path = self._destination.folder / "stack_info.csv"
                self._shield.run(self._survey.write_stacks, path)
            self._collected += 1
        else:
            self._last_readings = []
            if self._sampler.samples:
                self._end_step(self._unsharded)
        self._step += 1
        self._deliver(_MOST_PENDING)
        self.rehook()
        for output in self._outputs:
            if isinstance(output, ServerOutput):
                output.begin_step(self._step)

    def close(self) -> None:
        """Of a step that has not reached the optimizer, only what the job asked for is written."""
        self._hook([])
        self._shield.run(self._activations.end_step)
        unwritten = any(key.stream is not Stream.ADHOC for key in self._sampler.samples)
        if unwritten and not (self._collected or self._aborts):
            warn("the monitor has collected no step: the model ran, but not its optimizer's step")
        self.hand_over(last=True)
        while self._outputs:
            self._shield.run(self._outputs.pop().close)

    def hand_over(self, last: bool) -> None:
        """Writes the steps that have ended. If it is the `last` time, ad hoc checks follow them."""
        if last:
            samples = self._sampler.samples
            self._sampler.samples = {k: v for k, v in samples.items() if k.stream is Stream.ADHOC}
            if self._sampler.samples:
                self._end_step(self._unsharded)
        self._deliver(0)

    def check(self, name: str, tensor: torch.Tensor, ops: tuple[str, ...]) -> None:
        key = Key(Stream.ADHOC, name, "adhoc", 0, self._adhoc_calls[name])
        self._adhoc_calls[name] += 1
        self._sampler.meter.set_near_zero(self.config.eps)
        self._sampler.take(key, tensor).reading.ops = ops
        self.rehook()

    def activations_now(self) -> list[Reading]:
        self._activations.gather()
        if self._activations in self._attached and not self._sampler.samples:
            self._deliver(0)
            return [r for r in self._last_readings if r.stream in _activations.STREAMS]
        return self._peek(self._unsharded, _activations.STREAMS, {})

    def gradients_now(self) -> list[Reading]:
        if self._asked_exchange is None:
            self._asked_exchange = self._make_asked_exchange()
        reduced = Sampler(self._sampler.meter)
        self._weights.take_reduced(reduced)
        return self._peek(self._asked_exchange, (Stream.UNREDUCED_GRADIENT,), reduced.samples)

    def readings_of(self, tensors: dict[str, torch.Tensor]) -> list[Reading]:
        sampler = Sampler(self._sampler.meter)
        for name, tensor in tensors.items():
            sampler.take(Key(Stream.ADHOC, name, ""), tensor)
        return self._peek(self._unsharded, (), sampler.samples)

    def _peek(
        self, exchange: Exchange, streams: tuple[Stream, ...], samples: dict[Key, Sample]
    ) -> list[Reading]:
        """Of `samples` and of copies of those streams' so far. It waits for the device."""
        for key, sample in self._sampler.samples.items():
            if key.stream in streams:
                samples[key] = twin = copy.copy(sample)
                twin.reading, twin.rows = copy.copy(sample.reading), list(sample.rows)
        self._shield.run(self._sampler.meter.join_streams)
        return exchange.start(samples).readings()

    def _hook(self, wanted: list[_Hooks]) -> None:
        for hooks in self._attached:
            if hooks not in wanted:
                self._shield.run(hooks.detach)
        for hooks in wanted:
            if hooks not in self._attached:
                self._shield.run(hooks.attach)
        self._attached = wanted

    def _end_step(self, exchange: Exchange) -> None:
        endings: list[Callable[[], None]] = [self._activations.end_step, self._weights.end_step]
        if self._communication is not None:
            endings.append(self._communication.end_step)
        for ending in (*endings, self._adhoc_calls.clear, self._sampler.meter.join_streams):
            self._shield.run(ending)
        samples, self._sampler.samples = self._sampler.samples, {}
        pending = self._shield.run(exchange.start, samples)
        if pending is not None and self.writes:
            job, ops = self._job, self.config.ops
            step = Monitoring(self._step, numeric(ops), columns=tuple(ops))
            step.pipeline_stage = rank_in(job.pipeline_group)
            step.tensor_rank, step.monitored_ranks = rank_in(job.tensor_group), len(self._writers)
            self._pending.append((step, pending))

    def _deliver(self, most_left: int) -> None:
        if not self._pending:
            return
        with _ending.undisturbed():
            while self._pending and (
                len(self._pending) > most_left or self._shield.run(self._pending[0][1].arrived)
            ):
                self._shield.run(self._write, *self._pending.popleft())

    def _write(self, step: Monitoring, pending: Pending) -> None:
        step.readings = self._last_readings = pending.readings()
        self._shield.run(self._rules.judge, step)
        for output in list(self._outputs):
            try:
                output.write(step)
            except Exception as error:
                self._outputs.remove(output)
                warn(f"one of the monitor's outputs ends at step {step.step}: {first_line(error)}")
                self._shield.run(output.close)

    def _abort(self) -> None:
        if self.config.print_struct:
            path = self._destination.base / "module_struct.json"
            if self._survey is not None and self._job.rank == self._writers[0]:
                self._shield.run(self._survey.write_structure, path)
            raise SurveyFinished(f'"print_struct" ends training here; see {path}')
        if self._step > 0:
            for api, stacks in self._communication.stacks.items() if self._communication else ():
                for stack in stacks:
                    print(
                        f"probe: rank {self._job.rank} calls {api} from\n{stack}", file=sys.stderr
                    )
            raise SurveyFinished('"cc_log_only" ends training here')
