"""What the role itself must withstand, on any ansible-core and with no root."""

import json

import pytest

from lab import Loopback
from lab.certs import install_stock_certs
from lab.shell import sh
from lab.stories import CILIUM_ON_ETCD

TEMPLATE = "{{ 6*7 }}{% if x %}"
# Each of these workers has a shell that gives one reply to any command.
REPLIES = {
    "template": f"""echo '{{"failed": true, "msg": "{TEMPLATE}"}}'""",
    "flood": """printf '{"report": "'; head -c 60000000 /dev/zero | tr '\\0' A; echo '"}'""",
    "junk": """echo '{"report": {"a": [1]}, "changed": true, "answered": "no"}'""",
    "skipper": """echo '{"skipped": true}'""",
}


@pytest.fixture(scope="module")
def lab():
    with Loopback(1, workers=["w1", *REPLIES]) as lab:
        install_stock_certs([lab["e1"]], [lab["w1"]])
        lab.etcd.start()
        yield lab


def audit(lab, workers, **host_vars):
    absent = dict.fromkeys(("kube_config_dir", "calico_cert_dir", "cilium_cert_dir"), lab.dir / "absent")
    lab.inventory(["e1"], [], workers, variables={**CILIUM_ON_ETCD, **absent}, host_vars=host_vars)
    run = lab.playbook("audit.yml", may_fail=True)
    assert run.results("debug"), run
    text = (lab.dir / "cert-audit/report.json").read_text()
    assert text == next(iter(run.results("certs_plan audit").values()))["files"]["report.json"]
    findings = json.loads(text)["findings"]
    return run, text, {(f["code"], f["host"]) for f in findings if f["severity"] == "critical"}


@pytest.mark.core
def test_no_worker_can_break_the_audit_of_the_others(lab):
    for name, reply in REPLIES.items():
        (lab[name].dir / "shell").write_text(f"#!/bin/sh\ncat >/dev/null\n{reply}\n")
        (lab[name].dir / "shell").chmod(0o755)
    pair = ["-key", lab["w1"].cert_dir / "node-w1-key.pem", "-out", lab["w1"].cert_dir / "node-w1.pem"]
    sh("openssl", "req", "-x509", *pair, "-subj", f"/CN={TEMPLATE}")
    shells = {name: {"ansible_shell_executable": lab[name].dir / "shell"} for name in REPLIES}

    run, text, critical = audit(lab, [*REPLIES, "w1"], **shells)

    assert critical == {("wrong_issuer", "w1")} | {("host_absent", name) for name in REPLIES}
    assert (run.code, run.changed) == (2, {})
    assert f"CN={TEMPLATE}" in text
    assert f"it was not audited: {TEMPLATE}" in text
    assert f"template: it was not audited: {TEMPLATE}" in run.output


def test_the_controller_reports_when_no_host_answers(lab):
    run, _, critical = audit(lab, [], e1={"ansible_shell_executable": "/bin/false"})
    assert (run.code, critical) == (2, {("host_absent", "e1")})


def test_an_inventory_that_cannot_be_read_is_no_pass(lab):
    lab.inventory_file.write_text("all:\n\thosts: {e1: }")
    run = lab.playbook("audit.yml", may_fail=True)
    assert run.code != 0
    assert "the inventory has no hosts" in run.output
