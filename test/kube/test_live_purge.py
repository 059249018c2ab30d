"""purge.yml on a control plane after a rotation, a renewal and the timer, and on a client of its etcd."""

import json

import pytest

from kube.test_live_expiry import expire_kubelet_certificate
from lab import Lab
from lab.certs import install_stock_certs
from lab.kubernetes import Kubernetes
from lab.stories import refusal
from lab.systemd import install_etcd

pytestmark = pytest.mark.slow

LOGIN = "/var/lib/kubelet/pki/kubelet-client-clustercerts.pem"
RETIRED = "/etc/ssl/etcd/ssl/ca-retired.txt"
PLACES = "/etc /root /srv /usr/local /var/backups /var/lib/kubelet/pki /var/lib/clustercerts"


def files(lab):
    listing = f"find {PLACES} ! -type d -printf '%p %T@\\n' 2>/dev/null; true"
    return {(host.name, *line.rsplit(" ", 1)) for host in lab for line in host.run(listing).stdout.splitlines()}


def ours(host):
    find = "find / /run -xdev \\( -path '*clustercerts*' -o -name ca-retired.txt \\)"
    return set(host.run(f"{find}; systemctl list-units --all --plain --no-legend 'clustercerts*'").stdout.splitlines())


def steps(lab):
    return {(step["host"], step["subject"]) for step in json.loads((lab.dir / "result.json").read_text())["steps"]}


def test_it_takes_all_that_is_ours_and_nothing_in_use():
    with Lab(["cp", "app"]) as lab:
        cp, app = lab
        etcd = install_etcd(lab, ["cp"])
        install_stock_certs([cp], [cp])
        etcd.start()
        cluster = Kubernetes([cp], etcd=[cp]).up()
        variables = {
            "etcd_certs_allow_outage": True,
            "kube_certs_allow_outage": True,
            "etcd_certs_key_type": "ecdsa",
            "etcd_certs_clients": [{"name": "backup", "host": "app", "dir": "/srv/etcd", "owner": "root"}],
            "certs_result_file": "result.json",
        }
        inventory = json.loads(lab.inventory(["cp"], ["cp"], variables=variables).read_text())
        inventory["all"]["hosts"] |= {"app": lab.host_vars("app"), "unrelated": {"ansible_connection": "absent"}}
        lab.inventory_file.write_text(json.dumps(inventory, default=str))
        expire_kubelet_certificate(cp, cp)
        lab.playbook("renew.yml", extra_vars={"kube_certs_force": True})
        lab.playbook("timer.yml")

        lab.playbook("rotate_etcd_ca.yml", extra_vars={"etcd_certs_rotate_until": "trust"})
        before = files(lab)
        assert refusal(lab.playbook("purge.yml", may_fail=True)) == "rotation_in_progress"
        assert files(lab) == before
        lab.playbook("rotate_etcd_ca.yml")

        cluster.wait_until_ready()
        cp.run("touch /run/clustercerts-kubespray-asked")
        before, pids = files(lab), (cluster.pids(), etcd.pids())
        assert ours(app) and any("clustercerts-snapshots/" in path for path in ours(cp))
        print(lab.playbook("purge.yml", check=True).output)
        predicted = steps(lab)
        assert files(lab) == before

        assert f"keeps {LOGIN}: the kubelet uses it" in lab.playbook("purge.yml").output

        assert steps(lab) == predicted
        assert (ours(cp), ours(app)) == ({LOGIN, RETIRED}, set())
        assert files(lab) <= before, "it writes nothing"
        assert all("clustercerts" in path or "/etcd-scripts/timer/" in path for _, path, _ in before - files(lab))
        assert (cluster.pids(), etcd.pids()) == pids
        assert not lab.playbook("purge.yml").changed
        lab.playbook("purge.yml", extra_vars={"certs_purge_all": True})
        assert ours(cp) == {LOGIN}

        cp.run("systemctl restart kubelet")
        cp.run("kubectl --kubeconfig=/etc/kubernetes/kubelet.conf get node cp")
        assert not lab.playbook("renew.yml").changed
