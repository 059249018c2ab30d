"""A whole cluster with the settings of Kubespray's own guide to hardening, and the real metrics-server."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import yaml

from cluster.node import Nodes
from cluster.whole import PATIENCE, WholeCluster
from lab import tool
from lab.shell import wait_for

CONTROL_PLANES, NODES = ["node1", "node2"], ["node1", "node2", "node3"]

# Stands in for kubelet-csr-approver, which Kubespray fetches with Helm.
APPROVER = r"""
[Service]
Environment=KUBECONFIG=/etc/kubernetes/admin.conf
ExecStart=sh -c 'kubectl get csr --watch --field-selector=spec.signerName=kubernetes.io/kubelet-serving \
  --output=go-template="{{if not .status.conditions}}{{println .metadata.name}}{{end}}" |\
  xargs --no-run-if-empty --max-lines=1 kubectl certificate approve'
Restart=always
RestartSec=15

[Install]
WantedBy=multi-user.target
"""


class HardenedCluster(WholeCluster):
    def __init__(self, lab: Nodes, kubernetes: str = "1.34.3") -> None:
        super().__init__(lab, kubernetes)
        guide = (self.kubespray.dir / "docs/operations/hardening.md").read_text()
        settings = yaml.safe_load(guide.split("```yaml")[1].split("```")[0])
        settings.pop("kubelet_static_pod_path", None)  # 2.30 empties it, although every node has static pods
        settings["kubelet_feature_gates"] += self._variables["kubelet_feature_gates"]
        self.set(**settings | yaml.safe_load(Path(__file__).with_name("hardened.yml").read_text()))
        program = tool("cluster/metrics-server") / "metrics-server"
        self.mirror.image("metrics-server/metrics-server", program, entrypoint=[program.name])

    def inventory(self, etcd: Iterable[str], control_plane: Iterable[str], workers: Iterable[str]) -> None:
        super().inventory(etcd, control_plane, workers)
        self.set(lab_control_planes=" ".join(host.ip for host in self.control_planes))
        self.control_planes[0].write("/etc/systemd/system/approver.service", APPROVER)
        self.control_planes[0].run("systemctl enable --now approver")

    def assert_hardened(self) -> None:
        """Secrets are encrypted, cluster-info is not public, and the controller's kubeconfig logs in."""
        first, name = self.control_planes[0], f"secret-{time.time_ns()}"
        self.kubectl("create", "secret", "generic", name, "--from-literal=a=b")
        assert "k8s:enc:secretbox:" in first.run("etcdctl.sh", "get", f"/registry/secrets/default/{name}").stdout
        for host in self.control_planes:
            assert name in self.kubectl("get", "secrets", "--all-namespaces", on=host).stdout
        public = f"https://{first.ip}:6443/api/v1/namespaces/kube-public/configmaps/cluster-info"
        assert json.loads(first.run("curl", "--silent", "--insecure", public).stdout)["code"] == HTTPStatus.FORBIDDEN
        artifact = self.lab.inventory_file.with_name("artifacts") / "admin.conf"
        kubectl: list[str | Path] = [
            tool("kubernetes") / "bin/kubectl",
            f"--kubeconfig={artifact}",
            f"--cache-dir={self.lab.dir}/kubectl",
        ]
        self.lab.run(*kubectl, "get", "secret", name)

    def assert_metrics(self) -> None:
        """Through each API server, as the front proxy, metrics-server tells of every kubelet that it has verified."""
        nodes = set(self.ready_nodes())

        def measured() -> bool:
            path = "--raw=/apis/metrics.k8s.io/v1beta1/nodes"
            answers = (self.kubectl("get", path, on=host, check=False).stdout for host in self.control_planes)
            return all(
                answer and {item["metadata"]["name"] for item in json.loads(answer)["items"]} == nodes
                for answer in answers
            )

        wait_for("every node's metrics", measured, PATIENCE, pause=5)


@contextmanager
def hardened() -> Iterator[HardenedCluster]:
    """Installed through the link: three members, of which two are control planes and one is a worker."""
    with Nodes([]) as lab:
        cluster = HardenedCluster(lab)
        cluster.inventory(etcd=NODES, control_plane=CONTROL_PLANES, workers=["node3"])
        cluster.install()
        cluster.build("hardened")
        yield cluster
