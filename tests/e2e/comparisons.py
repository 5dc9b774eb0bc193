"""Dumps made by hand, as msprobe would write them, and what `probe compare` says of two."""

import json
import lzma
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import openpyxl
import torch

from tests.e2e.dumps import probe

RED, YELLOW = "FFFF0000", "FFFFFF00"


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype)


def call(inputs, *outputs, **keywords):
    return {"input_args": list(inputs), "input_kwargs": keywords, "output": list(outputs)}


def _leaf(value, name, folder, mode):
    if isinstance(value, list):
        return [_leaf(item, f"{name}.{i}", folder, mode) for i, item in enumerate(value)]
    if value is None or isinstance(value, dict):
        return value
    if not isinstance(value, torch.Tensor):
        return {"type": type(value).__name__, "value": value}
    wide = value.abs() if value.is_complex() else value.float()
    leaf = {"type": "torch.Tensor", "dtype": str(value.dtype), "shape": list(value.shape)}
    figures = {"Max": wide.max(), "Min": wide.min(), "Mean": wide.mean(), "Norm": wide.norm()}
    leaf |= {key: figure.item() for key, figure in figures.items()}
    if mode == "md5":
        hashed = wide if value.dtype == torch.bfloat16 else value
        leaf["md5"] = f"{zlib.crc32(hashed.numpy().tobytes()):08x}"
    if mode == "tensor":
        leaf["data_name"] = f"{name}.pt"
        torch.save(value, folder / "dump_tensor_data" / leaf["data_name"])
    return leaf


def write_dump(folder, records, mode="statistics", level="L1"):
    """Tensors and plain values in `records` become leaves. A dict is a leaf already."""
    (folder / "dump_tensor_data").mkdir(parents=True)
    words = {"input_args": "input", "input_kwargs": "kwargs"}
    data = {}
    for name, record in records.items():
        data[name] = {}
        for key, part in record.items():
            place = f"{name}.{words.get(key, key)}"
            if isinstance(part, dict):
                data[name][key] = {
                    k: _leaf(v, f"{place}.{k}", folder, mode) for k, v in part.items()
                }
            else:
                data[name][key] = _leaf(part, place, folder, mode)
    task = "tensor" if mode == "tensor" else "statistics"
    (folder / "dump.json").write_text(json.dumps({"task": task, "level": level, "data": data}))
    return folder


def sample(folder, name):
    """One that msprobe wrote."""
    with lzma.open(Path(__file__).parents[1] / "data" / "msprobe" / f"{name}.json.xz") as file:
        files = json.load(file)
    folder.mkdir()
    for part in ("dump", "construct"):
        (folder / f"{part}.json").write_text(json.dumps(files[part]))
    return folder


def read_sheet(sheet):
    """Its rows by their headers, each with its "fill" too."""
    header, *rows = sheet.iter_rows()
    return [
        {title.value: cell.value for title, cell in zip(header, row, strict=True)}
        | {"fill": row[0].fill.fgColor.rgb if row[0].fill.fill_type else None}
        for row in rows
    ]


def read_table(folder, pattern="compare_result*.xlsx"):
    (path,) = folder.glob(pattern)
    return read_sheet(openpyxl.load_workbook(path).active)


@dataclass
class Comparison:
    status: int
    findings: list
    notes: str
    output: Path | None

    def causes(self):
        return [(finding["cause"], finding["name"]) for finding in self.findings]

    def rows(self):
        return read_table(self.output)

    def row(self, name):
        (row,) = (row for row in self.rows() if row["NPU Name"] == name)
        return row

    def advice(self):
        (path,) = self.output.glob("advisor*.txt")
        return dict(line.split(": ", 1) for line in path.read_text().splitlines())


def compared(tested, reference, *flags, output=None, run=probe):
    done = run("compare", tested, reference, "--json", *(["-o", output] if output else []), *flags)
    findings = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode == 1) == bool(findings), done
    return Comparison(done.returncode, findings, done.stderr, output)


def compare_records(folder, tested, reference, *flags, **kind):
    dumps = [write_dump(folder / side, r, **kind) for side, r in (("a", tested), ("b", reference))]
    return compared(*dumps, *flags, output=folder / "out")


def close(cell, expected, tolerance=1e-9):
    return math.isclose(cell, expected, rel_tol=tolerance, abs_tol=1e-12)
