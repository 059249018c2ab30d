"""What the Kubernetes stories share: reading credentials with kubeadm, kubectl and openssl."""

import base64
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from lab import ROOT, Host, Run
from lab.certs import file_states
from lab.kubernetes import CERT_DIR, CONFIG_DIR, KUBEADM_CONFIG, PATIENCE, Kubernetes
from lab.leaks import assert_no_key
from lab.shell import sh, wait_for

ACTION_PLUGINS = ROOT / "plugins/action"
KUBELET_PKI = "/var/lib/kubelet/pki"
KUBELET_CURRENT = f"{KUBELET_PKI}/kubelet-client-current.pem"
YEAR = timedelta(days=365)


def files(hosts: Iterable[Host]) -> dict[str, Any]:
    """The state of every file that a renewal could touch, under keys such as "cp1:/etc/kubernetes/admin.conf"."""
    return {
        f"{host}:{top}/{name}": state
        for host in hosts
        for top in (CONFIG_DIR, KUBELET_PKI, "/root/.kube", "/etc/calico")
        for name, state in file_states(host.path(top)).items()
        if not name.startswith("cache/")  # kubectl's
    }


def differences(before: dict[Any, Any], after: dict[Any, Any]) -> set[Any]:
    """What changed, apart from backups."""
    changed = {key for key in {*before, *after} if before.get(key) != after.get(key)}
    return {key for key in changed if ".clustercerts-backup" not in key}


def expirations(host: Host) -> dict[str, timedelta]:
    """The time left on each leaf, as kubeadm sees it."""
    command = f"kubeadm certs check-expiration --config {KUBEADM_CONFIG} --kubeconfig /dev/null -o json"
    listed = json.loads(host.run(command).stdout)["certificates"]
    ends = {cert["name"]: cert["expirationDate"] for cert in listed if not cert["missing"]}
    return {name: datetime.fromisoformat(end) - datetime.now(UTC) for name, end in ends.items()}


def assert_a_year_is_left(host: Host) -> None:
    left = expirations(host)
    assert {"apiserver", "admin.conf", "scheduler.conf"} <= left.keys()
    assert {name: time for name, time in left.items() if not YEAR - timedelta(hours=1) < time <= YEAR} == {}


def embedded(host: Host, kubeconfig: str, field: str = "client-certificate") -> str:
    return field_of(host.path(kubeconfig).read_text(), field)


def field_of(kubeconfig: str, field: str) -> str:
    """The PEM of a field's first occurrence."""
    found = re.search(rf"{field}-data: (\S+)", kubeconfig)
    assert found, f"the kubeconfig does not embed {field}"
    return base64.b64decode(found[1]).decode()


def keys_in_use(hosts: Iterable[Host]) -> dict[str, str]:
    """Each private key outside the backups, by its public half."""
    keys: dict[str, str] = {}
    for host in hosts:
        paths = [path for top in (CERT_DIR, KUBELET_PKI) for path in host.path(top).rglob("*.key")]
        paths += [path for path in host.cert_dir.glob("*-key.pem") if not path.is_symlink()]
        texts = {f"{host}: {path.name}": path.read_text() for path in paths}
        texts[f"{host}: the kubelet's login"] = host.run("cat", KUBELET_CURRENT).stdout
        for config in host.path(CONFIG_DIR).glob("*.conf"):
            if "client-key-data" in config.read_text():
                texts[f"{host}: {config.name}"] = field_of(config.read_text(), "client-key")
        keys |= {sh("openssl", "pkey", "-pubout", stdin=text).stdout: name for name, text in texts.items()}
    return keys


def describe(pem: str, *options: str) -> str:
    return sh("openssl", "x509", "-noout", *options, stdin=pem).stdout.strip()


def served(host: Host, port: int) -> str:
    """The PEM of the certificate that a port presents."""
    return host.run(f"openssl s_client -connect {host.ip}:{port} </dev/null | openssl x509").stdout


def give_kubelet_embedded_login(signer: Host, node: Host, lifetime: str, server: str) -> None:
    """Leave the node as `kubeadm init` once left its first: a certificate inside kubelet.conf, and no other."""
    user = f"--client-name system:node:{node} --org system:nodes --validity-period {lifetime}"
    config = signer.run(f"kubeadm kubeconfig user --config {KUBEADM_CONFIG} {user}").stdout
    node.write(f"{CONFIG_DIR}/kubelet.conf", re.sub(r"server: .*", f"server: {server}", config), 0o600)
    node.run(f"rm -f {KUBELET_PKI}/kubelet-client-*")


def shorten_kubelet_serving(host: Host, days: int) -> None:
    """Make the kubelet's self-signed pair as it would, but ending so many days from now."""
    host.path(KUBELET_PKI).mkdir(parents=True, exist_ok=True)
    host.run(f"""
        set -e; cd {KUBELET_PKI}
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={host}-ca@1 -keyout /tmp/ca.key -out /tmp/ca.crt
        openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={host}@1 -keyout kubelet.key |
            openssl x509 -req -CA /tmp/ca.crt -CAkey /tmp/ca.key -days {days} -out kubelet.crt
        cat /tmp/ca.crt >>kubelet.crt
    """)  # noqa: E501


def wait_for_leases(cluster: Kubernetes, since: datetime) -> None:
    """Wait until the scheduler, the controller manager and every kubelet have been heard from."""
    holders = {"kube-controller-manager", "kube-scheduler", *(node.name for node in cluster.nodes)}

    def all_renewed() -> bool:
        listed = json.loads(cluster.kubectl("get", "leases", "--all-namespaces", "--output=json").stdout)["items"]
        times = {lease["metadata"]["name"]: lease["spec"].get("renewTime") for lease in listed}
        return holders <= {name for name, time in times.items() if time and datetime.fromisoformat(time) > since}

    wait_for("every lease to be renewed", all_renewed, PATIENCE)


def reasons(run: Run) -> dict[str, set[str]]:
    """The reason codes of each change, under keys like those of files()."""
    return {
        f"{host}:{change['path']}": {reason["code"] for reason in change["reasons"]}
        for host, result in run.results("certs_apply").items()
        for change in result.get("changes", [])
    }


def restarts(run: Run) -> list[tuple[str, str]]:
    """Each restart as (host, program), in order."""
    done = [task for task in run.tasks if task.action.endswith("kube_restart") and task.status == "changed"]
    return [(task.target, task.result["component"]) for task in done]


def assert_no_key_in(output: str, hosts: Iterable[Host]) -> None:
    keys = []
    for host in hosts:
        keys += [path.read_text() for top in (CERT_DIR, KUBELET_PKI) for path in host.path(top).rglob("*.key")]
        keys += [path.read_text() for path in host.path(KUBELET_PKI).glob("*.pem") if not path.is_symlink()]
        for config in host.path(CONFIG_DIR).glob("*.conf"):
            keys += [base64.b64decode(key).decode() for key in re.findall(r"key-data: (\S+)", config.read_text())]
    assert_no_key(output, keys)
