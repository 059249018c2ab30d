# Generated from the Go structs by `make generate`. The module itself is in the binary.

DOCUMENTATION = r"""
attributes:
  check_mode:
    description: Predicts its changes and makes none.
    support: full
  diff_mode:
    description: Shows nothing under --diff.
    support: none
author: The clustercerts authors
description:
  - Runs once, on a member, with every host's survey. It returns an order for each host that differs, and the members to check for drift.
  - Before it returns work it rehearses the whole job in memory, and refuses now what a later round would refuse or break.
  - Its only change is to store a CA that the plan calls for, and only when the whole plan has been accepted.
module: etcd_plan
options:
  ca_cert:
    description: Your own CA as PEM text, with or without its chain. With an outside signer it names that one's CA, and needs no key.
    type: str
  ca_key:
    description: Its key as PEM text. It is never returned or logged.
    type: str
  ca_passphrase:
    description: The key's passphrase.
    type: str
  client_surveys:
    description: The result of etcd_survey for each of those within --limit.
    elements: str
    type: list
  clients:
    description: The declared clients.
    elements: dict
    suboptions:
      dir:
        description: Where the files and ca.pem go. By default that host's etcd_cert_dir.
        type: str
      host:
        description: Any host of the inventory.
        required: true
        type: str
      name:
        description: Its files are client-NAME.pem and client-NAME-key.pem, and its CN is etcd-client-NAME.
        required: true
        type: str
      owner:
        description: The user that reads them. By default etcd_owner.
        type: str
    type: list
  goal:
    choices:
      - converge
      - renew
      - rotate
      - recover
    default: converge
    description: What to plan.
    type: str
  groups:
    description: Ansible's groups variable.
    type: dict
  has_sign_command:
    default: false
    description: Whether a command is set as the outside signer.
    type: bool
  has_sign_dir:
    default: false
    description: Or a directory.
    type: bool
  host:
    description: The member that this task runs on.
    required: true
    type: str
  in_play:
    description: The hosts that may be changed.
    elements: str
    type: list
  part:
    choices:
      - look
      - replace
      - close
    description: The part of rotate_all.yml that this is.
    type: str
  previous:
    description: The phases of this run's earlier rounds.
    elements: str
    type: list
  record:
    description: That job's record, from the part before.
    type: str
  rotate_from:
    description: Begin a rotation only while the CA with this fingerprint is in use.
    type: str
  rotate_until:
    choices:
      - trust
      - reissue
      - retire
      - rollback
    default: retire
    description: The phase after which a rotation stops.
    type: str
  rounds:
    description: How many rounds the first of them foresaw. It is only shown.
    type: int
  signed_ca:
    description: The intermediate that etcd_sign has returned in this run.
    type: str
  surveys:
    description: The result of etcd_survey for those hosts and for every member. For a host named twice, the later one counts.
    elements: str
    type: list
short_description: Find the cluster's CA and decide what each host needs
"""

EXAMPLES = r"""
- name: Decide
  clustercerts.kubespray.etcd_plan:
    host: "{{ groups.etcd[0] }}"
    groups: "{{ groups }}"
    in_play: "{{ ansible_play_batch }}"
    surveys: "{{ ansible_play_batch | map('extract', hostvars, ['looked', 'survey']) }}"
  delegate_to: "{{ groups.etcd[0] }}"
  run_once: true
  register: plan
"""

RETURN = r"""
again:
  description: Whether another round must follow this one.
  returned: always
  type: bool
api_servers:
  contains:
    allow_outage:
      description: Whether it may restart while no other is ready.
      returned: always
      type: bool
    ca_file:
      description: etcd's CA file there.
      returned: always
      type: str
    host:
      description: The control plane.
      returned: always
      type: str
    kube_cert_dir:
      description: Its certificate directory.
      returned: always
      type: str
    kube_config_dir:
      description: Kubernetes' directory.
      returned: always
      type: str
    kube_manifest_dir:
      description: Its static pods' directory.
      returned: always
      type: str
    peers:
      description: The other control planes.
      elements: str
      returned: always
      type: list
    port:
      description: Their port.
      returned: always
      type: int
  description: The API servers that must load ca.pem.
  elements: dict
  returned: always
  type: list
batch:
  description: What etcd_sign may sign and share.
  returned: when there is one
  type: str
checks:
  description: The closing check for etcd_check, for each host that has one.
  returned: always
  type: dict
clients:
  contains:
    asks:
      description: Whether it needs a certificate.
      returned: always
      type: bool
    check:
      description: The closing check for etcd_check.
      returned: when there is one
      type: str
    host:
      description: Where its files are.
      returned: always
      type: str
    id:
      description: Its name among the requests and deliveries.
      returned: always
      type: str
    order:
      description: The order for etcd_cert.
      returned: when there is one
      type: str
  description: The declared clients that have an order or a check.
  elements: dict
  returned: always
  type: list
first:
  description: The member that installs and tries its certificates before any other host, if any.
  returned: always
  type: str
orders:
  description: The order for etcd_cert, for each host that differs.
  returned: always
  type: dict
outside_batch:
  description: What etcd_sign, on the controller, asks of the outside signer.
  returned: when there is one
  type: str
pending:
  description: Whether there is anything to do.
  returned: always
  type: bool
phase:
  description: What this round is for.
  returned: always
  type: str
phases:
  description: The value of previous for the next round, if there is one.
  elements: str
  returned: always
  type: list
record:
  description: In rotate_all.yml, the job's record with etcd's CA in it.
  returned: when there is one
  type: str
restarts:
  contains:
    allow_outage:
      description: Whether quorum may be lost.
      returned: always
      type: bool
    backup_prefix:
      description: Where the snapshot goes.
      returned: always
      type: str
    client_url:
      description: Where it listens, if no env file says so.
      returned: always
      type: str
    env_file:
      description: Its settings.
      returned: always
      type: str
    etcdctl:
      description: What takes it.
      returned: always
      type: str
    host:
      description: The member.
      returned: always
      type: str
    peer_url:
      description: The same for peers.
      returned: always
      type: str
    pid:
      description: Its process.
      returned: always
      type: int
    planned:
      description: The drift that its new files will cause.
      returned: when there is one
      type: str
    restart:
      description: drift or change.
      returned: always
      type: str
    restart_command:
      description: What restarts it, if not systemd.
      returned: always
      type: str
    service:
      description: etcd or etcd-events.
      returned: always
      type: str
    timeout:
      description: Seconds to wait for it.
      returned: always
      type: int
  description: The members to check for drift, in order.
  elements: dict
  returned: always
  type: list
revivals:
  contains:
    allow_outage:
      description: Whether quorum may be lost.
      returned: always
      type: bool
    backup_prefix:
      description: Where the snapshot goes.
      returned: always
      type: str
    client_url:
      description: Where it listens, if no env file says so.
      returned: always
      type: str
    env_file:
      description: Its settings.
      returned: always
      type: str
    etcdctl:
      description: What takes it.
      returned: always
      type: str
    host:
      description: The member.
      returned: always
      type: str
    peer_url:
      description: The same for peers.
      returned: always
      type: str
    pid:
      description: Its process.
      returned: always
      type: int
    planned:
      description: The drift that its new files will cause.
      returned: when there is one
      type: str
    restart:
      description: drift or change.
      returned: always
      type: str
    restart_command:
      description: What restarts it, if not systemd.
      returned: always
      type: str
    service:
      description: etcd or etcd-events.
      returned: always
      type: str
    timeout:
      description: Seconds to wait for it.
      returned: always
      type: int
  description: The members to restart at once, in a recovery.
  elements: dict
  returned: always
  type: list
rounds:
  description: The value of rounds for it.
  returned: always
  type: int
signer:
  description: The member on which to run etcd_sign, if any.
  returned: always
  type: str
signer_dir:
  description: Its certificate directory.
  returned: always
  type: str
steps:
  description: The files of the role's tasks/steps to run, in order.
  elements: str
  returned: always
  type: list
summary:
  description: The plan in sentences, cut short for a large fleet.
  elements: str
  returned: always
  type: list
title:
  description: What the round is called in the output.
  returned: always
  type: str
undone:
  description: Why the run must fail once the rest is done.
  returned: when there is one
  type: str
"""
