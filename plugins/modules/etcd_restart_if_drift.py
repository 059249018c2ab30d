# Generated from the Go structs by `make generate`. The module itself is in the binary.

DOCUMENTATION = r"""
attributes:
  check_mode:
    description: Predicts its changes and makes none.
    support: full
  diff_mode:
    description: Shows the drift that a restart ends.
    support: full
author: The clustercerts authors
description:
  - Compares the served serial and the trusted CAs with the disk, on the client and the peer port.
  - etcd reads a new leaf at once, so that needs no restart. It reads its CA file only at start, so that does.
  - So do a setting in the env file and a binary that the process has not loaded. Those wait while another member is down.
  - Before a restart it proves that the files would work and that the other members hold quorum, and takes a snapshot. Afterwards it waits for the member to catch up.
  - It is safe to run on all members at once. They take turns through a lock in etcd, the leader last.
  - It never starts a member that is stopped.
module: etcd_restart_if_drift
options:
  allow_outage:
    default: false
    description: Restart even if that costs quorum, as it must with one or two members.
    type: bool
  backup_prefix:
    default: /var/backups
    description: Snapshots go to clustercerts-snapshots in this directory. The last three are kept.
    type: str
  ca_file:
    description: The CA file of both ports, where there is no env_file.
    type: str
  cert_file:
    description: The certificate of both ports, where there is no env_file.
    type: str
  client_url:
    description: The https URL on which it listens for clients, where there is no env_file.
    type: str
  env_file:
    description: The file with the member's ETCD_* settings. By default, /etc/<service>.env.
    type: str
  etcdctl:
    default: /usr/local/bin/etcdctl
    description: The program that takes the snapshot. Failing that, the PATH is searched.
    type: str
  key_file:
    description: Its key.
    type: str
  peer_url:
    description: The same for peers.
    type: str
  planned:
    description: From the roles' plan. In check mode, the drift that the unwritten files would cause.
    type: str
  restart:
    choices:
      - drift
      - change
      - never
    default: drift
    description: drift restarts only when it is needed, change also when a file is newer than the process, and never only reports.
    type: str
  restart_command:
    description: A shell command to use in place of systemctl. It finds the service's name in $ETCD_SERVICE.
    type: str
  saved:
    description: The services that have had their snapshot from an earlier member, and need no other.
    elements: str
    type: list
  serial:
    default: false
    description: Your word that this runs on one member at a time. Where etcd grants no lease, an empty role then serves as the lock.
    type: bool
  service:
    default: etcd
    description: The systemd unit, such as etcd or etcd-events.
    type: str
  snapshot:
    default: true
    description: Take a snapshot first. Members that run in parallel take one between them.
    type: bool
  timeout:
    default: 180
    description: Seconds for the member to come back and catch up.
    type: int
short_description: Restart an etcd member that serves or trusts something other than its files, without costing quorum
"""

EXAMPLES = r"""
- name: Load a changed ca.pem
  clustercerts.kubespray.etcd_restart_if_drift:

- name: Restart etcd-events after any change to its files
  clustercerts.kubespray.etcd_restart_if_drift:
    service: etcd-events
    restart: change
"""

RETURN = r"""
disk_serial:
  description: The serial on disk.
  returned: always
  type: str
pid_after:
  description: The process afterwards, or 0.
  returned: always
  type: int
pid_before:
  description: The process before, or 0.
  returned: always
  type: int
reasons:
  contains:
    code:
      description: A stable reason code.
      returned: always
      type: str
    message:
      description: What is wrong.
      returned: always
      type: str
    path:
      description: The file or port concerned.
      returned: always
      type: str
  description: The drift that was found, with its evidence.
  elements: dict
  returned: always
  type: list
restarted:
  description: Whether it was restarted or, in check mode, would be.
  returned: always
  type: bool
saved:
  description: The value of saved for the next member.
  elements: str
  returned: always
  type: list
served_serial:
  description: The serial that the client port serves now.
  returned: always
  type: str
snapshot:
  description: The snapshot's path.
  returned: when there is one
  type: str
state:
  description: One of current, drifted, restarted, not_running and not_installed.
  returned: always
  type: str
"""
