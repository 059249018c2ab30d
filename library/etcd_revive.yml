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
    - It checks only that the files would let the member start, and never touches the data. This can cause an outage.
    - It does not wait, since the member may need the others for quorum. Follow it with etcd_wait.
  module: etcd_revive
  options:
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
    key_file:
      description: Its key.
      type: str
    peer_url:
      description: The same for peers.
      type: str
    restart_command:
      description: A shell command to use in place of systemctl. It finds the service's name in $ETCD_SERVICE.
      type: str
    service:
      default: etcd
      description: The systemd unit, such as etcd or etcd-events.
      type: str
    timeout:
      default: 180
      description: Seconds for the member to come back and catch up.
      type: int
  short_description: Start or restart an etcd member with no quorum gate, for recover_etcd.yml
EXAMPLES: |
  - name: Restart every member at once
    clustercerts.kubespray.etcd_revive:
RETURN:
  pid_before:
    description: The process that is being replaced, or 0.
    returned: always
    type: int
