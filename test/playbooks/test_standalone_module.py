"""etcd_cert on its own, on a host where the network plugin's directory is the real one."""

import json
import shutil

from lab import ROOT, Lab
from lab.certs import file_states, install_stock_certs

SSL, CALICO = "/etc/ssl/etcd/ssl", "/etc/calico/certs"


def test_only_the_directory_that_calico_is_linked_to_moves_its_links():
    with Lab(["n1"]) as lab:
        (host,) = lab
        install_stock_certs([host], [host])
        shutil.copy(ROOT / "library/etcd_cert", host.path("/root/module"))
        host.run(f"cp -a {SSL} /root/trial; mkdir -p {CALICO}; cd {CALICO}; ln {SSL}/ca.pem ca_cert.crt")
        host.run(f"cd {CALICO}; ln {SSL}/node-n1.pem cert.crt; ln {SSL}/node-n1-key.pem key.pem")
        before = file_states(host.path(CALICO))

        def refresh(directory):
            options = {"host": "n1", "kinds": "node", "force": True, "cert_dir": directory}
            host.run("/root/module", "-", stdin=json.dumps({"_ansible_module_name": "etcd_cert", **options}))

        refresh("/root/trial")
        assert file_states(host.path(CALICO)) == before

        refresh(SSL)
        assert file_states(host.path(CALICO)) != before
        assert host.path(f"{CALICO}/key.pem").samefile(host.cert_dir / "node-n1-key.pem")
