"""Two real control planes on an external etcd, and a worker. The tests share the cluster and run in order."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from kube import story
from lab import ROOT, Lab
from lab.certs import install_stock_certs, sans, serial
from lab.kubernetes import CERT_DIR, COMPONENTS, CONFIG_DIR, PATIENCE, Kubernetes, pod_patch
from lab.shell import wait_for
from lab.systemd import install_etcd

KUBELET_HEALTH = "--raw=/api/v1/nodes/w1/proxy/healthz"
KUBELET_TOO = "the kubelet was restarted too"

# Asks both API servers ten times a second, as a client that verifies them, until its input ends.
PROBER = """
import select, ssl, sys, urllib.request
context = ssl.create_default_context(cafile=sys.argv[1])
def answers(address):
    try:
        return urllib.request.urlopen(f"https://{address}:6443/readyz", timeout=30, context=context).status == 200
    except OSError:
        return False
while not select.select([sys.stdin], [], [], 0.1)[0]:
    print(sum(map(answers, sys.argv[2:])), flush=True)
"""


@pytest.fixture(scope="module")
def lab():
    with Lab(["cp1", "cp2", "w1"]) as lab:
        lab.inventory(["cp1"], ["cp1", "cp2"], ["w1"])
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    install_stock_certs([lab["cp1"]], [lab["cp1"], lab["cp2"]])
    install_etcd(lab, ["cp1"]).start()
    began = time.monotonic()
    cluster = Kubernetes([lab["cp1"], lab["cp2"]], [lab["w1"]], etcd=[lab["cp1"]]).up()
    cluster.seconds_to_start = time.monotonic() - began
    return cluster


@contextmanager
def api_servers_that_answer(cluster, expected):
    worker = cluster.workers[0]
    addresses = [host.ip for host in cluster.control_planes]
    command = worker.command("python3", "-c", PROBER, f"{CERT_DIR}/ca.crt", *addresses)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as prober:
        yield
        counts, _ = prober.communicate()
    assert set(counts.split()) == set(map(str, expected))


def restart_api_server(lab, host, **options):
    """One task of kube_restart, as another role would write it. Returns its result, and the output on one line."""
    peers = [other.ip for other in (lab["cp1"], lab["cp2"])]
    task = {"kube_restart": {"component": "kube-apiserver", "peers": peers, **options}}
    playbook = lab.dir / f"restart-{host}.yml"
    playbook.write_text(json.dumps([{"hosts": host, "gather_facts": False, "tasks": [task]}]))
    run = lab.playbook(playbook, may_fail=True, env={"ANSIBLE_ACTION_PLUGINS": str(story.ACTION_PLUGINS)})
    return run.results("kube_restart")[host], " ".join(run.output.split())


def start_stand_in_for_kube_vip(cluster, host):
    """A static pod with kube-vip's name and manifest. It ignores SIGTERM, as the first process of a container does."""
    host.run("cp /usr/bin/sleep /usr/local/bin/kube-vip")
    spec = pod_patch("kube-vip")["spec"] | {"hostNetwork": True}
    spec["containers"][0] |= {"image": "lab.invalid/pause:lab", "command": ["kube-vip", "infinity"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kube-vip"}, "spec": spec}
    host.write(f"{CONFIG_DIR}/manifests/kube-vip.yml", json.dumps(pod))
    wait_for("kube-vip", lambda: cluster.pid(host, "kube-vip"), PATIENCE)
    return cluster.pid(host, "kube-vip")


def test_a_healthy_cluster_is_left_alone(lab, cluster):
    files, pids = story.files(lab), cluster.pids()

    run = lab.playbook("kube_certs.yml")

    assert run.changed == {}
    assert (story.files(lab), cluster.pids()) == (files, pids)
    plan = run.results("certs_plan kube")["cp1"]
    assert "external_etcd" in plan["notes"][0]
    assert "findings" not in plan


def test_a_new_name_verifies_after_one_run_and_needs_no_restart(lab, cluster):
    def reach(host):
        return cluster.kubectl("--tls-server-name=api.example.test", "get", "nodes", on=host, check=False)

    assert "not api.example.test" in reach(lab["cp1"]).stderr
    files, pids = story.files(lab), cluster.pids()
    names = sans(lab["cp2"].path(f"{CERT_DIR}/apiserver.crt"))

    lab.playbook("kube_certs.yml", extra_vars={"supplementary_addresses_in_ssl_keys": ["api.example.test"]})

    assert [reach(host).returncode for host in cluster.control_planes] == [0, 0]
    assert sans(lab["cp2"].path(f"{CERT_DIR}/apiserver.crt")) == names | {"api.example.test"}
    assert story.differences(files, story.files(lab)) == {f"{host}:{CERT_DIR}/apiserver.crt" for host in ("cp1", "cp2")}
    assert cluster.pids() == pids


@pytest.fixture(scope="module")
def old_expiry(request, lab, cluster):
    """Has everything run on certificates that end soon, and returns when. Only a test that waits needs minutes."""
    awaited = any(
        item.name == test_the_cluster_outlives_its_old_certificates.__name__ for item in request.session.items
    )
    lifetime = round(max(150, 5 * cluster.seconds_to_start)) if awaited else 86400
    for host in lab:
        story.give_kubelet_embedded_login(lab["cp1"], host, f"{lifetime}s", f"https://{lab['cp1'].ip}:6443")
        host.run("sed -i 's/^rotateCertificates: true/rotateCertificates: false/' /var/lib/kubelet/config.yaml")
        story.shorten_kubelet_serving(host, days=30)
    for host in cluster.control_planes:
        cluster.reissue(host, f"{lifetime}s")
    expiry = time.time() + lifetime
    with ThreadPoolExecutor() as pool:
        list(pool.map(cluster.restart_everything, lab))
    return expiry


@pytest.mark.usefixtures("old_expiry")
def test_short_lived_certificates_are_renewed_with_no_outage(lab, cluster):
    files, pids = story.files(lab), cluster.pids()
    variables = {"kube_certs_renew_before": "60d"}

    predicted = lab.playbook("kube_certs.yml", "--diff", "-vvvv", check=True, extra_vars=variables)
    assert (story.files(lab), cluster.pids()) == (files, pids)
    with api_servers_that_answer(cluster, {2}):
        run = lab.playbook("kube_certs.yml", "--diff", "-vvvv", extra_vars=variables)

    for host in cluster.control_planes:
        story.assert_a_year_is_left(host)
        on_disk = serial(host.path(f"{CERT_DIR}/apiserver.crt"))
        assert story.describe(story.served(host, 6443), "-serial") == f"serial={on_disk}"
        assert f"+serial: {on_disk}" in run.output
    assert story.reasons(predicted) == story.reasons(run)
    in_turn = [
        (host, component) for host in ("cp1", "cp2") for component in COMPONENTS if component != "kube-apiserver"
    ]
    assert [restart for restart in story.restarts(run) if restart[1] != "kubelet"] == in_turn
    assert set(story.restarts(predicted)) == set(story.restarts(run)) == story.differences(pids, cluster.pids())
    story.assert_no_key_in(predicted.output + run.output, lab)
    untouched = [key for key in files if key.endswith(("ca.crt", "ca.key", "sa.key", "sa.pub", ".yaml"))]
    assert story.differences(files, story.files(lab)).isdisjoint(untouched)

    files, pids = story.files(lab), cluster.pids()
    assert lab.playbook("kube_certs.yml", extra_vars=variables).changed == {}
    assert (story.files(lab), cluster.pids()) == (files, pids)
    story.wait_for_leases(cluster, since=datetime.now(UTC))


@pytest.mark.slow
def test_the_cluster_outlives_its_old_certificates(cluster, old_expiry):
    time.sleep(max(0, old_expiry + 1 - time.time()))
    story.wait_for_leases(cluster, since=datetime.now(UTC))
    for host in cluster.control_planes:
        host.run("kubectl", "get", "nodes")  # with root's own kubeconfig
        # The API server has not restarted, and its old login to the kubelets has expired.
        answer = cluster.kubectl("get", KUBELET_HEALTH, on=host, check=False)
        if "use of closed network connection" in answer.stderr:
            # On finding the new login it closes all its connections to kubelets, once, and so the one being made too.
            answer = cluster.kubectl("get", KUBELET_HEALTH, on=host)
        assert answer.stdout == "ok", answer.stderr


@pytest.mark.slow
def test_two_runs_at_once_restart_one_api_server_at_a_time(lab, cluster):
    pids = cluster.pids()
    for host in cluster.control_planes:
        host.write("/etc/changed.pem", "")

    with api_servers_that_answer(cluster, {1, 2}), ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda host: restart_api_server(lab, host, files=["/etc/changed.pem"]), ("cp1", "cp2")))

    assert [result.get("state") for result, _ in results] == ["restarted", "restarted"], results
    assert {("cp1", "kube-apiserver"), ("cp2", "kube-apiserver")} <= story.differences(pids, cluster.pids())


def test_a_login_that_does_not_work_fails_the_run(lab, cluster):
    cluster.wait_until_ready()
    cp2, path = lab["cp2"], f"{CONFIG_DIR}/admin.conf"
    sound = cp2.path(path).read_text()
    # The open mode gives the run something to repair, so that it ends with a check.
    cp2.write(path, sound.replace("    server:", "    tls-server-name: elsewhere.test\n    server:"), 0o644)
    try:
        broken = lab.playbook("kube_certs.yml", limit="cp2", may_fail=True)
    finally:
        cp2.write(path, sound, 0o644)
    mended = lab.playbook("kube_certs.yml", limit="cp2")

    assert broken.code != 0
    assert broken.results("certs_check")["cp2"]["refusal"] == "not_working"
    # Three kubeconfigs of the control plane, the kubelet's, and the API server's logins as a proxy and to the kubelet.
    assert mended.results("certs_check")["cp2"]["connected"] >= 6


def test_the_last_ready_api_server_is_not_restarted(lab, cluster):
    cluster.wait_until_ready()
    lab["cp1"].write("/etc/changed.pem", "")
    pids = cluster.pids()
    lab["cp2"].cut_off()
    try:
        result, _ = restart_api_server(lab, "cp1", files=["/etc/changed.pem"], timeout="1s")
    finally:
        lab["cp2"].reconnect()

    assert result["refusal"] == "no_ready_peer"
    assert lab["cp2"].ip in result["msg"]
    assert cluster.pid(lab["cp1"], "kube-apiserver") == pids["cp1", "kube-apiserver"]


@pytest.mark.slow
def test_what_an_aborted_run_left_unrestarted_is_found_and_a_stopped_component_is_reported(lab, cluster):
    cp2 = lab["cp2"]
    cluster.wait_until_ready()
    vip = start_stand_in_for_kube_vip(cluster, cp2)
    for name in ("scheduler.conf", "admin.conf"):
        cp2.run(f"kubeadm certs renew {name} --config {CONFIG_DIR}/kubeadm-config.yaml")
    lab["w1"].run("systemctl stop kubelet")
    story.shorten_kubelet_serving(lab["w1"], days=-1)
    pids = cluster.pids()

    run = lab.playbook("kube_certs.yml")

    assert story.restarts(run) == [("cp2", "kube-scheduler"), ("cp2", "kube-vip")]
    assert cluster.pid(cp2, "kube-vip") not in (vip, None)
    # Whether the kubelet holds the scheduler back depends on how lately the earlier tests ended it.
    kubelet = {("cp2", "kubelet")} if KUBELET_TOO in " ".join(run.output.split()) else set()
    assert story.differences(pids, cluster.pids()) == {("cp2", "kube-scheduler"), *kubelet}
    assert story.reasons(run) == {
        f"w1:{story.KUBELET_PKI}/kubelet.crt": {"expired"},
        "cp2:/root/.kube/config": {"stale_kubeconfig"},
    }
    assert "w1: kubelet: it is not running" in " ".join(run.output.split())


@pytest.mark.slow
def test_a_component_that_starts_between_the_plan_and_the_renewal_is_restarted(lab, cluster):
    def part(name):
        return {"import_role": {"name": str(ROOT / "roles/kube_certs"), "tasks_from": name, "rolespec_validate": False}}

    lab["w1"].run("systemctl stop kubelet")
    tasks = [part("plan"), {"command": "systemctl start kubelet"}, {"wait_for": {"port": 10250}}, part("apply")]
    playbook = lab.dir / "late-start.yml"
    playbook.write_text(json.dumps([{"hosts": "w1", "gather_facts": False, "tasks": tasks}]))

    run = lab.playbook(playbook, extra_vars={"kube_certs_force": True})

    assert story.restarts(run) == [("w1", "kubelet")]
    assert lab.playbook("kube_certs.yml", limit="w1").changed == {}


@pytest.mark.slow
def test_recovery_does_not_wait_for_the_kubelets_back_off(lab, cluster):
    cp2 = lab["cp2"]

    def held_back():
        if pid := cluster.pid(cp2, "kube-apiserver"):
            cp2.run("kill", "-KILL", str(pid), check=False)
        return not pid and "back-off 40s" in cp2.run("journalctl --unit kubelet --lines 50").stdout

    wait_for("the kubelet to hold the API server back", held_back, PATIENCE)
    kubelet = cluster.pid(cp2, "kubelet")

    result, output = restart_api_server(lab, "cp2", recover=True)

    assert cluster.pid(cp2, "kubelet") != kubelet
    assert KUBELET_TOO in output
    assert cluster.ready(cp2)
    assert result["pid"] == cluster.pid(cp2, "kube-apiserver")
    assert not restart_api_server(lab, "cp2", recover=True)[0]["changed"]
