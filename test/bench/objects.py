"""What many pods and Secrets cost the audit and a rotation's --check, on a real API server."""

import base64
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import Any

from bench.timing import show
from lab import Host, Lab, cgroup
from lab.kubernetes import CERT_DIR, Kubernetes
from lab.shell import LabError

ETCDCTL = f"etcdctl --cacert {CERT_DIR}/etcd/ca.crt --cert {CERT_DIR}/etcd/peer.crt --key {CERT_DIR}/etcd/peer.key"
CREATED = "2020-01-01T00:00:00Z"


def measure(size: int) -> None:
    print(f"{size} pods and {size} Secrets", flush=True)
    with Lab(["cp1"]) as lab:
        (host,) = lab
        Kubernetes([host]).up()
        lab.inventory([host], [host], variables={"etcd_deployment_type": "kubeadm", "kube_certs_allow_outage": True})
        store(host, size)
        for name, args in (
            ("audit.yml", ["-e", f"cert_audit_output_dir={lab.dir}"]),
            ("rotate_kube_ca.yml", ["--check"]),
        ):
            began = time.monotonic()
            with peak_memory(host) as peak:
                run = lab.playbook(name, *args)
            show(name, time.monotonic() - began, f"{max(peak) >> 10} MB at most on the host")
        if "deployment/app0" not in run.output or "not_inspected" in (lab.dir / "report.json").read_text():
            raise LabError("the objects were not read")


def store(host: Host, size: int) -> None:
    """Straight into etcd: the API would take minutes. Every Secret has a certificate from the cluster's CA."""
    cert = base64.b64encode(host.path(f"{CERT_DIR}/apiserver.crt").read_bytes()).decode()
    data = {"tls.crt": cert, "other": base64.b64encode(bytes(2000)).decode()}
    puts = []
    for i in range(size):
        puts += [put("Secret", f"secret-{i}", {}, type="Opaque", data=data), pod(i)]

    def commit(some: tuple[str, ...]) -> None:
        host.run(f"{ETCDCTL} --command-timeout=60s txn", stdin="\n" + "".join(some) + "\n\n")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(commit, batched(puts, 128)))


def pod(number: int) -> str:
    """One of ten in a deployment."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"app{number // 10}-a1", "uid": "1"}
    token = {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
    env = [{"name": f"SETTING_{i}", "value": "x" * 40} for i in range(30)]
    spec = {"nodeName": "elsewhere", "volumes": [token], "containers": [{"name": "main", "image": "app", "env": env}]}
    metadata = {"labels": {"pod-template-hash": "a1"}, "ownerReferences": [owner]}
    return put("Pod", f"pod-{number}", metadata, spec=spec, status={"phase": "Running", "startTime": CREATED})


def put(kind: str, name: str, metadata: dict[str, Any], **fields: Any) -> str:
    metadata = {"namespace": "default", "name": name, "uid": name, "creationTimestamp": CREATED, **metadata}
    value = json.dumps({"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields})
    return f"put /registry/{kind.lower()}s/default/{name} {json.dumps(value)}\n"


@contextmanager
def peak_memory(host: Host) -> Iterator[list[int]]:
    """The most that any of our processes there has held, in kB, as the kernel counts it."""
    peaks, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            for pid in cgroup.processes(host.namespace):
                with suppress(OSError, IndexError):
                    peaks.extend(ours(Path(f"/proc/{pid}/status")))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        ended.set()
        thread.join()


def ours(status: Path) -> list[int]:
    is_ours = "clustercerts" in str(status.with_name("exe").readlink())
    return [int(status.read_text().split("VmHWM:")[1].split()[0])] if is_ours else []
