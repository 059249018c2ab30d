"""One real cluster with kubeadm's etcd goes from CA to CA. Each test starts where the last one ended."""

import pytest
import yaml

from kube import story
from kube.traffic import Traffic
from lab import Lab, tool
from lab.kubernetes import CERT_DIR, CONFIG_DIR, Kubernetes
from lab.shell import sh, wait_for
from lab.stories import fingerprints, manual, refusal, run_killed_after_each_change
from lab.vault import dev_vault

pytestmark = pytest.mark.slow

ROTATE = "rotate_kube_ca.yml"
CONTROL_PLANES = ["cp1", "cp2", "cp3"]


@pytest.fixture(scope="module")
def lab():
    with Lab([*CONTROL_PLANES, "w1"]) as lab:
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    return Kubernetes([lab[name] for name in CONTROL_PLANES], [lab["w1"]]).up()


def configure(cluster, lab, **more):
    usual = {"etcd_deployment_type": "kubeadm", "kube_asymmetric_encryption_algorithm": "ECDSA-P256"}
    declared = yaml.safe_load(manual("Kubeconfigs on the controller", "yaml"))
    lab.inventory(CONTROL_PLANES, CONTROL_PLANES, cluster.workers, variables=usual | declared | more)


def user_of(lab, kubeconfig):
    """Whom the API takes a kubeconfig on the controller for, or its refusal."""
    kubectl = [tool("kubernetes") / "bin/kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={lab.dir}/cache"]
    answer = lab.run(*kubectl, "auth", "whoami", "--output=jsonpath={.status.userInfo.username}", check=False)
    return answer.stdout or answer.stderr


def declared(lab):
    return lab.inventory_file.parent / "credentials/ci.conf"


def ca_of(host, name="ca"):
    return fingerprints(host.path(f"{CERT_DIR}/{name}.crt"))


def test_a_declared_kubeconfig_logs_in_and_a_rollback_keeps_it_working(lab, cluster):
    configure(cluster, lab)
    lab.playbook("kube_certs.yml")
    assert user_of(lab, declared(lab)) == "ci"
    old = ca_of(cluster.first)

    for phase in ("reissue", "rollback"):
        lab.playbook(ROTATE, extra_vars={"kube_certs_rotate_until": phase, "kube_certs_rotate": "ca"})
        assert user_of(lab, declared(lab)) == "ci", phase
        assert not lab.playbook("kube_certs.yml").changed, phase

    assert all(ca_of(host) == old for host in cluster.nodes)
    cluster.wait_until_ready()


def test_it_moves_to_offline_intermediates_in_two_runs_and_a_worker_joins(lab, cluster):
    configure(cluster, lab, **yaml.safe_load(manual("Intermediates from an offline CA", "yaml")))
    requests, old_keys, old_files = lab.inventory_file.parent / "requests", story.keys_in_use(lab), story.files(lab)
    stolen = lab.dir / "stolen.conf"
    stolen.write_text(declared(lab).read_text())

    assert refusal(lab.playbook(ROTATE, may_fail=True)) == "waiting"
    assert all("/." in name for name in story.differences(old_files, story.files(lab)))
    root = "openssl req -x509 -nodes -subj /CN=Company -days 3650 -keyout root-key.pem -out root.pem"
    sh("sh", "-ec", f"cd {requests}\n{root}\n{manual('Intermediates from an offline CA', 'sh')}")
    with Traffic(lab, cluster.control_planes) as traffic:
        run = lab.playbook(ROTATE, "-vvv")

    print(f"{len(traffic.acknowledged)} writes, longest gap {traffic.longest_gap:.1f} s")
    assert traffic.faults == []
    assert traffic.most_down == {"API server": 1, "member": 1}
    assert traffic.lost(cluster.kubectl("get", "configmaps", "--output=name").stdout) == []
    story.assert_no_key_in(run.output, lab)
    assert [name for key, name in story.keys_in_use(lab).items() if key in old_keys] == []
    for name in ("ca", "front-proxy-ca", "etcd/ca"):
        signed = fingerprints(requests / f"kube-{name.replace('/', '-')}.crt")
        assert all(ca_of(host, name) == signed for host in cluster.control_planes)
    assert user_of(lab, declared(lab)) == "ci"
    assert "certificate signed by unknown authority" in user_of(lab, stolen)
    assert not admits(cluster, signed_by=(requests / "root.pem", requests / "root-key.pem"))

    cluster.add_worker(lab.add("w2"))
    wait_for("the new node", lambda: "node/w2" in cluster.kubectl("get", "nodes", "--output=name").stdout, 300)
    configure(cluster, lab, **yaml.safe_load(manual("Intermediates from an offline CA", "yaml")))
    assert not lab.playbook("kube_certs.yml").changed


def admits(cluster, signed_by):
    """Whether the API server lets in a new administrator from this CA."""
    host, (ca, key) = cluster.first, signed_by
    host.write("/root/other.pem", ca.read_text() + key.read_text())
    host.run(
        "cd /root && openssl req -x509 -nodes -CA other.pem -CAkey other.pem -subj /O=system:masters/CN=eve "
        "-addext basicConstraints=CA:FALSE -keyout eve.key -out eve.crt"
    )
    login = ["--kubeconfig=/dev/null", "--client-certificate=/root/eve.crt", "--client-key=/root/eve.key"]
    server = ["--server=https://127.0.0.1:6443", f"--certificate-authority={CERT_DIR}/ca.crt"]
    answer = host.run("kubectl", *login, *server, "get", "--raw=/api", check=False)
    assert answer.returncode == 0 or "logged in" in answer.stderr, answer.stderr
    return answer.returncode == 0


def test_the_intermediates_are_renewed_by_a_command_under_their_keys(lab, cluster):
    requests, keys, old = lab.inventory_file.parent / "requests", story.keys_in_use(lab), ca_of(cluster.first)
    sign = f"openssl x509 -req -copy_extensions copy -CA {requests}/root.pem -CAkey {requests}/root-key.pem"
    configure(cluster, lab, kube_certs_sign_command=f"{sign} -days $CERT_DAYS", kube_ca_cert_validity_period="3000d")

    lab.playbook("renew_kube_ca.yml", extra_vars={"kube_certs_force": True})

    new = ca_of(cluster.first)
    assert new != old
    assert all(ca_of(host) == new for host in cluster.nodes)
    sh("openssl", "verify", "-CAfile", requests / "root.pem", cluster.first.path(f"{CERT_DIR}/ca.crt"))
    assert story.keys_in_use(lab) == keys
    embedded = story.field_of(declared(lab).read_text(), "certificate-authority")
    assert embedded == cluster.first.path(f"{CERT_DIR}/ca.crt").read_text()
    assert admits(cluster, [cluster.first.path(f"{CERT_DIR}/ca.{kind}") for kind in ("crt", "key")])


def test_it_moves_to_vault_signing_every_leaf_and_keeps_no_ca_key(lab, cluster):
    with dev_vault(lab.inventory_file.parent, lab.prefix) as vault:
        vault.run(manual("Every certificate from Vault", "sh"))
        lab.env |= vault.env | {"VAULT_TOKEN": "expired"}
        variables = yaml.safe_load(manual("Every certificate from Vault", "yaml"))
        variables["kube_certs_sign_command"] += f"; echo $CERT_NAME >>{vault.home}/calls"
        configure(cluster, lab, kube_certs_rotate="ca", **variables)
        assert refusal(lab.playbook(ROTATE, may_fail=True)) == "would_not_start"
        for host in cluster.control_planes:
            before = cluster.pid(host, "kube-controller-manager")
            host.run(manual("The controller manager", "sh"))
            wait_for("its restart", lambda h=host, b=before: cluster.pid(h, "kube-controller-manager") not in (b, None))

        lab.playbook(ROTATE)

    calls = (vault.home / "calls").read_text().split()
    assert len(calls) == len(set(calls)) > 20
    assert not [key for host in lab for key in host.path(CERT_DIR).glob("**/ca*.key*") if "etcd" not in key.parts]
    assert all(ca_of(host) == fingerprints(vault.home / "kube-ca.pem")[:1] for host in cluster.nodes)
    assert user_of(lab, declared(lab)) == "ci"
    assert not lab.playbook("kube_certs.yml").changed


def test_one_control_plane_needs_consent_and_resumes_after_every_kill():
    with Lab(["cp"]) as lab:
        variables = {"etcd_deployment_type": "kubeadm", "kube_asymmetric_encryption_algorithm": "ECDSA-P256"}
        lab.inventory(["cp"], ["cp"], variables=variables)
        cluster = Kubernetes([lab["cp"]]).up()
        cluster.kubectl("create", "configmap", "kept")
        old_keys, old = story.keys_in_use(lab), ca_of(cluster.first)[0]
        cluster.first.run("cp", f"{CONFIG_DIR}/admin.conf", "/root/stolen.conf")
        assert refusal(lab.playbook("rotate_all.yml", may_fail=True)) == "outage_needed"

        consent = {"kube_certs_allow_outage": True, "kube_certs_rotate_from": old}
        kills = run_killed_after_each_change(lab, "rotate_all.yml", lambda: None, extra_vars=consent)

        assert kills > 10
        assert [name for key, name in story.keys_in_use(lab).items() if key in old_keys] == []
        cluster.kubectl("get", "configmap", "kept")
        stolen = ["--kubeconfig=/root/stolen.conf", "--insecure-skip-tls-verify", "get", "--raw=/api"]
        assert "logged in" in cluster.first.run("kubectl", *stolen, check=False).stderr
