---
# Kubespray's role, as a dependency: its handlers then load before ours.
dependencies:
  - role: ../../roles/kubernetes/control-plane # noqa: role-name[path]
    # A file that is in use is not written, and the API server keeps its flag: this is then true only within kubeadm's template.
    kube_encrypt_secret_data: "{{ (template_path is defined) if kubernetes_kept_encryption else kubernetes_encrypts }}"
