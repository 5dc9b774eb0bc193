"""Hosts with addresses of their own, on a bridge that leads nowhere else. It needs root."""

import os
import subprocess
from dataclasses import dataclass


def ip(*words):
    subprocess.run(["ip", *map(str, words)], check=True)


@dataclass
class Port:
    namespace: str
    address: str

    def enter(self):
        """The words before a command that is to run there."""
        return ["nsenter", f"--net=/run/netns/{self.namespace}"]


class Network:
    def __init__(self):
        self.name, self.ports = f"probe-test-{os.getpid()}", []

    def __enter__(self):
        ip("netns", "add", self.name)
        ip("-n", self.name, "link", "add", "hub", "up", "type", "bridge")
        return self

    def __exit__(self, *_):
        for port in self.ports:
            ip("netns", "delete", port.namespace)
        ip("netns", "delete", self.name)

    def connect(self):
        number = len(self.ports) + 1
        port = Port(f"{self.name}-{number}", f"10.77.0.{number}")
        ip("netns", "add", port.namespace)
        self.ports.append(port)
        pair = ("type", "veth", "peer", "eth0", "netns", port.namespace)
        ip("-n", self.name, "link", "add", f"port{number}", "master", "hub", "up", *pair)
        ip("-n", port.namespace, "address", "add", f"{port.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            ip("-n", port.namespace, "link", "set", device, "up")
        return port
