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
  - The second step of the kube_certs role. It changes nothing.
  - Run it once, on a control plane, since it decides the identity in every certificate.
module: kube_plan
options:
  absent:
    description: The cluster's hosts that have failed or are outside the limit. No CA changes without them.
    elements: str
    type: list
  before_upgrade:
    description: The serials that kube_survey returned before an upgrade. A certificate that still has one is renewed, due or not.
    elements: str
    type: list
  ca_certs:
    description: 'PEM text by the names of rotate: the CAs with which it signs leaves, or the root that it signs CAs under.'
    type: dict
  first_control_plane:
    description: The host that gets a new cluster's CAs.
    type: str
  goal:
    choices:
      - converge
      - seed
      - renew
      - rotate
    default: converge
    description: 'What to plan: the leaves, what kubeadm needs from the outside signer before it runs, new dates for the CAs, or new CAs. The last three take several rounds, and the last two need surveys with the option use.'
    type: str
  has_sign_command:
    default: false
    description: Whether a command is set as the outside signer.
    type: bool
  has_sign_dir:
    default: false
    description: Or a directory.
    type: bool
  kubeconfigs:
    description: From kubeconfig_survey.
    type: str
  others:
    description: From kube_survey, for control planes outside the limit. They may sign, and are not changed.
    elements: str
    type: list
  part:
    choices:
      - look
      - open
      - replace
    description: The part of rotate_all.yml that this is.
    type: str
  partial:
    default: false
    description: If only a part of the work can be done, plan that part and return the rest in undone. The caller must fail on that. Without this option the task fails.
    type: bool
  previous:
    description: The step of each earlier round of this run.
    elements: str
    type: list
  record:
    description: That job's record, from the part before.
    type: str
  rotate:
    choices:
      - ca
      - front-proxy-ca
      - etcd-ca
      - sa
    description: What a rotation replaces. By default all, or what the open rotation replaces.
    elements: str
    type: list
  rotate_from:
    description: Begin a rotation only while the cluster's CA has this fingerprint.
    type: str
  rotate_now:
    default: false
    description: Retire although something still depends on the old CA or key.
    type: bool
  rotate_until:
    choices:
      - stage
      - trust
      - reissue
      - retire
      - finish
      - rollback
    default: retire
    description: The phase after which a rotation stops. With finish or rollback, none begins.
    type: str
  signs:
    choices:
      - ca
      - leaves
    default: ca
    description: 'What the outside signer signs: the cluster''s CAs, or every leaf.'
    type: str
  surveys:
    description: From kube_survey, for the hosts to work on.
    elements: str
    required: true
    type: list
short_description: Decide which Kubernetes certificates to renew and what to restart
"""

EXAMPLES = r"""
- name: Decide
  clustercerts.kubespray.kube_plan:
    surveys: "{{ ansible_play_hosts | map('extract', hostvars, ['looked', 'survey']) }}"
  run_once: true
  register: plan
"""

RETURN = r"""
batches:
  contains:
    orders:
      description: Its orders.
      returned: always
      type: str
    signer:
      description: The control plane to run kube_sign on.
      returned: always
      type: str
  description: What to sign, and where.
  elements: dict
  returned: always
  type: list
controller:
  contains:
    check:
      description: For kube_check.
      returned: when there is one
      type: str
    findings:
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
      description: What is wrong.
      elements: dict
      returned: always
      type: list
    issues:
      description: Whether it has requests to make.
      returned: always
      type: bool
    work:
      description: For kube_request and kube_cert.
      returned: when there is one
      type: str
  description: The work on the controller's kubeconfigs, if there is any.
  returned: when there is one
  type: dict
external_ca:
  description: For the goal seed, whether kubeadm will find a CA without its key.
  returned: when there is one
  type: bool
hosts:
  description: By host, its findings and the options for kube_request, kube_cert, kube_restart and kube_check.
  returned: always
  type: dict
notes:
  description: What is not a fault but is worth knowing, such as an external CA.
  elements: str
  returned: when there is one
  type: list
outside_orders:
  description: What the outside signer is to sign, for kube_sign on the controller.
  returned: when there is one
  type: str
pending:
  description: Whether there is anything to change, restart or check.
  returned: always
  type: bool
previous:
  description: The option of that name for the next round. It is empty if there is none.
  elements: str
  returned: always
  type: list
record:
  description: In rotate_all.yml, the job's record.
  returned: when there is one
  type: str
restarts:
  contains:
    component:
      description: What to restart there, if it still has to be.
      returned: always
      type: str
    host:
      description: The control plane.
      returned: always
      type: str
  description: Every restart on the control planes, in order.
  elements: dict
  returned: always
  type: list
steps:
  description: The files of the role's tasks/steps to run, in order.
  elements: str
  returned: always
  type: list
summary:
  description: What this round does and, in the first, what the later ones will.
  elements: str
  returned: always
  type: list
title:
  description: What the round is called in the output.
  returned: always
  type: str
turns:
  description: The control planes with a static pod to restart or to check, in order.
  elements: str
  returned: always
  type: list
undone:
  description: What cannot be repaired, and the way out. See partial.
  returned: when there is one
  type: str
wait:
  description: How many seconds the step wait takes.
  returned: always
  type: int
worker_waves:
  description: In how many waves the workers' kubelets restart. Each host has its kubelet_wave, counted from 1.
  returned: always
  type: int
"""
