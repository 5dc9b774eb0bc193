"""The program of each graph that Inductor has compiled, as it was before Inductor's passes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import torch

from probe._regions import generated_code, graph_text, program
from probe._regions.program import Location, NoProgramError, failure

# These lie on torch's own CompiledFxGraph, which the cache has copied by then, and end with it.
_TEXT, _PROGRAM = "_probe_text", "_probe_program"
_cached_texts: dict[str, str] = {}  # By the key of Inductor's cache.


@dataclasses.dataclass
class Text:
    text: str
    constants: Mapping[str, Any]
    locations: Mapping[str, Location]


@dataclasses.dataclass
class InductorProgram:
    # Its inputs are the graph's and then `constants`. Its outputs are the graph's and then the
    # inputs at the positions `written`.
    encoded: torch.Tensor
    constants: list[torch.Tensor]
    written: list[int]
    masks: bool  # It puts negative infinities somewhere on purpose.


class _Unsaved:
    """Holds a value on an object that torch may copy or pickle, and is left empty in the copy."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def note(compiled_graph: Any, text: Text) -> None:
    setattr(compiled_graph, _TEXT, _Unsaved(text))


def note_cached(key: str, text: str) -> None:
    _cached_texts[key] = text


def _text_of(compiled_graph: Any) -> Text:
    if (noted := vars(compiled_graph).pop(_TEXT, None)) is not None:
        text: Text = noted.value
        return text
    # The last resort has been through Inductor's passes, and so has their faults.
    kept = _cached_texts.get(compiled_graph._fx_graph_cache_key) or getattr(
        compiled_graph, "inductor_post_grad_graph_str", ""
    )
    if not kept:
        raise NoProgramError("it was compiled before probe was imported")
    return Text(kept, compiled_graph.constants or {}, {})


def _make(compiled_graph: Any) -> InductorProgram:
    text = _text_of(compiled_graph)
    graph = graph_text.parse(text.text, text.constants, text.locations)
    written = program.written_inputs(graph.inputs, graph.nodes)
    encoded = program.encode(
        graph.inputs + list(graph.constants),
        graph.nodes,
        graph.outputs + [graph.inputs[position] for position in written],
        **generated_code.kernels_of(compiled_graph.source_code or "", written),
    )
    masks = any(value == -math.inf for node in graph.nodes for _, value in node.arguments)
    return InductorProgram(encoded, list(graph.constants.values()), written, masks)


def program_of(compiled_graph: Any) -> InductorProgram | NoProgramError:
    if getattr(compiled_graph, _PROGRAM, None) is None:
        made: InductorProgram | NoProgramError
        try:
            made = _make(compiled_graph)
        except Exception as error:
            made = failure(error)
        setattr(compiled_graph, _PROGRAM, _Unsaved(made))
    found: InductorProgram | NoProgramError = getattr(compiled_graph, _PROGRAM).value
    return found
