"""A new cluster of one node, whose CAs a company's root signs before kubeadm runs."""

from cluster.node import Nodes
from cluster.test_lifecycle import NEW, assert_works, faults
from cluster.whole import WholeCluster
from lab.shell import sh


def test_a_new_cluster_starts_under_an_outside_signer():
    with Nodes([]) as lab:
        root, key = lab.dir / "root.pem", lab.dir / "root-key.pem"
        sh("openssl", "req", "-x509", "-nodes", "-subj", "/CN=Company", "-days", "7300", "-keyout", key, "-out", root)
        sign = f"openssl x509 -req -copy_extensions copy -CA {root} -CAkey {key} -days $CERT_DAYS"
        cluster = WholeCluster(lab)
        cluster.inventory(etcd=["node1"], control_plane=["node1"], workers=["node1"])
        cluster.set(kube_certs_sign_command=sign, etcd_certs_sign_command=sign, etcd_certs_ca_duration=3650)
        cluster.install()

        cluster.run("cluster.yml")

        assert_works(cluster, NEW, ["node1"])
        for ca in ("kubernetes/ssl/ca.crt", "kubernetes/ssl/front-proxy-ca.crt", "ssl/etcd/ssl/ca.pem"):
            assert lab["node1"].path(f"/etc/{ca}").read_text().count("BEGIN") == 1
            sh("openssl", "verify", "-CAfile", root, lab["node1"].path(f"/etc/{ca}"))
        assert faults(cluster) == set()
