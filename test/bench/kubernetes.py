"""Kubernetes' credentials as kubeadm makes them, with nothing running."""

import shutil

from lab import Host, tool
from lab.kubernetes import CERT_DIR, CONFIG_DIR


def install_credentials(control_plane: Host, workers: list[Host]) -> None:
    shutil.copy(tool("kubernetes") / "bin/kubeadm", control_plane.path("/usr/local/bin"))
    config = f"""
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
certificatesDir: {CERT_DIR}
networking: {{serviceSubnet: 10.233.0.0/18}}
apiServer: {{certSANs: [localhost, 127.0.0.1]}}
etcd: {{external: {{endpoints: ["https://127.0.0.1:2379"]}}}}
"""
    control_plane.write("/root/kubeadm.yml", config)
    for phase in ("certs", "kubeconfig"):
        control_plane.run(f"kubeadm init phase {phase} all --config /root/kubeadm.yml")
    for worker in workers:
        user = f"--client-name system:node:{worker} --org system:nodes"
        login = control_plane.run(f"kubeadm kubeconfig user --config /root/kubeadm.yml {user}").stdout
        worker.write(f"{CONFIG_DIR}/kubelet.conf", login, 0o600)
        worker.write(f"{CERT_DIR}/ca.crt", control_plane.path(f"{CERT_DIR}/ca.crt").read_text())
