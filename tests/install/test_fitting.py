"""The fitting of a part, with a real compiler, and a source and a torch of a few lines each."""

import ctypes
import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from probe_install import fitting
from probe_install.toolchain import FitError, Torch
from tests.e2e.helpers import wait_for
from tools import unity

SOURCE = (
    '#include <torch/library.h>\nextern "C" [[gnu::visibility("default")]] int n() { return N; }'
)
FIT = """
import sys
from pathlib import Path
from probe_install import fitting, toolchain
home = Path(sys.argv[1])
print(fitting.Fitter(home, toolchain.Torch("2.9.1", "a", home / "torch", True)).fit("capture"))
"""


class Install:
    def __init__(self, home):
        self.home = home
        self.torch = Torch("2.9.1", "a", home / "torch", True)
        self.write("share/probe/src/capture.cc", SOURCE)
        self.write("torch/include/torch/library.h", "#define N 7")
        for library in self.torch.libraries():
            self.write(library, "/* A linker script with nothing in it. */")
        self.write_recipe("first")
        # It counts the times that it compiles, and waits while the file `hold` exists.
        self.write(
            "compiler",
            f'#!/bin/sh\ncase " $* " in *" -c "*) echo >> "{home}/count"\n'
            f'while [ -e "{home}/hold" ]; do sleep 0.02; done;; esac\nexec g++ "$@"',
        ).chmod(0o755)

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)
        return self.home / name

    def write_recipe(self, digest):
        parts = {"capture": {"defines": [], "archives": []}}
        recipe = {"digest": digest, "libraries": [], "parts": parts}
        self.write("share/probe/recipe.json", json.dumps(recipe))

    def fit(self, again=False, **torch):
        fitter = fitting.Fitter(self.home, dataclasses.replace(self.torch, **torch))
        return fitter.fit("capture", again)

    def start(self):
        return subprocess.Popen(
            [sys.executable, "-c", FIT, self.home],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    @property
    def compilations(self):
        count = self.home / "count"
        return len(count.read_text()) if count.exists() else 0


@pytest.fixture
def install(tmp_path, monkeypatch):
    made = Install(tmp_path / "with space")
    monkeypatch.setenv("CXX", f"'{made.home}/compiler'")
    monkeypatch.setenv("PROBE_FIT_DIR", str(tmp_path / "fitted"))
    return made


def start_together(install, count):
    """One compiles, and is let go on once all the others wait for it."""
    hold = install.write("hold", "")
    ranks = [install.start() for _ in range(count)]
    said = sorted(rank.stderr.readline().split()[1] for rank in ranks)
    hold.unlink()
    assert said == ["fitting", *["waiting"] * (count - 1)]
    return [rank.communicate() for rank in ranks]


def test_ranks_that_start_together_compile_once(install):
    (path,) = {output.strip() for output, _ in start_together(install, 6)}
    assert ctypes.CDLL(path).n() == 7
    assert install.compilations == 1


def test_a_failure_is_compiled_once_for_all_ranks_and_probe_fit_tries_again(install):
    install.write("torch/include/torch/library.h", "")
    for _, errors in start_together(install, 3):
        assert "capture does not compile for torch 2.9.1: capture.cc:2" in errors
    assert install.compilations == 1
    with pytest.raises(FitError, match=r"torch 3\.0, which is newer than this probe knows"):
        install.fit(version="3.0")
    install.write("torch/include/torch/library.h", "#define N 8")
    assert ctypes.CDLL(install.fit(again=True)).n() == 8


def test_a_rank_killed_while_it_compiles_leaves_the_work_to_another(install):
    hold = install.write("hold", "")
    first = install.start()
    wait_for(lambda: install.compilations == 1)
    second = install.start()
    assert "waiting" in second.stderr.readline()
    os.killpg(first.pid, signal.SIGKILL)
    first.communicate()
    hold.unlink()
    path = Path(second.communicate()[0].strip())
    assert ctypes.CDLL(path).n() == 7
    assert sorted(file.name for file in path.parent.iterdir()) == ["capture.lock", "capture.so"]


def test_another_torch_or_probe_is_fitted_anew_and_a_fitted_one_needs_no_compiler(
    install, monkeypatch
):
    paths = [install.fit(), install.fit(version="2.9.1+vendor"), install.fit(commit="b")]
    install.write_recipe("second")
    paths.append(install.fit())
    assert len(set(paths)) == install.compilations == 4
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert install.fit() == paths[-1]


def test_an_environment_that_cannot_be_written_falls_back_to_the_users_cache(
    install, tmp_path, monkeypatch
):
    monkeypatch.delenv("PROBE_FIT_DIR")
    monkeypatch.setattr(sys, "prefix", str(install.write("a file", "")))  # Not even root can.
    monkeypatch.setenv("XDG_CACHE_HOME", sys.prefix)
    with pytest.raises(FitError, match=r"cannot write to .* or to .*Set PROBE_FIT_DIR"):
        install.fit()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert install.fit().is_relative_to(tmp_path / "cache/probe")


def test_what_is_missing_is_named(install, tmp_path, monkeypatch):
    def refusal(**torch):
        with pytest.raises(FitError) as raised:
            install.fit(**torch)
        return str(raised.value)

    assert "torch 2.6.0+cpu is not supported; 2.7 and later are" in refusal(version="2.6.0+cpu")
    assert "old C++ ABI" in refusal(cxx11_abi=False)
    monkeypatch.setenv("CXX", f"{shutil.which('g++')} -w -U__GNUC__ -D__GNUC__=9")
    assert "is GCC 9, too old" in refusal()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "the compiler no-such-compiler does not run" in refusal()
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "a C++ compiler is needed once, and PATH has none" in refusal()
    monkeypatch.setattr(sysconfig, "get_path", lambda _: tmp_path)
    monkeypatch.setattr(sysconfig, "get_config_var", lambda _: str(tmp_path))
    assert "has no Python.h. On Debian and Ubuntu: apt-get install python3." in refusal()
    assert install.compilations == 0


def test_joined_files_keep_their_private_names_apart(tmp_path):
    private = (
        "namespace {{\n\nstruct State {{\n  int n = {0};\n}} state;\n\n{1}\n\n}}  // namespace\n"
    )
    sources = {
        "a.cc": private.format(1, "int Size(int) { return 10; }")
        + "int A() { return state.n + Size(0); }\n",
        # Joined as they are, this one would call the other's Size, and nothing would say so.
        "b.cc": private.format(2, "int Size(double) { return 20; }")
        + "int A();\nint main() { return A() + state.n + Size(0); }\n",
    }
    for name, text in {**sources, "all.cc": unity.join(sources)}.items():
        (tmp_path / name).write_text(text)
    subprocess.run(["g++", "all.cc", "-o", "all"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "all"], check=False).returncode == 33
