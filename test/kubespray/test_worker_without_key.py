"""Kubespray's etcd role reads a worker's certificate even where the network plugin never does."""

from lab import Lab, installed_etcd
from lab.kubespray import Kubespray


def test_a_worker_that_needs_no_key_gets_none_and_kubespray_does_not_miss_it():
    with Lab(["e1", "w1"]) as lab:
        kubespray = Kubespray(lab)
        kubespray.install()
        kubespray.inventory(["e1"], ["e1"], ["w1"], cilium_identity_allocation_mode="crd")
        run = kubespray.run("cluster.yml")
        kubespray.inventory(["e1"], ["e1"], ["w1"], kube_network_plugin="flannel")
        kubespray.run("scale.yml", limit="w1")

        serials = [task for task in run.tasks if "Get etcd certificate serials" in task.name and task.status == "ok"]
        assert [task.host for task in serials] == ["e1"]
        assert installed_etcd(lab, ["e1"]).healthy()
        assert not lab["w1"].cert_dir.exists()
