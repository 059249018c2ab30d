"""Steps that many playbook tests share."""

import datetime
import signal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cryptography import x509 as crypto_x509
from cryptography.hazmat.primitives import hashes, serialization

from lab.certs import AnyHost, make_certs, x509
from lab.controller import Controller
from lab.etcd import Cluster
from lab.run import Run
from lab.shell import LabError, sh
from lab.tools import ROOT

# With this, workers need a key of their own.
CILIUM_ON_ETCD = {"kube_network_plugin": "cilium", "cilium_identity_allocation_mode": "kvstore"}


def manual(heading: str, language: str, skip: int = 0) -> str:
    """The first block in this language after a heading of the task pages, or a later one."""
    pages = "".join(page.read_text() for page in sorted((ROOT / "docs/tasks").glob("*.md")))
    assert pages.count(f"# {heading}\n") == 1, f"the task pages must have the heading {heading!r} once"
    return pages.partition(f"# {heading}\n")[2].split(f"```{language}\n")[1 + skip].partition("```")[0]


def refusal(run: Run) -> str:
    """The reason code of the task that failed."""
    return next((task.result.get("refusal", "none") for task in run.tasks if task.status == "failed"), "no failure")


def restarts(run: Run) -> list[str]:
    """What was restarted, or would be, in order, as "etcd on e1" or "kube-apiserver on cp"."""
    modules = ("etcd_restart_if_drift", "kube_restart")
    names = [task.name for task in run.tasks if task.status == "changed" and task.action.endswith(modules)]
    return [name.rpartition(", ")[2] for name in names]


def fingerprints(bundle: Path) -> list[str]:
    end = "-----END CERTIFICATE-----"
    blocks = [block + end for block in bundle.read_text().split(end)[:-1]]
    return [
        sh("openssl", "x509", "-noout", "-fingerprint", "-sha256", stdin=b).stdout.split("=")[1].strip() for b in blocks
    ]


def public_keys(hosts: Iterable[AnyHost]) -> set[str]:
    """Every key in the hosts' directories, by its public half."""
    keys = [key for host in hosts for key in host.cert_dir.glob("*-key.pem") if not key.is_symlink()]
    return {sh("openssl", "pkey", "-pubout", "-in", key).stdout for key in keys}


def verifies(cert: Path, ca: Path) -> bool:
    return sh("openssl", "verify", "-partial_chain", "-CAfile", ca, cert, check=False).returncode == 0


def other_ca(directory: Path) -> tuple[Path, tuple[Path, Path]]:
    """An unrelated CA under Kubespray's name, and a client pair that passes the peer port's check of addresses."""
    directory.mkdir(exist_ok=True)
    ca = make_certs(directory, "node-x", sans="IP:127.0.0.1,IP:192.0.2.254")
    return ca, (directory / "node-x.pem", directory / "node-x-key.pem")


def accepted_on(cluster: Cluster, pair: tuple[Path, Path]) -> set[str]:
    """The URLs, of both ports of every member, that answer a client with this pair."""
    accepted = set()
    for url in (url for member in cluster for url in (member.client_url, member.peer_url)):
        client = ["openssl", "s_client", "-quiet", "-connect", url.removeprefix("https://")]
        answer = cluster.controller.run(
            *client, "-cert", pair[0], "-key", pair[1], stdin="GET /version HTTP/1.0\r\n\r\n", check=False, timeout=60
        )
        if "etcdserver" in answer.stdout:
            accepted.add(url)
    return accepted


def run_killed_after_each_change(lab: Controller, playbook: str, between: Callable[[], object], **options: Any) -> int:
    """Run it again and again until it ends by itself. Return how often it was killed."""
    for kills in range(50):
        run = lab.playbook(playbook, env={"LAB_KILL_AFTER_CHANGE": ""}, may_fail=True, **options)
        if run.code == 0:
            return kills
        if run.code != -signal.SIGKILL:
            raise LabError(f"after {kills} kills, {playbook} failed with {run!r}")
        between()
    raise LabError(f"{playbook} does not finish")


def redate(hosts: Iterable[AnyHost], seconds: float, *, ca: bool, leaves: bool) -> datetime.datetime:
    """Make certificates a year old and end soon. The first host must hold the CA key. Return the end."""
    hosts = list(hosts)
    key: Any = serialization.load_pem_private_key((hosts[0].cert_dir / "ca-key.pem").read_bytes(), None)
    end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
    made: dict[bytes, bytes] = {}
    for path in (path for host in hosts for path in host.cert_dir.glob("*.pem")):
        if path.name.endswith("-key.pem") or path.is_symlink() or not (ca if path.name == "ca.pem" else leaves):
            continue
        old = crypto_x509.load_pem_x509_certificate(path.read_bytes())
        start = end - datetime.timedelta(days=365)
        builder = crypto_x509.CertificateBuilder(
            old.issuer, old.subject, old.public_key(), old.serial_number, start, end, list(old.extensions)
        )
        new = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        path.write_bytes(made.setdefault(old.signature, new))
    return end


def end_date(cert: Path) -> datetime.datetime:
    return datetime.datetime.strptime(x509(cert, "-enddate"), "notAfter=%b %d %H:%M:%S %Y GMT").replace(
        tzinfo=datetime.UTC
    )
