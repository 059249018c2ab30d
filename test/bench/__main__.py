"""python -m bench [--ssh SIZE...] [--local SIZE...] [--idle SIZE...] [--objects SIZE...] [--rotation SIZE...]
[--rewrite SIZE...] [--share SIZE...] [--only first|converged]
"""

import argparse

from bench import fleet, growth, idle, objects, rewrite, rotation, share
from lab.shell import LabError

MODES = {
    "ssh": (fleet, [6, 60], "real hosts, against the floor and stock; needs root"),
    "local": (growth, [125, 250, 500], "etcd_certs.yml on local connections"),
    "idle": (idle, [250, 1000], "the controller's cost for workers on which kube_certs.yml has nothing to do"),
    "objects": (objects, [30000], "the audit and a rotation's --check, with so many pods and Secrets; needs root"),
    "rotation": (rotation, [3, 30], "rotate_all.yml with so many workers, against the last release; needs root"),
    "rewrite": (rewrite, [5000, 50000], "rotate_encryption_key.yml with so many Secrets; needs root"),
    "share": (share, [2], "what our tasks add to cluster.yml with so many control planes; needs root"),
}

parser = argparse.ArgumentParser(prog="bench", description="With no mode named, all run at their default sizes.")
for name, (_, sizes, what) in MODES.items():
    parser.add_argument(f"--{name}", type=int, nargs="*", metavar="SIZE", help=f"{what} (default: {sizes})")
parser.add_argument("--only", choices=["first", "converged"], help="over ssh, time only this kind of run")
options = vars(parser.parse_args())
chosen = {name: options[name] for name in MODES if options[name]} or {name: mode[1] for name, mode in MODES.items()}
try:
    for name, sizes in chosen.items():
        for size in sizes:
            if name == "ssh":
                fleet.measure(size, options["only"])
            else:
                MODES[name][0].measure(size)
except LabError as error:
    parser.exit(1, f"the benchmark failed: {error}\n")
