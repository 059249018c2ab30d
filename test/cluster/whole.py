"""A whole cluster, installed by real Kubespray from its sample inventory.

containerd, kubeadm, the kubelet, the control plane, kube-proxy and CoreDNS are real. offline.yml has the variables by
which a run differs from a user's, each with its reason. Besides those:
- Files and images come from a mirror in the lab, and `downloads` holds only the entries in use.
- Every image is a small Debian with one program added. One CoreDNS answers to whichever tag Kubespray asks for.
- A script stands in for nerdctl, and `sleep` for pause.
- The network plugin is `cni`, with a bridge on each host and static routes, so workers get no etcd certificate.
"""

import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from cluster.mirror import ADDRESS, SHELL_IMAGE, Mirror
from cluster.node import Nodes
from lab import ROOT, Host, Run
from lab.host import GATEWAY
from lab.kubespray import PATIENT, Kubespray
from lab.shell import Arg, Completed, LabError, sh, wait_for

PROGRAMS = (
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "kubelet",
    "containerd",
)
DOWNLOADS = ("cni", "containerd", "crictl", "etcd", "kubeadm", "kubectl", "kubelet", "nerdctl", "runc")
PATIENCE = 600  # seconds; the machine may be busy

WHO_AM_I = """
    account=/var/run/secrets/kubernetes.io/serviceaccount
    curl --silent --show-error --fail --retry 60 --retry-delay 2 --retry-all-errors --connect-timeout 10 \
      --cacert $account/ca.crt --oauth2-bearer "$(cat $account/token)" --stderr /dev/termination-log \
      --json '{"kind": "SelfSubjectReview", "apiVersion": "authentication.k8s.io/v1"}' \
      https://kubernetes.default.svc/apis/authentication.k8s.io/v1/selfsubjectreviews
"""


class WholeCluster:
    """Call inventory(), install() if it is not to be stock, and then run("cluster.yml")."""

    def __init__(self, lab: Nodes, kubernetes: str = "1.34.3") -> None:
        self.lab = lab
        self.kubespray = Kubespray(lab)
        self.kubespray.env["KUBESPRAY_DIR"] = str(self.kubespray.dir)  # our playbooks must find the copy
        lab.env |= PATIENT
        self.control_planes: list[Host] = []
        self.mirror = Mirror(lab)
        self.mirror.up()
        lab.inventory_file = lab.inventory_file.with_name("inventory.ini")
        self._group_vars = lab.inventory_file.with_name("group_vars")
        self._variables = yaml.safe_load(Path(__file__).with_name("offline.yml").read_text())
        self.set(lab_gateway=GATEWAY, lab_mirror=ADDRESS, downloads=self._downloads(), **self.mirror.system())
        self.use_kubernetes(kubernetes)

    def set(self, **variables: Any) -> None:
        """Add to the inventory's variables. The file comes last in both groups, so that it wins over the sample's."""
        self._variables |= variables
        for group in ("all", "k8s_cluster"):
            (self._group_vars / group / "zz-lab.yml").write_text(yaml.safe_dump(self._variables))

    def use_kubernetes(self, version: str) -> None:
        self.set(**self.mirror.kubernetes(version))

    def inventory(self, etcd: Iterable[str], control_plane: Iterable[str], workers: Iterable[str]) -> None:
        """Write inventory.ini as the sample has it, with no k8s_cluster group, and boot the hosts that are new."""
        groups = {"kube_control_plane": list(control_plane), "etcd": list(etcd), "kube_node": list(workers)}
        lines = []
        for group, names in groups.items():
            lines.append(f"[{group}]")
            for name in names:
                if name not in map(str, self.lab):
                    self.lab.add(name)
                lines.append(" ".join([name, *(f"{key}={value}" for key, value in self.lab.host_vars(name).items())]))
        self.lab.inventory_file.write_text("\n".join(lines) + "\n")
        self.lab.connect_pods()
        self.control_planes = [self.lab[name] for name in groups["kube_control_plane"]]

    def install(self) -> None:
        """Add the links to the checkout, and the guard to the inventory."""
        places = [f"KUBESPRAY_DIR={self.kubespray.dir}", f"INVENTORY={self.lab.inventory_file}"]
        sh("make", "-C", ROOT, "install", "ARCHES=native", *places, timeout=900)

    def run(self, playbook: Arg, *args: Arg, **options: Any) -> Run:
        """Run all of a playbook of Kubespray's, or of ours by its absolute path. The options are Lab.playbook's."""
        return self.kubespray.run(playbook, *args, **{"tags": "all", "timeout": 7200, **options})

    def build(self, name: str) -> None:
        """Run cluster.yml. With $SAVED_CLUSTERS, keep the result there under that name, or start from it."""
        if not os.environ.get("SAVED_CLUSTERS"):
            self.run("cluster.yml")
            return
        saved = Path(os.environ["SAVED_CLUSTERS"], name)
        if saved.exists():
            print(f"NOT RUN: cluster.yml. The cluster comes from {saved}")
            self.restore(saved)
        else:
            self.run("cluster.yml")
            self.save(saved)

    def save(self, target: Path) -> None:
        """Keep the hosts' disks, and what Kubespray wrote beside the inventory. The hosts reboot."""
        draft = target.with_name(f"{target.name}.{os.getpid()}")
        ours = shutil.ignore_patterns("group_vars", self.lab.inventory_file.name)
        shutil.copytree(self.lab.inventory_file.parent, draft / "inventory", ignore=ours)
        with self._switched_off():
            for host in self.lab:
                host.save_disk(draft / host.name)
            draft.rename(target)

    def restore(self, saved: Path) -> None:
        """Go back to what save() kept, of a cluster with the same inventory."""
        shutil.copytree(saved / "inventory", self.lab.inventory_file.parent, dirs_exist_ok=True)
        with self._switched_off():
            for host in self.lab:
                host.restore_disk(saved / host.name)

    def kubectl(self, *args: str, on: Host | None = None, **options: Any) -> Completed:
        """Run kubectl as the administrator, against the API server of one control plane."""
        host = on or self.control_planes[0]
        server = f"--server=https://{host.ip}:6443"  # from 2.31, every admin.conf names the first control plane
        return host.run("kubectl", server, *args, **{"timeout": 2 * PATIENCE, **options})

    def joining_control_plane(self) -> dict[str, Any]:
        """The extra variables that cluster.yml needs to add a control plane to a running cluster."""
        if not self._variables.get("remove_anonymous_access"):
            return {}
        # Kubespray reads this only if the play's first host has yet to join, and then fails for want of it.
        found = self.kubectl("get", "configmap/cluster-info", "-n", "kube-public", "-o", "jsonpath={.data.kubeconfig}")
        return {"kubeconfig_file_discovery": {"stdout": found.stdout}}

    def serves(self, host: Host) -> bool:
        """Whether a control plane's API server is ready, which includes that it reaches etcd."""
        return self.kubectl("get", "--raw=/readyz", "--request-timeout=20s", on=host, check=False).returncode == 0

    def ready_nodes(self) -> dict[str, str]:
        """Wait until every node is Ready, and return the version of each one's kubelet."""
        self.kubectl("wait", "nodes", "--all", "--for=condition=Ready", f"--timeout={PATIENCE}s")
        nodes = json.loads(self.kubectl("get", "nodes", "--output=json").stdout)["items"]
        return {node["metadata"]["name"]: node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes}

    def run_pod(self, node: str, script: str) -> str:
        """Run a shell script in a pod on that node, and return its output. It raises if the script fails."""
        name = f"script-{time.time_ns()}"
        placement = json.dumps({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}})
        options = [f"--image={SHELL_IMAGE}", "--restart=Never", f"--overrides={placement}"]
        self.kubectl("run", name, *options, "--command", "--", "sh", "-ec", script)

        def phase() -> str:
            return self.kubectl("get", "pod", name, "--output=jsonpath={.status.phase}").stdout

        wait_for(f"the pod {name} to end", lambda: phase() in ("Succeeded", "Failed"), PATIENCE, pause=2)
        # After a renewal, the API server drops the call during which it loads its new certificate for kubelets.
        self.kubectl("logs", name, check=False)
        output = self.kubectl("logs", name).stdout
        if phase() == "Failed":
            raise LabError(f"the pod failed:\n{output}\n{self.kubectl('describe', 'pod', name).stdout}")
        self.kubectl("delete", "pod", name)
        return output

    def user_of_a_pod(self, node: str) -> str:
        """Whom the API takes a pod for. The call needs CoreDNS, kube-proxy, the CA and a service account's token."""
        return json.loads(self.run_pod(node, WHO_AM_I))["status"]["userInfo"]["username"]

    def pids(self) -> dict[str, str]:
        """The running programs, under keys such as "node1/etcd"."""
        found = {
            f"{host}/{program}": host.run("pgrep", "--full", f"^([^ ]*/)?{program}( |$)", check=False).stdout.strip()
            for host in self.lab
            for program in PROGRAMS
        }
        return {name: pids for name, pids in found.items() if pids}

    @contextmanager
    def _switched_off(self) -> Iterator[None]:
        for host in self.lab:
            host.stop()
        yield
        booted = time.time()
        for host in self.lab:
            host.start()
        for host in self.control_planes:
            wait_for(f"the API server on {host}", partial(self.serves, host), PATIENCE, pause=3)

        # Until its kubelet says otherwise, a pod is as ready as it was before the reboot.
        def pods_are_back() -> bool:
            pods = json.loads(self.kubectl("get", "pods", "--all-namespaces", "--output=json").stdout)["items"]
            return all(is_ready_since(booted, pod) for pod in pods)

        wait_for("the pods to be ready again", pods_are_back, PATIENCE, pause=5)

    def _downloads(self) -> dict[str, Any]:
        """Kubespray's entries for what the mirror has. Ansible would template all the others for every task."""
        (defaults,) = self.kubespray.dir.glob("roles/kubespray?defaults/defaults/main/download.yml")
        downloads = yaml.safe_load(defaults.read_text())["downloads"]
        return {name: downloads[name] for name in DOWNLOADS}


def is_ready_since(moment: float, pod: dict[str, Any]) -> bool:
    return all(
        container["ready"] and datetime.fromisoformat(container["state"]["running"]["startedAt"]).timestamp() > moment
        for container in pod["status"].get("containerStatuses", [{"ready": False}])
    )
