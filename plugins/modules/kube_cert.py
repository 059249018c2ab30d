# Generated from the Go structs by `make generate`. The module itself is in the binary.

DOCUMENTATION = r"""
attributes:
  check_mode:
    description: Predicts its changes and makes none.
    support: full
  diff_mode:
    description: Describes changed certificates, and never shows a key.
    support: full
author: The clustercerts authors
description:
  - The fifth step of the kube_certs role. A certificate is installed only if it verifies on this host and says what was asked for.
  - A new login is first shown to its server, and is refused if that rejects it and admits the old one.
  - Each file is backed up, replaced by a rename, and read again.
  - It writes a CA, the service account key or a ConfigMap only for the goals renew and rotate, and restarts nothing.
module: kube_cert
options:
  deliveries:
    description: This host's, from each call of kube_sign.
    elements: str
    type: list
  work:
    description: This host's work, from kube_plan.
    required: true
    type: str
short_description: Install a host's renewed Kubernetes certificates and repair its kubeconfigs
"""

EXAMPLES = r"""
- name: Install
  clustercerts.kubespray.kube_cert:
    work: "{{ plan.hosts[inventory_hostname].work }}"
    certificates: "{{ batch.signed | selectattr('host', '==', inventory_hostname) | map(attribute='certificates') }}"
"""

RETURN = r"""
changes:
  contains:
    path:
      description: The certificate or kubeconfig.
      returned: always
      type: str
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
      description: Why it changed.
      elements: dict
      returned: always
      type: list
    serial_after:
      description: The new certificate's serial. Check mode has none.
      returned: when there is one
      type: str
    serial_before:
      description: The serial that a new certificate replaced.
      returned: when there is one
      type: str
  description: The credentials that changed.
  elements: dict
  returned: always
  type: list
"""
