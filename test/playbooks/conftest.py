import shutil

import pytest

from lab import Loopback
from lab.certs import install_stock_certs
from lab.etcd import TIMINGS
from lab.stories import CILIUM_ON_ETCD

# ECDSA where the key's type is not the point: it takes no time to make.
SETTINGS = {**CILIUM_ON_ETCD, "etcd_certs_key_type": "ecdsa"}


@pytest.fixture
def new():
    """Three members, a control plane and a worker, with nothing on them."""
    with Loopback(control_plane=["cp"], workers=["w1"]) as lab:
        lab.inventory(*lab.groups, variables=SETTINGS)
        for member in lab.etcd:
            member.set_env(TIMINGS)
        yield lab


@pytest.fixture(scope="session")
def stock_files():
    """Hosts to copy Kubespray's files from: their RSA keys take longer to make than most playbooks to run."""
    with Loopback(control_plane=["cp"], workers=["w1"]) as lab:
        install_stock_certs(lab.hosts[:3], lab.hosts[3:])
        yield lab


@pytest.fixture
def stopped(new, stock_files):
    """The same as `new`, with Kubespray's files."""
    for host in new:
        shutil.copytree(stock_files[host.name].cert_dir, host.cert_dir)
    return new


@pytest.fixture
def stock(stopped):
    """The same, running, with a key in etcd."""
    stopped.etcd.start()
    stopped.etcd.etcdctl("put", "kept", "value")
    return stopped
