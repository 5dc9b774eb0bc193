"""msprobe's functions for comparing dumps. Each runs the `probe` program, which does the work."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from probe._program import accepting, program

StrPath = str | os.PathLike[str]


class CompareError(RuntimeError):
    """The input is bad, or part of it could not be compared."""


def _run(*arguments: str) -> int:
    """Returns 0 or 1. Its lines go through sys.stdout and sys.stderr, for a notebook to show."""
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as report,
        subprocess.Popen(
            [program(CompareError), *arguments],
            stdout=report,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        ) as process,
    ):
        notes = []
        for line in process.stderr or ():
            sys.stderr.write(line)
            if not line.startswith(("probe: compared ", "probe: wrote ")):
                notes.append(line.removeprefix("probe: ").strip())
        status = process.wait()
        report.seek(0)
        sys.stdout.write(report.read())
    if status not in (0, 1):
        raise CompareError("; ".join(notes) or f"probe ended with status {status}")
    return status


def _compare(
    paths: Mapping[str, Any],
    output_path: StrPath,
    switches: Mapping[str, bool],
    mappings: Mapping[str, StrPath | Mapping[str, Any] | None],
    *more: str,
) -> None:
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    flags = [f"--output_path={os.path.abspath(output_path)}", *more]
    flags += [f"--{name}" for name in ("stack_mode", "fuzzy_match") if switches[name]]
    flags += [] if switches["auto_analyze"] else ["--compare_only"]
    with tempfile.TemporaryDirectory() as folder:

        def written(name: str, content: Mapping[str, Any]) -> Path:
            text = json.dumps(dict(content), default=os.fspath, ensure_ascii=False, indent=1)
            Path(folder, name).write_text(text, encoding="utf-8")
            return Path(folder, name)

        for name, mapping in mappings.items():
            if mapping:
                file = written(name, mapping) if isinstance(mapping, Mapping) else mapping
                flags.append(f"--{name}={os.fspath(file)}")
        _run("compare", f"--input_path={written('input_param', paths)}", *flags)


def compare(
    input_param: Mapping[str, Any],
    output_path: StrPath,
    stack_mode: bool = False,
    auto_analyze: bool = True,
    fuzzy_match: bool = False,
    *,
    data_mapping: StrPath | Mapping[str, str] | None = None,
    layer_mapping: StrPath | Mapping[str, Mapping[str, str]] | None = None,
    suffix: str = "",
    accept_gaps: Sequence[str] = (),
) -> None:
    """Compares two dump.json or debug.json files, and writes the workbook to `output_path`.

    `input_param` has `npu_json_path` and `bench_json_path`, and may have `stack_json_path` and
    `is_print_compare_log`. A divergence is reported, and raises nothing.
    """
    if not isinstance(input_param, Mapping):
        raise TypeError(f"input_param must be a dict, not {input_param!r}")
    _compare(
        input_param,
        output_path,
        {"stack_mode": stack_mode, "auto_analyze": auto_analyze, "fuzzy_match": fuzzy_match},
        {"data_mapping": data_mapping, "layer_mapping": layer_mapping},
        *([f"--suffix={suffix}"] if suffix else []),
        *accepting(accept_gaps),
    )


def compare_distributed(
    npu_dump_dir: StrPath,
    bench_dump_dir: StrPath,
    output_path: StrPath,
    *,
    stack_mode: bool = False,
    auto_analyze: bool = True,
    fuzzy_match: bool = False,
    data_mapping: StrPath | Mapping[str, str] | None = None,
    layer_mapping: StrPath | Mapping[str, Mapping[str, str]] | None = None,
    is_print_compare_log: bool = True,
    accept_gaps: Sequence[str] = (),
) -> None:
    """Compares two steps' folders, or two whole dumps, and writes a workbook for each rank."""
    paths = {"npu_path": npu_dump_dir, "bench_path": bench_dump_dir}
    _compare(
        {**paths, "is_print_compare_log": is_print_compare_log},
        output_path,
        {"stack_mode": stack_mode, "auto_analyze": auto_analyze, "fuzzy_match": fuzzy_match},
        {"data_mapping": data_mapping, "layer_mapping": layer_mapping},
        *accepting(accept_gaps),
    )


def merge_result(input_dir: StrPath, output_dir: StrPath, config_path: StrPath) -> None:
    """Sets the ranks' workbooks of `input_dir` side by side, for the APIs that the config lists."""
    _run(
        "merge_result",
        f"--input_dir={os.fspath(input_dir)}",
        f"--output_dir={os.fspath(output_dir)}",
        f"--config-path={os.fspath(config_path)}",
    )


class GradComparator:
    """Compares two runs of task grad_probe, as `probe compare-grads` does.

    Both methods print the verdict, write similarities.csv and its pictures, and return whether the
    gradients agree. They raise CompareError if they cannot tell.
    """

    @classmethod
    def compare(cls, path1: StrPath, path2: StrPath, output_dir: StrPath) -> bool:
        """Two ranks' folders."""
        flags = f"--output={os.path.abspath(output_dir)}", f"--python={sys.executable}"
        return _run("compare-grads", *flags, "--", os.fspath(path1), os.fspath(path2)) == 0

    @classmethod
    def compare_distributed(cls, path1: StrPath, path2: StrPath, output_dir: StrPath) -> bool:
        """Two values of `dump_path`. Each rank gets a folder in `output_dir`."""
        return cls.compare(path1, path2, output_dir)
