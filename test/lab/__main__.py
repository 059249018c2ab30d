"""Test hosts that outlive one process, for Molecule and for trials. Run it in test/, as root.

python -m lab up DIR e1 e2 e3 cp w1    boot hosts; names that start with e are members,
                                       with c control planes, and the others workers
python -m lab on DIR HOST COMMAND...   run a command on a host
python -m lab run DIR COMMAND...       run a command, such as ansible-playbook, on the controller
python -m lab down DIR                 remove a lab, also one that a killed test left in /tmp/cclab-*
"""

import os
import sys
from pathlib import Path

from lab.hosts import Lab
from lab.shell import LabError
from lab.tools import ansible_bin


def up(directory: Path, names: list[str]) -> None:
    if directory.exists():
        raise LabError(f"{directory} exists, and `down` would delete it; name a new directory")
    lab = Lab(names, directory)
    try:
        lab.up()
    except BaseException:
        lab.down()
        raise
    members, control_plane = ([name for name in names if name[0] == letter] for letter in "ec")
    print(lab.inventory(members, control_plane, [name for name in names if name[0] not in "ec"]))


def run(lab: Lab, command: list[str]) -> None:
    env = {"ANSIBLE_INVENTORY": str(lab.inventory_file), "PATH": f"{ansible_bin()}:{os.environ['PATH']}"}
    os.execvpe(lab.prefix[0], [*lab.prefix, *command], {**os.environ, **lab.env, **env, "LAB_EVENTS": os.devnull})


def main() -> None:
    match sys.argv[1:]:
        case ["up", directory, *names] if names:
            up(Path(directory).resolve(), names)
        case ["on", directory, host, *command] if command:
            argv = Lab.attach(Path(directory).resolve())[host].command(*command)
            os.execvp(argv[0], argv)
        case ["run", directory, *command] if command:
            run(Lab.attach(Path(directory).resolve()), command)
        case ["down", directory]:
            if Path(directory, "hosts.json").exists():
                Lab.attach(Path(directory).resolve()).down()
        case _:
            sys.exit(__doc__)


try:
    main()
except LabError as error:
    sys.exit(str(error))
