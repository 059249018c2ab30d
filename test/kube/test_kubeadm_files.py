"""The playbook on files that kubeadm made, with nothing running. Each release's tests share its hosts."""

import json
import shutil
from datetime import timedelta

import pytest

from kube import story
from lab import ROOT, Lab, tool
from lab.certs import SERVICE_NAMES, sans, serial, x509
from lab.kubernetes import CERT_DIR, CONFIG_DIR, KUBEADM_CONFIG
from lab.shell import sh, wait_for
from lab.stories import run_killed_after_each_change

RELEASES = {"1.30": "kubeadm/1.30", "1.34": "kubernetes"}
VARIABLES = {"etcd_deployment_type": "kubeadm", "calico_datastore": "etcd"}
SAVED = "/root/saved.tar"


def kubeadm_config(host, control_planes, release):
    """v1beta3 is the version that both releases read."""
    etcd = {"serverCertSANs": SERVICE_NAMES, "peerCertSANs": SERVICE_NAMES}
    documents = {
        "InitConfiguration": {
            "localAPIEndpoint": {"advertiseAddress": host.ip},
            "nodeRegistration": {"criSocket": "unix:///none"},
        },
        "ClusterConfiguration": {
            "kubernetesVersion": f"v{release}.3",
            "certificatesDir": CERT_DIR,
            "networking": {"serviceSubnet": "10.233.0.0/18"},
            "apiServer": {"certSANs": ["localhost", "127.0.0.1", "by.hand.test", *(cp.ip for cp in control_planes)]},
            "etcd": {"local": etcd},
        },
    }
    return "\n---\n".join(
        json.dumps({"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": kind, **body}) for kind, body in documents.items()
    )


def copy(source, target, *names):
    for name in names:
        file = source.path(f"{CERT_DIR}/{name}")
        target.write(f"{CERT_DIR}/{name}", file.read_text(), file.stat().st_mode & 0o777)


@pytest.fixture(scope="module")
def hosts():
    with Lab(["cp1", "cp2", "w1"]) as lab:
        lab.inventory(["cp1", "cp2"], ["cp1", "cp2"], ["w1"], variables=VARIABLES)
        yield lab


@pytest.fixture(scope="module")
def made():
    """The releases whose files are saved on the hosts."""
    return set()


def make_files(lab, release):
    cp1, cp2, w1 = lab
    for host in (cp1, cp2):
        host.write(KUBEADM_CONFIG, kubeadm_config(host, (cp1, cp2), release))
        if host is cp2:
            copy(cp1, cp2, *(f"{ca}.{kind}" for ca in ("ca", "front-proxy-ca", "etcd/ca") for kind in ("crt", "key")))
        for phase in ("certs all", "kubeconfig all", "control-plane all", "etcd local"):
            host.run(f"kubeadm init phase {phase} --config {KUBEADM_CONFIG}")
        host.run(f"install -D -m 600 {CONFIG_DIR}/admin.conf /root/.kube/config")
    # What Kubespray leaves on a worker whose network plugin uses kubeadm's etcd.
    pairs = [f"apiserver-{name}-client.{kind}" for name in ("etcd", "kubelet") for kind in ("crt", "key")]
    copy(cp1, w1, "ca.crt", "etcd/ca.crt", *pairs)
    story.give_kubelet_embedded_login(cp1, w1, "8760h", f"https://{cp1.ip}:6443")


@pytest.fixture
def lab(request, hosts, made):
    """The hosts with fresh files, from 1.34 unless the test names a release."""
    release = getattr(request, "param", "1.34")
    for host in hosts:
        host.run(f"rm -rf {CONFIG_DIR} /var/lib/kubelet /root/.kube /etc/calico")
        program = host.path(f"/usr/local/bin/kubeadm-{release}")
        if host.name != "w1" and not program.exists():
            shutil.copy(tool(RELEASES[release]) / "bin/kubeadm", program)
        host.run(f"ln -sf kubeadm-{release} /usr/local/bin/kubeadm")
    if release not in made:
        make_files(hosts, release)
    for host in hosts:
        save = f"tar -cPf {SAVED}{release} --ignore-failed-read {CONFIG_DIR} /root/.kube"
        host.run(f"tar -xPf {SAVED}{release}" if release in made else save)
    made.add(release)
    return hosts


def identities(host):
    """All that a renewal must keep, for each certificate."""
    options = ("-subject", "-issuer", "-pubkey", "-ext", "extendedKeyUsage")
    found = {path.name: (x509(path, *options), sans(path)) for path in host.path(CERT_DIR).rglob("*.crt")}
    for name in ("admin", "super-admin", "controller-manager", "scheduler"):
        found[name] = story.describe(story.embedded(host, f"{CONFIG_DIR}/{name}.conf"), *options)
    return found


def without_credentials(host, path):
    return [line for line in host.path(path).read_text().splitlines() if "-data: " not in line]


@pytest.mark.parametrize("lab", [pytest.param("1.30", marks=pytest.mark.slow), "1.34"], indirect=True)
def test_fresh_files_are_adopted_and_a_forced_renewal_keeps_every_identity(lab):
    cp1, cp2, w1 = lab
    files, before = story.files(lab), identities(cp1)
    layout = without_credentials(cp1, f"{CONFIG_DIR}/admin.conf")
    assert lab.playbook("kube_certs.yml").changed == {}
    assert story.files(lab) == files

    run = lab.playbook("kube_certs.yml", extra_vars={"kube_certs_force": "yes", "kube_cert_validity_period": "17520h"})

    for host in (cp1, cp2):
        left = story.expirations(host)
        assert len(left) == 11
        assert {name for name, time in left.items() if abs(time - 2 * story.YEAR) > timedelta(hours=1)} == set()
        host.run(f"kubeadm init phase certs all --config {KUBEADM_CONFIG}")  # which checks what exists
    assert identities(cp1) == before
    assert without_credentials(cp1, f"{CONFIG_DIR}/admin.conf") == layout
    assert cp1.path("/root/.kube/config").read_text() == cp1.path(f"{CONFIG_DIR}/admin.conf").read_text()
    changed = story.differences(files, story.files(lab))
    assert {key for key in changed if key.endswith((".key", "ca.crt", ".pub", ".yaml"))} == set()
    assert {key.rpartition("/")[2] for key in changed if key.startswith("w1:")} == {
        "apiserver-etcd-client.crt",
        "kubelet.conf",
        "kubelet-client-current.pem",
        "kubelet-client-clustercerts.pem",
    }
    w1.run("openssl", "verify", "-CAfile", f"{CERT_DIR}/etcd/ca.crt", f"{CERT_DIR}/apiserver-etcd-client.crt")
    assert "foreign_certificate" in run.output
    assert story.restarts(run) == []


@pytest.mark.core
def test_many_faults_are_repaired_in_one_run_as_check_mode_predicts(lab):
    cp1, cp2, w1 = lab
    kubectl = [tool("kubernetes") / "bin/kubectl", "--kubeconfig", cp1.path("/root/.kube/config"), "config"]
    sh(*kubectl, "set-cluster", "other", "--server=https://other.invalid")
    sh(*kubectl, "set-credentials", "robot", "--token=kept")
    sh(*kubectl, "set-context", "other", "--cluster=other", "--user=robot")
    cp1.run(f"kubeadm certs renew admin.conf --config {KUBEADM_CONFIG} --kubeconfig /dev/null")
    kubectl[2] = cp1.path(f"{CONFIG_DIR}/scheduler.conf")
    old_ca = f"--certificate-authority={cp1.path(CERT_DIR)}/front-proxy-ca.crt"
    sh(*kubectl, "set-cluster", "kubernetes", old_ca, "--embed-certs")
    rotating = story.embedded(cp1, f"{CONFIG_DIR}/kubelet.conf")
    cp1.write(story.KUBELET_CURRENT, rotating + story.embedded(cp1, f"{CONFIG_DIR}/kubelet.conf", "client-key"), 0o600)
    cp2.run(f"cd {CONFIG_DIR}; rm ssl/apiserver.* ssl/ca.key; : >controller-manager.conf; chmod 644 admin.conf")
    copy(cp1, cp2, "etcd/peer.crt", "etcd/peer.key")
    w1.run(f"""mkdir -p /etc/calico/certs; cd {CERT_DIR}
        ln apiserver-etcd-client.crt /etc/calico/certs/cert.crt; ln apiserver-etcd-client.key /etc/calico/certs/key.pem
        rm apiserver-etcd-client.key; cp {CONFIG_DIR}/kubelet.conf /root/kubelet.conf""")
    w1.write(f"{CONFIG_DIR}/kubelet.conf", cp1.path(f"{CONFIG_DIR}/super-admin.conf").read_text(), 0o600)
    files = story.files(lab)

    predicted = lab.playbook("kube_certs.yml", "--diff", check=True)
    assert story.files(lab) == files
    run = lab.playbook("kube_certs.yml", "--diff")

    assert story.reasons(predicted) == story.reasons(run)
    assert story.reasons(run) == {
        "cp1:/root/.kube/config": {"stale_kubeconfig"},
        f"cp1:{CONFIG_DIR}/scheduler.conf": {"old_ca_embedded"},
        f"cp1:{CONFIG_DIR}/kubelet.conf": {"embedded_certificate"},
        f"cp2:{CERT_DIR}/apiserver.crt": {"missing"},
        f"cp2:{CONFIG_DIR}/controller-manager.conf": {"unreadable", "key_unreadable"},
        f"cp2:{CONFIG_DIR}/admin.conf": {"unsafe_mode"},
        f"w1:{CERT_DIR}/apiserver-etcd-client.crt": {"key_missing"},
        "w1:/etc/calico/certs/cert.crt": {"plugin_link_stale"},
        f"w1:{CONFIG_DIR}/kubelet.conf": {"wrong_identity"},
    }
    assert story.embedded(cp1, "/root/.kube/config") == story.embedded(cp1, f"{CONFIG_DIR}/admin.conf")
    assert "token: kept" in cp1.path("/root/.kube/config").read_text()
    ca = cp1.path(f"{CERT_DIR}/ca.crt").read_text()
    assert story.embedded(cp1, f"{CONFIG_DIR}/scheduler.conf", "certificate-authority") == ca
    assert f"    client-key: {story.KUBELET_CURRENT}" in cp1.path(f"{CONFIG_DIR}/kubelet.conf").read_text()
    assert cp1.path(story.KUBELET_CURRENT).read_text().startswith(rotating)
    story.assert_a_year_is_left(cp2)
    assert {"cp2", cp1.ip, cp2.ip, "10.233.0.1", "kubernetes"} <= sans(cp2.path(f"{CERT_DIR}/apiserver.crt"))
    assert serial(cp2.path(f"{CERT_DIR}/etcd/peer.crt")) == serial(cp1.path(f"{CERT_DIR}/etcd/peer.crt"))
    assert "it is the certificate of cp1" in " ".join(run.output.split())
    subject = story.describe(w1.run("cat", story.KUBELET_CURRENT).stdout, "-subject")
    assert subject == "subject=O = system:nodes, CN = system:node:w1"
    assert "-data: " not in w1.path(f"{CONFIG_DIR}/kubelet.conf").read_text().partition("users:")[2]
    for link, kind in (("cert.crt", "crt"), ("key.pem", "key")):
        assert w1.path(f"/etc/calico/certs/{link}").samefile(w1.path(f"{CERT_DIR}/apiserver-etcd-client.{kind}"))
    assert lab.playbook("kube_certs.yml").changed == {}


def test_the_control_plane_that_answers_signs_within_the_limit_or_outside_it(lab):
    cp1, cp2, w1 = lab
    story.give_kubelet_embedded_login(cp1, w1, "1s", f"https://{cp1.ip}:6443")
    cp2.run(f"rm {CERT_DIR}/apiserver.crt")
    files = story.files([cp1, cp2])
    fresh_connections = {"ANSIBLE_SSH_ARGS": "-o ControlPath=none"}
    cp1.run("systemctl stop ssh")
    try:
        run = lab.playbook("kube_certs.yml", limit="w1", env=fresh_connections)
        assert story.files([cp1, cp2]) == files
        unlimited = lab.playbook("kube_certs.yml", env=fresh_connections, may_fail=True)
    finally:
        cp1.run("systemctl start ssh")

    assert unlimited.code != 0
    assert story.reasons(unlimited) == {f"cp2:{CERT_DIR}/apiserver.crt": {"missing"}}
    w1.run("openssl", "verify", "-CAfile", f"{CERT_DIR}/ca.crt", story.KUBELET_CURRENT)
    assert "cp1: it did not answer" in " ".join(run.output.split())


def test_an_external_ca_is_no_error_until_something_is_due_and_does_not_block_the_other_cas(lab):
    for host in (lab["cp1"], lab["cp2"]):
        host.run(f"rm {CERT_DIR}/ca.key")
    due = {"kube_certs_renew_before": "400d", "kube_cert_validity_period": "800d"}

    quiet = lab.playbook("kube_certs.yml")
    partial = lab.playbook("kube_certs.yml", extra_vars=due, may_fail=True)
    files = story.files(lab)
    refused = lab.playbook("kube_certs.yml", extra_vars=due, may_fail=True)

    assert "external_ca" in quiet.results("certs_plan kube")["cp1"]["notes"][0]
    assert partial.code != 0
    assert f"cp2: {CERT_DIR}/apiserver.crt" in partial.results("fail")["cp1"]["msg"]
    left = story.expirations(lab["cp2"])
    assert left["apiserver"] <= story.YEAR < 2 * story.YEAR < min(left["front-proxy-client"], left["etcd-peer"])
    assert refused.results("certs_plan kube")["cp1"]["refusal"] == "external_ca"
    assert story.files(lab) == files


def test_a_lost_ca_is_not_made_anew(lab):
    for host in (lab["cp1"], lab["cp2"]):
        host.run(f"rm {CERT_DIR}/front-proxy-ca.* {CERT_DIR}/front-proxy-client.crt")
    files = story.files(lab)

    run = lab.playbook("kube_certs.yml", may_fail=True)

    assert run.code != 0
    assert story.files(lab) == files


def test_a_renewal_that_would_shut_a_worker_out_is_refused_until_it_has_the_ca(lab):
    cp1, cp2, w1 = lab
    cp1.run(f"""set -e; cd {CERT_DIR}
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=next -days 4000 \\
            -keyout ca.key -out next.pem
        cat ca.crt >>next.pem; mv next.pem ca.crt""")
    copy(cp1, cp2, "ca.crt", "ca.key")
    served = cp1.path(f"{CERT_DIR}/apiserver.crt")
    before, forced = serial(served), {"kube_certs_force": True}

    refused = lab.playbook("kube_certs.yml", extra_vars=forced, may_fail=True)
    assert refused.code != 0
    assert "would_lose_client" in refused.output
    assert serial(served) == before

    copy(cp1, w1, "ca.crt")
    lab.playbook("kube_certs.yml")
    lab.playbook("kube_certs.yml", extra_vars=forced)
    assert x509(served, "-issuer") == "issuer=CN = next"
    w1.write("/root/trusted.pem", story.embedded(w1, f"{CONFIG_DIR}/kubelet.conf", "certificate-authority"))
    w1.run("openssl", "verify", "-CAfile", "/root/trusted.pem", stdin=served.read_text())


@pytest.mark.slow
def test_killed_after_each_change_the_next_run_finishes(lab):
    due = {"kube_certs_renew_before": "400d", "kube_cert_validity_period": "800d"}
    lab["cp2"].run(f"rm {CERT_DIR}/apiserver.key")
    before = identities(lab["cp1"])

    kills = run_killed_after_each_change(lab, "kube_certs.yml", lambda: None, extra_vars=due)

    assert kills >= 1
    assert identities(lab["cp1"]) == before
    assert min(story.expirations(lab["cp2"]).values()) > 2 * story.YEAR
    lab["cp2"].run(f"kubeadm init phase certs all --config {KUBEADM_CONFIG}")
    assert not [name for name in story.files(lab) if ".clustercerts-" in name and "backup" not in name]


@pytest.fixture
def checkout(tmp_path):
    """Stands in for Kubespray. Its upgrade renews the first control plane and forgets the second."""
    renew = f"kubeadm certs renew all --config {KUBEADM_CONFIG} --kubeconfig /dev/null"
    play = {"hosts": "cp1", "gather_facts": False, "tasks": [{"name": "Upgrade", "command": renew}]}
    (tmp_path / "playbooks/roles").mkdir(parents=True)
    (tmp_path / "playbooks/upgrade_cluster.yml").write_text(json.dumps([play]))
    return tmp_path


def test_what_an_upgrade_left_with_its_old_dates_is_renewed(lab, checkout):
    files = story.files(lab)
    unlinked = lab.playbook("upgrade_cluster.yml", extra_vars={"kubespray_dir": checkout}, may_fail=True)
    assert "make install" in unlinked.output
    assert unlinked.code != 0
    assert story.files(lab) == files
    (checkout / "playbooks/roles/etcd").symlink_to(ROOT / "roles/etcd")

    run = lab.playbook("upgrade_cluster.yml", env={"KUBESPRAY_DIR": str(checkout)})

    renewed = {key for key, codes in story.reasons(run).items() if codes == {"left_by_upgrade"}}
    assert len({key for key in renewed if key.startswith("cp2:")}) == len(story.expirations(lab["cp2"])) + 1
    # kubeadm leaves out the certificate inside kubelet.conf.
    assert {key for key in renewed if key.startswith("cp1:")} == {f"cp1:{CONFIG_DIR}/kubelet.conf"}
    for host in (lab["cp1"], lab["cp2"]):
        story.assert_a_year_is_left(host)


def test_a_kubelet_that_cannot_be_restarted_stops_the_others(lab):
    """Stand-ins for the kubelet run, and one for systemctl refuses to restart them."""
    for host in lab:
        host.write("/usr/local/bin/kubelet", "#!/bin/sh\nwhile sleep 1; do :; done\n", 0o755)
        host.write("/usr/local/bin/systemctl", '#!/bin/sh\n[ "$1" = is-active ] && echo active\n', 0o755)
        host.run(f"systemd-run --unit stand-in --collect /usr/local/bin/kubelet --kubeconfig={CONFIG_DIR}/kubelet.conf")
    try:
        run = lab.playbook("kube_certs.yml", extra_vars={"kube_certs_force": True}, may_fail=True)
    finally:
        for host in lab:
            host.run("rm /usr/local/bin/kubelet /usr/local/bin/systemctl; systemctl stop stand-in")

    assert run.code != 0
    assert [(task.target, task.status) for task in run.tasks if task.action == "kube_restart"] == [("cp1", "failed")]


def test_a_bad_variable_costs_only_its_own_host(lab):
    lab["cp2"].run(f"rm {CERT_DIR}/apiserver.crt")
    # The survey notices the first, and the plan the second.
    bad = {
        "kube_certs_renew_before": "{{ 'soon' if inventory_hostname == 'w1' else '30d' }}",
        "supplementary_addresses_in_ssl_keys": "{{ ['not a name'] if inventory_hostname == 'cp1' else [] }}",
    }

    run = lab.playbook("kube_certs.yml", extra_vars=bad, may_fail=True)

    assert run.code != 0
    assert story.reasons(run) == {f"cp2:{CERT_DIR}/apiserver.crt": {"missing"}}
    assert "by.hand.test" in sans(lab["cp2"].path(f"{CERT_DIR}/apiserver.crt"))
    assert "kube_certs_renew_before" in run.results("certs_survey kube")["w1"]["msg"]
    assert "cp1: supplementary_addresses_in_ssl_keys" in run.results("fail")["cp1"]["msg"]


# Serves its certificate on the node's address, but only to localhost, as under kubelet_systemd_hardening.
HARDENED_KUBELET = f"""#!/usr/bin/python3
import contextlib, socket, ssl
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("{story.KUBELET_PKI}/kubelet.crt", "{story.KUBELET_PKI}/kubelet.key")
server = socket.create_server(("", 10250))
while True:
    connection, (source, _) = server.accept()
    with connection, contextlib.suppress(OSError):
        if source == "127.0.0.1":
            context.wrap_socket(connection, server_side=True).close()
"""


def test_a_kubelet_that_admits_only_localhost_shows_its_certificate(lab):
    w1 = lab["w1"]
    story.shorten_kubelet_serving(w1, days=300)
    w1.write("/root/kubelet", HARDENED_KUBELET, 0o755)
    w1.run(
        f"systemd-run --unit stand-in --collect /root/kubelet --kubeconfig={CONFIG_DIR}/kubelet.conf --address={w1.ip}"
    )
    try:
        wait_for(
            "the stand-in", lambda: not w1.run("bash", "-c", ": </dev/tcp/127.0.0.1/10250", check=False).returncode
        )
        story.shorten_kubelet_serving(w1, days=300)
        run = lab.playbook("kube_certs.yml", limit="w1", check=True)
    finally:
        w1.run("systemctl stop stand-in")

    assert "serial_differs" in {finding["code"] for finding in run.results("certs_plan kube")["w1"]["findings"]["w1"]}
