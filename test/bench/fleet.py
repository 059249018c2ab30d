"""Ours, the floor and stock on real hosts over ssh, with etcd live."""

import collections
import os
import re
import shutil
import statistics
import tempfile

from bench.stock import Stock
from bench.timing import FLOOR, seconds, show
from lab import Cluster, Lab, Run, install_etcd
from lab.shell import LabError
from lab.systemd import add_etcd_user

# Kubespray's ansible.cfg has these, so every contestant gets them.
SSH = {"ANSIBLE_PIPELINING": "1", "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=30m"}


def measure(size: int) -> None:
    print(f"{size} hosts over ssh: 3 members, 1 control plane, {size - 4} workers with cilium", flush=True)
    with Lab(size) as lab:
        lab.env |= SSH
        hosts = list(lab)
        lab.inventory(hosts[:3], hosts[3:4], hosts[4:], variables={"kube_network_plugin": "cilium"})
        etcd = install_etcd(lab, hosts[:3])
        for host in hosts:
            add_etcd_user(host)
        connect(lab)
        floor = seconds(lambda: lab.playbook(FLOOR), 5)
        show("floor", floor)
        stock = measure_stock(lab, etcd) if os.environ.get("KUBESPRAY_DIR") else None

        first = statistics.median(first_issue(lab) for _ in range(3))
        show("ours, first issue with the upload", first, f"{stock[0] / first:.1f} x stock" if stock else "")
        etcd.start()
        second = seconds(lambda: converged(lab), 5)
        versus = f"{stock[1] / second:.1f} x stock, " if stock else ""
        show("ours, converged with the drift check", second, f"{versus}{second / floor:.1f} x the floor")
        executions = collections.Counter(re.findall(r"^<(\S+)> SSH: EXEC", converged(lab, "-vvv").output, re.MULTILINE))
        print(f"  ssh executions: {executions.total()} in all, {executions[hosts[-1].ip]} on a worker", flush=True)


def connect(lab: Lab) -> None:
    """Open new connections. On one that has carried an upload before, sshd takes the next more cheaply."""
    lab.env["ANSIBLE_SSH_CONTROL_PATH_DIR"] = tempfile.mkdtemp(prefix="ssh", dir=lab.dir)
    lab.playbook(FLOOR)


def first_issue(lab: Lab) -> float:
    for host in lab:
        for path in ("/etc/ssl/etcd", "/var/lib/etcd", "/usr/local/bin/etcd-scripts"):
            shutil.rmtree(host.path(path), ignore_errors=True)
    connect(lab)
    return seconds(lambda: lab.playbook("etcd_certs.yml"))


def converged(lab: Lab, *args: str) -> Run:
    run = lab.playbook("etcd_certs.yml", *args)
    if run.changed:
        raise LabError(f"a converged run changed something: {run!r}")
    return run


def measure_stock(lab: Lab, etcd: Cluster) -> tuple[float, float]:
    stock = Stock(lab)
    first = seconds(stock.run)
    show("stock, first run", first)
    etcd.start()
    second = seconds(stock.run)
    show("stock, second run", second)
    for member in etcd:
        member.stop()
    shutil.rmtree(lab.inventory_file.with_name("group_vars"))
    return first, second
