"""Every loopback lab has the same addresses, so labs that run at once must not share a port."""

import socket

import pytest

from lab import Loopback, loopback
from lab.shell import LabError


def ports(lab):
    return {int(url.rpartition(":")[2]) for member in lab.etcd for url in (member.client_url, member.peer_url)}


def test_a_lab_keeps_its_ports_while_its_members_are_stopped(monkeypatch):
    with Loopback() as first:
        monkeypatch.setattr(loopback, "PORTS", list(ports(first)))

        with pytest.raises(LabError, match="no free port"), Loopback():
            pass


@pytest.mark.parametrize("ip", ["127.0.0.1", "127.0.2.1"])
def test_a_port_that_something_else_listens_on_is_passed_over(monkeypatch, ip):
    with socket.create_server((ip, 0)) as listener:
        monkeypatch.setattr(loopback, "PORTS", [listener.getsockname()[1]])

        with pytest.raises(LabError, match="no free port"):
            loopback.reserve_port("127.0.2.1")
