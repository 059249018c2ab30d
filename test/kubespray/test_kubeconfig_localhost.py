"""From 2.31 Kubespray needs ca.key for kubeconfig_localhost."""

from lab import Lab
from lab.kubespray import Kubespray


def test_with_every_certificate_signed_outside_it_is_refused_before_any_change():
    with Lab(["cp"]) as lab:
        kubespray = Kubespray(lab)
        kubespray.install()
        kubespray.inventory(lab, lab, lab, kubeconfig_localhost=True, kube_certs_signs="leaves")

        def is_refused():
            # Where it is not, Kubespray's own role fails, since there is no cluster.
            run = kubespray.run("cluster.yml", tags="client", may_fail=True)
            refused = "hint: set kubeconfig_localhost to false" in run.output
            assert refused != any("/kubernetes/client/" in task.path for task in run.tasks), run
            return refused

        assert is_refused() == (kubespray.release >= (2, 31))
        lab["cp"].write("/etc/kubernetes/ssl/ca.key", "")  # as in a cluster that has yet to move
        assert not is_refused()
