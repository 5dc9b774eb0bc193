"""The judge of programs, on graphs that are written here and "compiled" by plain Python."""

import json
import random

import pytest
import torch

from probe import _capture
from probe._regions import program
from probe._regions.program import Part
from probe._regions.tape import Recorder, Tape
from tests.comparator.judging import in_one_step, judge

aten = torch.ops.aten


def graph_of(function, inputs):
    tape = Tape()
    copies = [x.clone() for x in inputs]
    for copy in copies:
        tape.declare(copy)
    with Recorder(tape):
        outputs = tape.value_of(program.flatten(function(*copies)))
    return json.loads(bytes(program.encode(tape.inputs, tape.nodes, outputs).numpy()))


def fused(function):
    """As a generated kernel, which the dispatcher does not see."""

    def kernel(*args):
        results = []
        _capture.unobserved(lambda: results.append(function(*args)))
        return results[0]

    return kernel


def verdict_of(graph, compiled, inputs):
    """`graph` is JSON, or its text."""
    text = graph if isinstance(graph, str) else json.dumps(graph)
    encoded = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)

    def call():
        region = _capture.Region.begin("Compiled.graph", False, ())
        read = fused(lambda items: [region.read(x) for x in items])
        arguments = read(inputs)
        region.take_operators(True)
        outputs = compiled(*inputs)
        region.take_operators(False)
        results = read(program.flatten(outputs))
        region.add_part(Part.INDUCTOR_GRAPH, "", read([encoded]) + arguments, results)
        fused(region.finish)(arguments, results)

    (row,) = (row for row in judge(in_one_step, call) if row["op"] == "Compiled.graph")
    return row


def mlp(x, w):
    return (x.tanh() @ w).sin()


def two_products(x, w):
    return (x @ w).tanh(), (x.sin() @ w).tanh()


def reordered(x, w):
    second = fused(torch.sin)(x) @ w
    return fused(torch.tanh)(x @ w), fused(torch.tanh)(second)


def through(before=torch.tanh, product=torch.mm, after=torch.sin):
    return lambda x, w: fused(after)(product(fused(before)(x), w))


def dropped(x, _):
    return torch.empty_like(x).bernoulli_(0.5) * x


# The graph, what was made of it, and the start of the failure's reason.
CUTS = {
    "sound": (mlp, through(), None),
    "wholly fused": (mlp, fused(mlp), None),
    "calls in another order": (two_products, reordered, None),
    "a random call": (
        dropped,
        lambda x, _: fused(x.mul)(torch.empty_like(x).bernoulli_(0.5)),
        None,
    ),
    "wrong before a call": (mlp, through(lambda x: x.tanh() * 1.001), "the operand self of mm.0"),
    "grossly so": (mlp, through(torch.cos), "the operand self of mm.0"),
    "wrong after it": (mlp, through(after=lambda x: x.sin() * 1.001), "output 0"),
    "a fused product that is wrong": (
        mlp,
        through(product=fused(lambda a, b: a @ b.t())),
        "output 0",
    ),
    "its operands swapped": (mlp, through(product=lambda a, b: b @ a), "the operand self of mm.0"),
    "another shape": (mlp, through(after=lambda x: x.sin()[1:]), "output 0"),
    "another dtype": (mlp, through(after=lambda x: x.sin().half()), "output 0"),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_graph_is_cut_at_its_calls_and_the_first_wrong_value_is_named(name):
    function, compiled, wrong = CUTS[name]
    inputs = list(torch.randn(2, 16, 16, generator=torch.Generator().manual_seed(0)))
    row = verdict_of(graph_of(function, inputs), compiled, inputs)
    assert row["verdict"] == ("fail" if wrong else "pass"), row["reason"]
    assert row["reason"].startswith(wrong or "within")


def in_float32(function, then=lambda y: y):
    return fused(lambda *args: then(function(*(x.float() for x in args))).bfloat16())


def truncated(y):
    return (y.view(torch.int32) & -0x10000).view(torch.float32)


def gated(x, y):
    return x * x.sigmoid() * y


def shares_a_scale(x, _):
    """The scale lies nearly halfway between two bfloat16 numbers, so that all its products lean."""
    return x * (torch.ones_like(x[0, 0]) + 0.0038)


def saturates(x, _):
    return (x.abs() + 6).sigmoid() * x


LEANS = {
    "every rounding dropped": (gated, in_float32(gated), "pass"),
    "every rounding kept": (gated, fused(gated), "pass"),
    "a shared scale that is rounded": (shares_a_scale, fused(shares_a_scale), "pass"),
    "one that is not": (shares_a_scale, in_float32(shares_a_scale), "pass"),
    "values that all round up": (saturates, fused(saturates), "pass"),
    "a cast that truncates": (gated, in_float32(gated, truncated), "fail"),
    "a scale of 1.003": (gated, in_float32(gated, lambda y: y * 1.003), "fail"),
}


@pytest.mark.parametrize("name", LEANS)
def test_errors_in_16_bits_may_lean_only_as_the_graphs_own_roundings_do(name):
    function, compiled, verdict = LEANS[name]
    inputs = list(torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0)).bfloat16())
    row = verdict_of(graph_of(function, inputs), compiled, inputs)
    assert row["verdict"] == verdict, row["reason"]


def one_node(op, **arguments):
    named = [{"name": {"text": name}, "value": value} for name, value in arguments.items()]
    result = {"value": 1, "dtype": "DTYPE_FLOAT32"}
    node = {"op": op, "arguments": named, "results": [result]}
    return {"inputs": 1, "nodes": [node], "outputs": [{"tensor": 1}]}


INPUT = {"tensor": 0}
SINE = one_node("aten::sin", self=INPUT)
REFUSED = {
    "no JSON": ("{", "cannot be run"),
    "nested without end": ('{"outputs":[' + '{"list":{"items":[' * 50_000, "cannot be run"),
    "too many values": (SINE | {"inputs": 1 << 30}, "524,288"),
    "a value that is not defined": (one_node("aten::sin", self={"tensor": 1}), "before it is"),
    "a value defined twice": (SINE | {"nodes": SINE["nodes"] * 2}, "misnumbered"),
    "an output that is no value": (SINE | {"outputs": [{"tensor": 9}]}, "before it is"),
    "other inputs": ({"inputs": 2, "outputs": [INPUT]}, "other inputs or outputs"),
    "a write to no input": (SINE | {"writtenInputs": [1]}, "does not have"),
    "an unknown operator": (one_node("vendor::sin", self=INPUT), "no reference"),
    "Python": (one_node("python::eval", code={"text": {"text": "1"}}), "no reference"),
    "a file": (one_node("aten::from_file", filename={"text": {"text": __file__}}), ""),
    "a collective": (one_node("_c10d_functional::all_reduce", input=INPUT), ""),
    "no arguments": (one_node("aten::sin"), ""),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_program_that_cannot_or_must_not_be_run_is_skipped_with_the_cause(name):
    graph, why = REFUSED[name]
    x = torch.linspace(0, 1, 8)
    assert verdict_of(SINE, fused(torch.sin), [x])["verdict"] == "pass"
    row = verdict_of(graph, fused(torch.sin), [x])
    assert (row["verdict"], why in row["reason"]) == ("skip", True), row["reason"]


def damage(graph, chance):
    """Replaces one part of the JSON with a small number or with another part, or removes it."""
    places = []

    def visit(item):
        keys = (
            item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ()
        )
        for key in keys:
            places.append((item, key))
            visit(item[key])

    visit(graph)
    owner, key = chance.choice(places)
    alike = [item[other] for item, other in places if other == key]
    if chance.random() < 0.2:
        del owner[key]
    elif isinstance(owner[key], int):
        owner[key] = chance.randrange(12)
    else:
        owner[key] = json.loads(json.dumps(chance.choice(alike)))


def test_a_damaged_program_never_passes_a_wrong_result_nor_stops_the_judge():
    def function(x, w):
        y = (x.tanh() @ w).softmax(-1)
        y[1:].mul_(x.sum(0, keepdim=True))
        return torch.cat([y, y.max(-1, True).values], 1)

    def wrong(x, w):
        return fused(lambda y: y + 0.123)(function(x, w))

    inputs = list(torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(0)))
    chance, verdicts = random.Random(0), []
    for _ in range(300):
        graph = graph_of(function, inputs)
        for _ in range(chance.randint(1, 3)):
            damage(graph, chance)
        verdicts.append(verdict_of(graph, wrong, inputs)["verdict"])
    assert set(verdicts) == {"fail", "skip"}
