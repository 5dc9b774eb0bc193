"""Trains with one faulty kernel against a real server, and shows probe naming it."""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from trials.local_server import LocalServer

FAULT, OPERATOR = "tail_not_computed", "aten::gelu_backward"


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
        say(f"probe-server is listening on {server.address}, with mutual TLS.")
        say("Training a small transformer. One kernel leaves its last three values at zero.")
        train = [sys.executable, str(Path(__file__).with_name("train.py"))]
        subprocess.run([*train, str(server.config("demo")), "--fault", FAULT], check=True)
        say("The loss looks fine. `probe results demo --wait` says:\n")
        subprocess.run(server.command("results", "demo", "--wait"), check=False)
        blamed = sorted({row["op"] for row in server.results("demo", "--verdict", "fail")})
    say(f"The fault was planted in {OPERATOR}; probe blamed {', '.join(blamed) or 'nothing'}")
    return 0 if blamed == [OPERATOR] else 1


if __name__ == "__main__":
    sys.exit(main())
