"""Stock etcd files and real kubeadm: healthy, then with faults, then repaired. The tests run in order."""

import base64
import json
import re
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from bench.fleet import SSH
from bench.timing import FLOOR
from kubespray.story import disk_state
from lab import ROOT, Lab, install_etcd, tool
from lab.certs import append_ca, install_stock_certs, make_certs
from lab.kubernetes import CERT_DIR, CONFIG_DIR, KUBEADM_CONFIG, Kubernetes
from lab.leaks import assert_no_etcd_key
from lab.shell import sh
from lab.stories import CILIUM_ON_ETCD

pytestmark = pytest.mark.slow

MEMBERS, CONTROL_PLANES = ["e1", "e2", "e3"], ["cp1", "cp2"]
SSL = "/etc/ssl/etcd/ssl"
KUBELET_PKI = "/var/lib/kubelet/pki"
HOSTILE = "<i>{{ 6*7 }}\"'\x1b[2J\n</script>"


class Audit:
    def __init__(self, lab, directory, *args, **options):
        variables = {"cert_audit_output_dir": directory.name, **options.pop("extra_vars", {})}
        self.run = lab.playbook(
            "audit.yml", *args, extra_vars=variables, cwd=directory.parent, may_fail=True, **options
        )
        assert (directory / "report.json").exists(), self.run
        self.texts = {kind: (directory / f"report.{kind}").read_text() for kind in ("json", "html", "prom")}
        self.report = json.loads(self.texts["json"])
        self.found = found(self.report)
        self.summary = next(iter(self.run.results("debug").values()))["msg"]


def found(report):
    return {(f["severity"], f["code"], f["host"], f["path"]) for f in report["findings"]}


def files_of(report):
    return {(host["name"], file["path"]): file for host in report["hosts"] for file in host["files"]}


def write_inventory(lab, **variables):
    variables = {**CILIUM_ON_ETCD, "kube_certs_renew_before": "30d", **variables}
    lab.inventory(MEMBERS, CONTROL_PLANES, ["w1"], variables=variables)


def command(host, *args):
    shutil.copy(ROOT / "library/etcd_cert", host.path("/opt/clustercerts"))
    return host.run("/opt/clustercerts", "audit", *args, check=False)


@pytest.fixture(scope="module")
def lab():
    with Lab([*MEMBERS, *CONTROL_PLANES, "w1"]) as lab:
        write_inventory(lab)
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    members, control_planes = [lab[name] for name in MEMBERS], [lab[name] for name in CONTROL_PLANES]
    install_stock_certs(members, [*control_planes, lab["w1"]])
    install_etcd(lab, MEMBERS).start()
    cluster = Kubernetes(control_planes, [lab["w1"]], etcd=members).up()
    lab["cp1"].run(f"cd {SSL}; ln -s node-cp1.pem node-cp2.pem; ln -s node-cp1-key.pem node-cp2-key.pem")
    lab["cp1"].run(f"cd {CERT_DIR}; cp -p apiserver.crt apiserver.crt.old; cp -p apiserver.key apiserver.key.old")
    lab["w1"].run(f"""
        mkdir -p /etc/cilium/certs; cd /etc/cilium/certs
        ln {SSL}/ca.pem ca_cert.crt; ln {SSL}/node-w1.pem cert.crt; ln {SSL}/node-w1-key.pem key.pem; chmod 644 *
    """)
    return cluster


@pytest.fixture(scope="module")
def healthy(lab, cluster, tmp_path_factory):
    def state():
        left = {host.name: host.run("find /tmp /var/tmp /dev/shm /root -type f").stdout for host in lab}
        return disk_state(lab), cluster.pids(), left

    before = state()
    audit = Audit(lab, tmp_path_factory.mktemp("healthy") / "out", "-vvv", "--become")
    audit.before, audit.after = before, state()
    return audit


def test_a_healthy_stock_cluster_passes(healthy):
    assert healthy.found == {("info", "foreign_keys", member, SSL) for member in MEMBERS}
    assert (healthy.run.code, healthy.report["verdict"], healthy.report["version"]) == (0, "ok", 1)
    assert {process["state"] for host in healthy.report["hosts"] for process in host["processes"]} == {"current"}


def test_the_audit_leaves_nothing_on_a_host(lab, healthy):
    assert healthy.after == healthy.before
    assert not healthy.run.changed
    assert [task.action for task in healthy.run.tasks if task.host == "w1"] == ["certs_survey audit"]
    assert_no_etcd_key(healthy.run.output + "".join(healthy.texts.values()), lab)


def test_every_file_is_explained(lab, healthy):
    files = files_of(healthy.report)
    listed = {(host, path) for (host, _), file in files.items() for path in (file["path"], file.get("key"))}
    for host in lab:
        for top in (SSL, CERT_DIR, "/etc/cilium/certs"):
            assert {(host.name, f"{top}/{path.name}") for path in host.path(top).glob("*")} <= listed
    assert [name for name, file in files.items() if file["kind"] == "unknown"] == []
    assert not files["e1", f"{SSL}/node-w1.pem"]["in_use"]
    assert files["w1", f"{KUBELET_PKI}/kubelet-client-current.pem"]["in_use"]


def test_dates_and_serials_equal_openssls(lab, healthy):
    compared = 0
    for (host, path), file in files_of(healthy.report).items():
        if not file["certificates"]:
            continue
        served = "openssl s_client -connect 127.0.0.1:6443 -servername apiserver-loopback-client </dev/null; true"
        read = [served] if path == "kube-apiserver (in memory)" else ["cat", path]
        cert, text = file["certificates"][0], lab[host].run(*read).stdout
        if field := {"user": "client-certificate", "cluster": "certificate-authority"}.get(cert.get("embedded")):
            text = base64.b64decode(re.search(rf"{field}-data: (\S+)", text)[1]).decode()
        options = ["-serial", "-dates", "-dateopt", "iso_8601", "-fingerprint", "-sha256"]
        printed = sh("openssl", "x509", "-noout", *options, stdin=text).stdout
        assert [line.partition("=")[2].replace(" ", "T") for line in printed.splitlines()] == [
            cert[name] for name in ("serial", "not_before", "not_after", "sha256")
        ]
        left = datetime.fromisoformat(cert["not_after"]) - datetime.fromisoformat(healthy.report["time"])
        assert cert["days_left"] == left.days
        compared += 1
    assert compared > 60
    assert abs(datetime.fromisoformat(healthy.report["time"]) - datetime.now(UTC)).total_seconds() < 1800


def test_dates_equal_kubeadms(lab, healthy):
    check = f"kubeadm certs check-expiration --config {KUBEADM_CONFIG} --kubeconfig /dev/null -o json"
    listed, files = json.loads(lab["cp1"].run(check).stdout), files_of(healthy.report)
    ends = {cert["name"]: cert["expirationDate"] for cert in listed["certificates"] + listed["certificateAuthorities"]}
    assert len(ends) == 9
    for name, end in ends.items():
        path = f"{CONFIG_DIR}/{name}" if name.endswith(".conf") else f"{CERT_DIR}/{name}.crt"
        assert files["cp1", path]["certificates"][0]["not_after"] == end


@pytest.mark.parametrize("name", ["e1", "cp2", "w1"])
def test_the_command_sees_what_the_playbook_sees(lab, healthy, name):
    def serials(report):
        files = files_of(report).items()
        return {at: [cert["serial"] for cert in file["certificates"]] for at, file in files if at[0] == name}

    done = command(lab[name], "--format", "json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert serials(json.loads(done.stdout)) == serials(healthy.report)


def test_the_command_says_that_it_needs_root(lab, healthy):
    done = lab["e1"].run("runuser", "-u", "nobody", "/opt/clustercerts", "audit", check=False)
    assert done.returncode == 3
    assert "run as root" in done.stderr


PLANTED = {
    ("critical", "expired", "e1", f"{SSL}/admin-e1.pem"),
    ("critical", "key_mismatch", "e2", f"{SSL}/admin-e2.pem"),
    ("warning", "unsafe_mode", "e2", f"{SSL}/member-e2-key.pem"),
    ("warning", "ca_not_loaded", "e3", f"{SSL}/ca.pem"),
    ("info", "ca_extra", "e3", f"{SSL}/ca.pem"),
    ("warning", "missing_names", "e3", f"{SSL}/member-e3.pem"),
    ("warning", "renewal_due", "cp1", f"{CONFIG_DIR}/super-admin.conf"),
    ("warning", "files_newer", "cp2", f"{CONFIG_DIR}/scheduler.conf"),
    ("critical", "wrong_issuer", "w1", f"{SSL}/node-w1.pem"),
    ("warning", "plugin_link_stale", "w1", "/etc/cilium/certs/cert.crt"),
    ("warning", "foreign_keys", "w1", SSL),
}


@pytest.fixture(scope="module")
def faulty(lab, healthy, tmp_path_factory):
    e1, e2, e3, cp1, cp2, w1 = lab
    scratch = tmp_path_factory.mktemp("faulty")
    make_certs(e1.cert_dir, "admin-e1", days=0)
    e2.run(f"cd {SSL}; cp admin-e1-key.pem admin-e2-key.pem; chmod 644 member-e2-key.pem")
    append_ca([e3], make_certs(scratch / "other"))
    make_certs(e3.cert_dir, "member-e3", sans=f"DNS:localhost,IP:127.0.0.1,IP:{e3.ip}")
    cp1.write("/root/short.yaml", cp1.path(KUBEADM_CONFIG).read_text().replace("8760h", "480h"))
    cp1.run("kubeadm certs renew super-admin.conf --config /root/short.yaml --kubeconfig /dev/null")
    cp2.run(f"kubeadm certs renew scheduler.conf --config {KUBEADM_CONFIG} --kubeconfig /dev/null")
    subject = "/CN=" + HOSTILE.replace("/", r"\/")
    w1.run("openssl", "req", "-x509", "-key", f"{SSL}/node-w1-key.pem", "-subj", subject, "-out", f"{SSL}/new")
    w1.run(f"mv {SSL}/new {SSL}/node-w1.pem")
    shutil.copy(e1.cert_dir / "member-e1-key.pem", w1.cert_dir)
    # An inventory that forces a refresh must not make everything look due.
    return Audit(lab, scratch / "out", extra_vars={"force_etcd_cert_refresh": True, "kube_certs_force": True})


def test_each_planted_fault_is_found_and_nothing_else(healthy, faulty):
    assert faulty.found - healthy.found == PLANTED
    assert (faulty.run.code, faulty.report["verdict"]) == (2, "critical")
    assert faulty.summary[0] == "CRITICAL: 3 critical findings and 8 warnings on 6 of 6 hosts"
    assert 'clustercerts_drift{cluster="inventory",host="e3",process="etcd"} 1\n' in faulty.texts["prom"]
    assert 'clustercerts_drift{cluster="inventory",host="cp2",process="kube-scheduler"} 1\n' in faulty.texts["prom"]
    assert 'clustercerts_drift{cluster="inventory",host="e2",process="etcd"} 0\n' in faulty.texts["prom"]


def test_a_hostile_subject_stays_text_through_ansible(faulty):
    assert "{{ 6*7 }}" in files_of(faulty.report)["w1", f"{SSL}/node-w1.pem"]["certificates"][0]["subject"]
    for text in faulty.texts.values():
        assert "{{ 6*7 }}" in text
        assert "\x1b" not in text
    assert "<i>" not in faulty.texts["html"]
    sh(tool("promtool") / "promtool", "check", "metrics", stdin=faulty.texts["prom"])


@pytest.mark.parametrize(("name", "status"), [("e1", 2), ("cp2", 1), ("w1", 2)])
def test_the_command_exits_as_a_monitoring_plugin_does(lab, faulty, name, status):
    done = command(lab[name])
    assert done.returncode == status
    for _, code, host, path in PLANTED:
        assert host != name or f"{code}: {host} {path}: " in done.stdout


def test_the_commands_in_the_report_fix_every_finding(lab, faulty, tmp_path):
    fixes = dict.fromkeys(finding["fix"] for finding in faulty.report["findings"])
    assert len(fixes) == 3
    for fix in fixes:
        program, become, option, inventory, playbook, *args = shlex.split(fix)
        assert (program, become, option, Path(inventory)) == ("ansible-playbook", "-b", "-i", lab.inventory_file)
        lab.playbook(playbook, become, *args)
    assert Audit(lab, tmp_path / "out").found == {("info", "ca_extra", "e3", f"{SSL}/ca.pem")}


def test_a_limited_run_in_check_mode_still_compares_the_members(lab, faulty, tmp_path):
    original = (lab["e2"].cert_dir / "ca.pem").read_text()
    lab["e2"].write(f"{SSL}/ca.pem", make_certs(tmp_path / "other").read_text())
    audit = Audit(lab, tmp_path / "out", limit="e2", check=True)
    lab["e2"].write(f"{SSL}/ca.pem", original)
    assert [host["name"] for host in audit.report["hosts"]] == MEMBERS + CONTROL_PLANES
    critical = [finding for finding in audit.report["findings"] if finding["severity"] == "critical"]
    assert {(finding["code"], finding["host"]) for finding in critical} == {
        ("ca_disagreed", "e2"),
        ("ca_missing", "e2"),
    }
    assert all(finding["fix"].endswith("recover_etcd.yml") for finding in critical)


def test_hosts_that_cannot_be_audited_are_findings(lab, faulty, tmp_path):
    # Kubespray leaves such a connection open, which would wait a quarter of an hour for a dead host.
    ssh = {**SSH, "ANSIBLE_SSH_CONTROL_PATH_DIR": str(lab.dir / "left")}
    lab.playbook(FLOOR, env=ssh)
    lab["e1"].run("systemctl stop etcd")  # An API server that still waited for it would be out of service.
    lab["e1"].cut_off()
    lab["w1"].run(f"mkfifo {CONFIG_DIR}/admin.conf")
    # The group all also reaches localhost, where the reports are written.
    write_inventory(lab, ansible_become=True, ansible_become_user="root", ansible_connection="ssh")
    audit = Audit(lab, tmp_path / "out", env=ssh, timeout=300)
    assert {finding for finding in audit.found if finding[0] != "info"} == {
        ("critical", "host_absent", "e1", ""),
        ("critical", "not_inspected", "w1", ""),
    }
    assert audit.run.code == 2
    assert ("w1", f"{SSL}/node-w1.pem") in files_of(audit.report)
    assert 'clustercerts_host_inspected{cluster="inventory",host="e1"} 0\n' in audit.texts["prom"]
