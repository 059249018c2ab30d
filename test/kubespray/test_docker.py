"""etcd_deployment_type: docker. Kubespray's unit and launch script are real; docker.sh stands in for the engine."""

from pathlib import Path

from kubespray.story import MEMBERS, changed_by_us, cluster_state, differences, restarted_by_us
from lab import Lab, installed_etcd
from lab.certs import append_ca, make_certs
from lab.kubespray import Kubespray


def test_install_then_roll_in_a_ca_and_another_image(tmp_path):
    with Lab(MEMBERS) as lab:
        for host in lab:
            host.write("/usr/bin/docker", Path(__file__).with_name("docker.sh").read_text(), 0o755)
        kubespray = Kubespray(lab)
        kubespray.install()
        docker = {"etcd_deployment_type": "docker", "container_manager": "docker"}
        kubespray.inventory(MEMBERS, ["e1"], ["e1"], **docker)
        kubespray.run("cluster.yml")
        etcd = installed_etcd(lab, MEMBERS)
        assert etcd.healthy()

        append_ca([lab["e2"]], make_certs(tmp_path, "node-guest"))
        before = cluster_state(lab)
        with etcd.writer() as writes:
            run = kubespray.run("cluster.yml")
        assert writes.safe
        assert changed_by_us(run) == {"e2"}
        assert differences(before, cluster_state(lab)) == {"e2/pids"}
        etcd.etcdctl("endpoint", "health", on="e2", pair=(tmp_path / "node-guest.pem", tmp_path / "node-guest-key.pem"))

        kubespray.inventory(MEMBERS, ["e1"], ["e1"], **docker, etcd_image_tag="v3.5.99")
        with etcd.writer() as writes:
            run = kubespray.run("cluster.yml")
        assert writes.safe
        assert restarted_by_us(run) == set(MEMBERS)
        for member in etcd:
            assert ":v3.5.99" in member.host.run("docker", "ps", f"--filter=name=etcd{member.name[1]}").stdout
