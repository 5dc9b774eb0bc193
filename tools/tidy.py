"""Runs clang-tidy on many files, quickly."""

import concurrent.futures
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FILES_AT_ONCE = 25

Entry = dict[str, str]  # Of compile_commands.json.


def flags_of(entry: Entry) -> list[str]:
    words = shlex.split(entry["command"])[1:]
    output = words.index("-o")
    return [word for word in words[:output] + words[output + 2 :] if word != entry["file"]]


def local_names(text: str) -> set[str]:
    """Roughly, what a file defines in unnamed namespaces, and its test fixtures."""
    blocks = "".join(re.findall(r"^namespace \{$(.*?)^\}  // namespace$", text, re.M | re.S))
    types = re.findall(r"^(?:class|struct|enum class|enum|using) (\w+)\b(?!::)", blocks, re.M)
    others = re.findall(r"^(?![/\s])[^=(\n]*[ &*](\w+)(?:\[\])?(?: =|\(|\{|;)", blocks, re.M)
    return {*types, *others}


def groups_of(entries: list[Entry]) -> list[list[Entry]]:
    """Puts together files that can probably be compiled as one."""
    groups: list[tuple[list[str], set[str], list[Entry]]] = []
    for entry in entries:
        text = Path(entry["file"]).read_text()
        # Macros would leak into the files that follow.
        flags = [entry["file"]] if re.search(r"^#(define|undef)", text, re.M) else flags_of(entry)
        names = local_names(text)
        for their_flags, taken, group in groups:
            if their_flags == flags and len(group) < FILES_AT_ONCE and not names & taken:
                taken.update(names)
                group.append(entry)
                break
        else:
            groups.append((flags, names, [entry]))
    return [group for _, _, group in groups]


class Tidy:
    """Remembers each file that passed by all that could change its result."""

    def __init__(self, build: Path) -> None:
        self.build = build
        self.passed = Path(os.environ.get("PROBE_CACHE", build)) / "tidy"
        self.passed.mkdir(exist_ok=True)
        listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
        # What each object file was compiled from.
        self.inputs = {
            block.partition(":")[0]: [line.strip() for line in block.splitlines()[1:]]
            for block in listing.split("\n\n")
        }
        # The environment's folder is named for its contents, and stands for its headers.
        self.common = [sys.prefix, (ROOT / ".clang-tidy").read_text()]
        self.common += [path.read_text() for path in sorted(ROOT.glob("[ps]*/**/*.proto"))]

    def key(self, entry: Entry) -> str:
        inputs = self.inputs[os.path.relpath(self.build / entry["output"], self.build)]
        paths = {
            (self.build / path).resolve() for path in inputs if not path.startswith(sys.prefix)
        }
        own = sorted(
            p for p in paths if p.is_relative_to(ROOT) and not p.is_relative_to(self.build)
        )
        parts = [*self.common, entry["command"].replace(str(ROOT), "")]
        parts += [path.read_text() for path in own]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def run(self, file: str, flags: list[str]) -> subprocess.CompletedProcess[str]:
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", file, "--", *flags]
        return subprocess.run(command, cwd=self.build, capture_output=True, text=True, check=False)

    def check(self, entry: Entry) -> bool:
        done = self.run(entry["file"], flags_of(entry))
        if done.returncode == 0:
            (self.passed / self.key(entry)).touch()
        else:
            print(done.stdout + done.stderr, flush=True)
        return done.returncode == 0

    def check_together(self, group: list[Entry]) -> bool:
        """Most of a run goes on the libraries' headers, so files are tried joined into one.

        That can only pass them. If it finds anything, or their names clash, the halves are tried.
        """
        if len(group) == 1:
            return self.check(group[0])
        with tempfile.NamedTemporaryFile("w", suffix=".cc", dir=self.build) as joined:
            joined.writelines(Path(entry["file"]).read_text() for entry in group)
            joined.flush()
            if self.run(joined.name, flags_of(group[0])).returncode != 0:
                halves = group[: len(group) // 2], group[len(group) // 2 :]
                return all(list(map(self.check_together, halves)))
        for entry in group:
            (self.passed / self.key(entry)).touch()
        return True

    def check_all(self, files: set[str]) -> bool:
        entries = json.loads((self.build / "compile_commands.json").read_text())
        due = [
            e for e in entries if e["file"] in files and not (self.passed / self.key(e)).exists()
        ]
        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return all(list(pool.map(self.check_together, groups_of(due))))
