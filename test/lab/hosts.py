"""A lab of real hosts on a private network, which the controller joins from a namespace of its own."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lab import cgroup
from lab.controller import Controller
from lab.host import GATEWAY, GATEWAY6, Host
from lab.shell import LabError, sh

PACKAGES = {
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "nsenter": "util-linux",
    "ssh": "openssh-client",
    "systemd-nspawn": "systemd-container",
}
SSH_OPTIONS = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"


class HostsUnavailable(LabError):
    """This machine cannot boot hosts."""


def missing() -> str | None:
    """Why this machine cannot boot hosts, if it cannot."""
    needs = ["root"] if os.geteuid() else []
    needs += [f"the package {package}" for program, package in PACKAGES.items() if not shutil.which(program)]
    return f"the test hosts need {', '.join(needs)}; run as root, and see .ci/run for the packages" if needs else None


class Lab(Controller):
    """Lab(3) has the hosts n1, n2 and n3; Lab(["e1", "cp"]) names them. Look them up with lab["e1"]."""

    host_type = Host

    def __init__(self, hosts: int | Iterable[str], directory: Path | None = None) -> None:
        if reason := missing():
            raise HostsUnavailable(reason)
        super().__init__(directory)
        self.namespace = "cclab-" + hashlib.sha256(bytes(self.dir)).hexdigest()[:8]
        self.key = self.dir / "ssh_key"
        self.hosts: list[Host] = []
        for name in [f"n{i + 1}" for i in range(hosts)] if isinstance(hosts, int) else hosts:
            self._register(name)
        self.prefix = ["nsenter", f"--net=/run/netns/{self.namespace}"]
        self.env |= {
            "ANSIBLE_PRIVATE_KEY_FILE": str(self.key),
            "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
            "ANSIBLE_REMOTE_USER": "root",
            "ANSIBLE_SSH_COMMON_ARGS": SSH_OPTIONS,
            # Every lab has the same addresses, so labs must not share ssh connections.
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self.dir / "ssh"),
        }

    @classmethod
    def attach(cls, directory: Path) -> "Lab":
        """The lab that another process brought up in a directory."""
        return cls(json.loads((directory / "hosts.json").read_text()), directory)

    def __getitem__(self, name: str) -> Host:
        return {host.name: host for host in self.hosts}[name]

    def __iter__(self) -> Iterator[Host]:
        return iter(self.hosts)

    def host_vars(self, name: str) -> dict[str, Any]:
        return {"ansible_host": self[name].ip, "ip": self[name].ip}

    def up(self) -> None:
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        sh("ip", "netns", "add", self.namespace)
        # A bridge would otherwise change its MAC address whenever a host is cut off.
        settings = f"""
            link set lo up
            link add bridge0 address 02:00:00:00:00:fe up type bridge
            address add {GATEWAY}/24 dev bridge0
            address add {GATEWAY6}/64 dev bridge0 nodad
        """
        sh("ip", "-n", self.namespace, "-batch", "-", stdin=settings)
        self._boot(self.hosts)

    def add(self, name: str) -> Host:
        """Boot one more host."""
        host = self._register(name)
        self._boot([host])
        return host

    def down(self) -> None:
        for host in self.hosts:
            host.destroy()
        # What is left in the controller's namespace is ours: Ansible's persistent ssh connections.
        cgroup.kill([int(pid) for pid in sh("ip", "netns", "pids", self.namespace, check=False).stdout.split()])
        sh("ip", "netns", "delete", self.namespace, check=False)
        shutil.rmtree(self.dir, ignore_errors=True)

    def _register(self, name: str) -> Host:
        self.hosts.append(self.host_type(self.dir, self.namespace, len(self.hosts) + 1, name))
        (self.dir / "hosts.json").write_text(json.dumps([host.name for host in self.hosts]))
        return self.hosts[-1]

    def _boot(self, hosts: list[Host]) -> None:
        for host in hosts:
            host.create(self.key.with_suffix(".pub").read_text())
            host.boot()
        for host in hosts:
            host.wait_until_up()
