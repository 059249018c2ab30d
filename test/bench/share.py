"""What our tasks add to a converged cluster.yml, on a whole cluster whose control planes are its workers too."""

import os
from pathlib import Path

from bench.timing import show
from cluster.node import Nodes
from cluster.whole import WholeCluster
from lab import ROOT

RUNS = 3


def measure(size: int) -> None:
    print(f"a converged cluster.yml on {size} control planes", flush=True)
    if not os.environ.get("KUBESPRAY_DIR"):
        print("  NOT RUN: it needs KUBESPRAY_DIR")
        return
    names = [f"node{number}" for number in range(1, size + 1)]
    with Nodes([]) as lab:
        cluster = WholeCluster(lab)
        cluster.inventory(etcd=names[:1], control_plane=names, workers=names)
        cluster.install()
        cluster.run("cluster.yml")
        for _ in range(RUNS):
            tasks = cluster.run("cluster.yml").seconds
            ours = sum(seconds for path, seconds in tasks if Path(path).resolve().is_relative_to(ROOT / "roles"))
            theirs = sum(seconds for _, seconds in tasks) - ours
            show("our tasks", ours, f"{ours / theirs:.1%} of Kubespray's {theirs:.0f} s")
