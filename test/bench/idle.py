"""What a worker with nothing to do costs the controller. The workers replay one real reply, so they cost nothing."""

import json
import resource
from collections.abc import Callable
from pathlib import Path

from bench.timing import FLOOR, show
from lab import ROOT, Loopback
from lab.certs import install_kubernetes_certs
from lab.shell import LabError, sh


def measure(size: int) -> None:
    print(f"{size} idle workers, the controller's CPU time", flush=True)
    with Loopback(0, ["cp"]) as lab:
        config_dir = lab["cp"].dir / "kubernetes"
        install_kubernetes_certs(config_dir)
        lab.inventory(*lab.groups, variables={"kube_config_dir": config_dir})
        listed = json.loads(lab.inventory_file.read_text())
        listed["all"]["children"]["kube_node"] = {
            "hosts": dict.fromkeys(f"w{i}" for i in range(size)),
            "vars": {"ansible_connection": "local", "ansible_shell_executable": str(replaying_shell(lab.dir))},
        }
        lab.inventory_file.write_text(json.dumps(listed))

        floor = cpu_seconds(lambda: lab.playbook(FLOOR))
        show("floor", floor, f"{1000 * floor / size:.1f} ms a worker")
        taken = cpu_seconds(lambda: converged(lab))
        beyond = f"{1000 * (taken - floor) / size:.1f} of them beyond the floor"
        show("kube_certs.yml, converged", taken, f"{1000 * taken / size:.1f} ms a worker, {beyond}")


def converged(lab: Loopback) -> None:
    if lab.playbook("kube_certs.yml").results("certs_plan kube")["cp"]["pending"]:
        raise LabError("kube_certs.yml had work to do")


def replaying_shell(directory: Path) -> Path:
    variables = {"inventory_hostname": "w", "kube_config_dir": str(directory)}
    args = json.dumps({"_ansible_module_name": "certs_survey", "of": "kube", "inventory": variables})
    reply = sh(ROOT / "library/etcd_cert", "-", stdin=args).stdout.strip()
    shell = directory / "replay"
    shell.write_text(f"#!/bin/sh\nread -r _\necho '{reply}'\n")
    shell.chmod(0o755)
    return shell


def cpu_seconds(run: Callable[[], object]) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    run()
    return spent() - before
