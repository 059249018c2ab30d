"""A host that is like Flatcar: a read-only /usr, and no Python but the one that Kubespray puts into /opt/bin."""

import pytest

from lab import Lab

SETTINGS = {"bin_dir": "/usr/local/bin", "etcd_certs_key_type": "ecdsa"}  # That bin_dir is in Kubespray's sample.
HISTORY = "/opt/bin/kubernetes-scripts/clustercerts-history.jsonl"


@pytest.fixture(scope="module")
def lab():
    with Lab(["e1"]) as lab:
        lab["e1"].run("""set -e
            mkdir -p /opt/bin; cp -L /usr/bin/python3 /opt/bin/python; rm /usr/bin/python3* /etc/os-release
            printf 'NAME="Flatcar Container Linux by Kinvolk"\\nID=flatcar\\nID_LIKE=coreos\\n' >/etc/os-release
            mount --bind /usr /usr; mount -o remount,bind,ro /usr""")
        lab.env["ANSIBLE_PYTHON_INTERPRETER"] = "auto_silent"
        yield lab


def test_facts_are_gathered_and_the_history_is_kept_in_opt(lab):
    lab.inventory(["e1"], variables=SETTINGS | {"etcd_cert_alt_names": ["{{ ansible_hostname }}.example.test"]})
    lab.playbook("etcd_certs.yml")
    assert "e1.example.test" in lab["e1"].run("openssl x509 -text -in /etc/ssl/etcd/ssl/member-e1.pem").stdout
    assert "member-e1.pem" in lab["e1"].path(HISTORY).read_text()


@pytest.mark.parametrize("pipelining", [True, False])
def test_the_timer_is_installed_in_opt(lab, pipelining):
    lab.inventory(["e1"], variables=SETTINGS | {"ansible_pipelining": pipelining})
    lab.playbook("timer.yml")
    assert "member-e1.pem" in lab["e1"].run("cp /opt/bin/clustercerts /root/copy; /root/copy history").stdout
    assert lab.playbook("timer.yml", extra_vars={"renew_timer_state": "absent"}).changed


def test_an_extra_variable_wins_as_in_kubespray(lab):
    lab.inventory(["e1"], variables=SETTINGS)
    lab.playbook("timer.yml", extra_vars={"bin_dir": "/opt/other"})
    assert lab["e1"].path("/opt/other/etcd-scripts/timer/clustercerts").exists()
