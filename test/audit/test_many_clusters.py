"""Two clusters that are audited from one directory, and their report."""

import json
import re

from lab import ROOT, Loopback
from lab.certs import install_stock_certs
from lab.shell import sh
from lab.tools import tool

COMMAND = ROOT / "library/etcd_cert"
NAME = 'eu "west" é'


def test_two_clusters_keep_their_reports_and_share_one(tmp_path):
    reports = tmp_path / "cert-audit"

    def audit(lab, **variables):
        absent = dict.fromkeys(("kube_config_dir", "calico_cert_dir", "cilium_cert_dir"), lab.dir / "absent")
        usual = {"cert_audit_fail_on": "never", "certs_result_file": "result.json", **absent}
        lab.inventory(["e1"], variables=usual | variables)
        return lab.playbook("audit.yml", cwd=tmp_path, may_fail=True)

    with Loopback(1) as first, Loopback(1) as second:
        for lab in (first, second):
            install_stock_certs([lab["e1"]], [])
        assert f"{reports}/inventory/report." in audit(first).output
        kept = (reports / "inventory/report.json").read_text()

        assert "it is the audit of another cluster" in audit(second).output
        assert "as certs_cluster_name" in audit(second, certs_cluster_name="../up").output
        assert audit(second, certs_cluster_name="{{ region }}", region=NAME).code == 0

    assert (reports / "inventory/report.json").read_text() == kept
    assert (reports / "report.json").read_text() == (reports / NAME / "report.json").read_text()
    release = sh(COMMAND, "version").stdout.split()[1]
    assert re.fullmatch(r"\d+\.\d+\.\d+\+(commit|source)\.[0-9a-f]{12}(\.modified)?", release)
    for file in (tmp_path / "result.json", reports / "report.json"):
        assert json.loads(file.read_text()).items() >= {"cluster": NAME, "release": release}.items()

    metrics = sh(COMMAND, "report", "--format=prom", *reports.glob("*/report.json")).stdout
    sh(tool("promtool") / "promtool", "check", "metrics", stdin=metrics)
    assert set(metrics.splitlines()) == {
        line for file in reports.glob("*/report.prom") for line in file.read_text().splitlines()
    }
    assert set(re.findall(r'^\w+\{cluster="(.+?)"[,}]', metrics, re.MULTILINE)) == {"inventory", r"eu \"west\" é"}
