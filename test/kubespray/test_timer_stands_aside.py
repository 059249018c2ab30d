"""The roles around Kubespray's tell the renewal timers of a run's beginning and end."""

from lab import Lab
from lab.kubespray import Kubespray

MARK = "/run/clustercerts-kubespray"


def test_a_run_leaves_its_mark_only_until_it_has_ended():
    with Lab(["e1", "w1"]) as lab:
        e1, kubespray = lab["e1"], Kubespray(lab)
        kubespray.install()
        kubespray.inventory(["e1"], ["e1"], ["w1"])
        for name, unit in (("timer", "[Timer]\nOnCalendar=2099-01-01\n"), ("service", "[Service]\nExecStart=true\n")):
            e1.write(f"/etc/systemd/system/clustercerts-renew.{name}", unit)

        run = kubespray.run("cluster.yml")
        assert not e1.run(f"ls {MARK}", check=False).stdout
        marks = [index for index, task in enumerate(run.tasks) if task.action == "mark_kubespray"]
        etcd = [index for index, task in enumerate(run.tasks) if "/etcd_certs/" in task.path]
        assert marks[0] < etcd[0] and etcd[-1] < marks[-1]

        bad = {"etcd_certs_key_type": "none such"}
        assert kubespray.run("cluster.yml", limit="w1", extra_vars=bad, may_fail=True).code
        assert not e1.run(f"ls {MARK}", check=False).stdout
