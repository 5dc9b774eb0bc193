"""Stands in for a kubelet: runs the API server's pods as local processes. It needs root.

A pod has its own network namespace, on a bridge that leads nowhere else, and its own host name,
processes, user, mounts and read-only root. This build stands in for the image. Resource limits,
seccomp and network policies are not applied.
"""

import base64
import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.deploy.control_plane import NAMESPACE, tools
from tests.e2e.helpers import wait_for

ROOT = Path(__file__).parents[2]
SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/sys",
    "/etc/ld.so.cache",
    "/etc/alternatives",
)


class Node:
    def __init__(self, cluster, network, folder):
        self.cluster, self.network, self.folder = cluster, network, folder
        self.hosts = folder / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")
        self.pods = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self.pods:
            pod.stop(signal.SIGKILL)

    def admit(self, described):
        """Gives the pod an address, and the names that the cluster's Services would give it."""
        pod = Pod(self, described, self.network.connect())
        self.pods.append(pod)
        names = []
        for service in self.cluster.get("services")["items"]:
            name, spec = service["metadata"]["name"], service["spec"]
            if not spec["selector"].items() <= described["metadata"].get("labels", {}).items():
                continue
            if spec["clusterIP"] != "None":
                # Its first pod serves it, since gRPC's resolver joins lines that share a name.
                names += [] if f" {name} " in self.hosts.read_text() else [name]
            elif described["spec"].get("subdomain") == name:
                names.append(f"{pod.hostname}.{name}")
        names = [name + end for name in reversed(names) for end in ("", f".{NAMESPACE}.svc")]
        with self.hosts.open("a") as hosts:
            print(pod.address, *names, pod.hostname, file=hosts)
        return pod

    def claim(self, name):
        self.cluster.get("persistentvolumeclaim", name)  # It must exist.
        return self.folder / "claims" / name


class Pod:
    def __init__(self, node, described, link):
        self.node, self.link, self.address = node, link, link.address
        self.metadata, self.spec = described["metadata"], described["spec"]
        (self.container,) = self.spec["containers"]
        self.hostname = self.spec.get("hostname", self.metadata["name"])
        self.folder = node.folder / self.metadata["name"]
        self.folder.mkdir()
        self.log = self.folder / "log"
        self.process = None
        self.volumes = {volume["name"]: self._volume(volume) for volume in self.spec["volumes"]}
        self.variables = {}
        for entry in self.container.get("env", []):
            self.variables[entry["name"]] = self._value(entry)

    def start(self):
        """Returns once its startup and readiness probes pass."""
        words = self.container["command"] + self.container.get("args", [])
        with self.log.open("a") as log:
            command = self._inside([self._expand(word) for word in words])
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            if kind in self.container:
                wait_for(lambda kind=kind: self.passes(kind) or self.process.poll() is not None)
                assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, how):
        """Signals its first process, and returns the exit status within the grace period."""
        if self.process is None:
            return None
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            pid = self.process.pid
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                os.kill(int(child), how)
        return self.process.wait(self.spec["terminationGracePeriodSeconds"])

    def finish(self):
        assert self.process.wait(600) == 0, self.log.read_text()

    def run(self, *words):
        """As `kubectl exec`."""
        return subprocess.run(self._inside(words), capture_output=True, text=True, check=False)

    def passes(self, kind):
        probe = self.container[kind]
        if "exec" in probe:
            return self.run(*probe["exec"]["command"]).returncode == 0
        port = self.port(probe["tcpSocket"]["port"])
        return self.run("bash", "-c", f": </dev/tcp/{self.address}/{port}").returncode == 0

    def port(self, name):
        return next(p["containerPort"] for p in self.container["ports"] if p["name"] == name)

    def _expand(self, text):
        return re.sub(r"\$\((\w+)\)", lambda m: self.variables.get(m[1], m[0]), text)

    def _value(self, entry):
        if "value" in entry:
            return self._expand(entry["value"])
        path = entry["valueFrom"]["fieldRef"]["fieldPath"]
        kind, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path).groups()
        return self.metadata[kind][key]

    def _volume(self, volume):
        folder, files, mode = self.folder / volume["name"], {}, 0
        if claim := volume.get("persistentVolumeClaim"):
            folder = self.node.claim(claim["claimName"])
        elif secret := volume.get("secret"):
            data = self.node.cluster.get("secret", secret["secretName"])["data"]
            files, mode = {k: base64.b64decode(v) for k, v in data.items()}, secret["defaultMode"]
        elif config := volume.get("configMap"):
            data = self.node.cluster.get("configmap", config["name"])["data"]
            files, mode = {k: v.encode() for k, v in data.items()}, config["defaultMode"]
        else:
            assert "emptyDir" in volume
        group = self.spec["securityContext"]["fsGroup"]
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        for path in (folder, *(folder / name for name in files)):
            os.chown(path, 0, group)
            path.chmod(0o2775 if path == folder else mode)
        return folder

    def _inside(self, words):
        flags = [
            "--unshare-pid",
            "--as-pid-1",
            "--unshare-uts",
            "--unshare-ipc",
            "--die-with-parent",
        ]
        flags += ["--hostname", self.hostname, "--proc", "/proc", "--dev", "/dev"]
        flags += ["--chmod", "1777", "/dev/shm", "--chdir", "/", "--clearenv"]
        mounts = [(path, path, True) for path in (*SYSTEM, sys.prefix, ROOT) if Path(path).exists()]
        mounts.append((self.node.hosts, "/etc/hosts", True))
        for mount in self.container["volumeMounts"]:
            mounts.append((self.volumes[mount["name"]], mount["mountPath"], mount.get("readOnly")))
        # Outer ones first, or the pod's /tmp would hide a checkout that lies there.
        for source, target, read_only in sorted(mounts, key=lambda mount: Path(mount[1])):
            for above in reversed(Path(target).parents[:-1]):
                flags += ["--perms", "0755", "--dir", above]
            flags += ["--ro-bind" if read_only else "--bind", source, target]
        if self.container["securityContext"]["readOnlyRootFilesystem"]:
            flags += ["--remount-ro", "/"]
        image = {"PATH": os.environ["PATH"], "PYTHONPATH": f"{ROOT}/build/python:{ROOT}"}
        for name, value in (image | self.variables).items():
            flags += ["--setenv", name, value]
        user = self.spec["securityContext"]
        dropped = [
            f"--reuid={user['runAsUser']}",
            f"--regid={user['runAsGroup']}",
            "--no-new-privs",
            "--pdeathsig=keep",
        ]
        dropped += [f"--groups={user['fsGroup']}", "--inh-caps=-all", "--bounding-set=-all"]
        return [*self.link.enter(), tools() / "bwrap", *flags, "setpriv", *dropped, *words]
