import pytest

from lab import Loopback
from lab.certs import install_stock_certs

# ECDSA where the key's type is not the point: it takes no time to make.
SETTINGS = {"kube_network_plugin": "cilium", "etcd_certs_key_type": "ecdsa"}


@pytest.fixture
def new():
    """Three members, a control plane and a worker, with nothing on them."""
    with Loopback(control_plane=["cp"], workers=["w1"]) as lab:
        lab.inventory(*lab.groups, variables=SETTINGS)
        yield lab


@pytest.fixture
def stopped(new):
    """The same with Kubespray's files."""
    install_stock_certs(new.hosts[:3], new.hosts[3:])
    return new


@pytest.fixture
def stock(stopped):
    """The same, running, with a key in etcd."""
    stopped.etcd.start()
    stopped.etcd.etcdctl("put", "kept", "value")
    return stopped
