"""A real etcd, kube-apiserver and kube-controller-manager on loopback, with no node."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import zlib
from pathlib import Path

from tests.e2e.helpers import wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
NAMESPACE = "probe"


def tools():
    """The folder with the programs of environment.yml, which is created the first time."""
    wanted = Path(__file__).with_name("environment.yml")
    home = Path(os.environ["PROBE_CACHE"], f"kubernetes-{zlib.crc32(wanted.read_bytes())}")
    if not (home / ".complete").exists():
        manager = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))))
        shutil.rmtree(home, ignore_errors=True)
        subprocess.run([manager, "env", "create", "-y", "-p", home, "-f", wanted], check=True)
        (home / ".complete").touch()
    return home / "bin"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in taken]


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.variables = os.environ | {
            "PATH": f"{os.environ['PATH']}:{tools()}",
            "KUBECONFIG": str(folder / "kubeconfig"),
            "HOME": str(folder),
        }

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.wait()

    def run(self, *command, text=None, check=True):
        done = subprocess.run(
            list(map(str, command)),
            input=text,
            env=self.variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "--output=json").stdout)

    def pods(self, selector, count):
        """Those that the controllers have made, and that admission has let through."""
        wait_for(lambda: len(self.get("pods", "-l", selector)["items"]) == count)
        return self.get("pods", "-l", selector)["items"]

    def _spawn(self, program, *flags):
        with (self.folder / f"{program}.log").open("w") as log:
            self.processes.append(
                subprocess.Popen(
                    [program, *flags], env=self.variables, cwd=self.folder, stdout=log, stderr=log
                )
            )

    def _start(self):
        store, peer, api = free_ports(3)
        token = secrets.token_hex()
        (self.folder / "tokens.csv").write_text(f"{token},tester,tester,system:masters\n")
        self.run("openssl", "genrsa", "-out", "accounts.key", "2048")
        self._spawn(
            "etcd",
            f"--listen-client-urls=http://127.0.0.1:{store}",
            f"--advertise-client-urls=http://127.0.0.1:{store}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{store}",
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={api}"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
            *("--cert-dir=.", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            "--service-account-issuer=tests",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        )
        wait_for((self.folder / "apiserver.key").exists)
        for words in (
            f"set-cluster c --server=https://127.0.0.1:{api} --certificate-authority=apiserver.crt",
            f"set-credentials tester --token={token}",
            f"set-context c --cluster=c --user=tester --namespace={NAMESPACE}",
            "use-context c",
        ):
            self.run("kubectl", "config", *words.split())
        wait_for(lambda: self.run("kubectl", "get", "--raw=/readyz", check=False).returncode == 0)
        self._spawn(
            "kube-controller-manager",
            *("--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"),
            "--controllers=statefulset,deployment,replicaset,job,serviceaccount",
        )

    def restrict(self):
        """Has the namespace, which must exist, enforce the restricted pod standard."""
        modes = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        self.run("kubectl", "label", "namespace", NAMESPACE, *modes)
        wait_for(lambda: self.get("serviceaccounts")["items"])
