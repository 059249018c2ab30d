"""Prints a run's closing lines and writes its files on the controller. The words are cert_summary's."""

from __future__ import annotations

import atexit
import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import clustercerts_binaries as binaries
import clustercerts_cluster as cluster
import clustercerts_journal as journal
from ansible import constants
from ansible.errors import AnsibleActionFail
from ansible.utils.display import Display

# It holds the size that the journal had at the last summary, and the hosts that had been lost.
TOLD = journal.DIRECTORY / "clustercerts-told"
# Set by roles/kubernetes/preinstall/tasks/closing.yml.
LOST_EARLIER = "kubespray_has_lost"

AUDIT_REPORTS = ("report.json", "report.html", "report.prom")


class Summary:
    """The summary of the run so far, with the settings of one host."""

    _watching = False

    def __init__(self, variables: Mapping[str, Any], templar: Any) -> None:
        file = templar.template(variables.get("certs_result_file"))
        self._file = Path(str(file)).expanduser().absolute() if file else None
        self._check_mode = bool(variables.get("ansible_check_mode"))
        self._is_early = bool(variables.get("etcd_certs_before_kubespray"))
        playing = set(variables["ansible_play_hosts"])
        lost_earlier = templar.template(variables.get(LOST_EARLIER, []))
        hosts = dict.fromkeys([*variables["ansible_play_hosts_all"], *lost_earlier])
        self._args = {
            "cluster": cluster.name(variables, templar),
            "lost": [host for host in hosts if host not in playing],
            "certs_fail_if_pending": templar.template(variables.get("certs_fail_if_pending")),
        }

    def args(self) -> dict[str, Any]:
        return {**self._args, "journal": journal.packed()}

    def make_here(self, **more: Any) -> dict[str, Any] | None:
        """Run the module on the controller. None if no binary can run there, as on a Mac."""
        binary = binaries.by_machine().get(platform.machine()) if sys.platform == "linux" else None
        if not binary or not os.access(binary.path, os.X_OK):
            return None
        args = {**self.args(), **more, "_ansible_module_name": "cert_summary", "_ansible_check_mode": self._check_mode}
        done = subprocess.run([binary.path, "-"], input=json.dumps(args).encode(), capture_output=True, check=False)
        result: dict[str, Any] = json.loads(done.stdout)
        return result

    def tell(self, result: dict[str, Any], *, aloud: bool = True) -> None:
        text = result.pop("file", None)
        if self._is_early:
            return  # Kubespray's tasks are yet to run, and one of them may fail.
        told = [journal.size(), sorted(self._args["lost"])]
        # A line among the output of a JSON callback would break it.
        if aloud and told != _told() and result.get("lines") and "json" not in constants.DEFAULT_STDOUT_CALLBACK:
            Display().display("\n".join(result["lines"]))
        TOLD.write_text(json.dumps(told))
        if self._file and text:
            write(self._file, str(text))

    def watch(self) -> None:
        """A run in which every host fails reaches no summary. It must not leave an earlier run's result either."""
        if Summary._watching:
            return
        Summary._watching = True
        if self._file:
            self._claim(self._file)
        atexit.register(self._tell_what_is_untold)

    @staticmethod
    def _claim(file: Path) -> None:
        if file.exists() and not file.is_file():
            raise AnsibleActionFail(f"certs_result_file is {file}, which is not a file\nhint: name a file of its own")
        write(file, "")
        file.unlink()

    def _tell_what_is_untold(self) -> None:
        if _told()[0] == journal.size():
            return
        self._is_early = False
        if (journal.size() or self._file) and (result := self.make_here(cut_short=True)):
            self.tell(result, aloud=result.get("status") in ("failed", "waiting"))


def _told() -> list[Any]:
    told: list[Any] = json.loads(TOLD.read_text()) if TOLD.exists() else [None, []]
    return told


def write_audit_reports(directory: str, name: str, files: Mapping[str, Any]) -> None:
    """The cluster has a directory of its own. The one above has the latest audit of any cluster."""
    cluster.refuse_a_namesake(Path(directory, name, "report.json"), str(files["report.json"]))
    for place in (Path(directory, name), Path(directory)):
        for report in AUDIT_REPORTS:
            write(place / report, str(files[report]))


def write(path: Path, text: str) -> None:
    """Whoever reads the file, such as node_exporter, never sees half of it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".clustercerts") as scratch:
            new = Path(scratch, "new")
            new.write_text(text, encoding="utf-8")
            new.chmod(0o644)
            new.replace(path)
    except OSError as error:
        raise AnsibleActionFail(
            f"cannot write {path} on the controller: {error.strerror}\nhint: choose a place that you may write to"
        ) from None
