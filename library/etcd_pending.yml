---
# Generated from the Go structs by `make generate`.
DOCUMENTATION:
  attributes:
    check_mode:
      description: Predicts its changes and makes none.
      support: full
    diff_mode:
      description: Shows nothing under --diff.
      support: none
  author: The clustercerts authors
  description:
    - A step of the role that wraps Kubespray's. It changes nothing.
    - Join the lists of all members, sort them by rank, and give them to the etcd_restart role.
  module: etcd_pending
  options:
    asked:
      description: The services whose restart Kubespray has asked for.
      elements: str
      type: list
    inventory:
      description: The host's variables. The action plugin sets this.
      type: dict
  short_description: List the restarts that a member needs, once Kubespray has written its settings and binary
EXAMPLES: |
  - name: Look at the member
    clustercerts.kubespray.etcd_pending:
      asked: [etcd]
    register: pending
RETURN:
  turns:
    contains:
      allow_outage:
        description: Whether quorum may be lost.
        returned: always
        type: bool
      backup_prefix:
        description: Where the snapshot goes.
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
      planned:
        description: In check mode, the drift that Kubespray would cause.
        returned: when there is one
        type: str
      rank:
        description: Its place in the roll.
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
    description: An entry of etcd_restart_members for each service that has drifted.
    elements: dict
    returned: always
    type: list
