"""One Debian host with systemd and sshd: a container on an overlay of the shared image."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from lab import cgroup
from lab.shell import Arg, Completed, LabError, sh, wait_for
from lab.tools import tool

GATEWAY, GATEWAY6 = "192.0.2.254", "2001:db8::254"
CERT_DIR = "/etc/ssl/etcd/ssl"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SUDO = {"ansible_user": "operator1", "ansible_become": True, "ansible_become_password": "secret"}


class Host:
    image = "host-image"  # a name in scripts/tool.sh
    owns_network = False  # whether it may change the routes, firewall and sysctls of its own network namespace

    def __init__(self, lab_dir: Path, controller: str, number: int, name: str) -> None:
        self.name = name  # in the inventory
        self.hostname = name if re.fullmatch(r"[a-z][a-z0-9-]{0,62}", name) else f"n{number}"
        self.ip = f"192.0.2.{number}"
        self.ip6 = f"2001:db8::{number}"
        self.namespace = f"{controller}-{number}"
        self.dir = lab_dir / "hosts" / str(number)
        self.root = self.dir / "root"
        self.cert_dir = self.path(CERT_DIR)
        self._controller = controller
        self._port = f"port{number}"
        self._nspawn: subprocess.Popen[bytes] | None = None

    def __repr__(self) -> str:
        return self.name

    def path(self, path: Arg) -> Path:
        """Where a file of the host is on this machine. /run and the host's own mounts are not visible there."""
        return self.root / str(path).lstrip("/")

    def write(self, path: Arg, text: str, mode: int = 0o644) -> None:
        target = self.path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        target.chmod(mode)

    def command(self, *argv: Arg) -> list[str]:
        """The command line that runs argv as root on the host. A single argument is a shell script."""
        init = self._init()
        if init is None:
            raise LabError(f"{self} is not running: see {self.dir}/console")
        script = ["sh", "-c"] if len(argv) == 1 else []
        environment = ["env", "-i", f"PATH={PATH}", "HOME=/root"]
        return ["nsenter", "--all", f"--target={init}", *environment, *script, *map(str, argv)]

    def run(self, *argv: Arg, **options: Any) -> Completed:
        """Run command(*argv). It needs no network, so it works on a host that is cut off."""
        return sh(*self.command(*argv), **options)

    def add_operator(self) -> dict[str, Any]:
        """Add a user whose sudo asks for a password, and return the variables that make Ansible log in as that user."""
        self.run(
            "useradd -m operator1 && cp -r /root/.ssh ~operator1 && chown -R operator1 ~operator1"
            " && printf 'operator1:secret\\nroot:secret\\n' | chpasswd"
            " && echo 'operator1 ALL=(ALL) ALL' >/etc/sudoers.d/ops"
        )
        return SUDO

    def cut_off(self) -> None:
        """Pull the cable: the host runs on, and every packet is lost."""
        sh("ip", "-n", self._controller, "link", "set", self._port, "nomaster")

    def reconnect(self) -> None:
        sh("ip", "-n", self._controller, "link", "set", self._port, "master", "bridge0")

    def stop(self) -> None:
        """Pull the plug. The disk stays, for start()."""
        if init := self._init():
            cgroup.kill([init])  # nspawn then cleans up after itself
            with suppress(LabError):
                wait_for(f"{self} to stop", lambda: not cgroup.processes(self.namespace), 20)
        cgroup.destroy(self.namespace)
        if self._nspawn:
            self._nspawn.wait()
        sh("ip", "-n", self._controller, "link", "set", self._port, "nomaster", check=False)

    def start(self) -> None:
        self.boot()
        self.wait_until_up()

    def create(self, public_key: str) -> None:
        self._create_disk()
        self.write("/root/.ssh/authorized_keys", public_key, 0o600)
        self.write("/etc/hostname", f"{self.hostname}\n")
        self.write("/etc/hosts", f"127.0.0.1 localhost\n::1 localhost\n{self.ip} {self.hostname}\n")
        self._create_network()

    def boot(self) -> None:
        self.reconnect()
        # The console is copied to a file. One that nobody reads fills up, and PID 1 then blocks on it.
        nspawn = [
            *("systemd-nspawn", "--boot", "--quiet", "--register=no", "--keep-unit", "--console=read-only"),
            *("--resolv-conf=off", "--timezone=off", "--link-journal=no"),
            f"--directory={self.root}",
            f"--machine={self.namespace}",
            f"--hostname={self.hostname}",
            f"--network-namespace-path=/run/netns/{self.namespace}",
        ]
        env = {**os.environ, "SYSTEMD_NSPAWN_TMPFS_TMP": "0"}
        if self.owns_network:
            nspawn.append("--capability=CAP_NET_ADMIN")
            env["SYSTEMD_NSPAWN_API_VFS_WRITABLE"] = "network"  # the rest of /proc/sys stays read-only
        with (self.dir / "console").open("w") as console:
            self._nspawn = subprocess.Popen(
                [*cgroup.enter(self.namespace), *nspawn],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )

    def wait_until_up(self) -> None:
        def listening() -> bool:
            if self._nspawn and self._nspawn.poll() is not None:
                raise LabError(f"{self} did not boot:\n{(self.dir / 'console').read_text()}")
            init = self._init()
            return init is not None and Path(f"/proc/{init}/root/run/sshd.pid").exists()

        wait_for(f"sshd on {self}", listening, 300)

    def destroy(self) -> None:
        self.stop()
        sh("ip", "netns", "delete", self.namespace, check=False)
        if self.root.is_mount():
            sh("umount", "--lazy", self.root)
        shutil.rmtree(self.dir, ignore_errors=True)

    def save_disk(self, target: Path) -> None:
        """Copy what a stopped host has written."""
        sh("cp", "--archive", self.dir / "changes", target, timeout=None)

    def restore_disk(self, saved: Path) -> None:
        """Give a stopped host the disk of one with the same name and number, from any lab."""
        login = self.path("/root/.ssh/authorized_keys").read_text()
        sh("umount", "--lazy", self.root)
        for part in ("changes", "work"):
            shutil.rmtree(self.dir / part)
        sh("cp", "--archive", saved, self.dir / "changes", timeout=None)
        self._create_disk()
        self.write("/root/.ssh/authorized_keys", login, 0o600)

    def _create_disk(self) -> None:
        for part in ("root", "changes", "work"):
            (self.dir / part).mkdir(parents=True, exist_ok=True)
        (self.dir / "changes").chmod(0o755)
        layers = f"lowerdir={tool(self.image).resolve()},upperdir={self.dir}/changes,workdir={self.dir}/work"
        sh("mount", "-t", "overlay", "-o", layers, "overlay", self.root)

    def _create_network(self) -> None:
        sh("ip", "netns", "add", self.namespace)
        cable = f"link add {self._port} up type veth peer name eth0 netns {self.namespace}"
        sh("ip", "-n", self._controller, *cable.split())
        # The gateway leads nowhere. It is there so that Ansible finds a default address.
        settings = f"""
            link set lo up
            link set eth0 up
            address add {self.ip}/24 dev eth0
            address add {self.ip6}/64 dev eth0 nodad
            route add default via {GATEWAY}
            route add ::/0 via {GATEWAY6}
        """
        sh("ip", "-n", self.namespace, "-batch", "-", stdin=settings)

    def _init(self) -> int | None:
        """This machine's PID for the host's systemd: the process that is number 1 one namespace down."""
        depth = len(namespace_pids("self")) + 1
        for pid in cgroup.processes(self.namespace):
            pids = namespace_pids(str(pid))
            if len(pids) == depth and pids[-1] == "1":
                return pid
        return None


def namespace_pids(process: str) -> list[str]:
    with suppress(OSError):
        for line in Path("/proc", process, "status").read_text().splitlines():
            if line.startswith("NSpid:"):
                return line.split()[1:]
    return []
