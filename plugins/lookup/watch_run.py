"""Has a run of Kubespray's own playbooks write its result however it ends. It is not meant for other uses.

It is a lookup because only Ansible's main process lives as long as the run, and that evaluates a meta task's condition.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.plugins.lookup import LookupBase

# Outside a collection, no package import can reach the helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

from clustercerts_summary import Summary

DOCUMENTATION = """
name: watch_run
short_description: Claim certs_result_file, and write it if the run stops before its summary
description: Returns "watching".
"""


class LookupModule(LookupBase):
    def run(self, terms: list[Any], variables: Mapping[str, Any], **_: Any) -> list[str]:
        Summary(variables, self._templar).watch()
        return ["watching"]
