"""The names of our variables, taken from the Go structs and the roles, and the near misses of them."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail

HERE = Path(__file__).resolve().parent
ROLES = HERE.parents[1] / "roles"

# By step, the variables that a survey reads.
SURVEYED: dict[str, list[str]] = json.loads((HERE / "surveyed_variables.json").read_text())

_OURS = r"(?:etcd_certs|kube_certs|cert_audit|certs)_\w+"


def _found_in_roles(files: str, pattern: str) -> set[str]:
    return {name for path in ROLES.glob(files) for name in re.findall(pattern, path.read_text(), re.MULTILINE)}


_IN_STRUCTS = {name for names in SURVEYED.values() for name in names}

# What an operator may set.
SETTINGS = {name for name in _IN_STRUCTS if re.fullmatch(_OURS, name)}
SETTINGS |= _found_in_roles("*/meta/argument_specs.yml", rf"^ +({_OURS}):")

READ = _IN_STRUCTS | SETTINGS
_KNOWN = READ | _found_in_roles("*/*/*.yml", _OURS)
_ENDINGS = tuple(name.split("_", 1 if name.startswith("certs_") else 2)[-1] for name in SETTINGS)

# Likely guesses that are spelt too differently from the right name, or too like another.
_GUESSES = {
    **dict.fromkeys(
        ["etcd_rotate_until", "etcd_certs_until", "etcd_certs_rotate", "etcd_certs_rotate_to"],
        "etcd_certs_rotate_until",
    ),
    "etcd_certs_ca_password": "etcd_certs_ca_passphrase",
    "etcd_certs_alt_names": "etcd_cert_alt_names",
    "etcd_certs_alt_ips": "etcd_cert_alt_ips",
    "etcd_certs_duration": "certificates_duration",
    "etcd_certs_key_size": "certificates_key_size",
    **dict.fromkeys(["etcd_certs_force", "force_etcd_certs_refresh"], "force_etcd_cert_refresh"),
}


def refuse_near_misses(variables: Mapping[str, Any], host: str) -> None:
    """Ansible ignores a misspelt variable, and the run would do what that variable was to prevent."""
    for name in variables:
        meant = None if name in _KNOWN else near_miss(str(name))
        # A dictionary is a task's registered result.
        if meant and not isinstance(variables[name], Mapping):
            raise AnsibleActionFail(
                f"{host} has the variable {name}, which clustercerts does not know\n"
                f"hint: did you mean {meant}? If the variable is your own, give it a name that is less alike"
            )


def near_miss(name: str) -> str | None:
    plain = name.lower().replace("-", "_")
    if plain in _GUESSES:
        return _GUESSES[plain]
    # A slip leaves one half whole. Comparing every variable would cost more than the survey.
    if "cert" not in plain and not plain.endswith(_ENDINGS):
        return None
    for meant in difflib.get_close_matches(plain, SETTINGS, n=1, cutoff=0.9):
        # People name their helpers by adding a word, as in vault_etcd_certs_ca_key.
        if plain == meant or f"_{meant}_" not in f"_{plain}_":
            return meant
    return None
