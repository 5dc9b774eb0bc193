"""Recognises a custom function whose backward is not meant to be the derivative of its forward."""

from collections.abc import Collection, Sequence

import torch

from probe import _capture
from probe._regions.program import Node, Value, flatten, needed

# The operator of a node that stands for `tolist` or `numpy`, which the dispatcher does not see.
TAKES_OUT = "python::take_out"
_KEEPS_VALUES = {"aten::alias", "aten::clone", "aten::detach", "aten::_to_copy", "aten::view"}


# Functions of libraries that differ in a way that their operators do not show.
KNOWN = {
    "transformers.models.yoso.modeling_yoso.YosoCumulation": (
        "YOSO's authors replace its derivative with a lower bound"
    ),
    "transformers.models.reformer.modeling_reformer._ReversibleFunction": (
        "it swaps the gradients of its input's halves, which Reformer makes equal"
    ),
}


def _is_coarse(value: Value) -> bool:
    """Whether converting to its dtype quantises."""
    dtype = value.dtype
    if dtype is None or dtype == torch.bool:  # That is a comparison.
        return False
    return dtype.itemsize == 1 or not dtype.is_floating_point


def _quantises(node: Node) -> bool:
    if _capture.has_fact(node.op, _capture.Fact.STEPS) or node.op == "aten::view.dtype":
        return True
    rounds = node.op.startswith("aten::div") and dict(node.arguments).get("rounding_mode")
    converts = node.op in ("aten::_to_copy", "aten::copy_")
    return bool(rounds) or (converts and any(map(_is_coarse, node.results.values())))


def _restores_sign(node: Node, nodes: Sequence[Node]) -> bool:
    """Whether its signs are only put on a function of each size, as in sign(x) * sqrt(|x|)."""
    if node.op not in ("aten::sign", "aten::sgn"):
        return False
    by_element, signs = set(node.operands()), set(node.results.values())
    for other in nodes:
        operands = set(other.operands())
        if not signs.isdisjoint(operands):
            if not other.op.startswith("aten::mul") or by_element.isdisjoint(operands):
                return False
        elif other.pointwise and other is not node and not by_element.isdisjoint(operands):
            by_element.update(other.results.values())
    return True


def differs_beneath(nodes: Sequence[Node]) -> str:
    """As `differs`, for a function of tensor subclasses, whose nodes are of what those wrap."""
    computing = [node for node in nodes if node.viewed is None and node.op not in _KEEPS_VALUES]
    values = [value for node in nodes for value in (*node.operands(), *node.results.values())]
    if any(
        value.dtype and value.dtype.itemsize == 1 and value.dtype != torch.bool for value in values
    ):
        return "its forward works on quantised tensors, so its backward is an estimate"
    return "" if computing else "its forward only wraps or unwraps a tensor"


def differs(nodes: Sequence[Node], sources: Collection[Value], outputs: Sequence[Value]) -> str:
    """The reason, or an empty text. `sources` and `outputs` are the values that have gradients."""
    unchanged, dependent = set(sources), set(sources)
    for node in nodes:
        operands = [
            value for value in node.operands() if value in dependent or value.base in dependent
        ]
        if not any(value.dtype and value.dtype.is_floating_point for value in operands):
            continue
        if node.op == "aten::_local_scalar_dense":
            continue
        if _quantises(node) and not _restores_sign(node, nodes):
            return "its forward rounds or quantises, so its backward is an estimate"
        dependent.update(node.results.values(), (value.base for value in node.written))
        unchanged.difference_update(value.base for value in node.written)
        if node.op in _KEEPS_VALUES and operands[0] in unchanged:
            unchanged.update(node.results.values())
    if outputs and unchanged.issuperset(outputs):
        return "its forward passes a value on unchanged, so it is there only to alter the gradient"
    return ""


def doubt(nodes: Sequence[Node], sources: Collection[Value], outputs: Sequence[Value]) -> str:
    """Why the derivative of the nodes may not be that of the function, or an empty text."""
    dependent, escaped = set(sources), False
    leading = set(needed(nodes, outputs))
    for node in nodes:
        given = flatten([value for _, value in node.arguments])
        from_python = node.op == "aten::lift_fresh" or any(isinstance(x, float) for x in given)
        if escaped and from_python and node in leading:
            return (
                "its forward takes a value that has a gradient out of torch, and may bring it back"
            )
        operands = [x for x in node.operands() if x in dependent or x.base in dependent]
        if any(value.dtype and value.dtype.is_floating_point for value in operands):
            escaped |= node.op in ("aten::_local_scalar_dense", TAKES_OUT)
            dependent.update(node.results.values(), (value.base for value in node.written))
    return ""
