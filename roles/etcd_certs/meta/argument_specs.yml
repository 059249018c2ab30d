---
argument_specs:
  main:
    short_description: Converge etcd's certificates, then restart the members that have drifted
    description:
      - Run it on the members, the control planes and the workers together. It also reads Kubespray's variables, with Kubespray's defaults.
      - The modules check every value, so the playbooks skip Ansible's own check, which would cost a task on every host.
    options:
      etcd_certs_restart:
        description: When to restart a member. By default only on C(drift); C(change) also after any change to its files; C(never) only warns.
        type: str
        choices: [drift, change, never]
      etcd_certs_allow_outage:
        description: Allow a restart that costs quorum. False by default.
        type: bool
      etcd_certs_renew_before:
        description: Renew when less than this is left, such as C(30d). By default, a third of the certificate's life.
        type: str
      etcd_certs_key_type:
        description: The type of new keys, C(rsa) by default or C(ecdsa) for P-256.
        type: str
        choices: [rsa, ecdsa]
      etcd_certs_ca_duration:
        description: A new or renewed CA's life in days. By default C(certificates_duration), but at least ten years.
        type: int
      etcd_certs_prune:
        description: Drop names that nothing asks for, and remove other hosts' files. False by default.
        type: bool
      etcd_certs_restart_command:
        description: A shell command to use in place of systemctl. It finds the service's name in C($ETCD_SERVICE).
        type: str
      etcd_certs_restart_timeout:
        description: Seconds for a member to come back and catch up. 180 by default.
        type: int
      etcd_certs_env_dir:
        description: The directory of etcd.env and etcd-events.env. C(/etc) by default.
        type: str
      etcd_certs_ca_cert:
        description: Your own CA as PEM text, in any order. With an outside signer, its CA, or optionally the root above our intermediate.
        type: str
      etcd_certs_ca_key:
        description: Its key as PEM text, encrypted or not.
        type: str
        no_log: true
      etcd_certs_ca_passphrase:
        description: The key's passphrase.
        type: str
        no_log: true
      etcd_certs_rotate_from:
        description: The fingerprint of the CA to replace. Without it, a run after the end begins another rotation.
        type: str
      etcd_certs_rotate_until:
        description: The phase after which a rotation stops, or C(rollback).
        type: str
        choices: [trust, reissue, retire, rollback]
      force_etcd_cert_refresh:
        description: New keys and no extra names, under the same CA. False by default, unlike in Kubespray.
        type: bool
      etcd_certs_enforce:
        description: Reissue what has another key type or size, or a longer life, than the inventory asks. False by default.
        type: bool
      etcd_certs_sign_command:
        description: An outside signer, as a shell command on the controller. It reads a PEM request, and prints the certificate.
        type: str
        no_log: true
      etcd_certs_sign_dir:
        description: An outside signer, as a directory on the controller. C(NAME.csr) goes out, and C(NAME.crt) comes in.
        type: str
      etcd_certs_signs:
        description: What the outside signer signs. C(ca), the default, is one intermediate; C(leaves) is every certificate.
        type: str
        choices: [ca, leaves]
      etcd_certs_sign_timeout:
        description: Seconds for one call of the signing command. 60 by default.
        type: int
      etcd_certs_clients:
        description: Further clients of etcd, each with a C(name) and a C(host), and optionally a C(dir) and an C(owner).
        type: list
        elements: dict
