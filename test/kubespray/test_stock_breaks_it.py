"""Stock Kubespray replaces the CA when the first member lacks its key."""

from kubespray.story import MEMBERS
from lab import Lab, install_etcd
from lab.certs import cert_states, install_stock_certs
from lab.kubespray import Kubespray
from lab.stories import fingerprints, refusal


def test_an_ordinary_run_refuses_and_recovery_restores_the_data():
    with Lab([*MEMBERS, "cp"]) as lab:
        etcd = install_etcd(lab, MEMBERS)
        install_stock_certs(lab.hosts[:3], lab.hosts[3:])
        etcd.start()
        etcd.etcdctl("put", "kept", "value")
        kubespray = Kubespray(lab)
        kubespray.inventory(MEMBERS, ["cp"], ["cp"])
        ca = fingerprints(lab["e2"].cert_dir / "ca.pem")

        (lab["e1"].cert_dir / "ca-key.pem").unlink()
        kubespray.run("cluster.yml", extra_vars={"etcd_cluster_setup": False})  # its certificate tasks alone
        assert fingerprints(lab["e2"].cert_dir / "ca.pem") != ca
        assert not etcd.healthy()

        files = cert_states(lab)
        ordinary = lab.playbook("etcd_certs.yml", may_fail=True)
        assert refusal(ordinary) == "ca_untrusted"
        assert "recover_etcd.yml" in ordinary.output
        assert cert_states(lab) == files

        lab.playbook("recover_etcd.yml", extra_vars={"etcd_certs_allow_outage": True})
        client = lab["cp"].cert_dir / "node-cp.pem", lab["cp"].cert_dir / "node-cp-key.pem"
        assert etcd.healthy()
        assert etcd.etcdctl("get", "kept", pair=client).stdout.split() == ["kept", "value"]
