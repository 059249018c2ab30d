"""The cert_summary task for a run that had nothing to do. It is not meant for other uses.

It is a lookup so that a meta task can print the summary and end the play, with no fork.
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
name: summary_if_idle
short_description: Print the summary, unless the run has to fail
description: Returns "told" if it did. Ending a play early would hide a failure, so that is left to the task.
"""


class LookupModule(LookupBase):
    def run(self, terms: list[Any], variables: Mapping[str, Any], **_: Any) -> list[str]:
        summary = Summary(variables, self._templar)
        result = summary.make_here()
        if not result or result.get("failed") or result["status"] == "failed":
            return ["not told"]
        summary.tell(result)
        return ["told"]
