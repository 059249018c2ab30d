"""A Vault in development mode on loopback, with a company's root at pki."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab.loopback import reserve_port
from lab.shell import LabError, sh
from lab.tools import tool

ROOT_CA = """
vault secrets enable -max-lease-ttl=87600h pki
vault write -field=certificate pki/root/generate/internal common_name=Company key_type=ec ttl=87600h >root.pem
"""


@dataclass
class Vault:
    home: Path
    env: dict[str, str]
    process: subprocess.Popen[bytes]
    prefix: Sequence[str]

    def run(self, script: str) -> None:
        """Run commands in its home, with the root token."""
        sh(*self.prefix, "bash", "-euo", "pipefail", "-c", f"cd {self.home}\n{script}", env=self.env, timeout=600)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def dev_vault(home: Path, prefix: Sequence[str] = ()) -> Iterator[Vault]:
    """The prefix is that of a lab whose controller has a network of its own."""
    program = tool("vault") / "bin/vault"
    with reserve_port("127.0.0.1") as reservation, (home / "vault.log").open("w") as log:
        address = f"127.0.0.1:{reservation.getsockname()[1]}"
        path = f"{home}/bin:{os.environ['PATH']}"
        (home / "bin").mkdir()
        (home / "bin/vault").symlink_to(program)
        env = {"VAULT_ADDR": f"http://{address}", "VAULT_TOKEN": "root", "PATH": path, "no_proxy": "127.0.0.1"}
        options = ["-dev", "-dev-no-store-token", "-dev-root-token-id=root", f"-dev-listen-address={address}"]
        vault = Vault(
            home, env, subprocess.Popen([*prefix, program, "server", *options], stdout=log, stderr=log), prefix
        )
        try:
            _wait_for(vault)
            vault.run(ROOT_CA)
            yield vault
        finally:
            vault.stop()


def _wait_for(vault: Vault) -> None:
    deadline, log = time.monotonic() + 300, vault.home / "vault.log"
    while "Development mode should NOT" not in log.read_text():
        if vault.process.poll() is not None or time.monotonic() > deadline:
            raise LabError(f"Vault did not start: {log.read_text()}")
        time.sleep(0.2)
