"""A cluster with its operator's own flags, and a service on three workers. Each test starts where the last ended."""

import base64
import json

import pytest

from kube import story
from lab import Lab
from lab.kubernetes import CERT_DIR, CONFIG_DIR, KUBEADM_CONFIG, PATIENCE, Kubernetes
from lab.shell import wait_for
from lab.stories import fingerprints, refusal

pytestmark = pytest.mark.slow

WORKERS = ["w1", "w2", "w3"]
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
VARIABLES = {
    "etcd_deployment_type": "kubeadm",
    "kube_asymmetric_encryption_algorithm": "ECDSA-P256",
    "kube_certs_allow_outage": True,
}


@pytest.fixture(scope="module")
def lab():
    with Lab(["cp1", *WORKERS]) as lab:
        lab.inventory(["cp1"], ["cp1"], WORKERS, variables=VARIABLES)
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    controllers = ["endpointslice", "serviceaccount", "root-ca-cert-publisher"]
    return Kubernetes([lab["cp1"]], [lab[name] for name in WORKERS], controllers=controllers).up()


def start_pod(cluster, name, node, port, token=False):
    probe = {"tcpSocket": {"host": "127.0.0.1", "port": port}, "periodSeconds": 2, "successThreshold": 3}
    container = {"name": "main", "image": "lab.invalid/pause:lab", "imagePullPolicy": "Never", "readinessProbe": probe}
    spec = {"nodeName": node, "hostNetwork": True, "automountServiceAccountToken": token, "containers": [container]}
    cluster.create("Pod", name, spec=spec)


@pytest.fixture(scope="module")
def ready_endpoints(cluster):
    """How many the service had at each change since the last call. One more pod is never Ready."""
    host = cluster.first
    wait_for("the account", lambda: "default" in cluster.kubectl("get", "serviceaccounts").stdout, PATIENCE)
    for name in WORKERS:
        start_pod(cluster, f"web-{name}", name, 22)
    start_pod(cluster, "never", "w1", 9)
    cluster.create("Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 22}]})
    watch = f"kubectl --kubeconfig={CONFIG_DIR}/admin.conf get endpointslices -l kubernetes.io/service-name=web --watch"
    columns = "--no-headers -o 'custom-columns=:.endpoints[*].conditions.ready'"
    host.write("/root/endpoints", "")
    host.run("systemd-run", "sh", "-c", f"while sleep 1; do {watch} {columns} >>/root/endpoints; done")
    log = host.path("/root/endpoints")

    def counts():
        wait_for("three endpoints", lambda: log.read_text().endswith("true,true,true\n"), PATIENCE)
        lines = log.read_text().splitlines()
        log.write_text(lines[-1] + "\n")
        return [line.count("true") for line in lines]

    counts()
    return counts


def audit(lab):
    lab.playbook("audit.yml", "-e", f"cert_audit_output_dir={lab.dir}/audit", may_fail=True)
    return json.loads((lab.dir / "audit/report.json").read_text())


def codes(report):
    return {(finding["code"], finding["severity"]) for finding in report["findings"]}


def test_a_service_keeps_its_endpoints_through_a_forced_renewal(lab, cluster, ready_endpoints):
    result = lab.dir / "result.json"
    long_lived = {"kube_cert_validity_period": "43800h", "certs_result_file": result}

    run = lab.playbook("kube_certs.yml", extra_vars={"kube_certs_force": True, **long_lived})

    assert {(name, "kubelet") for name in WORKERS} <= set(story.restarts(run))
    assert min(ready_endpoints()) == 2
    lab.playbook("kube_certs.yml", extra_vars=long_lived)
    assert json.loads(result.read_text())["next_expiry"]["path"] == "kube-apiserver (in memory)"


def make_it_the_operators_own(cluster):
    host = cluster.first
    host.run(f"""
        set -e; cd {CERT_DIR}
        openssl req -x509 {NEW_KEY} -subj /CN=staff -days 999 -keyout /root/staff.key -out /root/staff.crt
        openssl req -x509 {NEW_KEY} -subj /CN=alice -CA /root/staff.crt -CAkey /root/staff.key -keyout /root/alice.key -out /root/alice.crt
        (echo '# our staff'; cat /root/staff.crt ca.crt) | tee clients.crt >pods.crt
        cp -p ca.crt signing.crt; cp -p ca.key signing.key; cp -p sa.key tokens.key
        for name in typha-server hook; do
            openssl req -x509 {NEW_KEY} -subj /CN=$name -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -keyout /root/key -out /root/crt
            kubectl -n kube-system create secret tls $name --cert=/root/crt --key=/root/key
        done
    """)  # noqa: E501
    api = {"client-ca-file": "clients.crt", "service-account-signing-key-file": "tokens.key"}
    manager = {
        "root-ca-file": "pods.crt",
        "cluster-signing-cert-file": "signing.crt",
        "cluster-signing-key-file": "signing.key",
    }
    client = {"url": "https://127.0.0.1:9", "caBundle": base64.b64encode(ca_text(host).encode()).decode()}
    hook = {"name": "a.example.test", "clientConfig": client, "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    cluster.create("ValidatingWebhookConfiguration", "hook", "admissionregistration.k8s.io/v1", webhooks=[hook])
    for program, files in (("kube-apiserver", api), ("kube-controller-manager", manager)):
        cluster.set_flags(host, program, {flag: f"{CERT_DIR}/{file}" for flag, file in files.items()})
    cluster.wait_until_ready()


def ca_text(host):
    return host.path(f"{CERT_DIR}/ca.crt").read_text()


def gets_in(host, login):
    server = f"--kubeconfig=/dev/null -s https://127.0.0.1:6443 --certificate-authority={CERT_DIR}/ca.crt"
    return host.run(f"kubectl {server} {login} auth whoami", check=False).returncode == 0


def test_a_whole_rotation_carries_the_operators_files_and_typha_along(lab, cluster, ready_endpoints):
    host = cluster.first
    start_pod(cluster, "old", "cp1", 22, token=True)
    make_it_the_operators_own(cluster)
    lab.playbook("kube_certs.yml")
    token = "--token=" + cluster.kubectl("create", "token", "default", "--duration=2h").stdout.strip()
    host.run(f"cp {CERT_DIR}/ca.crt /root/old-ca.crt")
    assert gets_in(host, token)

    stopped = lab.playbook("rotate_kube_ca.yml", may_fail=True)
    assert refusal(stopped) == "dependents_remain"
    assert "kubectl edit secret/hook -n kube-system" in stopped.output
    assert "kubectl edit validatingwebhookconfiguration/hook" in stopped.output
    run = lab.playbook("rotate_kube_ca.yml", "-vvv", extra_vars={"kube_certs_rotate_now": True})

    assert min(ready_endpoints()) == 2
    story.assert_no_key_in(run.output, lab)
    assert not gets_in(host, token)
    assert gets_in(host, "--client-certificate=/root/alice.crt --client-key=/root/alice.key")
    bundle = "# our staff\n" + host.path("/root/staff.crt").read_text() + ca_text(host)
    assert host.path(f"{CERT_DIR}/clients.crt").read_text() == bundle
    assert cluster.kubectl("get", "cm", "kube-root-ca.crt", r"-ojsonpath={.data.ca\.crt}").stdout == bundle
    assert fingerprints(host.path(f"{CERT_DIR}/signing.crt")) == fingerprints(host.path(f"{CERT_DIR}/ca.crt"))
    typha = "kubectl -n kube-system get secret typha-server -o 'jsonpath={.data.tls\\.crt}' | base64 -d >/root/crt"
    for ca in ("/root/old-ca.crt", f"{CERT_DIR}/ca.crt"):
        host.run(f"{typha} && openssl verify -CAfile {ca} -untrusted /root/crt /root/crt")
    assert cluster.kubectl("get", "csr", "-oname").stdout.count("clustercerts") == 0
    assert ("object_stale", "warning") in codes(audit(lab))


def test_the_cross_signed_ca_that_kubeadm_drops_is_put_back(lab, cluster):
    host = cluster.first

    def old_pods_connect():
        client = "openssl s_client -connect 127.0.0.1:6443 -CAfile /root/old-ca.crt -verify_return_error </dev/null"
        return host.run(client, check=False).returncode == 0

    assert old_pods_connect()
    host.run(f"rm {CERT_DIR}/apiserver.???; kubeadm init phase certs apiserver --config {KUBEADM_CONFIG}")
    wait_for("the API server to load it", lambda: not old_pods_connect(), PATIENCE)

    lab.playbook("kube_certs.yml")

    assert old_pods_connect()


def test_a_program_is_not_restarted_towards_a_server_that_is_not_there(lab, cluster):
    host, pid = cluster.first, cluster.pid(cluster.first, "kube-scheduler")
    host.run(f"cp -p {CONFIG_DIR}/scheduler.conf /root; sed -i 's/:6443/:6444/' {CONFIG_DIR}/scheduler.conf")

    assert refusal(lab.playbook("kube_certs.yml", may_fail=True)) == "would_not_start"

    assert cluster.pid(host, "kube-scheduler") == pid
    host.run(f"cp -p /root/scheduler.conf {CONFIG_DIR}")


def test_a_kubelet_that_shakes_no_hands_and_an_api_server_that_cannot_start_are_never_green(lab, cluster):
    worker = lab["w1"]
    worker.run("echo 'serverTLSBootstrap: true' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet")
    cluster.set_flags(cluster.first, "kube-apiserver", {"no-such-flag": ""})

    run = lab.playbook("renew.yml", may_fail=True)

    assert refusal(run) == "out_of_service"
    assert "unknown flag: --no-such-flag" in run.output, "the program's own log"
    assert "kubectl get csr" in run.output
    assert {"cp1", "w1"} <= {f["host"] for f in audit(lab)["findings"] if f["code"] == "out_of_service"}
    assert refusal(lab.playbook("renew_kube_ca.yml", may_fail=True)) == "out_of_service"
