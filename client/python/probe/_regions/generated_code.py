"""Finds which of Inductor's kernels writes each buffer, from the Python that launches them."""

import ast
import re
from collections.abc import Sequence
from typing import Any

_KERNEL = re.compile(r"(cpp_|triton_|halide_|\w+_fused_)\w+")
_DISPATCHER = re.compile(r"(?:extern_kernels|aten|torch\.ops\.\w+)\.(\w+)")
_BUFFER = re.compile(r"buf\d+")


def _variables(expression: ast.expr) -> list[str]:
    """The variable behind each tensor of an argument."""
    match expression:
        case ast.Name(name) if not re.fullmatch(r"[su]\d+", name):
            return [name]
        case ast.List(items) | ast.Tuple(items):
            return [name for item in items for name in _variables(item)]
        case ast.Call(ast.Name("reinterpret_tensor"), [first, *_]):
            return _variables(first)
    return []


def kernels_of(source_code: str, written: Sequence[int]) -> dict[str, Any]:
    """The fields `output_kernels` and `feeds` of the graph's program.

    Each buffer has a name of its own, also where it reuses memory, so the first call that mentions
    it is the one that writes it. An input at one of the positions `written` is taken to be written
    by the last kernel that is given it.
    """
    try:
        functions = [x for x in ast.walk(ast.parse(source_code)) if isinstance(x, ast.FunctionDef)]
    except SyntaxError:
        return {}
    writers: dict[str, str] = {}
    last_users: dict[str, str] = {}
    feeds, inputs, outputs = [], [], []
    for function in functions:
        if function.name != "call" and not function.name.startswith("partition_"):
            continue
        for statement in sorted(ast.walk(function), key=lambda x: getattr(x, "lineno", 0)):
            if isinstance(statement, ast.Return) and isinstance(statement.value, ast.Tuple):
                outputs = [(_variables(item) or [""])[0] for item in statement.value.elts]
            if not isinstance(statement, ast.Expr | ast.Assign):
                continue
            if isinstance(statement, ast.Assign) and ast.unparse(statement.value) == "args":
                inputs = [ast.unparse(x) for x in getattr(statement.targets[0], "elts", ())]
            if not isinstance(call := statement.value, ast.Call):
                continue
            callee = ast.unparse(call.func).removesuffix(".run")
            given = [name for arg in call.args for name in _variables(arg)]
            if _KERNEL.fullmatch(callee):
                last_users.update(dict.fromkeys(given, callee))
                for name in filter(_BUFFER.fullmatch, given):
                    writers.setdefault(name, callee)
            elif operator := _DISPATCHER.match(callee):
                feeds.append({"op": operator[1], "kernels": [writers.get(x, "") for x in given]})
                made = [keyword.value for keyword in call.keywords if keyword.arg == "out"]
                for target in made + getattr(statement, "targets", []):
                    writers.update(dict.fromkeys(_variables(target), ""))
    mutated = [inputs[position] for position in written if position < len(inputs)]
    writers |= {name: last_users.get(name, "") for name in mutated}
    return {"outputKernels": [writers.get(x, "") for x in outputs + mutated], "feeds": feeds}
