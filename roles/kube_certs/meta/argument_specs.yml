---
argument_specs:
  main:
    short_description: Renew Kubernetes' certificates and kubeconfigs, then restart what still uses the old ones
    description:
      - Run it on the control planes and the workers together. It also reads Kubespray's variables, with Kubespray's defaults.
      - The modules check every value, so the playbooks skip Ansible's own check, which would cost a task on every host.
    options:
      kube_certs_renew_before:
        description: Renew when less than this is left, such as C(30d). By default, a third of the certificate's life.
        type: str
      kube_certs_force:
        description: Renew every certificate, due or not. False by default.
        type: bool
      kube_certs_allow_outage:
        description: Restart an API server although no other is ready, and kubeadm's etcd although that costs quorum. False by default.
        type: bool
      kube_certs_enforce:
        description: Reissue what has another key type or size, or a longer life, than the inventory asks. False by default.
        type: bool
      kube_certs_prune:
        description: Drop the API server's names that nothing asks for. False by default.
        type: bool
      kube_certs_sign_kubelets:
        description: Replace the kubelets' self-signed serving certificates by ones from the cluster's CA. False by default.
        type: bool
      kube_certs_rotate:
        description: What rotate_kube_ca.yml replaces. By default all, or what the open rotation replaces.
        type: list
        elements: str
        choices: [ca, front-proxy-ca, etcd-ca, sa]
      kube_certs_rotate_from:
        description: The fingerprint of the CA to replace. Without it, or without rotating C(ca), a run after the end begins another rotation.
        type: str
      kube_certs_rotate_until:
        description: The phase after which a rotation stops, or C(rollback). With that or C(finish), no new rotation begins.
        type: str
        choices: [stage, trust, reissue, switch, rewrite, retire, finish, rollback]
      kube_certs_rotate_now:
        description: Retire the old CA and key, or finish, although something still depends on them. False by default.
        type: bool
      kube_certs_restart_pods:
        description: Let a rotation evict the pods that it lists, within their disruption budgets. False by default.
        type: bool
      kube_certs_sign_command:
        description: An outside signer. A shell command on the controller that reads a PEM request and prints the certificate.
        type: str
      kube_certs_sign_dir:
        description: Or a directory on the controller, where C(NAME.csr) goes out and C(NAME.crt) comes in.
        type: str
      kube_certs_sign_timeout:
        description: Seconds for one call of the command. By default, 60.
        type: int
      kube_certs_signs:
        description: What the outside signer signs. C(ca), the default, is the cluster's CAs; C(leaves) is every certificate.
        type: str
        choices: [ca, leaves]
      kube_certs_ca_cert:
        description: >-
          PEM text. With C(ca), the root that the CAs must be under. With C(leaves), the signer's CA for the cluster,
          or a dictionary of those for C(ca), C(front-proxy-ca) and C(etcd-ca).
        type: raw
      kube_certs_kubeconfigs:
        description: Kubeconfigs to keep on the controller, each with a C(path) and a C(user), and maybe C(groups), C(validity) and C(server).
        type: list
        elements: dict
