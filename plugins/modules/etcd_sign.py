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
  - A request supplies only a public key. The subject, names and usages come from certificates.
  - It writes nothing.
module: etcd_sign
options:
  cert_dir:
    default: /etc/ssl/etcd/ssl
    description: The directory with the CA and its key.
    type: str
  certificates:
    description: What each host may have.
    elements: dict
    required: true
    suboptions:
      days:
        default: 36500
        description: Its life.
        type: int
      host:
        description: Its inventory name.
        required: true
        type: str
      kind:
        choices:
          - member
          - admin
          - node
        default: node
        description: Which certificate.
        type: str
      names:
        description: A member certificate's names, besides the loopback ones.
        elements: str
        type: list
    type: list
  requests:
    description: The request that etcd_cert returned, by host.
    type: dict
short_description: Sign many hosts' requests in one call on a member that holds the CA's key
"""

EXAMPLES = r"""
- name: Make a key and a request on the worker
  clustercerts.kubespray.etcd_cert:
    host: worker1
    kinds: [node]
  register: asked

- name: Sign it on a member
  clustercerts.kubespray.etcd_sign:
    requests:
      worker1: "{{ asked.request }}"
    certificates:
      - host: worker1
        kind: node
  delegate_to: node1
  when: asked.request is defined
  register: signed

- name: Install it
  clustercerts.kubespray.etcd_cert:
    host: worker1
    kinds: [node]
    delivery: "{{ signed.deliveries.worker1 }}"
  when: asked.request is defined
"""

RETURN = r"""
ca:
  description: The intermediate CA that the outside signer gave, for the next plan.
  returned: when there is one
  type: str
deliveries:
  description: The delivery for etcd_cert, by host. A host whose request was refused gets an empty one, and a warning says why.
  returned: always
  type: dict
"""
