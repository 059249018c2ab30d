"""What Kubespray would fetch from the internet: release files and container images, served inside the lab."""

import hashlib
import json
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterable, Mapping
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from lab import ROOT, Lab, tool
from lab.host import GATEWAY, PATH
from lab.kubespray import ARCH, version_in
from lab.shell import sh, wait_for
from lab.tools import etcd_bin

PORT = 8080
ADDRESS = f"{GATEWAY}:{PORT}"
SHELL_IMAGE = f"{ADDRESS}/shell:lab"  # sh, coreutils and curl
KUBERNETES = {"1.33.4": "cluster/kubernetes-1.33", "1.34.3": "kubernetes"}  # version -> tool
OCI = "application/vnd.oci.image"


class Mirror:
    """Call up(). It ends with the lab."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.dir = lab.dir / "mirror"

    def up(self) -> None:
        for part in ("blobs", "tags"):
            (self.dir / part).mkdir(parents=True)
        self._base = self._pack({".": tool("cluster/pod-image")})
        self.image("shell")
        # `kubeadm upgrade` runs pause with an argument, as a job that must end well.
        self.image("pause", entrypoint=["sh", "-c", "[ $# != 0 ] || exec sleep infinity", "pause"])
        self.image("library/nginx", entrypoint=["nginx", "-g", "daemon off; load_module modules/ngx_stream_module.so;"])
        self.image("coredns/coredns", tool("cluster/coredns") / "bin/coredns", entrypoint=["coredns"])
        with (self.dir / "log").open("w") as log:
            command = [*self.lab.prefix, sys.executable, "-m", __name__, str(self.dir)]
            subprocess.Popen(command, cwd=ROOT / "test", stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_for("the mirror", lambda: ADDRESS in self.lab.run("ss", "--listening", "--tcp", "--numeric").stdout)

    def image(self, name: str, *programs: Path, entrypoint: Iterable[str] = ()) -> None:
        """Publish Debian's base with more programs. A name without a tag answers to every tag."""
        layers = [self._base, *(self._pack({f"usr/local/bin/{program.name}": program}) for program in programs)]
        config = {
            "architecture": ARCH,
            "os": "linux",
            "config": {"Entrypoint": list(entrypoint), "Env": [f"PATH={PATH}", "GOGC=400"]},  # GOGC saves CPU
            "rootfs": {"type": "layers", "diff_ids": [layer.name for layer in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": descriptor(self._store(json.dumps(config).encode()), "config.v1+json"),
            "layers": [descriptor(layer, "layer.v1.tar") for layer in layers],
        }
        tag = self.dir / "tags" / name
        tag.parent.mkdir(exist_ok=True)
        tag.unlink(missing_ok=True)
        tag.symlink_to(self._store(json.dumps(manifest).encode()))

    def kubernetes(self, version: str) -> dict[str, str]:
        """Publish a release, and return the variables that make Kubespray install it."""
        programs = tool(KUBERNETES[version]) / "bin"
        for name in ("kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"):
            self.image(f"{name}:v{version}", programs / name)
        variables = {"kube_version": version}
        for name in ("kubeadm", "kubectl", "kubelet"):
            variables |= download(name, self._store((programs / name).read_bytes()))
        return variables

    def system(self) -> dict[str, str]:
        """The same for etcd and the container runtime, in archives of the shapes that their makers release."""
        runtime = tool("cluster/runtime")
        etcd = ".".join(map(str, version_in(sh(etcd_bin() / "etcd", "--version").stdout, "etcd Version: ")))
        containerd = {f"bin/{name}": runtime / name for name in ("containerd", "containerd-shim-runc-v2", "ctr")}
        plugins = {name: runtime / name for name in ("bridge", "host-local", "loopback")}
        nerdctl = self._store(b"#!/bin/sh\necho '# Kubespray only asks for shell completion'\n")
        return {
            "etcd_version": etcd,
            **download("etcd", self._pack({f"etcd-v{etcd}-linux-{ARCH}": etcd_bin()}, gzip=True)),
            **download("runc", self._store((runtime / "runc").read_bytes())),
            **download("cni", self._pack(plugins, gzip=True)),
            **download("crictl", self._pack({"crictl": tool("crictl") / "crictl"}, gzip=True)),
            **download("containerd", self._pack(containerd, gzip=True), "archive"),
            **download("nerdctl", self._pack({"nerdctl": nerdctl}, gzip=True), "archive"),
        }

    def _pack(self, files: Mapping[str, Path], *, gzip: bool = False) -> Path:
        scratch = self.dir / "archive"
        with tarfile.open(scratch, "w:gz", compresslevel=0) if gzip else tarfile.open(scratch, "w") as archive:
            for name, source in files.items():
                archive.add(source.resolve(), name)
        return self._store(scratch.read_bytes())

    def _store(self, content: bytes) -> Path:
        blob = self.dir / "blobs" / f"sha256:{hashlib.sha256(content).hexdigest()}"
        blob.write_bytes(content)
        blob.chmod(0o755)
        return blob


def descriptor(blob: Path, kind: str) -> dict[str, Any]:
    return {"mediaType": f"{OCI}.{kind}", "digest": blob.name, "size": blob.stat().st_size}


def download(name: str, blob: Path, kind: str = "binary") -> dict[str, str]:
    return {f"{name}_download_url": f"http://{ADDRESS}/blobs/{blob.name}", f"{name}_{kind}_checksum": blob.name}


class Handler(SimpleHTTPRequestHandler):
    """Plain files, and as much of a registry as a pull needs."""

    def translate_path(self, path: str) -> str:
        if pull := re.match(r"/v2/(.+)/(?:blobs|manifests)/([^?]+)", path):
            name, reference = pull.groups()
            candidates = (f"/blobs/{reference}", f"/tags/{name}:{reference}", f"/tags/{name}")
            path = next((file for file in candidates if Path(self.directory + file).exists()), path)
        return super().translate_path(path)

    def guess_type(self, _: object) -> str:
        return f"{OCI}.manifest.v1+json" if "/manifests/" in self.path else "application/octet-stream"


if __name__ == "__main__":
    ThreadingHTTPServer((GATEWAY, PORT), partial(Handler, directory=sys.argv[1])).serve_forever()
