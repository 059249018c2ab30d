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
  - Restarts the component only if its process started before one of the files changed, or if it serves another certificate than the one on disk.
  - A static pod's process is ended and the kubelet starts it again, so any container runtime works and no manifest is touched.
  - An API server is restarted only while another is ready, or when it is proved to be out of service.
  - A lock in etcd keeps two API servers from restarting at once, across runs. Still run the task on one control plane at a time, so that a failure stops the rest.
  - For etcd, files and recover do not apply. It is judged and gated as by etcd_restart_if_drift.
  - A component that is not running is reported, and is not a failure.
module: kube_restart
options:
  allow_outage:
    default: false
    description: Restart the API server although no other is ready, or etcd although that costs quorum.
    type: bool
  backup_prefix:
    default: /var/backups
    description: Where the snapshot goes that is taken before etcd restarts.
    type: str
  component:
    choices:
      - kube-apiserver
      - kube-controller-manager
      - kube-scheduler
      - kubelet
      - etcd
      - kube-vip
    description: What to restart. etcd is the one that kubeadm runs.
    required: true
    type: str
  crictl:
    default: /usr/local/bin/crictl
    description: The program that removes the ended container, so that the kubelet starts the next with no pause.
    type: str
  etcdctl:
    default: /usr/local/bin/etcdctl
    description: The program that takes that snapshot. Failing that, the PATH is searched.
    type: str
  expected:
    default: false
    description: Count a restart in the run's result even if the component has ended by itself, as one does that loses its lease.
    type: bool
  files:
    description: Files that it reads only when it starts.
    elements: str
    type: list
  files_will_change:
    default: false
    description: In check mode, take it that an earlier task would have changed the files.
    type: bool
  kube_cert_dir:
    description: Its certificate directory. By default, ssl in kube_config_dir.
    type: str
  kube_config_dir:
    default: /etc/kubernetes
    description: Kubernetes' directory.
    type: str
  kube_manifest_dir:
    description: The static pods' directory. By default, manifests in kube_config_dir.
    type: str
  new_pod:
    default: false
    description: Remove the static pod too, whose successor gets the host's resolv.conf anew. That needs crictl.
    type: bool
  peers:
    description: The other control planes, each as a name or address, with a port if it differs.
    elements: str
    type: list
  port:
    default: 6443
    description: The port of the other API servers.
    type: int
  recover:
    default: false
    description: Also bring back a component that has crashed or is not ready. An API server that still serves is gated as ever.
    type: bool
  replaces:
    description: Also restart it if this is still its process ID.
    type: int
  timeout:
    default: 5m
    description: How long to wait for the new process to be ready.
    type: str
short_description: Restart a control-plane component or the kubelet if it uses an old credential
"""

EXAMPLES = r"""
- name: Make the API server load etcd's CA
  clustercerts.kubespray.kube_restart:
    component: kube-apiserver
    files: [/etc/ssl/etcd/ssl/ca.pem]
    peers: [192.0.2.2, 192.0.2.3]
"""

RETURN = r"""
component:
  description: The option of that name.
  returned: always
  type: str
pid:
  description: The process that is running now.
  returned: when there is one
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
  description: Why it needed a restart.
  elements: dict
  returned: when there is one
  type: list
state:
  description: One of current, restarted, not_running, and pending (it is stale, but nothing would start it again).
  returned: always
  type: str
"""
