"""New clusters for which openssl, as a company's CA, signs before kubeadm runs."""

from cluster.node import Nodes
from cluster.test_lifecycle import NEW, assert_works, faults
from cluster.whole import WholeCluster
from lab.shell import sh


def company_ca(lab):
    root, key = lab.dir / "root.pem", lab.dir / "root-key.pem"
    sh("openssl", "req", "-x509", "-nodes", "-subj", "/CN=Company", "-days", "7300", "-keyout", key, "-out", root)
    return root, key


def test_a_new_cluster_starts_under_an_outside_signer():
    with Nodes([]) as lab:
        root, key = company_ca(lab)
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


def test_an_offline_ca_is_asked_once_for_every_node_and_before_kubeadm_runs():
    with Nodes([]) as lab:
        root, root_key = company_ca(lab)
        ca, key, requests = lab.dir / "ca.pem", lab.dir / "ca-key.pem", lab.dir / "requests"
        under_root = ["-CA", root, "-CAkey", root_key, "-days", "3650"]
        sh("openssl", "req", "-x509", "-nodes", "-subj", "/CN=Cluster", *under_root, "-keyout", key, "-out", ca)
        cluster = WholeCluster(lab)
        cluster.inventory(etcd=["node1"], control_plane=["node1"], workers=["node2"])
        cluster.set(kube_certs_signs="leaves", kube_certs_sign_dir=str(requests), kube_certs_ca_cert=ca.read_text())
        cluster.install()

        def sign_all():
            sign = ["openssl", "x509", "-req", "-copy_extensions", "copy", "-CA", ca, "-CAkey", key, "-days", "365"]
            for request in requests.glob("*.csr"):
                if not request.with_suffix(".crt").exists():
                    sh(*sign, "-in", request, "-out", request.with_suffix(".crt"))

        first = cluster.run("cluster.yml", may_fail=True)

        assert first.code != 0
        assert "waiting for" in first.output
        assert not lab["node1"].path("/var/lib/kubelet/config.yaml").exists()
        sign_all()

        cluster.run("cluster.yml")

        assert_works(cluster, NEW, ["node1", "node2"])
        assert not lab["node1"].path("/etc/kubernetes/ssl/ca.key").exists()
        assert faults(cluster) == set()

        # Kubespray points its kubeconfigs at a new name whether or not the certificate has it.
        cluster.set(supplementary_addresses_in_ssl_keys=["api.example.test"])
        assert "waiting for 1 " in cluster.run("cluster.yml", tags="node", may_fail=True).output
        sign_all()
        cluster.run("cluster.yml", tags="node,cluster-roles")
        cluster.kubectl("get", "--raw=/readyz", "--tls-server-name=api.example.test")
