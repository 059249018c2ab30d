"""Real hosts, real etcd and real playbook runs for the tests, the demo and the benchmark."""

from lab.controller import Controller
from lab.etcd import Cluster
from lab.host import Host
from lab.hosts import Lab
from lab.loopback import Loopback
from lab.run import Run, Task
from lab.systemd import install_etcd, installed_etcd
from lab.tools import ROOT, tool

__all__ = [
    "ROOT",
    "Cluster",
    "Controller",
    "Host",
    "Lab",
    "Loopback",
    "Run",
    "Task",
    "install_etcd",
    "installed_etcd",
    "tool",
]
