"""A real etcd cluster, whatever runs its members."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.controller import Controller
from lab.shell import Arg, Completed, LabError, wait_for
from lab.tools import etcd_bin
from lab.writer import Writer

# Kubespray's. With etcd's own, a busy machine causes elections.
TIMINGS = {"ETCD_HEARTBEAT_INTERVAL": 250, "ETCD_ELECTION_TIMEOUT": 5000}


@dataclass
class Member(ABC):
    name: str  # of its host, in the inventory
    ip: str
    service: str  # etcd or etcd-events
    client_url: str
    peer_url: str
    cert_dir: Path  # this and env_file are paths on this machine
    env_file: Path

    @abstractmethod
    def control(self, action: str) -> None:
        """start, stop, kill or restart. Starting does not wait for the member to join."""

    @abstractmethod
    def pid(self) -> int:
        """0 when it is not running."""

    @abstractmethod
    def log(self) -> str: ...

    def start(self) -> None:
        self.control("start")

    def stop(self) -> None:
        self.control("stop")

    def restart(self) -> None:
        self.control("restart")

    def pair(self, kind: str) -> tuple[Path, Path]:
        """The host's member, admin or node certificate, and its key."""
        return self.cert_dir / f"{kind}-{self.name}.pem", self.cert_dir / f"{kind}-{self.name}-key.pem"

    def set_env(self, settings: Mapping[str, object]) -> None:
        """Change the env file. The process reads it when it next starts."""
        lines = self.env_file.read_text().splitlines() if self.env_file.exists() else []
        lines = [line for line in lines if line.partition("=")[0] not in settings]
        lines += [f"{name}={value}" for name, value in settings.items()]
        self.env_file.write_text("\n".join(lines) + "\n")

    def configure(self, members: Sequence["Member"], cert_dir: Arg, data_dir: Arg) -> None:
        """Write the env file. The directories are as the member's host sees them."""
        names = {m.name: f"etcd{i + 1}{self.service.removeprefix('etcd')}" for i, m in enumerate(members)}
        local_url = f"https://127.0.0.1:{self.client_url.rpartition(':')[2]}"
        tls = {
            "TRUSTED_CA_FILE": f"{cert_dir}/ca.pem",
            "CERT_FILE": f"{cert_dir}/member-{self.name}.pem",
            "KEY_FILE": f"{cert_dir}/member-{self.name}-key.pem",
            "CLIENT_CERT_AUTH": "true",
        }
        settings = {
            "ETCD_NAME": names[self.name],
            "ETCD_DATA_DIR": data_dir,
            "ETCD_LISTEN_CLIENT_URLS": f"{self.client_url},{local_url}",
            "ETCD_ADVERTISE_CLIENT_URLS": self.client_url,
            "ETCD_LISTEN_PEER_URLS": self.peer_url,
            "ETCD_INITIAL_ADVERTISE_PEER_URLS": self.peer_url,
            "ETCD_INITIAL_CLUSTER": ",".join(f"{names[m.name]}={m.peer_url}" for m in members),
            "ETCD_INITIAL_CLUSTER_STATE": "new",
            "ETCD_INITIAL_CLUSTER_TOKEN": self.service,
            **{f"ETCD_{port}{name}": value for port in ("", "PEER_") for name, value in tls.items()},
        }
        if self.service == "etcd":  # as under Kubespray, etcd-events.env has no settings for etcdctl
            settings |= {
                "ETCDCTL_ENDPOINTS": local_url,
                "ETCDCTL_CACERT": f"{cert_dir}/ca.pem",
                "ETCDCTL_CERT": f"{cert_dir}/admin-{self.name}.pem",
                "ETCDCTL_KEY": f"{cert_dir}/admin-{self.name}-key.pem",
            }
        self.set_env(settings)


class Cluster:
    """Iterate over it for the members, or look one up by its host's name."""

    def __init__(self, controller: Controller, members: Sequence[Member], version: str | None = None) -> None:
        self.controller = controller
        self.members = list(members)
        self.version = version

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members)

    def __getitem__(self, name: str) -> Member:
        return {member.name: member for member in self}[name]

    def start(self) -> None:
        for member in self:
            member.start()
        self.wait_healthy()

    def pids(self) -> dict[str, int]:
        return {member.name: member.pid() for member in self}

    def etcdctl(
        self, *args: Arg, on: str | None = None, pair: tuple[Path, Path] | None = None, check: bool = True
    ) -> Completed:
        """Run etcdctl against one member (the first by default), as its admin or with another pair."""
        member = self[on] if on else self.members[0]
        cert, key = pair or member.pair("admin")
        flags = [f"--endpoints={member.client_url}", f"--cacert={member.cert_dir}/ca.pem"]
        flags += [f"--cert={cert}", f"--key={key}"]
        return self.controller.run(etcd_bin(self.version) / "etcdctl", *flags, *args, check=check)

    def healthy(self) -> bool:
        return all(self.etcdctl("endpoint", "health", on=member.name, check=False).returncode == 0 for member in self)

    def wait_healthy(self) -> None:
        try:
            wait_for("a healthy etcd", self.healthy, 90)
        except LabError as error:
            raise LabError("\n".join([str(error), *(f"{m.name}: {m.log()[-2000:]}" for m in self)])) from None

    def leader(self) -> Member:
        for member in filter(lambda member: member.pid(), self):
            status = json.loads(self.etcdctl("endpoint", "status", "-w", "json", on=member.name).stdout)[0]["Status"]
            if status.get("leader") == status["header"]["member_id"]:
                return member
        raise LabError("etcd has no leader")

    def writer(self, pair: tuple[Path, Path] | None = None, ca: Path | None = None) -> Writer:
        """A write checker for a `with` block. It uses the first member's admin files by default."""
        first = self.members[0]
        urls = [member.client_url for member in self]
        return Writer(self.controller.prefix, urls, ca or first.cert_dir / "ca.pem", *(pair or first.pair("admin")))
