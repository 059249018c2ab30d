"""What many Secrets cost rotate_encryption_key.yml, on a real API server."""

import base64
import json
import secrets
import time
from itertools import batched

from bench.objects import ETCDCTL, peak_memory, put
from bench.timing import show
from lab import Lab
from lab.kubernetes import CERT_DIR, Kubernetes
from lab.shell import LabError

FILE = f"{CERT_DIR}/secrets_encryption.yaml"


def measure(size: int) -> None:
    print(f"{size} Secrets of 2 kB", flush=True)
    with Lab(["cp1"]) as lab:
        (host,) = lab
        cluster = Kubernetes([host]).up()
        lab.inventory([host], [host], variables={"etcd_deployment_type": "kubeadm", "kube_certs_allow_outage": True})
        key = {"name": "key", "secret": base64.b64encode(secrets.token_hex(16).encode()).decode()}
        entry = {"resources": ["secrets"], "providers": [{"secretbox": {"keys": [key]}}, {"identity": {}}]}
        kind = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
        host.write(FILE, json.dumps({**kind, "resources": [entry]}))
        cluster.set_flags(host, "kube-apiserver", {"encryption-provider-config": FILE})
        cluster.wait_until_ready()
        lab.playbook("rotate_encryption_key.yml", "-e", "kube_certs_rotate_until=switch")
        data = {"a": base64.b64encode(bytes(2000)).decode()}
        for some in batched((put("Secret", f"secret-{i}", {}, type="Opaque", data=data) for i in range(size)), 128):
            host.run(f"{ETCDCTL} --command-timeout=60s txn", stdin="\n" + "".join(some) + "\n\n")
        for name, until in (("the rewrite", "rewrite"), ("retire and the proof", "finish")):
            began = time.monotonic()
            with peak_memory(host) as peak:
                run = lab.playbook("rotate_encryption_key.yml", "-e", f"kube_certs_rotate_until={until}")
            show(name, time.monotonic() - began, f"{max(peak) >> 10} MB at most on the host")
        if f"All {size + 1} stored values" not in run.output:  # One is the bootstrap token.
            raise LabError(f"the Secrets were not all rewritten: {run!r}")
