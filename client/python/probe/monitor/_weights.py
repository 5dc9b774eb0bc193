"""Measures parameters, their gradients and the optimizer's state."""

import collections
import math

import torch
from torch.utils.hooks import RemovableHandle

from probe._events.modules import ModuleWatch
from probe.monitor._config import Config
from probe.monitor._error_shield import ErrorShield
from probe.monitor._job import Job, rank_in
from probe.monitor._optimizers import Moments, Share, States, find_shares
from probe.monitor._parameters import Parameter, fully_sharded_units, is_partial, local
from probe.monitor._readings import Sharing, Stream
from probe.monitor._samples import NOTHING, Key, Measurement, Sampler, Shards

_KINDS = {
    Stream.REDUCED_GRADIENT: "post_grad",
    Stream.EXP_AVG: "exp_avg",
    Stream.EXP_AVG_SQ: "exp_avg_sq",
    Stream.MOMENTUM_DIRECTION: "mg_direction",
    Stream.ADAM_UPDATE: "adam_update",
    Stream.ADAM_RATIO: "adam_ratio",
    Stream.WEIGHT_BEFORE: "param_origin",
    Stream.WEIGHT_AFTER: "param_updated",
}
_WEIGHTS = (Stream.WEIGHT_BEFORE, Stream.WEIGHT_AFTER)


class _Slot:
    """One tensor that is measured on every collected step."""

    def __init__(self, key: Key, share: Share, reported: bool) -> None:
        parameter = share.parameter
        unreduced = key.stream is Stream.UNREDUCED_GRADIENT
        optimizers = not unreduced and key.stream not in _WEIGHTS
        self.key, self.share, self.reported = key, share, reported
        groups = share.groups if optimizers else parameter.groups
        self.shards = Shards(
            parameter.unreduced_groups if unreduced else groups,
            parameter.shape,
            Sharing.OWN if unreduced or parameter.expert else Sharing.WHOLE,
        )
        self.split = bool(self.shards.groups) or (optimizers and share.scattered)

    def sharing(self, elements: int) -> Sharing:
        whole = not self.split or elements == math.prod(self.shards.shape)
        return self.shards.sharing if whole else Sharing.PART

    def take(self, sampler: Sampler, tensor: torch.Tensor | None) -> None:
        if tensor is None and not self.shards.groups:
            return
        # A rank that holds no part is still told of the whole.
        part = NOTHING if tensor is None else local(tensor)
        partial = tensor is not None and part is not tensor and is_partial(tensor)
        sample = sampler.take(
            self.key, part, Sharing.PART if partial else self.sharing(part.numel())
        )
        sample.combines, sample.reported = not partial, self.reported

    def put(self, sampler: Sampler, measurement: Measurement) -> None:
        sharing = self.sharing(math.prod(measurement[3]))
        sampler.put(self.key, measurement, sharing).reported = self.reported


class Weights:
    """A rank that does not write still measures the shards that others need."""

    def __init__(
        self,
        parameters: list[Parameter],
        job: Job,
        config: Config,
        writes: bool,
        sampler: Sampler,
        shield: ErrorShield,
    ) -> None:
        self._job, self._sampler, self._shield = job, sampler, shield
        self._each_micro_batch = config.monitor_mbs_grad
        self._reads_weights = config.param_distribution
        self._reads_state = config.mv_distribution or config.mg_direction or config.ur_distribution
        wanted = {
            Stream.REDUCED_GRADIENT: config.wg_distribution,
            Stream.EXP_AVG: config.mv_distribution,
            Stream.EXP_AVG_SQ: config.mv_distribution,
            Stream.MOMENTUM_DIRECTION: config.mg_direction,
            Stream.ADAM_UPDATE: config.ur_distribution,
            Stream.ADAM_RATIO: config.ur_distribution,
            Stream.WEIGHT_BEFORE: config.param_distribution,
            Stream.WEIGHT_AFTER: config.param_distribution,
        }
        first_replica, first_slice = rank_in(job.data_group) == 0, rank_in(job.tensor_group) == 0
        # For each parameter, by stream; and its unreduced gradient's, by micro-batch.
        self._slots: list[tuple[Share, dict[Stream, _Slot]]] = []
        self._unreduced: dict[Parameter, list[_Slot]] = {}
        for share in find_shares(parameters, job):
            parameter, slots = share.parameter, {}
            if math.prod(parameter.shape) == 0:
                continue
            duplicate = not first_replica or not (first_slice or parameter.tensor_parallel)
            for stream in filter(wanted.get, wanted):
                key = Key(stream, parameter.name, _KINDS[stream], parameter.stage)
                reported = writes and not (duplicate and stream is Stream.REDUCED_GRADIENT)
                slot = _Slot(key, share, reported)
                if reported or slot.shards.groups:
                    slots[stream] = slot
            self._slots.append((share, slots))
            if config.wg_distribution and (writes or parameter.unreduced_groups):
                keys = self._unreduced_keys(parameter)
                self._unreduced[parameter] = [_Slot(key, share, writes) for key in keys]
        self._accumulations: collections.Counter[Parameter] = collections.Counter()
        self._most = [0] * len(job.chunks)  # The greatest of those counts in each stage.
        self._unhooked: list[Parameter] = []
        self._handles: list[RemovableHandle] = []
        self._calls = ModuleWatch()

    def shards(self) -> dict[Key, Shards]:
        slots = [slot for _, by_stream in self._slots for slot in by_stream.values()]
        slots += [slot for by_micro_batch in self._unreduced.values() for slot in by_micro_batch]
        return {slot.key: slot.shards for slot in slots if slot.shards.groups}

    def attach(self) -> None:
        self._unhooked = list(self._unreduced)
        self._hook_accumulators()
        if self._unhooked:  # FSDP2 makes them when it first gathers.
            for module in (m for chunk in self._job.chunks for m in chunk.modules()):
                if fully_sharded_units(module):
                    self._calls.after(module, self._shield.around(self._hook_accumulators))

    def detach(self) -> None:
        self._calls.remove()
        while self._handles:
            self._handles.pop().remove()

    def before_update(self, step: int) -> None:
        states = self._shield.run(States, self._job.optimizer) if self._reads_state else None

        # A parameter's tensors are taken together, while they are in the cache.
        def take(share: Share, slots: dict[Stream, _Slot]) -> None:
            if slot := slots.get(Stream.WEIGHT_BEFORE):
                slot.take(self._sampler, share.parameter.weight())
            if slot := slots.get(Stream.REDUCED_GRADIENT):
                slot.take(self._sampler, share.gradient())
            if states is not None:
                self._take_state(share, slots, states, step)

        self._shield.each(take, self._slots)

    def after_update(self) -> None:
        def take(share: Share, slots: dict[Stream, _Slot]) -> None:
            if slot := slots.get(Stream.WEIGHT_AFTER):
                slot.take(self._sampler, share.parameter.weight())

        if self._reads_weights:
            self._shield.each(take, self._slots)

    def end_step(self) -> None:
        self._accumulations.clear()
        self._most = [0] * len(self._most)

    def take_reduced(self, sampler: Sampler) -> None:
        def take(share: Share, slots: dict[Stream, _Slot]) -> None:
            if slot := slots.get(Stream.REDUCED_GRADIENT):
                slot.take(sampler, share.gradient())

        self._shield.each(take, self._slots)

    def _take_state(
        self, share: Share, slots: dict[Stream, _Slot], states: States, step: int
    ) -> None:
        moments = share.moments(states)
        for stream, moment in (Stream.EXP_AVG, moments.first), (Stream.EXP_AVG_SQ, moments.second):
            if stream in slots:
                slots[stream].take(self._sampler, moment)
        if Stream.MOMENTUM_DIRECTION in slots:
            self._take_direction(slots[Stream.MOMENTUM_DIRECTION], moments.first, step)
        if Stream.ADAM_UPDATE in slots:
            self._take_bins(slots[Stream.ADAM_UPDATE], slots[Stream.ADAM_RATIO], moments)

    def _take_direction(self, slot: _Slot, momentum: torch.Tensor | None, step: int) -> None:
        meter, gradient = self._sampler.meter, slot.share.gradient()
        if gradient is None or is_partial(gradient) or (momentum is None and step > 0):
            return slot.take(self._sampler, None)
        gradient = local(gradient)
        if momentum is not None and momentum.numel() == gradient.numel():
            dense = gradient.to_dense() if gradient.is_sparse else gradient
            return slot.put(self._sampler, meter.sign_agreement(dense, momentum))
        # Full agreement at the first step, and none with a momentum of another size.
        total = float(gradient.numel() * (1 if momentum is None else -1))
        order = meter.measure(NOTHING)[1]
        slot.put(self._sampler, ([0.0, 0.0, total], order, gradient.dtype, tuple(gradient.shape)))

    def _take_bins(self, update: _Slot, ratio: _Slot, moments: Moments) -> None:
        first, second, settings = moments.first, moments.second, moments.settings or {}
        if first is None or second is None or moments.step is None or "betas" not in settings:
            update.take(self._sampler, None)
            return ratio.take(self._sampler, None)
        step, (beta1, beta2, *_) = local(torch.as_tensor(moments.step)), settings["betas"]
        bins = self._sampler.meter.adam_bins(
            first, second, step, float(beta1), float(beta2), float(settings["eps"])
        )
        update.put(self._sampler, bins[0])
        ratio.put(self._sampler, bins[1])

    def _unreduced_keys(self, parameter: Parameter) -> list[Key]:
        key = Key(Stream.UNREDUCED_GRADIENT, parameter.name, parameter.unreduced_kind)
        key = key._replace(virtual_stage=parameter.stage)
        if not self._each_micro_batch:
            return [key]
        return [key._replace(kind="acc_grad", micro_step=i) for i in range(self._job.micro_batches)]

    def _hook_accumulators(self, *_: object) -> None:
        waiting, self._unhooked = self._unhooked, []
        for parameter in waiting:
            leaf = parameter.accumulator()
            if leaf is None:
                self._unhooked.append(parameter)
            elif leaf.requires_grad:
                # It runs before the hooks with which DDP, FSDP and Megatron begin to reduce.
                hook = self._shield.around(self._accumulated, parameter)
                self._handles.append(leaf.register_post_accumulate_grad_hook(hook))

    def _accumulated(self, parameter: Parameter, leaf: torch.Tensor) -> None:
        micro_batches, stage = self._job.micro_batches, parameter.stage
        micro_step = self._accumulations[parameter] % micro_batches
        self._accumulations[parameter] += 1
        # A parameter that sat out a micro-batch goes by the count of the others.
        self._most[stage] = max(self._most[stage], self._accumulations[parameter])
        if self._each_micro_batch or self._most[stage] >= micro_batches:
            slot = self._unreduced[parameter][micro_step if self._each_micro_batch else 0]
            slot.take(self._sampler, parameter.unreduced(leaf, first=micro_step == 0))
        parameter.note_accumulation(leaf)
