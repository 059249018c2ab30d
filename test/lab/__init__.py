"""Real hosts, real etcd and real playbook runs for the tests, the demo and the benchmark."""

from lab.controller import Controller
from lab.host import Host
from lab.hosts import Lab
from lab.run import Run, Task
from lab.tools import ROOT, tool

__all__ = ["ROOT", "Controller", "Host", "Lab", "Run", "Task", "tool"]
