"""How time and the controller's memory grow with the number of hosts, on local connections."""

import json
from pathlib import Path

from bench.timing import FLOOR, seconds, show
from lab import Loopback
from lab.stories import CILIUM_ON_ETCD

# The peak of the main process, which forks every worker.
PEAK = "grep VmHWM /proc/$(ps -o ppid= -p $PPID | tr -d ' ')/status"


def measure(size: int) -> None:
    print(f"{size} hosts on local connections", flush=True)
    with Loopback(workers=[f"w{i}" for i in range(size - 3)]) as lab:
        shared = {name: {"bin_dir": lab.dir / "bin"} for name in lab.groups[2]}  # one binary, not gigabytes of copies
        settings = {**CILIUM_ON_ETCD, "etcd_certs_key_type": "ecdsa"}
        lab.inventory(*lab.groups, variables=settings, host_vars=shared)
        floor = seconds(lambda: lab.playbook(FLOOR))
        show("floor", floor, per_host(floor, size))
        for label in ("first issue, ECDSA", "converged"):
            playbook = with_memory_probe(lab.dir)
            taken = seconds(lambda: lab.playbook(playbook))  # noqa: B023
            peak = int((lab.dir / "peak").read_text().split()[1]) / 1024
            show(label, taken, f"{per_host(taken, size)}, controller peak {peak:.0f} MB")
            lab.etcd.start()


def per_host(taken: float, size: int) -> str:
    return f"{1000 * taken / size:.0f} ms a host"


def with_memory_probe(directory: Path) -> Path:
    probe = {"hosts": "e1", "gather_facts": False, "tasks": [{"raw": f"{PEAK} > {directory}/peak"}]}
    playbook = directory / "measured.yml"
    ours = Path(__file__).parents[2] / "playbooks/etcd_certs.yml"
    playbook.write_text(json.dumps([{"import_playbook": str(ours)}, probe]))
    return playbook
