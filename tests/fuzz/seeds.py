"""Valid inputs for each fuzz target, made by the programs that really write them."""

import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[2]


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def tensor_files():
    grid = torch.arange(24.0).reshape(2, 3, 4)
    tagged = grid.clone()
    tagged.note = 1.5
    dtypes = [torch.bool, torch.int16, torch.uint32, torch.bfloat16, torch.float8_e4m3fnuz]
    for tensor in [
        *(grid.to(dtype) for dtype in dtypes),
        grid.permute(2, 0, 1)[1:, :, ::2],
        grid[0, 0].expand(5, 3, 4),
        grid.unfold(2, 2, 1),
        grid[:0],
        grid.sum(),
        grid.to(torch.complex128).conj(),
        grid._neg_view(),
        torch.nn.Parameter(grid),
        tagged,
    ]:
        # The old form has no checksum, so a changed pickle gets further in it.
        for options in ({}, {"pickle_protocol": 4}):
            for zipped in (True, False):
                flags = options | {"_use_new_zipfile_serialization": zipped}
                yield saved(lambda file, t=tensor, flags=flags: torch.save(t, file, **flags))
    array = grid.numpy()
    for value in (array, np.asfortranarray(array), array > 3, array.astype("c16"), array[0, 0, 0]):
        yield saved(lambda file, value=value: np.save(file, value))


def dump_files():
    for path in sorted(ROOT.glob("tests/data/dumps/**/dump.json")):
        for number, (name, record) in enumerate(json.loads(path.read_text())["data"].items()):
            lines = ["File a.py, line 1, in f, \n g()"]
            stacks = {"0": [[name], lines]} if number % 2 else {name: lines}
            parents = {name: "Module.a.Linear.forward.0", "Module.a.Linear.forward.0": None}
            files = [{"task": "tensor", "data": {name: record}}, parents, stacks]
            yield "\0".join(map(json.dumps, files)).encode()
    leaves = [{"type": "slice", "value": [1, None]}, {"a": [float("nan")]}]
    for name in ("Module.a.Linear.forward.0", "Module.a.Linear.parameters_grad", "x_grad.0.debug"):
        yield json.dumps({"data": {name: {"input_args": leaves, "parameters": {}}}}).encode()


def encoded(text):
    command = ["protoc", f"-I{ROOT}/proto", "--encode=probe.v1.UploadRequest"]
    return subprocess.check_output([*command, "probe/v1/ingest.proto"], input=text.encode())


def messages():
    yield encoded(f"hello {{ protocol_version: 3 run: 'r' token: '{'t' * 16}' environment {{}} }}")
    entries = "entries { position: 1 gap { calls: 2 } } entries { position: 2 coverage {} }"
    yield encoded("batch { " + entries + " dictionary { frames { id: 2 caller: 1 } } }")
    names = "dictionary { names { id: 1 text: 'aten::add.out' } names { id: 2 text: 'self' } }"
    layouts = [
        ("shape: [2, 3] strides: [3, 1]", 24),
        ("shape: [9, 2, 2] strides: [1, 0, 9] negative: true", 72),
        ("shape: [2, 2] strides: [100, 1] packed: true", 16),
        ("statistics { max: 1 nan_count: 1 } checksum: 5", 4),
    ]
    kinds = ["OPERATOR", "FUNCTION", "MODULE", "PARAMETER_GRADIENTS", "SAVED"]
    argument = "{ name { id: 2 } value { list { items { tensor: 0 } items { real: 1 } } } }"
    for number, kind in enumerate(kinds * 2):
        layout, size = layouts[number % len(layouts)]
        yield encoded(f"""batch {{ {names} acknowledge: {number % 5 == 4} entries {{
            position: 1 call {{
              kind: KIND_{kind} sequence: 1 op {{ name {{ id: 1 }} }} api {{ name {{ id: 2 }} }}
              tensors {{ dtype: DTYPE_FLOAT32 {layout}
                         content {{ size_bytes: {size} data: '{"x" * size}' }} }}
              arguments {argument} parameters {argument} results {{ dict {{ items {argument} }} }}
              writes {{}} }} }} }}""")


def stream_files():
    """The target gives each frame its digest."""
    hello, *batches = messages()
    for chosen in ([], *([batch] for batch in batches), batches[:3]):
        frames = [len(m).to_bytes(4, "little") + bytes(16) + m for m in (hello, *chosen, b"")]
        yield b"probe-stream 1\n" + b"".join(frames)


def configs():
    """The manual's examples, and each key that its tables name, with values of every type."""
    manual = "\n".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
    for example in re.findall(r"```json\n(.*?)```", manual, re.DOTALL):
        yield example.encode()
        yield example.encode("utf-16")
    scope = ["Functional.linear.0.forward", "Module.head.Linear.backward.0"]
    for key in sorted(
        set(re.findall(r"`([a-z_]+)`", (ROOT / "docs/configuration.md").read_text()))
    ):
        for value in (True, 1, 0.5, "mix", [0, "4-6"], scope):
            section = {"host": "h", key: value}
            config = {"task": "tensor", "tensor": section, "run_ut": section, "verdicts": [section]}
            yield json.dumps(config | {key: value}).encode()


SEEDS = {
    "record": messages,
    "spool": stream_files,
    "tensor_file": tensor_files,
    "dump_json": dump_files,
    "config": configs,
}
