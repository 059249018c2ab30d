"""The collection as a user gets it, outside the checkout, and the installer."""

import json
import os
import platform
import shutil

import pytest

from lab import ROOT, Lab, install_etcd
from lab.shell import sh
from lab.tools import ansible_bin

# Some of these tests rebuild library/, which would spoil another's comparison of two tarballs.
pytestmark = pytest.mark.xdist_group("installs")

UPSTREAM_TASKS = [
    {"include_tasks": name, "when": ['cert_management == "script"']}
    for name in ("check_certs.yml", "gen_certs_script.yml")
]


def ansible(lab, program, *args, **options):
    quiet = {"LAB_EVENTS": os.devnull}
    return lab.run(
        ansible_bin() / program, *args, env={**lab.env, **quiet, **options.pop("env", {})}, timeout=900, **options
    )


def pack(directory):
    sh(ansible_bin() / "python", ROOT / "scripts/dist.py", directory, env={"LC_ALL": "C.UTF-8"})
    (tarball,) = directory.glob("*.tar.gz")
    return tarball


def play(lab, name, *args, **options):
    return ansible(
        lab,
        "ansible-playbook",
        "-i",
        lab.inventory_file,
        f"clustercerts.kubespray.{name}",
        *args,
        cwd=lab.dir,
        **options,
    )


def checkout(directory, version="2.30.0", tasks=UPSTREAM_TASKS):
    """Only what the installer reads. test/kubespray installs into the real thing."""
    files = {
        "galaxy.yml": f"version: {version}\n",
        "playbooks/install_etcd.yml": "- roles:\n    - role: etcd\n      tags: etcd\n",
        "roles/etcd/tasks/main.yml": json.dumps(tasks),
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def assert_does_the_job(lab, tmp_path, **options):
    play(lab, "etcd_certs", **options)
    lab.etcd.start()
    assert play(lab, "etcd_certs", **options).stdout.count("changed=0") == 5
    assert "[NOW] stage" in play(lab, "rotate_etcd_ca", "--check", **options).stdout

    kubespray = checkout(tmp_path / "kubespray")
    play(lab, "install", f"--extra-vars=kubespray_dir={kubespray}", **options)
    # Through the link, the role is outside its collection and must still find its plugin.
    linked = kubespray / "playbooks/linked.yml"
    linked.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "roles": ["etcd_certs"]}]))
    assert not lab.playbook(linked).changed

    modules = sorted(path.stem for path in ROOT.glob("plugins/modules/*.py"))
    docs = json.loads(
        ansible(lab, "ansible-doc", "--json", *(f"clustercerts.kubespray.{name}" for name in modules)).stdout
    )
    assert len(docs) == len(modules)
    assert all(page["doc"]["options"] and page["examples"] and page["return"] for page in docs.values())


@pytest.mark.core
def test_the_tarball_is_reproducible_and_needs_no_go(new, tmp_path):
    tarball = pack(tmp_path / "first")
    assert tarball.read_bytes() == pack(tmp_path / "second").read_bytes()

    ansible(new, "ansible-galaxy", "collection", "install", "--offline", tarball)

    assert_does_the_job(new, tmp_path, env={"PATH": path_without_go(tmp_path)})

    change_the_source(new)
    outdated = play(new, "etcd_certs", env={"PATH": path_without_go(tmp_path)}, check=False)
    assert outdated.returncode and "built from another source" in outdated.stdout


def installed(lab):
    return lab.dir / "ansible/collections/ansible_collections/clustercerts/kubespray"


def change_the_source(lab):
    """Far from any module, and with an old date, as after a checkout of an earlier commit."""
    file = installed(lab) / "internal/pki/keys.go"
    file.write_text(file.read_text() + "// Changed.\n")
    os.utime(file, (0, 0))


def test_a_checkout_shows_a_modules_page(new):
    shown = ansible(new, "ansible-doc", "--json", "-M", ROOT / "library", "etcd_cert")

    page = json.loads(shown.stdout)["etcd_cert"]
    assert page["doc"]["options"]["days"]["default"] == 36500
    assert page["examples"].startswith("- name:")
    assert "certificates" in page["return"]


def path_without_go(tmp_path):
    """Every program of /usr/bin and /bin but go."""
    programs = tmp_path / "programs"
    programs.mkdir(exist_ok=True)
    for directory in ("/usr/bin", "/bin"):
        for entry in os.scandir(directory):
            if entry.name != "go" and not os.path.lexists(programs / entry.name):
                (programs / entry.name).symlink_to(entry.path)
    return str(programs)


def commit_working_tree(directory):
    """A new repository with the project's files as they are now, committed or not."""
    names = sh("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.split("\0")[:-1]
    for name in (name for name in names if os.path.lexists(ROOT / name)):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name, follow_symlinks=False)
    commit(directory)
    return directory


def commit(directory):
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.test"]
    for command in (["init"], ["add", "--all"], ["commit", "--message=The working tree"], ["rev-parse", "HEAD"]):
        done = sh(*git, *command, env={"GIT_CONFIG_GLOBAL": os.devnull})
    return done.stdout[:12]


def test_only_a_change_to_the_source_makes_another_release(tmp_path):
    repository = commit_working_tree(tmp_path)

    def ask():
        return [sh(repository / "scripts/source.sh", what).stdout.strip() for what in ("digest", "release")]

    digest, release = ask()
    for name in ("README.md", "internal/pki/pki_test.go", "internal/moduletest/run.go", "roles/etcd/tasks/main.yml"):
        (repository / name).write_text("changed")
    commit(repository)
    assert ask() == [digest, release]

    (repository / "internal/audit/page/page.css").write_text("changed")
    changed, modified = ask()
    assert (changed != digest, modified) == (True, f"{release}.modified")
    newest = commit(repository)
    assert ask() == [changed, f"{release[:-12]}{newest}"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["tarball", "git"])
def test_the_everyday_playbooks_run_from_a_collection(source, tmp_path):
    with Lab(["e1"]) as lab:
        (host,) = lab
        etcd = install_etcd(lab, ["e1"])
        lab.inventory(["e1"], variables={"etcd_certs_key_type": "ecdsa"})
        if source == "git":
            where, env = [f"git+file://{commit_working_tree(tmp_path / 'repository')}"], {"ARCHES": "native"}
        else:
            where, env = ["--offline", pack(tmp_path)], {"PATH": path_without_go(tmp_path)}
        ansible(lab, "ansible-galaxy", "collection", "install", *where)

        play(lab, "renew", env=env)
        etcd.start()
        assert "Nothing to do" in play(lab, "renew", env=env).stdout
        assert "the timer is on e1" in play(lab, "timer", env=env).stdout
        play(lab, "audit", env=env)

        report = json.loads((lab.dir / "cert-audit/inventory/report.json").read_text())
        version = host.run("clustercerts version").stdout
        assert (report["verdict"], version) == ("ok", f"clustercerts {report['release']}\n")
        assert ("+source." if source == "git" else "+commit.") in version
        if source == "git":
            change_the_source(lab)
            play(lab, "timer", env=env)
            assert host.run("clustercerts version").stdout != version
        play(lab, "purge", env=env)
        assert host.run("command -v clustercerts", check=False).returncode


@pytest.mark.slow
def test_an_install_from_git_builds_on_first_use_or_says_that_go_is_needed(new, tmp_path):
    repository = commit_working_tree(tmp_path / "repository")
    ansible(new, "ansible-galaxy", "collection", "install", f"git+file://{repository}")

    without_go = play(new, "etcd_certs", env={"PATH": path_without_go(tmp_path)}, check=False)
    assert "needs Go on the controller" in without_go.stdout

    assert_does_the_job(new, tmp_path, env={"ARCHES": "native"})


@pytest.mark.parametrize(
    "shape",
    [
        {"version": "2.26.0"},
        {"tasks": [{"include_tasks": "check_certs.yml"}, UPSTREAM_TASKS[1]]},
        {"tasks": [*UPSTREAM_TASKS, {"include_tasks": "more_certs.yml"}]},
    ],
)
def test_the_installer_refuses_a_shape_that_it_does_not_know(new, tmp_path, shape):
    run = new.playbook("install.yml", extra_vars={"kubespray_dir": checkout(tmp_path, **shape)}, may_fail=True)

    assert "older than 2.27, or its etcd role has changed" in run.output
    assert not (tmp_path / "playbooks/roles").exists()


def test_the_installer_leaves_your_own_role_alone(new, tmp_path):
    own = checkout(tmp_path) / "playbooks/roles/etcd"
    own.mkdir(parents=True)

    for state in ("present", "absent"):
        run = new.playbook("install.yml", extra_vars={"kubespray_dir": tmp_path, "state": state}, may_fail=True)
        assert "is not a link to clustercerts" in run.output
    assert [path.name for path in own.parent.iterdir()] == ["etcd"]


def files_of(directory):
    return {path: path.is_dir() or path.read_bytes() for path in directory.rglob("*")}


def guardable(lab, **files):
    """A checkout whose stock role says that it ran, and the inventory's files."""
    kubespray = checkout(lab.dir / "kubespray")
    for name, text in files.items():
        (lab.inventory_file.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.inventory_file.parent / name).write_bytes(text.encode())
    task = {"debug": {"msg": "stock has {{ cert_management }} and {{ kept | default('nothing') }}"}}
    (kubespray / "playbooks/cluster.yml").write_text(
        json.dumps([{"hosts": "e1", "gather_facts": False, "tasks": [task]}])
    )
    return kubespray


def make(target, **variables):
    settings = [f"{name}={value}" for name, value in variables.items()]
    path = f"{ansible_bin()}:{os.environ['PATH']}"
    return sh("make", "-C", ROOT, target, *settings, "ARCHES=native", env={"PATH": path}, timeout=900).stdout


@pytest.mark.core
def test_the_guard_stops_a_kubespray_that_the_link_does_not_reach(new):
    kubespray = guardable(new, **{"group_vars/all/all.yml": "kept: this\ncert_management: script\n"})
    link, before = kubespray / "playbooks/roles/etcd", files_of(new.inventory_file.parent)

    def stops(directory):
        run = new.playbook(directory / "playbooks/cluster.yml", may_fail=True)
        assert ("make install" if run.code else "stock has script and this") in run.output
        return run.code != 0

    assert make("install", KUBESPRAY_DIR=kubespray).count("Recommended") == 1
    assert "Recommended" not in make("install", KUBESPRAY_DIR=kubespray, INVENTORY=new.inventory_file)
    assert not stops(kubespray)
    assert stops(shutil.copytree(kubespray, new.dir / "ansible_collections/kubernetes_sigs/kubespray", symlinks=True))
    link.unlink()
    link.symlink_to("moved/away")
    assert stops(kubespray)

    own = new.dir / "own.yml"
    own.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "roles": [str(ROOT / "roles/etcd_certs")]}]))
    assert new.playbook(own, check=True).changed, "our roles need no link"

    make("uninstall", KUBESPRAY_DIR=kubespray)
    assert files_of(new.inventory_file.parent) == before
    assert not link.parent.exists()


@pytest.mark.parametrize(
    "files",
    [{}, {"group_vars/all.yml": "\ufeff# mine\r\n---\r\n# cert_management: none\r\nkept: this"}],
    ids=["no group_vars", "one file"],
)
def test_the_guard_alone_hides_no_variable_and_leaves_no_trace(new, files):
    kubespray, inventory = guardable(new, **files), new.inventory_file.parent
    before = files_of(inventory)
    alone = {"kubespray_dir": "", "kubespray_inventory": inventory}

    new.playbook("install.yml", extra_vars=alone)

    assert "make install" in new.playbook(kubespray / "playbooks/cluster.yml", may_fail=True).output
    listed = json.loads(ansible(new, "ansible-inventory", "-i", new.inventory_file, "--host", "e1").stdout)
    assert listed.get("kept") == ("this" if files else None)
    assert not new.playbook("install.yml", extra_vars=alone).changed
    new.playbook("install.yml", extra_vars={**alone, "state": "absent"})
    assert files_of(inventory) == before


@pytest.mark.parametrize(
    ("files", "message", "fails"),
    [
        ({"group_vars/all/all.yml": "cert_management: none"}, "so it gets no guard", False),
        ({"group_vars/etcd.yml": "cert_management: script"}, "etcd.yml would override the guard", True),
        ({"group_vars/all.yml": '{"kept": "this"}'}, "move the file into a new directory", True),
    ],
)
def test_no_guard_is_written_that_would_do_harm_or_nothing(new, files, message, fails):
    kubespray = guardable(new, **files)
    before = files_of(new.inventory_file.parent)

    run = new.playbook("install.yml", extra_vars={"kubespray_dir": kubespray}, may_fail=True)

    assert message in run.output
    assert (run.code != 0, (kubespray / "playbooks/roles").exists()) == (fails, not fails)
    assert files_of(new.inventory_file.parent) == before


def test_a_setting_of_none_in_any_source_keeps_the_guard_out(new):
    kubespray, other = guardable(new), new.dir / "common/inventory.prod"
    other.parent.mkdir()
    other.write_text("[all:vars]\ncert_management=none\n")
    before = files_of(new.inventory_file.parent)

    run = new.playbook("install.yml", "-i", other, extra_vars={"kubespray_dir": kubespray})

    assert f"{other} sets cert_management" in run.output
    assert files_of(new.inventory_file.parent) == before


def test_a_copied_checkout_unguards_only_its_own_inventory(new):
    old = guardable(new)
    shutil.copytree(new.inventory_file.parent, old / "inventory/mycluster")
    options = {"kubespray_dir": old, "kubespray_inventory": old / "inventory"}
    assert "would never be read" in new.playbook("install.yml", extra_vars=options, may_fail=True).output
    make("install", KUBESPRAY_DIR=old, INVENTORY=old / "inventory/mycluster")
    copy = shutil.copytree(old, new.dir / "copy", symlinks=True)

    assert f"No guard is left in {copy}/inventory/mycluster" in make("uninstall", KUBESPRAY_DIR=copy)

    assert [len(list(checkout.rglob("00-clustercerts.yml"))) for checkout in (old, copy)] == [1, 0]


@pytest.mark.slow
def test_an_arm64_member_among_amd64_ones(stock, tmp_path):
    """The host's uname says aarch64, and the binary chosen for it then runs under qemu-user."""
    qemu = shutil.which("qemu-aarch64-static") or shutil.which("qemu-aarch64")
    if not qemu or platform.machine() != "x86_64":
        pytest.skip("NOT RUN: it needs an amd64 machine and the package qemu-user")
    sh(ROOT / "scripts/build.sh", env={"ARCHES": "arm64"}, timeout=900)
    uname = tmp_path / "uname"
    uname.write_text("#!/bin/sh\necho aarch64\n")
    uname.chmod(0o755)
    playbook = tmp_path / "arm.yml"
    task = {
        "certs_survey": {"of": "etcd"},
        "environment": {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        "failed_when": False,
    }
    playbook.write_text(json.dumps([{"hosts": "e1", "gather_facts": False, "tasks": [task]}]))
    stock.playbook(playbook, env={"ANSIBLE_ACTION_PLUGINS": str(ROOT / "plugins/action")})
    (binary,) = (stock["e1"].dir / "bin/etcd-scripts").iterdir()
    assert binary.read_bytes() == (ROOT / "library/clustercerts-linux-arm64").read_bytes()

    def run(module, **args):
        settings = {"_ansible_module_name": module, "env_file": str(stock.etcd["e1"].env_file), **args}
        return json.loads(sh(qemu, binary, "-", stdin=json.dumps(settings)).stdout)

    issued = run("etcd_cert", host="e1", cert_dir=str(stock["e1"].cert_dir), names=["arm.example.test"])
    command = stock.host_vars("e1")["etcd_certs_restart_command"]
    restarted = run("etcd_restart_if_drift", restart="change", restart_command=command, snapshot=False)

    assert restarted["restarted"]
    assert restarted["served_serial"] == issued["certificates"]["member"]["serial_after"]
    assert stock.etcd.healthy()
