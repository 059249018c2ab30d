"""Kubespray's two certificate task files, and nothing else of its etcd role."""

import json
from typing import Any

from lab import Lab
from lab.kubespray import Kubespray
from lab.shell import LabError


class Stock:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._kubespray = lab, Kubespray(lab)
        if self._kubespray.release < (2, 29):
            raise LabError("the benchmark needs Kubespray 2.29 or later")
        # Making groups and gathering facts are not part of the two files, so neither is timed.
        self._groups = lab.dir / "groups.ini"
        self._groups.write_text("[k8s_cluster:children]\nkube_control_plane\nkube_node\n")
        self._play({"roles": ["kubespray_defaults", "network_facts"]})

    def run(self) -> None:
        self._play(
            {
                "roles": ["kubespray_defaults", "etcd_defaults"],
                "tasks": [{"import_tasks": f"tasks/{name}.yml"} for name in ("check_certs", "gen_certs_script")],
                "handlers": [{"name": "Set etcd_secret_changed", "set_fact": {"etcd_secret_changed": True}}],
            }
        )

    def _play(self, play: dict[str, Any]) -> None:
        # In the role's directory, where the tasks find their templates.
        playbook = self._kubespray.dir / "roles/etcd/bench.yml"
        playbook.write_text(json.dumps([{"hosts": "all", "gather_facts": False, **play}]))
        self._lab.playbook(playbook, "-i", self._groups, env=self._kubespray.env, cwd=self._kubespray.dir, timeout=None)
