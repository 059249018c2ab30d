"""Looking for private keys in what a run printed or stored."""

import base64
import re
from collections.abc import Iterable

from lab.certs import AnyHost

DEPTH = 4  # a key's DER, in PEM, in a JSON field, in a packed report, in a survey


def assert_no_key(text: str, keys: Iterable[str]) -> None:
    """Look for each PEM key in the text, and in whatever base64 in it decodes to."""
    layers = [text.encode()]
    for _ in range(DEPTH):
        words = set(re.findall(rb"[A-Za-z0-9+/]{64,}", layers[-1]))
        layers.append(b"\n".join(base64.b64decode(word[: len(word) // 4 * 4]) for word in words))
    everything = b"\n".join(layers)
    secret_lines = [key.rpartition("-----BEGIN")[2].splitlines()[-3] for key in keys]  # for RSA and ECDSA
    assert secret_lines, "there is no key to look for"
    shown = [line for line in secret_lines if line.encode() in everything or base64.b64decode(line) in everything]
    assert not shown, f"{len(shown)} private keys show"
    assert b"PRIVATE KEY" not in everything, "a private key shows"


def assert_no_etcd_key(text: str, hosts: Iterable[AnyHost]) -> None:
    assert_no_key(
        text, [key.read_text() for host in hosts for key in host.cert_dir.glob("*-key.pem") if not key.is_symlink()]
    )
