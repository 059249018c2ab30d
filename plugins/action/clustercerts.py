"""The action plugin behind every clustercerts module. It holds no certificate logic.

Each module's name is a link to this file.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail, AnsibleError
from ansible.utils.display import Display

# Through the shim this file is loaded outside any collection, where no package import can reach its helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

import clustercerts_cluster as cluster
import clustercerts_journal as journal
import clustercerts_mailbox as mailbox
import clustercerts_survey as survey
from clustercerts_ansible import CORE, Action, untrusted
from clustercerts_names import ROLES, SURVEYED
from clustercerts_summary import Summary, write_audit_reports
from clustercerts_transport import Transport, give_up_on_a_dead_host

# As in roles/cert_audit/vars/main.yml.
AUDIT_ROOM = 48_000_000


class ActionModule(Action):
    """Runs a module from the binary that fits the host."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        task_vars = task_vars or {}
        super().run(tmp, task_vars)
        module = self.task.action.rpartition(".")[2]
        self._refuse_hosts_out_of_step()
        give_up_on_a_dead_host(self)
        if module == "cert_summary":
            return self._summarise(task_vars)

        host = str(self.task.delegate_to or task_vars["inventory_hostname"])
        if host == "localhost" and host not in task_vars["groups"]["all"]:
            host = "(controller)"
        excused = self.task.failed_when or self.task.ignore_errors or self.task.ignore_unreachable
        try:
            variables = survey.HostVariables(self, task_vars)
            result = variables.reach(lambda transport: self._run_module(module, host, task_vars, variables, transport))
        except AnsibleError as error:
            journal.note(host, module, {"failed": True, "msg": str(error)}, failure_counts=not excused)
            raise
        journal.note(host, module, result, failure_counts=not excused)
        if not self._in_our_role():
            return result
        if result.get("failed") and not excused:
            result = self._tell_failure(host, result)
        return self._for_printing(module, result, task_vars)

    def _run_module(
        self, module: str, host: str, task_vars: dict[str, Any], variables: survey.HostVariables, transport: Transport
    ) -> dict[str, Any]:
        args = journal.restore_payloads(self.task.args)
        step = f"{module} {args.get('of', '')}".strip()
        if step in SURVEYED:
            result = survey.take(module, step, args, variables, transport)
            # What the silence of a consulted host means is for the plan to say. Ansible would end the play for all.
            consulted = transport.outside_limit or (self.task.delegate_to and self._in_our_role())
            return {**result, "failed": False, "unreachable": False} if consulted else result
        if module == "certs_plan":
            return self._plan(host, args, transport, task_vars)
        if step == "certs_apply":
            name = args.pop("name", host)
            result = transport.run(module, args | {"deliveries": mailbox.deliveries(name)})
            if (request := result.pop("request", None)) and not result.get("failed"):
                mailbox.ask(name, request)
                result["asked"] = True
            return result
        if module == "certs_sign":
            result = transport.run(module, args | {"requests": mailbox.requests()})
            mailbox.deliver(result.pop("deliveries", None) or {})
            return result
        return transport.run(module, args)

    def _plan(self, host: str, args: dict[str, Any], transport: Transport, task_vars: dict[str, Any]) -> dict[str, Any]:
        mailbox.clear()
        # When no member answers, another host runs etcd's plan in order to say so. It must get no secret.
        if args["of"] == "etcd" and host not in task_vars["groups"].get("etcd", []):
            args = {name: value for name, value in args.items() if not name.startswith("ca_")}
        if args["of"] == "audit":
            args |= {"cluster": cluster.name(task_vars, self.templar), "source": cluster.source(task_vars)}
        result = transport.run("certs_plan", args)
        if args["of"] == "audit" and not result.get("failed"):
            write_audit_reports(args["output_dir"], args["cluster"], result["files"])
            result |= untrusted({"cluster": args["cluster"]})
        # Work on etcd restarts API servers and moves the plugins' files, which would outdate a plan for Kubernetes.
        if args["of"] == "etcd" and result.get("pending") is False and not result.get("failed"):
            result |= self._ask_whether_kube_is_idle(host, transport, result, task_vars)
        return result

    def _ask_whether_kube_is_idle(
        self, host: str, transport: Transport, result: dict[str, Any], task_vars: dict[str, Any]
    ) -> dict[str, Any]:
        """For renew.yml. On any other answer than yes it looks again, and that plan says what is due or wrong."""
        if not any(host in task_vars["groups"].get(group, []) for group in ("etcd", "kube_control_plane")):
            return {}
        try:
            options = self.templar.template(task_vars.get("etcd_certs_then_kube_plan"))
        except AnsibleError:
            return {}
        plan = transport.run("certs_plan", journal.restore_payloads(options)) if options else {}
        if plan.get("failed") or plan.get("pending") is not False:
            return {}
        journal.note(host, "certs_plan", plan, failure_counts=False)
        return {"kube_is_idle": True, "warnings": [*result.get("warnings", []), *plan.get("warnings", [])]}

    def _summarise(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        summary = Summary(task_vars, self.templar)
        result = summary.make_here()
        if result is None:
            variables = survey.HostVariables(self, task_vars)
            result = variables.reach(lambda transport: transport.run("cert_summary", summary.args()))
        summary.tell(result)
        if result.get("failed"):
            result.pop("lines", None)  # Ansible would print them again.
        return untrusted(result)

    def _tell_failure(self, host: str, result: dict[str, Any]) -> dict[str, Any]:
        """Ansible prints the result as one line of JSON, and only from 2.19 on the message as well."""
        if CORE < (2, 19) and not self.task.no_log and "json" not in constants.DEFAULT_STDOUT_CALLBACK:
            # A host's text must not steer the terminal.
            text = "".join(c if c.isprintable() or c == "\n" else "?" for c in f"{host}: {result.get('msg')}")
            Display().display(text, color=constants.COLOR_ERROR)
        return {key: value for key, value in result.items() if value}

    def _for_printing(self, module: str, result: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        """Ansible prints a result that failed, and under -v every one. Payloads show only from -vvv on."""
        verbosity = Display().verbosity
        if verbosity >= 3 or not (verbosity or result.get("failed") or result.get("unreachable")):
            return result
        result.pop("files", None)
        # The audit's role cuts a survey that is over its host's share, so it has to see that one.
        is_audit = module == "certs_survey" and self.task.args["of"] == "audit"
        longest = AUDIT_ROOM // len(task_vars["ansible_play_hosts_all"]) if is_audit else sys.maxsize
        hidden: dict[str, Any] = journal.hide_payloads(result, longest)
        return hidden

    def _in_our_role(self) -> bool:
        return self.role_path is not None and self.role_path.parent == ROLES

    def _refuse_hosts_out_of_step(self) -> None:
        """Our roles plan from every host's survey, and restart one host at a time."""
        strategy = str(self.task.get_play().strategy)
        if strategy.endswith(("free", "host_pinned")) and self._in_our_role():
            raise AnsibleActionFail(
                f"refusing to run under the strategy {strategy}: the hosts must take each step together\n"
                "hint: set `strategy: linear` on the play, or ANSIBLE_STRATEGY=linear for this run"
            )
