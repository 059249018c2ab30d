"""Real Kubespray on a lab's hosts, run from a temporary copy of $KUBESPRAY_DIR.

A run differs from a user's: etcd comes from a local tarball of our build, `downloads` holds only its entry, the check
of ansible-core's version is widened where it would fail, and remove-node.yml finds no node to drain or reset.
"""

import hashlib
import os
import platform
import re
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from lab.controller import Vars
from lab.host import Host
from lab.hosts import Lab
from lab.run import Run
from lab.shell import Arg, LabError, sh
from lab.stories import CILIUM_ON_ETCD
from lab.tools import ROOT, ansible_bin, etcd_bin, tool

ARCH = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
RELEASE_DIR = "/opt/releases"
PATIENT = {"ANSIBLE_INTERNAL_POLL_INTERVAL": "0.01"}  # By default Ansible wakes every millisecond.

Version = tuple[int, ...]


def version_in(text: str, after: str) -> Version:
    found = re.search(rf"{after}(\d+(\.\d+)+)", text)
    if not found:
        raise LabError(f"no version after {after!r} in:\n{text}")
    return tuple(map(int, found[1].split(".")))


class Kubespray:
    """Call inventory(), then run(). The copy is stock until install()."""

    def __init__(self, lab: Lab, etcd: str | None = None) -> None:
        source = Path(os.environ.get("KUBESPRAY_DIR", ""))
        if not (source / "roles/etcd/tasks/gen_certs_script.yml").exists():
            raise LabError(f"KUBESPRAY_DIR must name a Kubespray checkout, and is {str(source)!r}")
        self.lab = lab
        self.dir = lab.dir / "kubespray"
        shutil.copytree(source, self.dir, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        shutil.copytree(self.dir / "inventory/sample/group_vars", lab.inventory_file.with_name("group_vars"))
        self.release = version_in((self.dir / "galaxy.yml").read_text(), "version: ")
        self.fact_cache = lab.dir / "facts"
        self.env = {
            "ANSIBLE_CONFIG": str(self.dir / "ansible.cfg"),
            "ANSIBLE_COLLECTIONS_PATH": str(tool("collections")),
            "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(self.fact_cache),  # ansible.cfg says /tmp, which labs would share
        }
        self._overrides = self._version_check_overrides()
        self.use_etcd(etcd)

    def use_etcd(self, minor: str | None) -> None:
        """Pack our etcd as the release that Kubespray would download. It applies from the next inventory()."""
        programs = etcd_bin(minor).resolve()
        number = ".".join(map(str, version_in(sh(programs / "etcd", "--version").stdout, "etcd Version: ")))
        self.etcd_version = number if self.release >= (2, 28) else f"v{number}"
        self._tarball = self.lab.dir / f"etcd-{self.etcd_version}-linux-{ARCH}.tar.gz"
        # Packed again, it would not have the checksum of the copies on the hosts.
        if not self._tarball.exists():
            with tarfile.open(self._tarball, "w:gz", compresslevel=0) as tarball:
                tarball.add(programs, f"etcd-v{number}-linux-{ARCH}")

    def inventory(
        self,
        etcd: Iterable[object],
        control_plane: Iterable[object],
        workers: Iterable[object] = (),
        **variables: Any,
    ) -> None:
        """Write an inventory on top of Kubespray's sample group_vars. Give hosts or their names."""
        etcd = list(etcd)
        for member in etcd:
            self._deliver_etcd(self.lab[str(member)])
        digest = hashlib.sha256(self._tarball.read_bytes()).hexdigest()
        offline = {
            "skip_downloads": True,
            "downloads": {"etcd": self._etcd_download()},
            "local_release_dir": RELEASE_DIR,
            "etcd_version": self.etcd_version,
            "etcd_download_url": f"file://{RELEASE_DIR}/{self._tarball.name}",
            "etcd_binary_checksum": f"sha256:{digest}" if self.release >= (2, 28) else digest,
        }
        # As host variables, so that they win over the sample's.
        settings = {**CILIUM_ON_ETCD, **offline, **variables}
        self.lab.inventory(etcd, control_plane, workers, host_vars={host.name: settings for host in self.lab})

    def run(self, playbook: Arg, *args: Arg, tags: str = "etcd", extra_vars: Vars | None = None, **options: Any) -> Run:
        """Run one of Kubespray's playbooks from its directory. The options are those of Lab.playbook."""
        return self.lab.playbook(
            self.dir / playbook,
            *args,
            "--become",
            f"--tags={tags}",
            extra_vars={**self._overrides, **(extra_vars or {})},
            env=self.env | PATIENT,
            cwd=self.dir,
            **options,
        )

    def install(self) -> str:
        return self._make("install")

    def uninstall(self) -> str:
        return self._make("uninstall")

    def forget_facts(self) -> None:
        shutil.rmtree(self.fact_cache, ignore_errors=True)

    def _make(self, target: str) -> str:
        done = sh("make", "-C", ROOT, target, f"KUBESPRAY_DIR={self.dir}", "ARCHES=native", timeout=900)
        return done.stdout + done.stderr

    def _etcd_download(self) -> Any:
        """Kubespray's own entry. Templating all its other downloads, again for every task, takes half of a run."""
        (defaults,) = self.dir.glob("roles/kubespray?defaults/defaults/main/download.yml")
        return yaml.safe_load(defaults.read_text())["downloads"]["etcd"]

    def _deliver_etcd(self, host: Host) -> None:
        releases = host.path(RELEASE_DIR)
        if not (releases / self._tarball.name).exists():
            releases.mkdir(exist_ok=True)
            sh("tar", "-xzf", shutil.copy(self._tarball, releases), "-C", releases)

    def _version_check_overrides(self) -> dict[str, str]:
        """Widen Kubespray's check of ansible-core's version, if it would reject the one in use."""
        check = (self.dir / "playbooks/ansible_version.yml").read_text()
        core = version_in(sh(ansible_bin() / "ansible-playbook", "--version").stdout, "core ")
        if version_in(check, "minimal_ansible_version: ") <= core < version_in(check, "maximal_ansible_version: "):
            return {}
        return {"minimal_ansible_version": "2.0.0", "maximal_ansible_version": "3.0.0"}
