"""A lab host on which Kubespray can install a Kubernetes node."""

import json

from lab import ROOT, Host, Lab


class Node(Host):
    image = "cluster/host-image"
    owns_network = True

    def create(self, public_key: str) -> None:
        super().create(public_key)
        self.write("/usr/local/bin/runc-rootless", '#!/bin/sh\nexec /usr/local/bin/runc --rootless=true "$@"\n', 0o755)
        self.write("/opt/prepare-kubelet", (ROOT / "test/lab/kubernetes_files/prepare-kubelet").read_text(), 0o755)
        self.write(
            "/usr/lib/systemd/system/kubelet.service.d/lab.conf", "[Service]\nExecStartPre=/opt/prepare-kubelet\n"
        )

    def wait_until_up(self) -> None:
        super().wait_until_up()
        # From 2.31 Kubespray raises this limit. It is shown a plain file, since the kernel is this machine's.
        self.run("echo 8192 >/run/inotify && mount --bind /run/inotify /proc/sys/fs/inotify/max_user_instances")


class Nodes(Lab):
    host_type = Node

    def connect_pods(self) -> None:
        """Do a network plugin's job: a bridge on each host, and routes between them."""
        for host in self:
            addresses = {"type": "host-local", "subnet": pod_subnet(host), "routes": [{"dst": "0.0.0.0/0"}]}
            bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
            network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
            host.write("/etc/cni/net.d/pods.conflist", json.dumps(network))
            routes = [f"route replace {pod_subnet(other)} via {other.ip}\n" for other in self if other is not host]
            host.run("ip", "-batch", "-", stdin="".join(routes))


def pod_subnet(host: Host) -> str:
    """Part of the sample's kube_pods_subnet."""
    return f"10.233.{64 + int(host.ip.rpartition('.')[2])}.0/24"
