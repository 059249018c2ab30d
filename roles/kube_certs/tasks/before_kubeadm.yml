---
- name: Give the hosts what kubeadm cannot, under an outside signer or in an open rotation
  ansible.builtin.import_tasks: main.yml
  vars:
    kube_certs_goal: seed

# The control planes have their shared keys by now, and kubeadm would refuse to pass them on.
# The first one's kubelet has a login, so it may be running before kubeadm starts it.
- name: Tell Kubespray to pass no key on, and to leave apiserver.crt alone # noqa: var-naming[no-role-prefix]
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

# kubeadm writes no chain. What its upgrade leaves is renewed at the end of the run.
- name: Keep kubeadm from undoing the open rotation
  when: certs_round.in_rotation | default(false) and inventory_hostname in kube_certs_control_planes
  block:
    - name: Tell kubeadm to make no certificate # noqa: var-naming[no-role-prefix]
      ansible.builtin.set_fact:
        kubeadm_upgrade_auto_cert_renewal: false
        kubeadm_join_phases_skip: "{{ kubeadm_join_phases_skip | union(['control-plane-prepare/certs']) }}"

    - name: Check that nothing overrides that
      ansible.builtin.assert:
        that:
          - kube_external_ca_mode | bool and not kubeadm_upgrade_auto_cert_renewal | bool
          - "'control-plane-prepare/certs' in kubeadm_join_phases_skip"
        fail_msg: >-
          a rotation is open, and kubeadm would undo it: kubeadm_upgrade_auto_cert_renewal, kube_external_ca_mode or
          kubeadm_join_phases_skip is set with -e. hint: set it in the inventory instead, or finish the rotation
        quiet: true
