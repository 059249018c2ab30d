"""Making and reading certificates with openssl, so that the product does not judge itself."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lab.host import Host
from lab.loopback import LocalHost
from lab.shell import sh
from lab.systemd import add_etcd_user
from lab.tools import ROOT

AnyHost = Host | LocalHost
SERVICE_NAMES = ["etcd.kube-system.svc.cluster.local", "etcd.kube-system.svc", "etcd.kube-system", "etcd"]


def make_certs(directory: Path, *names: str, sans: str = "DNS:localhost", days: int = 36500) -> Path:
    """Make stock-shaped pairs such as "node-cp" under the directory's CA, made if need be. Return its ca.pem."""
    sh(ROOT / "test/etcd/stock-certs.sh", directory, sans, *names, env={"DAYS": str(days)})
    return directory / "ca.pem"


def install_stock_certs(members: Iterable[AnyHost], clients: Iterable[AnyHost] = (), days: int = 36500) -> None:
    """Leave the files that Kubespray would: everything on each member, and ca.pem and its pair on each client."""
    members, clients = list(members), list(clients)
    sans = [f"DNS:{name}" for name in ("localhost", *(host.name for host in members), *SERVICE_NAMES)]
    sans += [f"IP:{ip}" for ip in (*(host.ip for host in members * 2), "127.0.0.1", "::1")]
    names = [f"{kind}-{host}" for host in members for kind in ("member", "admin")]
    names += [f"node-{host}" for host in clients]
    with tempfile.TemporaryDirectory() as scratch:
        source = make_certs(Path(scratch), *names, sans=",".join(sans), days=days).parent
        for host in members + clients:
            host.cert_dir.mkdir(0o700, parents=True, exist_ok=True)
            for file in source.iterdir():
                if host in members or file.name in ("ca.pem", f"node-{host}.pem", f"node-{host}-key.pem"):
                    Path(shutil.copy(file, host.cert_dir)).chmod(0o640)
            if isinstance(host, Host):
                add_etcd_user(host)
                host.run("chown -R etcd:root /etc/ssl/etcd")


def x509(cert: Path, *options: str) -> str:
    return sh("openssl", "x509", "-noout", "-in", cert, *options).stdout.strip()


def serial(cert: Path) -> str:
    return x509(cert, "-serial").removeprefix("serial=")


def sans(cert: Path) -> set[str]:
    """The DNS names and addresses, as openssl prints them."""
    _, _, listed = x509(cert, "-ext", "subjectAltName").partition("\n")
    return {entry.partition(":")[2] for entry in listed.strip().split(", ") if entry}


class FileState(NamedTuple):
    digest: str  # of the content, or where a link leads
    mtime: int
    mode: int
    owner: tuple[int, int]


def file_states(directory: Path) -> dict[str, FileState]:
    """Everything under a directory but the directories, to compare before and after a run."""
    states = {}
    for path in sorted(directory.rglob("*")):
        if path.is_symlink() or path.is_file():
            stat = path.lstat()
            digest = str(path.readlink()) if path.is_symlink() else hashlib.sha256(path.read_bytes()).hexdigest()
            owner = stat.st_uid, stat.st_gid
            states[str(path.relative_to(directory))] = FileState(digest, stat.st_mtime_ns, stat.st_mode, owner)
    return states


def cert_states(hosts: Iterable[AnyHost]) -> dict[str, FileState]:
    """The state of each host's certificate directory, under keys such as "e1/ca.pem"."""
    return {f"{host}/{name}": state for host in hosts for name, state in file_states(host.cert_dir).items()}


def append_ca(hosts: Iterable[AnyHost], ca: Path) -> None:
    """Add a CA to each host's ca.pem, as an operator would."""
    for host in hosts:
        with (host.cert_dir / "ca.pem").open("a") as bundle:
            bundle.write(ca.read_text())


def install_kubernetes_certs(control_plane: Path, days: int = 365) -> Path:
    """Give a kube_config_dir a CA and one of kubeadm's leaves: the least that kube_certs.yml works on. Return it."""
    ssl = control_plane / "ssl"
    ssl.mkdir(parents=True, exist_ok=True)
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    ca, leaf = ssl / "ca.crt", ssl / "apiserver-kubelet-client.crt"
    sh(*request, "-subj", "/CN=kubernetes", "-days", "3650", "-keyout", ca.with_suffix(".key"), "-out", ca)
    shutil.copy(ca.with_suffix(".key"), ssl / "sa.key")
    sh(
        *request,
        *("-CA", ca, "-CAkey", ca.with_suffix(".key"), "-days", str(days)),
        *("-subj", "/O=kubeadm:cluster-admins/CN=kube-apiserver-kubelet-client"),
        *("-addext", "basicConstraints=CA:FALSE", "-addext", "extendedKeyUsage=clientAuth"),
        *("-keyout", leaf.with_suffix(".key"), "-out", leaf),
    )
    return leaf
