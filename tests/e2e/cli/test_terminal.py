"""Help, completion, colour, pipes and progress."""

import contextlib
import os
import pty
import re
import select
import shlex
import shutil
import signal
import subprocess

import pytest
import torch

from tests.e2e.helpers import numbered_calls, with_fault
from trials import jobs

RUN = "on a $(touch made) 'terminal'"


def wrong_tanh():
    with_fault("aten::tanh", lambda _, x: -x, torch.tanh, torch.ones(4))
    numbered_calls(600, 1)


@pytest.fixture(scope="module")
def variables(server):
    jobs.run(server.config(RUN), wrong_tanh)
    server.results(RUN)
    kept = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    found_by = {"PROBE_SERVER": server.address, "PROBE_TLS_PATH": str(server.certs)}
    return kept | found_by | {"TERM": "xterm"}


class Terminal:
    def __init__(self, command, variables, folder=None):
        self.descriptor, theirs = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "--wait", *command],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=variables,
            cwd=folder,
        )
        os.close(theirs)
        self.shown = b""

    def read(self, until=None):
        with contextlib.suppress(OSError):  # The other end has closed.
            while until is None or until.encode() not in self.shown:
                assert select.select([self.descriptor], [], [], 60)[0], self.shown
                self.shown += os.read(self.descriptor, 1 << 16)
        return self.shown.decode()

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.descriptor)
        self.process.kill()
        self.process.wait()


def completions(*words, variables=None):
    said = subprocess.check_output(["probe", "--complete", *words], env=variables, text=True)
    return [line.removeprefix("=") for line in said.splitlines()]


def test_every_command_has_examples_that_use_its_own_flags():
    commands = completions("")
    assert {"results", "report", "first-nan"} <= set(commands)
    for command in commands:
        said = subprocess.check_output(["probe", command, "--help"], text=True)
        options, _, examples = said.partition("EXAMPLES:")
        lines = re.findall(r"^  probe (.*)$", examples, re.M)
        assert lines, command
        for words in map(shlex.split, lines):
            own = words[: words.index("--")] if "--" in words else words
            assert own[0] == command
            for flag in (word for word in own if word.startswith("-")):
                assert re.search(rf"(?<![\w-]){flag}(?![\w-])", options), (command, flag)


def test_completion_knows_commands_flags_choices_and_runs(variables, server):
    assert completions("rec") == ["recheck"]
    assert completions("nan_") == []  # msprobe's names work, and are not offered.
    assert completions("--server", "a:1", "results", "--ver") == ["--verdict"]
    assert completions("results", "x", "--verdict", "p") == ["pending", "pass"]
    assert completions("capture", "x", "o") == ["on", "off"]
    assert completions("show", "--step", "1", "on a", variables=variables) == [":files", RUN]
    given = ["--server", server.address, f"--tls-path={server.certs}"]
    assert completions("compare", *given, "x", "on a") == [":files", RUN]
    assert completions("runs", "") == []


def test_completion_takes_a_value_after_an_equals_sign_or_a_comma():
    assert completions("results", "x", "--verdict=f") == ["--verdict=fail"]
    assert completions("results", "x", "--verdict=fail,w") == ["--verdict=fail,warn"]
    assert completions("results", "x", "--verdict", "fail,w") == ["fail,warn"]
    assert completions("--tls-path=ce") == [":files"]
    assert completions("results", "x", "--json=") == completions("results", "--nothing=") == []


SHELLS = {
    "bash": (["--norc", "-i"], "source <(probe completion bash)"),
    "zsh": (["-f", "-i"], "autoload compinit; compinit -uD; source <(probe completion zsh)"),
    "fish": (["--no-config", "-i"], "probe completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_real_shell_completes_a_runs_name_as_text(variables, tmp_path, shell):
    if shutil.which(shell) is None:
        pytest.skip(f"{shell} is not installed")
    flags, setup = SHELLS[shell]
    with Terminal([shell, *flags], variables | {"HOME": str(tmp_path)}, tmp_path) as terminal:
        terminal.type(f"{setup}; echo rea''dy\n")
        terminal.read(until="ready")
        terminal.type("probe resu\ton\\ a\t\n")
        assert "1 operator computed wrong numbers" in terminal.read(until="Next: ")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("shell", SHELLS)
def test_a_real_shell_completes_after_an_equals_sign(variables, tmp_path, shell):
    if shutil.which(shell) is None:
        pytest.skip(f"{shell} is not installed")
    flags, setup = SHELLS[shell]
    (tmp_path / "an old report.html").touch()
    with Terminal([shell, *flags], variables | {"HOME": str(tmp_path)}, tmp_path) as terminal:
        terminal.type(f"{setup}; echo rea''dy\n")
        terminal.read(until="ready")
        terminal.type("probe results on\\ a\t --verdict=wa\t\n")
        assert "not valid" not in terminal.read(until="probe: ")
        terminal.type("probe report on\\ a\t --output=an\t\n")
        assert "Wrote an old report.html" in terminal.read(until="Wrote an old")


@pytest.mark.parametrize(
    ("more", "coloured"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_colour_only_where_it_is_wanted(variables, more, coloured):
    with Terminal(["probe", "results", RUN], variables | more) as terminal:
        shown = terminal.read()
    assert ("\033[1;31mFAIL\033[0m  aten::tanh" if coloured else "\nFAIL  aten::tanh") in shown
    assert ("\033[1;" in shown) == coloured


def test_a_pipe_gets_plain_text(variables, server):
    done = server.probe("results", RUN)
    assert "FAIL  aten::tanh" in done.stdout
    assert "\033" not in done.stdout + done.stderr


@pytest.mark.parametrize("flag", ["--all", "--json"])
@pytest.mark.parametrize("ignored", [False, True])
def test_a_reader_that_goes_away_ends_it_quietly(variables, server, flag, ignored):
    trap = "trap '' PIPE; " if ignored else ""
    command = ["sh", "-c", f'{trap}exec "$@"', "sh", *server.command("results", RUN, flag)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == -signal.SIGPIPE


def test_output_that_cannot_be_written_is_an_error(variables, server):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            server.command("runs"), stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert done.returncode == 2
    assert "cannot write to standard output: No space left" in done.stderr


def test_progress_moves_while_the_server_is_silent_and_then_goes(variables, server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        with Terminal(["probe", "first-nan", RUN], variables) as terminal:
            terminal.read(until=f"reading the records of {RUN} (1 s)")
            server.process.send_signal(signal.SIGCONT)
            last = terminal.read().rpartition("\r\033[K")[2]
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert last.startswith(f"{RUN}: no NaN or infinity")
