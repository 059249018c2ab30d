"""Ours, the floor and stock on real hosts over ssh, with etcd live.

The timed runs have no timeout: with one, Python would look for their end only every 50 ms.
"""

import os
import re
import shutil
import statistics
import tempfile
from collections.abc import Callable
from functools import partial

from bench.kubernetes import install_credentials
from bench.stock import Stock
from bench.timing import FLOOR, seconds, show
from lab import Cluster, Lab, Run, install_etcd
from lab.shell import LabError, sh
from lab.stories import CILIUM_ON_ETCD
from lab.systemd import add_etcd_user

# Kubespray's ansible.cfg has these, so every contestant gets them.
SSH = {"ANSIBLE_PIPELINING": "1", "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=30m"}
SOCKETS = "ANSIBLE_SSH_CONTROL_PATH_DIR"

# With five, a ratio moves by a tenth from one run to the next.
ROUNDS = 11
# The time that an RSA key takes is a matter of luck.
FIRST_ISSUES = 7


def measure(size: int, only: str | None) -> None:
    print(f"{size} hosts over ssh: 3 members, 1 control plane, {size - 4} workers with Cilium on etcd", flush=True)
    with Lab(size) as lab:
        lab.env |= SSH
        hosts = list(lab)
        lab.inventory(hosts[:3], hosts[3:4], hosts[4:], variables=CILIUM_ON_ETCD)
        etcd = install_etcd(lab, hosts[:3])
        for host in hosts:
            add_etcd_user(host)
        connect(lab)
        stock = measure_stock(lab, etcd) if os.environ.get("KUBESPRAY_DIR") else None

        repeats = 1 if only == "converged" else FIRST_ISSUES
        for label, uploads in (("with the upload", True), ("without it", False)):
            first = statistics.median(first_issue(lab, uploads) for _ in range(repeats))
            # Both of stock's runs issue everything, and the faster one keeps a slow minute from flattering us.
            show(f"ours, first issue {label}", first, f"{min(stock) / first:.1f} x stock" if stock else "")
        if only == "first":
            return
        etcd.start()
        second = measure_converged(lab, ["etcd_certs.yml"])["etcd_certs.yml"]
        if stock:
            print(f"  converged, etcd_certs.yml is {stock[1] / second:.1f} x stock", flush=True)
        install_credentials(hosts[3], hosts[4:])
        measure_converged(lab, ["kube_certs.yml", "renew.yml", "audit.yml"])


def measure_converged(lab: Lab, playbooks: list[str]) -> dict[str, float]:
    """The floor and the playbooks take turns, so that a slow minute of the machine bears on them all."""
    runs: dict[str, Callable[[], object]] = {"floor": partial(lab.playbook, FLOOR, timeout=None)}
    runs |= {name: partial(converged, lab, name) for name in playbooks}
    rounds = [{name: seconds(run) for name, run in runs.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(taken[name] for taken in rounds) for name in runs}
    show("floor", medians["floor"])
    for name in playbooks:
        executions = re.findall(r"^<(\S+)> SSH: EXEC", converged(lab, name, "-vvv").output, re.MULTILINE)
        counts = f"{len(executions)} ssh executions, {executions.count(lab.hosts[-1].ip)} on a worker"
        show(f"{name}, converged", medians[name], f"{medians[name] / medians['floor']:.2f} x the floor, {counts}")
    return medians


def connect(lab: Lab) -> None:
    """Replace the connections. On one that has carried an upload before, sshd takes the next more cheaply."""
    for socket in lab.dir.glob("ssh*/**/*"):
        if socket.is_socket():
            sh("ssh", "-F", "/dev/null", "-S", socket, "-O", "exit", "any")
    lab.env[SOCKETS] = theirs = tempfile.mkdtemp(prefix="ssh", dir=lab.dir)
    for directory in (theirs, f"{theirs}/cc"):  # Our tasks have their own.
        lab.playbook(FLOOR, env={SOCKETS: directory})


def first_issue(lab: Lab, uploads: bool) -> float:
    for host in lab:
        for path in ["/etc/ssl/etcd", "/var/lib/etcd", *(["/usr/local/bin/etcd-scripts"] if uploads else [])]:
            shutil.rmtree(host.path(path), ignore_errors=True)
    connect(lab)
    return seconds(lambda: lab.playbook("etcd_certs.yml", timeout=None))


def converged(lab: Lab, playbook: str, *args: str) -> Run:
    # No kubelet runs on these hosts, which the audit takes for a fault.
    run = lab.playbook(playbook, *args, may_fail=playbook == "audit.yml", timeout=None)
    plans = [*run.results("certs_plan etcd").values(), *run.results("certs_plan kube").values()]
    if run.changed or any(plan["pending"] for plan in plans) or not (plans or run.results("certs_plan audit")):
        raise LabError(f"{playbook} was not converged: {run!r}")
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
