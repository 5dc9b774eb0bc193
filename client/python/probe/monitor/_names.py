"""Gives modules and parameters their names, and says which of them `targets` asks for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

_SQUASHING = [
    re.compile(rule)
    for rule in (r"layers?\.(.*)", r"embeddings?\.(.*)", "(final.*)", "(output.*)", "(norm.*)")
]
# What DDP, FSDP, torch.compile and checkpointing put into names.
_WRAPPERS = re.compile(
    r"^(?:module\.|_orig_mod\.)+|(?<![^.])(?:_orig_mod|_(?:fsdp|checkpoint)_wrapped_module)\."
)


@dataclass(frozen=True)
class NamedModule:
    module: torch.nn.Module
    stage: int
    name: str
    items: dict[str, int]  # The one item that each slot is limited to.


class Namer:
    """For one kind of thing. No two of a stage get the same name."""

    def __init__(self, squash: bool) -> None:
        self._squash = squash
        self._taken: set[tuple[int, str]] = set()

    def short(self, raw: str) -> str:
        found = (rule.search(raw) for rule in _SQUASHING if self._squash)
        return next((match[1] for match in found if match), raw)

    def spellings(self, raw: str) -> list[str]:
        plain = _WRAPPERS.sub("", raw)
        return [raw, self.short(raw), plain, self.short(plain)]

    def claim(self, stage: int, wanted: str, raw: str) -> str:
        name = raw if (stage, wanted) in self._taken else wanted
        while (stage, name) in self._taken:
            name += "'"
        self._taken.add((stage, name))
        return name


def _within(name: str, target: str) -> bool:
    """So that layers.1 does not take layers.10."""
    whole = target[-1:] in ("", ".", ":", "_") or name[len(target) :][:1] in ("", ".")
    return whole and name.startswith(target)


def parameter_targets(targets: Iterable[str], namer: Namer, stage: int, raw: str) -> list[str]:
    """Those that ask for the parameter."""
    names = [f"{prefix}{name}" for name in namer.spellings(raw) for prefix in ("", f"{stage}:")]
    return [target for target in targets if any(_within(name, target) for name in names)]


def name_modules(
    chunks: Sequence[torch.nn.Module], targets: dict[str, dict[str, int]], every: bool, squash: bool
) -> tuple[list[NamedModule], set[str]]:
    """Also returns the targets that were found."""
    namer, named, used = Namer(squash), [], set[str]()
    for stage, chunk in enumerate(chunks):
        for raw, module in chunk.named_modules():
            wrapper = type(module).__name__ == "FullyShardedDataParallel"
            if wrapper or isinstance(module, torch.jit.ScriptModule):  # Which takes no hooks.
                continue
            found = [
                (name, target)
                for name in namer.spellings(raw)
                for target in (f"{stage}:{name}", name)
                if target in targets
            ]
            used.update(target for _, target in found)
            if found or every:
                wanted = namer.short(raw) if every else found[0][0]
                items = targets[found[0][1]] if found else {}
                named.append(NamedModule(module, stage, namer.claim(stage, wanted, raw), items))
    return named, used
