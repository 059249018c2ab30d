"""A lab that needs no root: each host is a directory and a loopback address, reached by a local connection."""

import grp
import os
import pwd
import random
import shlex
import shutil
import socket
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.controller import Controller
from lab.etcd import Cluster, Member
from lab.shell import LabError, sh
from lab.tools import ROOT, ansible_bin, etcd_bin

MEMBER_SCRIPT = ROOT / "test/etcd/member.sh"
# Below the ephemeral ports, which an outgoing connection could take while a member restarts.
PORTS = range(10000, 32000)


@dataclass
class LocalHost:
    name: str
    ip: str
    dir: Path

    def __str__(self) -> str:
        return self.name

    @property
    def cert_dir(self) -> Path:
        return self.dir / "ssl"


class LocalMember(Member):
    def control(self, action: str) -> None:
        self._script(action)

    def pid(self) -> int:
        return int(self._script("pid") or 0)

    def log(self) -> str:
        return self.env_file.with_suffix(".log").read_text()

    def _script(self, action: str) -> str:
        return sh(MEMBER_SCRIPT, action, self.env_file.parent, env={"ETCD_SERVICE": self.service}).stdout


class Loopback(Controller):
    """Members e1, e2, ... and the named clients, with an inventory, no certificates and nothing running.

    Issue certificates, then call `etcd.start()`, and `events.start()` if `events` was asked for.
    """

    def __init__(
        self,
        members: int = 3,
        control_plane: Iterable[str] = (),
        workers: Iterable[str] = (),
        *,
        events: bool = False,
        version: str | None = None,
        directory: Path | None = None,
    ) -> None:
        super().__init__(directory)
        self.groups = [f"e{i + 1}" for i in range(members)], list(control_plane), list(workers)
        self.hosts: list[LocalHost] = []
        self.etcd, self.events = Cluster(self, [], version), Cluster(self, [], version)
        self._clusters = {"etcd": self.etcd} | ({"etcd-events": self.events} if events else {})
        self._guard: subprocess.Popen[bytes] | None = None
        self._reservations = ExitStack()

    def __getitem__(self, name: str) -> LocalHost:
        return {host.name: host for host in self.hosts}[name]

    def __iter__(self) -> Iterator[LocalHost]:
        return iter(self.hosts)

    def __enter__(self) -> "Loopback":
        guard = [str(MEMBER_SCRIPT), "guard", str(self.dir / "hosts")]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)
        return super().__enter__()

    def host_vars(self, name: str) -> dict[str, Any]:
        home = self[name].dir
        return {
            "ansible_connection": "local",
            "ansible_become": False,
            "ansible_python_interpreter": ansible_bin() / "python",
            "ansible_remote_tmp": home / "tmp",
            "ip": self[name].ip,
            "bin_dir": home / "bin",
            "etcd_cert_dir": self[name].cert_dir,
            "etcd_data_dir": home / "etcd-data",
            "etcd_events_data_dir": home / "etcd-events-data",
            "etcd_backup_prefix": home / "backups",
            "etcd_owner": pwd.getpwuid(os.geteuid()).pw_name,
            "etcd_cert_group": grp.getgrgid(os.getegid()).gr_name,
            "etcd_events_cluster_enabled": "etcd-events" in self._clusters,
            "etcd_certs_env_dir": home,
            "etcd_certs_restart_command": shlex.join([str(MEMBER_SCRIPT), "restart", str(home)]),
        }

    def add(self, name: str) -> LocalHost:
        """Make one more host. inventory() gives it a role."""
        subnet, number = divmod(len(self.hosts), 250)
        host = LocalHost(name, f"127.0.{subnet + 2}.{number + 1}", self.dir / "hosts" / name)
        (host.dir / "bin").mkdir(parents=True)
        self.hosts.append(host)
        return host

    def up(self) -> None:
        for name in dict.fromkeys(name for group in self.groups for name in group):
            self.add(name)
        hosts = [self[name] for name in self.groups[0]]
        for host in hosts:
            for program in etcd_bin(self.etcd.version).iterdir():
                (host.dir / "bin" / program.name).symlink_to(program)
        for service, cluster in self._clusters.items():
            for host in hosts:
                client, peer = self._new_url(host), self._new_url(host)
                env_file = host.dir / f"{service}.env"
                cluster.members.append(LocalMember(host.name, host.ip, service, client, peer, host.cert_dir, env_file))
            for member in cluster:
                member.configure(cluster.members, member.cert_dir, member.env_file.with_name(f"{service}-data"))
        self.inventory(*self.groups)

    def down(self) -> None:
        if self._guard:
            self._guard.communicate()
            self._guard = None
        sh(MEMBER_SCRIPT, "guard", self.dir / "hosts")
        self._reservations.close()
        shutil.rmtree(self.dir, ignore_errors=True)

    def _new_url(self, host: LocalHost) -> str:
        reservation = self._reservations.enter_context(reserve_port(host.ip))
        return f"https://{host.ip}:{reservation.getsockname()[1]}"


def reserve_port(ip: str) -> socket.socket:
    """Pick a TCP port for a member, and hold the UDP port of the same number so that no other lab picks it.

    Nothing listens on the TCP port while the member is stopped. internal/etcdtest reserves in the same way.
    """
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError):
            reservation.bind(("127.0.0.1", port))
            for address in ("127.0.0.1", ip):
                socket.create_server((address, port)).close()
            return reservation
        reservation.close()
    raise LabError(f"no free port on {ip}")
