"""The audit of what stock Kubespray leaves. test/audit has the Kubernetes side."""

import json

from kubespray.story import MEMBERS, disk_state
from lab import Lab
from lab.kubespray import Kubespray


def test_the_audit_of_a_stock_install_names_its_spare_keys_and_leaves_it_as_it_is():
    with Lab([*MEMBERS, "w1"]) as lab:
        kubespray = Kubespray(lab)
        kubespray.inventory(MEMBERS, ["e1", "e2"], ["w1"], cilium_identity_allocation_mode="crd")
        kubespray.run("cluster.yml")
        before = disk_state(lab)
        lab.playbook("audit.yml", "--become")
        assert disk_state(lab) == before
        report = json.loads((lab.dir / "cert-audit/report.json").read_text())
    # Only Kubespray's etcd tasks have run.
    expected = {("foreign_keys", host) for host in MEMBERS} | {("not_joined", host) for host in ("e1", "e2", "w1")}
    expected.add(("unused_key", "w1"))
    assert {(finding["code"], finding["host"]) for finding in report["findings"]} == expected
    assert [file["path"] for host in report["hosts"] for file in host["files"] if file["kind"] == "unknown"] == []
