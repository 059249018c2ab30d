"""etcd under systemd on a lab's hosts, where Kubespray puts it."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass

from lab.etcd import TIMINGS, Cluster, Member
from lab.host import CERT_DIR, Host
from lab.hosts import Lab
from lab.tools import etcd_bin

PORTS = {"etcd": (2379, 2380), "etcd-events": (2383, 2382)}
UNIT = """\
[Service]
Type=notify
NotifyAccess=all
EnvironmentFile=/etc/{service}.env
ExecStart=/usr/local/bin/etcd
Restart=always
RestartSec=10s

[Install]
WantedBy=multi-user.target
"""


@dataclass
class SystemdMember(Member):
    host: Host

    def control(self, action: str) -> None:
        if action == "kill":
            self.host.run("systemctl", "kill", "--signal=KILL", self.service)
        elif action in ("stop", "restart"):
            self.host.run("systemctl", "stop", self.service)
        if action in ("start", "restart"):
            self.host.run("systemctl", "start", "--no-block", self.service)

    def pid(self) -> int:
        return int(self.host.run("systemctl", "show", "--value", "--property=MainPID", self.service).stdout)

    def log(self) -> str:
        return self.host.run("journalctl", "--output=cat", "--unit", self.service).stdout


def systemd_member(host: Host, service: str) -> SystemdMember:
    client, peer = (f"https://{host.ip}:{port}" for port in PORTS[service])
    return SystemdMember(
        host.name, host.ip, service, client, peer, host.cert_dir, host.path(f"/etc/{service}.env"), host
    )


def installed_etcd(lab: Lab, hosts: Iterable[object], service: str = "etcd") -> Cluster:
    """The cluster that is on these hosts already. Give hosts or their names."""
    return Cluster(lab, [systemd_member(lab[str(host)], service) for host in hosts])


def install_etcd(lab: Lab, hosts: Iterable[object], service: str = "etcd", version: str | None = None) -> Cluster:
    """Install etcd or etcd-events, with no certificates and not started. Give hosts or their names."""
    members = [systemd_member(lab[str(host)], service) for host in hosts]
    for member in members:
        host = member.host
        for program in etcd_bin(version).iterdir():
            if not (target := host.path(f"/usr/local/bin/{program.name}")).exists():
                shutil.copy(program, target)
        member.configure(members, CERT_DIR, f"/var/lib/{service}")
        member.set_env(TIMINGS)
        host.write(f"/etc/systemd/system/{service}.service", UNIT.format(service=service))
        add_etcd_user(host)
        host.run("systemctl", "enable", service)
    return Cluster(lab, members, version)


def add_etcd_user(host: Host) -> None:
    host.run("id etcd || useradd --system --shell /sbin/nologin etcd")
