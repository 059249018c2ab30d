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
  - Keeps the member, admin and node certificates under Kubespray's file names. It never creates a CA; the etcd_certs role does that.
  - On a host with the CA's key, one task does the job.
  - Elsewhere it makes the keys and returns a request. Give that to etcd_sign on a member, then call this module again with the delivery.
  - A renewal keeps the key, and etcd serves the new certificate at once, with no restart.
module: etcd_cert
options:
  cert_dir:
    default: /etc/ssl/etcd/ssl
    description: The directory, with ca.pem in it.
    type: str
  days:
    default: 36500
    description: The life of a new certificate, which never outlasts the CA.
    type: int
  delivery:
    description: This host's entry in the result of etcd_sign.
    type: str
  env_file:
    default: /etc/etcd.env
    description: etcd's settings. If it runs, it must trust the CA, and keeps the addresses that it uses.
    type: str
  force:
    default: false
    description: Reissue with new keys and no extra names.
    type: bool
  group:
    default: root
    description: Their group.
    type: str
  host:
    description: The inventory name, which is part of the file names.
    required: true
    type: str
  key_size:
    default: 2048
    description: The size of new RSA keys.
    type: int
  key_type:
    choices:
      - rsa
      - ecdsa
    default: rsa
    description: The type of new keys. An existing key is kept.
    type: str
  kinds:
    choices:
      - member
      - admin
      - node
    default:
      - member
      - admin
    description: The certificates that the host needs.
    elements: str
    type: list
  kube_config_dir:
    default: /etc/kubernetes
    description: Kubernetes' directory. Files that its API server names are never pruned.
    type: str
  kube_manifest_dir:
    description: The static pods' directory. By default, manifests in kube_config_dir.
    type: str
  names:
    description: DNS names and IP addresses that the member certificate must have, besides localhost and 127.0.0.1. List every member's.
    elements: str
    type: list
  owner:
    default: etcd
    description: The owner of new files.
    type: str
  prune:
    default: false
    description: Drop names that nothing asks for, and remove other hosts' files.
    type: bool
  renew_before:
    description: Renew when less than this is left, such as 30d. By default, a third of the certificate's life.
    type: str
short_description: Issue a host's etcd certificates, and reissue only those that are wrong
"""

EXAMPLES = r"""
- name: Keep a member's certificates right
  clustercerts.kubespray.etcd_cert:
    host: "{{ inventory_hostname }}"
    kinds: [member, admin]
    names: [node1, node2, node3, 192.0.2.1, 192.0.2.2, 192.0.2.3]
"""

RETURN = r"""
certificates:
  description: For each kind, its path, serial_before, serial_after and reasons. In check mode, serial_after is empty for one that would be reissued.
  returned: always
  type: dict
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
  description: Everything that was wrong.
  elements: dict
  returned: always
  type: list
request:
  description: What to give to etcd_sign. No certificate has changed yet.
  returned: when there is one
  type: str
"""
