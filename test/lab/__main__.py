"""Labs that outlive one process, for Molecule and for trials. Run it in test/.

python -m lab loopback DIR             lay out three members and two clients, without root
python -m lab up DIR e1 e2 e3 cp w1    boot hosts; names that start with e are members,
                                       with c control planes, and the others workers
python -m lab etcd DIR                 install etcd on those members, without starting it
python -m lab on DIR HOST COMMAND...   run a command on a host
python -m lab run DIR COMMAND...       run a command, such as etcdctl, where it can reach the hosts
python -m lab down DIR                 remove a lab, also one that a killed test left in /tmp/cclab_*

The first two print the path of an inventory that works with any ansible-playbook.
"""

import os
import shlex
import sys
from pathlib import Path

from lab.controller import Controller
from lab.hosts import Lab
from lab.loopback import Loopback
from lab.shell import LabError
from lab.systemd import install_etcd
from lab.tools import ansible_bin


def unused(directory: Path) -> Path:
    if directory.exists():
        raise LabError(f"{directory} exists, and `down` would delete it; name a new directory")
    return directory


def up(lab: Controller) -> None:
    try:
        lab.up()
    except BaseException:
        lab.down()
        raise


def named(lab: Lab, letter: str) -> list[str]:
    return [host.name for host in lab if host.name.startswith(letter)]


def write_inventory(lab: Lab) -> Path:
    """Carry in variables what Lab.playbook gives Ansible through its namespace and environment."""
    variables = {
        "ansible_user": "root",
        "ansible_python_interpreter": lab.env["ANSIBLE_PYTHON_INTERPRETER"],
        "ansible_ssh_private_key_file": str(lab.key),
        "ansible_ssh_common_args": lab.env["ANSIBLE_SSH_COMMON_ARGS"],
        "ansible_control_path_dir": lab.env["ANSIBLE_SSH_CONTROL_PATH_DIR"],
    }
    for program in ("ssh", "sftp", "scp"):
        wrapper = lab.dir / f"{program}.sh"
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(lab.prefix)} {program} "$@"\n')
        wrapper.chmod(0o755)
        variables[f"ansible_{program}_executable"] = str(wrapper)
    workers = [host for host in lab if not host.name.startswith(("e", "c"))]
    return lab.inventory(named(lab, "e"), named(lab, "c"), workers, variables=variables)


def run(lab: Lab, command: list[str]) -> None:
    env = {"ANSIBLE_INVENTORY": str(lab.inventory_file), "PATH": f"{ansible_bin()}:{os.environ['PATH']}"}
    os.execvpe(lab.prefix[0], [*lab.prefix, *command], {**os.environ, **lab.env, **env, "LAB_EVENTS": os.devnull})


def down(directory: Path) -> None:
    if (directory / "hosts.json").exists():
        Lab.attach(directory).down()
    elif (directory / "hosts/e1/etcd.env").exists():
        Loopback(directory=directory).down()


def main(action: str, directory: Path, arguments: list[str]) -> None:
    match action, arguments:
        case "loopback", []:
            up(loopback := Loopback(3, ["cp"], ["w1"], directory=unused(directory)))
            print(loopback.inventory_file)
        case "up", [_, *_]:
            up(lab := Lab(arguments, unused(directory)))
            print(write_inventory(lab))
        case "etcd", []:
            lab = Lab.attach(directory)
            install_etcd(lab, named(lab, "e"))
        case "on", [host, *command] if command:
            argv = Lab.attach(directory)[host].command(*command)
            os.execvp(argv[0], argv)
        case "run", [_, *_]:
            run(Lab.attach(directory), arguments)
        case "down", []:
            down(directory)
        case _:
            sys.exit(__doc__)


if len(sys.argv) < 3:
    sys.exit(__doc__)
try:
    main(sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:])
except LabError as error:
    sys.exit(str(error))
