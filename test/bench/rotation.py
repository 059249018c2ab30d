"""rotate_all.yml against the last release's, on one real control plane that is etcd's member too.

The workers are real hosts with stand-ins for kubelets. Encryption is off and no pod runs, so both do the same work.
"""

import shutil
import time
from collections import defaultdict
from pathlib import Path

from bench.fleet import SSH
from bench.timing import show
from lab import ROOT, Host, Lab, Run, install_etcd
from lab.certs import install_stock_certs
from lab.kubernetes import CERT_DIR, CONFIG_DIR, KUBEADM_CONFIG, Kubernetes
from lab.released import build_release

RELEASE = "f123b73"
CONSENT = {"kube_certs_allow_outage": True, "etcd_certs_allow_outage": True}
PKI = "/var/lib/kubelet/pki"
UNIT = f"""
[Service]
ExecStart=/usr/local/bin/kubelet /usr/local/lib/kubelet.py --kubeconfig={CONFIG_DIR}/kubelet.conf
"""


def measure(size: int) -> None:
    print(f"rotate_all.yml with 1 control plane and {size} workers", flush=True)
    with Lab(1 + size) as lab:
        lab.env |= SSH
        first, *workers = lab
        etcd = install_etcd(lab, [first])
        install_stock_certs([first], [first])
        etcd.start()
        Kubernetes([first], etcd=[first]).up()
        for worker in workers:
            add_stand_in(first, worker)
        lab.inventory([first], [first], workers, variables=CONSENT)
        (lab.dir / RELEASE).mkdir()
        contestants = {RELEASE: build_release(RELEASE, lab.dir / RELEASE), "ours": ROOT / "playbooks"}
        taken = {name: rotate(lab, name, playbooks) for name, playbooks in contestants.items()}
        print(f"  ours takes {taken['ours'] / taken[RELEASE]:.2f} x the time of {RELEASE}", flush=True)


def rotate(lab: Lab, name: str, playbooks: Path) -> float:
    # Untimed: the upload, and a kubelet that remembers no earlier restart of a pod.
    lab.playbook(playbooks / "renew.yml")
    lab.hosts[0].run("systemctl restart kubelet")
    time.sleep(20)
    began = time.time()
    run = lab.playbook(playbooks / "rotate_all.yml", timeout=None)
    taken = time.time() - began
    show(name, taken)
    for part, spent in sorted(profile(run, began).items()):
        show(f"  {part}", spent)
    return taken


def profile(run: Run, began: float) -> dict[str, float]:
    """Each task has the time since the one before it ended."""
    spent: dict[str, float] = defaultdict(float)
    for task in run.tasks:
        part = task.action.rpartition(".")[2].partition(" ")[0]
        if part == "kube_restart":
            part = f"restart {task.result['component']}"
        elif not part.startswith(("certs_", "etcd_restart", "pause")):
            part = "the rest"
        spent[part] += task.ended - began
        began = task.ended
    return spent


def add_stand_in(control_plane: Host, worker: Host) -> None:
    user = f"--client-name system:node:{worker} --org system:nodes"
    login = control_plane.run(f"kubeadm kubeconfig user --config {KUBEADM_CONFIG} {user}").stdout
    worker.write(f"{CONFIG_DIR}/kubelet.conf", login, 0o600)
    worker.write(f"{CERT_DIR}/ca.crt", control_plane.path(f"{CERT_DIR}/ca.crt").read_text())
    worker.write("/var/lib/kubelet/config.yaml", f"authentication: {{x509: {{clientCAFile: {CERT_DIR}/ca.crt}}}}\n")
    worker.write("/etc/systemd/system/kubelet.service", UNIT)
    shutil.copy(Path(__file__).with_name("kubelet.py"), worker.path("/usr/local/lib"))
    worker.run(f"""
        set -e; cp -L /usr/bin/python3 /usr/local/bin/kubelet; mkdir {PKI}; cd {PKI}
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN={worker}-ca@1 \
            -addext basicConstraints=CA:FALSE -keyout kubelet.key -out kubelet.crt
        systemctl daemon-reload; systemctl start kubelet
    """)
