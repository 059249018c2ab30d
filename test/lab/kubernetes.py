"""Kubernetes on lab hosts, made by kubeadm and laid out as Kubespray lays it out.

The control plane runs as static pods. All pods share one tiny image, and mount their programs from the host.
"""

import io
import json
import shutil
import tarfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import yaml

from lab.certs import SERVICE_NAMES
from lab.host import CERT_DIR as ETCD_CERT_DIR
from lab.host import Host
from lab.shell import Completed, wait_for
from lab.tools import tool

FILES = Path(__file__).with_name("kubernetes_files")
CONFIG_DIR = "/etc/kubernetes"
CERT_DIR = f"{CONFIG_DIR}/ssl"
KUBEADM_CONFIG = f"{CONFIG_DIR}/kubeadm-config.yaml"
COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
VERSION = "v1.34.3"
TOKEN = "labtok.0123456789abcdef"
PATIENCE = 600  # seconds; the machine may be busy

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": ["none"],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "featureGates": {"KubeletInUserNamespace": True},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "nodeLeaseDurationSeconds": 12,  # so it reports every 3 s
    "resolvConf": "",
}


class Kubernetes:
    """Call up(). The cluster ends with its hosts.

    With `etcd` (the members' hosts), that etcd must be running, and each control plane must have its
    files in /etc/ssl/etcd/ssl. Without it, kubeadm runs etcd on the control planes.
    `lifetime` is that of kubeadm's leaf certificates, as a Go duration.
    `controllers` run besides those that let nodes join.
    """

    def __init__(
        self,
        control_planes: Iterable[Host],
        workers: Iterable[Host] = (),
        *,
        etcd: Iterable[Host] = (),
        lifetime: str = "8760h",
        controllers: Iterable[str] = (),
    ) -> None:
        self.control_planes, self.workers, self.etcd = list(control_planes), list(workers), list(etcd)
        self.nodes = self.control_planes + self.workers
        self.first = self.control_planes[0]
        self.lifetime = lifetime
        self.controllers = ["bootstrapsigner", "csrapproving", "csrsigning", *controllers]

    def up(self) -> "Kubernetes":
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._install, self.nodes))
            self._kubeadm(self.first, "init", "--skip-phases=preflight,addon,show-join-command")
            list(pool.map(self._join, self.nodes[1:]))
            list(pool.map(self._use_own_api_server, self.control_planes))
        self.wait_until_ready()
        return self

    def add_worker(self, host: Host) -> None:
        self._install(host)
        self._join(host)
        self.workers.append(host)
        self.nodes.append(host)

    def kubectl(self, *args: str, on: Host | None = None, **options: Any) -> Completed:
        """Run kubectl as the administrator, against the API server of one control plane."""
        command = ["kubectl", f"--kubeconfig={CONFIG_DIR}/admin.conf", "--request-timeout=20s", *args]
        return (on or self.first).run(*command, **options)

    def ready(self, host: Host) -> bool:
        return self.kubectl("get", "--raw=/readyz", on=host, check=False).returncode == 0

    def wait_until_ready(self) -> None:
        for host in self.control_planes:
            self._wait_for_host(host)

    def pid(self, host: Host, program: str) -> int | None:
        """The host's own number for the process of a component, etcd or the kubelet."""
        found = host.run("pgrep", "--newest", "--full", f"^(/usr/local/bin/)?{program} ", check=False).stdout
        return int(found) if found else None

    def pids(self) -> dict[tuple[str, str], int | None]:
        """Every process, by host name and program. Compare two of these to see what restarted."""
        programs = (*COMPONENTS, "etcd", "kubelet")
        return {(host.name, program): self.pid(host, program) for host in self.nodes for program in programs}

    def reissue(self, host: Host, lifetime: str) -> None:
        """Have kubeadm renew a control plane's certificates for a chosen time. Nothing is restarted."""
        host.write("/root/renewal.yaml", json.dumps(self._cluster(lifetime)))
        host.run("kubeadm", "certs", "renew", "all", "--config=/root/renewal.yaml", "--kubeconfig=/dev/null")

    def set_flags(self, host: Host, program: str, values: dict[str, str | None]) -> None:
        """Edit a static pod as an operator would, and wait until its old process is gone. None drops a flag."""
        path, old = f"{CONFIG_DIR}/manifests/{program}.yaml", self.pid(host, program)
        pod = yaml.safe_load(host.path(path).read_text())
        container = pod["spec"]["containers"][0]
        container["command"] = [word for word in container["command"] if word[2:].partition("=")[0] not in values]
        container["command"] += [f"--{name}={value}" for name, value in values.items() if value is not None]
        host.write(f"{CONFIG_DIR}/edited.yaml", yaml.safe_dump(pod))
        host.run("mv", f"{CONFIG_DIR}/edited.yaml", path)
        # A kubelet that has only just started may run the new one beside it.
        wait_for(f"{program} to end", lambda: host.run(f"test -e /proc/{old}", check=False).returncode, PATIENCE)

    def create(self, kind: str, name: str, api: str = "v1", **fields: Any) -> None:
        metadata = {"name": name, "labels": {"app": name.partition("-")[0]}}
        self.kubectl(
            "create", "-f-", stdin=json.dumps({"apiVersion": api, "kind": kind, "metadata": metadata, **fields})
        )

    def restart_everything(self, host: Host) -> None:
        """Have a node's kubelet and components load their files."""
        old = {name: pid for name in COMPONENTS if (pid := self.pid(host, name))}
        if old:
            host.run("kill", "-KILL", *map(str, old.values()))
        host.run("systemctl restart kubelet")
        wait_for(f"the components on {host} to end", lambda: all(self.pid(host, name) != old[name] for name in old))
        if old:
            self._wait_for_host(host)

    def _wait_for_host(self, host: Host) -> None:
        wait_for(f"the API server on {host}", lambda: self.ready(host), PATIENCE)
        wait_for(f"the components on {host}", lambda: all(self.pid(host, name) for name in COMPONENTS), PATIENCE)

    def _install(self, host: Host) -> None:
        programs = [tool("kubernetes") / "bin" / name for name in ("kubeadm", "kubelet")]
        if host in self.control_planes:
            programs += [tool("kubernetes") / "bin" / name for name in ("kubectl", *COMPONENTS)]
            programs.append(tool("crictl") / "crictl")
            host.write("/etc/crictl.yaml", "runtime-endpoint: unix:///run/containerd/containerd.sock\n")
            programs += [] if self.etcd else [tool("etcd/3.6") / name for name in ("etcd", "etcdctl")]
        for program in [*programs, FILES / "prepare-kubelet"]:
            shutil.copy(program, host.path("/usr/local/bin"))
        host.write("/usr/local/bin/runc-rootless", '#!/bin/sh\nexec runc --rootless=true "$@"\n', 0o755)
        host.write("/etc/containerd/config.toml", (FILES / "containerd.toml").read_text())
        host.write("/etc/systemd/system/kubelet.service", (FILES / "kubelet.service").read_text())
        host.path("/var/lib/lab-image.tar").write_bytes(image())
        for name in (*COMPONENTS, "etcd"):
            host.write(f"{CONFIG_DIR}/patches/{name}.json", json.dumps(pod_patch(name)))
        host.path(CERT_DIR).mkdir()
        host.path(f"{CONFIG_DIR}/manifests").mkdir()
        host.path(f"{CONFIG_DIR}/pki").symlink_to("ssl")
        host.run("systemctl daemon-reload && systemctl enable --quiet kubelet && systemctl start containerd")

    def _join(self, host: Host) -> None:
        if host in self.control_planes:
            self._share_authorities(host)
        self._kubeadm(host, "join", "--skip-phases=preflight")

    def _share_authorities(self, host: Host) -> None:
        """What kubeadm's --upload-certs does, except that it would overwrite the files of an external etcd."""
        names = ["ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub"]
        for name in names if self.etcd else [*names, "etcd/ca.crt", "etcd/ca.key"]:
            source = self.first.path(f"{CERT_DIR}/{name}")
            host.write(f"{CERT_DIR}/{name}", source.read_text(), source.stat().st_mode & 0o777)
        for suffix in (".pem", "-key.pem") if self.etcd else ():
            named = host.path(f"{ETCD_CERT_DIR}/node-{self.first}{suffix}")
            if not named.is_symlink() and not named.exists():
                named.symlink_to(f"node-{host}{suffix}")

    def _use_own_api_server(self, host: Host) -> None:
        """Kubespray points a control plane's kubeconfigs at its own API server, and gives root a copy."""
        files = f"{CONFIG_DIR}/admin.conf {CONFIG_DIR}/kubelet.conf"
        host.run(f"sed -i 's|server: .*|server: https://127.0.0.1:6443|' {files}")
        host.run(f"install -D -m 600 {CONFIG_DIR}/admin.conf /root/.kube/config && systemctl restart kubelet")

    def _kubeadm(self, host: Host, action: str, *args: str) -> None:
        if host in self.control_planes:
            documents = [self._init(host), self._cluster(self.lifetime), KUBELET]
            host.write(KUBEADM_CONFIG, "\n---\n".join(map(json.dumps, documents)))
        config = KUBEADM_CONFIG if action == "init" else f"{CONFIG_DIR}/kubeadm-join.yaml"
        if action == "join":
            host.write(config, json.dumps(self._joining(host)))
        host.run("kubeadm", action, f"--config={config}", *args, timeout=2 * PATIENCE)

    def _init(self, host: Host) -> dict[str, Any]:
        return {
            **node_settings("InitConfiguration"),
            "bootstrapTokens": [{"token": TOKEN}],
            "localAPIEndpoint": {"advertiseAddress": host.ip},
        }

    def _joining(self, host: Host) -> dict[str, Any]:
        token = {"apiServerEndpoint": f"{self.first.ip}:6443", "token": TOKEN, "unsafeSkipCAVerification": True}
        settings = {**node_settings("JoinConfiguration"), "discovery": {"bootstrapToken": token}}
        if host in self.control_planes:
            settings["controlPlane"] = {"localAPIEndpoint": {"advertiseAddress": host.ip}}
        return settings

    def _cluster(self, lifetime: str) -> dict[str, Any]:
        external = {
            "endpoints": [f"https://{member.ip}:2379" for member in self.etcd],
            "caFile": f"{ETCD_CERT_DIR}/ca.pem",
            "certFile": f"{ETCD_CERT_DIR}/node-{self.first}.pem",
            "keyFile": f"{ETCD_CERT_DIR}/node-{self.first}-key.pem",
        }
        local = {
            "imageTag": "3.6.0",
            "extraArgs": flags({"election-timeout": "5000", "heartbeat-interval": "250"}),
            **dict.fromkeys(("serverCertSANs", "peerCertSANs"), SERVICE_NAMES),
        }
        addresses = [address for host in self.control_planes for address in (host.hostname, host.ip)]
        # Patient leaders, so that a busy machine does not restart them.
        election = {"leader-elect-lease-duration": "30s", "leader-elect-renew-deadline": "28s"}
        # By default, /readyz fails when etcd takes two seconds, as it may on a busy machine.
        checks = {"etcd-healthcheck-timeout": "20s", "etcd-readycheck-timeout": "20s"}
        controllers = {"controllers": ",".join(self.controllers)}
        return {
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "clusterName": "cluster.local",
            "kubernetesVersion": VERSION,
            "imageRepository": "lab.invalid",
            "certificatesDir": CERT_DIR,
            "certificateValidityPeriod": lifetime,
            "controlPlaneEndpoint": f"{self.first.ip}:6443",
            "networking": {"serviceSubnet": "10.233.0.0/18"},
            "etcd": {"external": external} if self.etcd else {"local": local},
            "apiServer": {
                "certSANs": ["localhost", "127.0.0.1", "::1", *addresses],
                "extraArgs": flags(checks | {"enable-priority-and-fairness": "false", "watch-cache": "false"}),
            },
            "controllerManager": {"extraArgs": flags(election | controllers)},
            "scheduler": {"extraArgs": flags(election)},
        }


def node_settings(kind: str) -> dict[str, Any]:
    waits = ("controlPlaneComponentHealthCheck", "discovery", "etcdAPICall", "kubernetesAPICall", "tlsBootstrap")
    return {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": kind,
        "nodeRegistration": {"criSocket": "unix:///run/containerd/containerd.sock"},
        "patches": {"directory": f"{CONFIG_DIR}/patches"},
        "timeouts": dict.fromkeys(waits, f"{PATIENCE}s"),
    }


def flags(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]


def pod_patch(name: str) -> dict[str, Any]:
    """Mount the program from the host, and save CPU: no probes, and little garbage collection."""
    container = {
        "name": name,
        "env": [{"name": "GOGC", "value": "400"}],
        "volumeMounts": [{"name": "programs", "mountPath": "/usr/local/bin", "readOnly": True}],
        **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe")),
    }
    volume = {"name": "programs", "hostPath": {"path": "/usr/local/bin"}}
    return {"spec": {"containers": [container], "volumes": [volume]}}


@cache
def image() -> bytes:
    """An archive for `ctr images import`: sleep, which serves as the pause program, and its libraries."""
    root = tool("host-image")
    loader = next(root.glob("usr/lib/*/ld-linux*"))
    libc = loader.with_name("libc.so.6")
    layer = archive(
        {
            "sleep": (root / "usr/bin/sleep").read_bytes(),
            "lib/libc.so.6": libc.read_bytes(),
            **{f"{directory}/{loader.name}": loader.read_bytes() for directory in ("lib", "lib64")},
        }
    )
    config = {
        "architecture": "arm64" if "aarch64" in loader.name else "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/sleep", "infinity"], "Env": ["PATH=/usr/local/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]},
    }
    tags = ["pause:lab", "etcd:3.6.0", *(f"{name}:{VERSION}" for name in COMPONENTS)]
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [f"lab.invalid/{tag}" for tag in tags]}]
    return archive(
        {"layer.tar": layer, "config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    )


def archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
