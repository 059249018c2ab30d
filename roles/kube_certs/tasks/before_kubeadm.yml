---
- name: Get from the outside signer what kubeadm needs
  ansible.builtin.import_tasks: main.yml
  vars:
    kube_certs_goal: seed

# The control planes have their shared keys by now, and kubeadm would refuse to pass them on.
# The first one's kubelet has a login, so it may be running before kubeadm starts it.
- name: Tell Kubespray that a CA's key is outside # noqa: var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    kube_external_ca_mode: true
    kubeadm_join_phases_skip: "{{ kubeadm_join_phases_skip | default([]) | union(['control-plane-prepare/download-certs']) }}"
    kubeadm_ignore_preflight_errors: "{{ ignored if 'all' in ignored else ignored | union(['Port-10250']) }}"
    # Kubespray's template needs one, although nothing is encrypted with it.
    kubeadm_certificate_key: "{{ kubeadm_certificate_key | default(lookup('password', '/dev/null length=64 chars=digits,abcdef')) }}"
    # By default it logs in with ca.crt and ca.key when it waits for the API server.
    kube_apiserver_client_cert: "{{ stand_in ~ '.crt' if logs_in_as_ca else kube_apiserver_client_cert }}"
    kube_apiserver_client_key: "{{ stand_in ~ '.key' if logs_in_as_ca else kube_apiserver_client_key }}"
  vars:
    ignored: "{{ kubeadm_ignore_preflight_errors | default([]) }}"
    logs_in_as_ca: "{{ kube_apiserver_client_key | default('ca.key') | basename == 'ca.key' }}"
    stand_in: "{{ kube_cert_dir }}/apiserver-kubelet-client"
  when: certs_round.external_ca | default(false) and inventory_hostname in kube_certs_control_planes
