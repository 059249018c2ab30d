"""`make demo`: the real playbook against three real etcd members on loopback, with no root.

Everything it reports is read back from the run, openssl, etcdctl or the write checker.
"""

import sys
import time
from typing import Any

from lab import Loopback, Run
from lab.certs import append_ca, cert_states, make_certs, serial, x509
from lab.etcd import Member
from lab.shell import LabError, sh


def show(label: str, text: object, *, holds: object = True) -> None:
    print(f"   {label:<12}{text}", flush=True)
    if not holds:
        raise LabError("the line above is not what should have happened")


def play(lab: Loopback, title: str, **variables: Any) -> Run:
    print(f"\n{title}", flush=True)
    start = time.monotonic()
    run = lab.playbook("etcd_certs.yml", extra_vars=variables)
    options = "".join(f" -e {name}={value}" for name, value in variables.items())
    changed = ", ".join(sorted({task.target for task in run.tasks if task.status == "changed"})) or "nothing"
    show("ran", f"ansible-playbook etcd_certs.yml{options}  ({time.monotonic() - start:.1f} s)")
    show("changed", changed)
    return run


def served_serial(member: Member) -> str:
    cert, key = member.pair("admin")
    address = member.client_url.removeprefix("https://")
    handshake = sh("openssl", "s_client", "-connect", address, "-cert", cert, "-key", key, check=False)
    return sh("openssl", "x509", "-noout", "-serial", stdin=handshake.stdout).stdout.strip().removeprefix("serial=")


def show_no_restart(lab: Loopback, pids: dict[str, int]) -> None:
    same = lab.etcd.pids() == pids
    show("restarts", f"{'none' if same else 'some'}: the PIDs are {list(lab.etcd.pids().values())}", holds=same)


def issue(lab: Loopback) -> None:
    play(lab, "1. Issue: three members and a control plane, starting from nothing")
    for host in lab:
        names = sorted(file.name for file in host.cert_dir.glob("*.pem") if not file.name.endswith("-key.pem"))
        show(host.name, " ".join(names))
    lab.etcd.start()
    health = lab.etcd.etcdctl("endpoint", "health", "--cluster")
    show(
        "etcdctl",
        f"{(health.stdout + health.stderr).count('is healthy')} members started on these files and are healthy",
    )


def run_again(lab: Loopback) -> None:
    files, pids = cert_states(lab), lab.etcd.pids()
    run = play(lab, "2. A second run")
    same = sum(files.get(name) == state for name, state in cert_states(lab).items())
    show("files", f"{same} of {len(files)} keep their bytes and mtime", holds=same == len(files) and not run.changed)
    show_no_restart(lab, pids)


def renew(lab: Loopback) -> None:
    member, pids = lab.etcd["e2"], lab.etcd.pids()
    cert, _ = member.pair("member")
    names = x509(cert, "-ext", "subjectAltName").splitlines()[1].replace("IP Address", "IP")
    make_certs(member.cert_dir, "member-e2", sans=names, days=5)
    before, old_serial = x509(cert, "-enddate").removeprefix("notAfter="), served_serial(member)

    play(lab, "3. Renewal: e2's certificate has five days left", etcd_certs_renew_before="30d")
    show("expiry", f"{before} -> {x509(cert, '-enddate').removeprefix('notAfter=')}")
    served = served_serial(member)
    show("served", f"{old_serial} -> {served}", holds=served != old_serial)
    show("on disk", serial(cert), holds=serial(cert) == served)
    show_no_restart(lab, pids)


def roll_in_a_ca(lab: Loopback) -> None:
    other = lab.dir / "other-ca"
    append_ca([lab[member.name] for member in lab.etcd], make_certs(other, "node-guest"))
    guest = other / "node-guest.pem", other / "node-guest-key.pem"

    def accepting() -> int:
        ask = ["--command-timeout=1s", "--dial-timeout=1s", "get", "anything"]
        return sum(lab.etcd.etcdctl(*ask, on=m.name, pair=guest, check=False).returncode == 0 for m in lab.etcd)

    pids, before = lab.etcd.pids(), accepting()
    with lab.etcd.writer() as writes:
        run = play(lab, "4. Drift: a second CA was added to ca.pem, which etcd reads only when it starts")
    for task in run.tasks:
        if task.action == "etcd_restart_if_drift":
            reasons = ", ".join(dict.fromkeys(reason["code"] for reason in task.result["reasons"]))
            old, new = pids[task.target], lab.etcd[task.target].pid()
            show(task.target, f"{reasons}: {task.result['state']}, PID {old} -> {new}")
    after = accepting()
    show("new CA", f"its client was accepted by {before} members, and now by {after}", holds=(before, after) == (0, 3))
    quorum = "lost" if writes.quorum_lost else "kept"
    summary = f"{writes.acknowledged} acknowledged, {writes.lost} lost, longest gap {writes.longest_gap:.2f} s"
    show("writes", f"{summary}, quorum {quorum}", holds=writes.safe)


def main() -> None:
    with Loopback(3, ["cp"]) as lab:
        for step in (issue, run_again, renew, roll_in_a_ca):
            step(lab)
    print("\nThe members are stopped and their files are removed.")


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"the demo failed: {error}")
