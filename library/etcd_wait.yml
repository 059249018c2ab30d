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
    - It changes nothing, and does not wait in check mode. A failure has the end of the member's journal.
  module: etcd_wait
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
    replaces:
      default: 0
      description: A process that must have ended first.
      type: int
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
  short_description: Wait until an etcd member follows the leader and has caught up
EXAMPLES: |
  - name: Wait for the new process
    clustercerts.kubespray.etcd_wait:
      replaces: "{{ revived.pid_before }}"
RETURN:
  pid:
    description: The member's process.
    returned: always
    type: int
