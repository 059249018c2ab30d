"""What the Kubespray stories share: running cluster.yml, and seeing what a run changed."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lab import ROOT, Lab, Run, Task
from lab.certs import cert_states, file_states

MEMBERS = ["e1", "e2", "e3"]
CLIENTS = ["cp", "w1", "w2"]
LATER_PLAY = Path(__file__).with_name("later_play.yml")


def our_tasks(run: Run) -> list[Task]:
    """The tasks written in this project's roles, as opposed to Kubespray's."""
    return [task for task in run.tasks if Path(task.path.rpartition(":")[0]).resolve().is_relative_to(ROOT / "roles")]


def changed_by_us(run: Run) -> set[str]:
    """The hosts on which one of our tasks reported a change."""
    ours = our_tasks(run)
    assert ours, "none of our tasks ran"
    return {task.target for task in ours if task.status == "changed"}


def restarted_by_us(run: Run) -> set[str]:
    checks = [task for task in our_tasks(run) if task.action.endswith("etcd_restart_if_drift")]
    assert checks, "no drift check ran"
    return {task.target for task in checks if task.status == "changed"}


def facts_asserted(run: Run) -> set[str]:
    """The hosts on which later_play.yml passed."""
    return {task.host for task in run.tasks if task.name == "Assert both facts" and task.status == "ok"}


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> set[str]:
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


def etcd_pids(lab: Lab) -> dict[str, str]:
    """Each host's etcd processes, whatever started them."""
    return {f"{host}/pids": host.run("pgrep", "--exact", "etcd", check=False).stdout for host in lab}


def cluster_state(lab: Lab) -> dict[str, Any]:
    """Certificate files under keys like "e1/ca.pem", and processes under "e1/pids"."""
    return {**cert_states(lab), **etcd_pids(lab)}


def disk_state(lab: Lab) -> dict[str, Any]:
    """What was written to the hosts since they booted, wherever a run could leave something, and their processes."""
    state: dict[str, Any] = {**etcd_pids(lab)}
    for host in lab:
        for top in ("etc", "usr", "var/backups"):
            written = host.dir / "changes" / top
            state |= {f"{host}/{top}/{path.relative_to(written)}": "exists" for path in written.rglob("*")}
            state |= {f"{host}/{top}/{name}": file for name, file in file_states(written).items()}
    return state


def hosts_of(names: Iterable[str]) -> set[str]:
    return {name.partition("/")[0] for name in names}


def restarted(names: Iterable[str]) -> set[str]:
    return hosts_of(name for name in names if name.endswith("/pids"))
