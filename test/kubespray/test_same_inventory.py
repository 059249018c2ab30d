"""Our standalone playbook wants the same files and names as a run through the link.

The hosts are directories, every run is in check mode, and of Kubespray only the plays that shape variables run.
"""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from lab import ROOT, Loopback
from lab.kubespray import Kubespray
from lab.shell import sh
from lab.tools import ansible_bin

SOURCE = Path(os.environ.get("KUBESPRAY_DIR", "/nonexistent"))
SURVEYED = json.loads((ROOT / "plugins/plugin_utils/surveyed_variables.json").read_text())["certs_survey etcd"]
# These would look at this machine, and set no variable that certificates depend on.
EMPTIED = [
    "validate_inventory/tasks/main.yml",
    "bootstrap?os/tasks/main.yml",
    "adduser/tasks/main.yml",
    "etcd/tasks/upd_ca_trust.yml",
]


def texts(*patterns):
    return [path.read_text() for pattern in patterns for path in sorted(SOURCE.glob(pattern))]


def variables_that_can_matter():
    """Those that we read or that Kubespray's first plays mention, and all that their defaults lead to."""
    files = texts(
        "roles/kubespray?defaults/*/main/*.yml", "roles/etcd*/defaults/main.yml", "inventory/sample/group_vars/*/*.yml"
    )
    definitions = [item for text in files for item in (yaml.safe_load(text) or {}).items()]
    plays = texts(
        "roles/kubespray?defaults/tasks/main.y*ml", "roles/network_facts/tasks/main.y*ml", "playbooks/install_etcd.yml"
    )
    found, more = set(), {*SURVEYED, *re.findall(r"\w+", "".join(plays))}
    while more:
        found |= more
        more = {word for name, value in definitions if name in more for word in re.findall(r"\w+", str(value))} - found
    return found


def cases():
    """The sample and each of tests/files. Files that agree on all that can matter share one run."""
    relevant = variables_that_can_matter()
    alike = {"{}": [("sample", {})]}
    for path in sorted(SOURCE.glob("tests/files/*.yml")):
        variables = yaml.safe_load(path.read_text()) or {}
        essence = json.dumps({name: variables[name] for name in relevant & set(variables)}, sort_keys=True)
        alike.setdefault(essence, []).append((path.stem, variables))
    return [pytest.param(same[0][1], id=f"{same[0][0]}+{len(same) - 1}") for same in alike.values()]


@pytest.fixture(scope="module")
def kubespray():
    with Loopback(2, ["e2"], ["w1"]) as lab:
        kubespray = Kubespray(lab)
        # With the guard, which must not get in the way of either.
        lab.playbook("install.yml", extra_vars={"kubespray_dir": kubespray.dir})
        for path in (path for pattern in EMPTIED for path in kubespray.dir.glob(f"roles/{pattern}")):
            path.write_text("[]")
        playbooks = kubespray.dir / "playbooks"
        # Without its tag, only the role's certificate tasks run.
        etcd = playbooks / "install_etcd.yml"
        etcd.write_text(re.sub(r"(role: etcd\n) +tags: etcd\n", r"\1", etcd.read_text()))
        facts = "internal_facts.yml" if (playbooks / "internal_facts.yml").exists() else "facts.yml"
        # Facts are gathered once, into the cache. What Kubespray works out from them stays in each run.
        plays = yaml.safe_load((playbooks / facts).read_text())
        for play in plays:
            play["tasks"] = [task for task in play.get("tasks", []) if "setup" not in task]
        (playbooks / facts).write_text(json.dumps(plays))
        (playbooks / "gather.yml").write_text(json.dumps([{"hosts": "all"}]))
        kubespray.run("playbooks/gather.yml", tags="all")
        imports = [{"import_playbook": name} for name in ("boilerplate.yml", facts, "install_etcd.yml")]
        (playbooks / "certificates.yml").write_text(json.dumps(imports))
        yield kubespray


def wanted(run):
    """The names in each file that the run would write."""
    diffs = [diff for task in run.tasks if task.action.endswith("certs_apply") for diff in task.result.get("diff", [])]
    return {diff["after_header"]: sorted(re.findall(r"^name: (.*)", diff["after"], re.MULTILINE)) for diff in diffs}


@pytest.mark.parametrize("variables", cases())
def test_both_ways_want_the_same(kubespray, variables):
    lab = kubespray.lab
    host_vars = {host.name: {"ip6": f"2001:db8::{number}"} for number, host in enumerate(lab, 1)}
    # e1 is only a member, so the group's file does not reach it.
    host_vars["e1"] |= {name: value for name, value in variables.items() if name not in lab.host_vars("e1")}
    lab.inventory(*lab.groups, host_vars=host_vars)
    (lab.inventory_file.parent / "group_vars/k8s_cluster/zz-case.yml").write_text(json.dumps(variables))

    linked = wanted(kubespray.run("playbooks/certificates.yml", "--diff", tags="etcd,etcd-secrets", check=True))
    # Only the checkout can tell that Cilium is on etcd by default, as it is in 2.27.
    checkout = str(kubespray.dir) if kubespray.release < (2, 28) else ""
    standalone = wanted(lab.playbook("etcd_certs.yml", "--diff", check=True, env={"KUBESPRAY_DIR": checkout}))

    assert standalone == linked
    assert bool(linked.get(f"{lab['e1'].cert_dir}/member-e1.pem")) == (
        variables.get("etcd_deployment_type") != "kubeadm"
    )


def test_without_the_link_the_guard_stops_kubespray_before_its_certificate_tasks(kubespray):
    link = kubespray.dir / "playbooks/roles/etcd"
    away = link.rename(link.with_name("away"))
    try:
        run = kubespray.run("playbooks/certificates.yml", tags="etcd,etcd-secrets", check=True, may_fail=True)
    finally:
        away.rename(link)

    assert run.code != 0
    assert "run `make install KUBESPRAY_DIR" in run.output
    assert not [task.name for task in run.tasks if re.search("check_certs|gen_certs", task.path)]


def test_no_name_in_kubespray_is_taken_for_a_misspelling_of_ours():
    words = {
        word
        for text in texts("roles/**/*.y*ml", "inventory/**/*.yml", "tests/files/*.yml")
        for word in re.findall(r"\w+", text)
    }
    script = "import sys, clustercerts_names as n; print([w for w in sys.stdin.read().split() if n.near_miss(w)])"
    env = {"PYTHONPATH": str(ROOT / "plugins/plugin_utils")}

    refused = sh(ansible_bin() / "python", "-c", script, stdin=" ".join([*words, "etcd_cert_prune"]), env=env).stdout

    assert refused.strip() == "['etcd_cert_prune']"
