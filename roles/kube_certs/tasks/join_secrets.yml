---
# Every run of Kubespray uploads the CAs' keys under this key, so it goes before the first stop at which one may run.
- name: Replace the certificate key in credentials/
  ansible.builtin.copy:
    dest: "{{ kube_certs_key_file }}"
    content: "{{ lookup('password', '/dev/null', length=64, chars=['0123456789abcdef']) }}\n"
    mode: "0600"
    follow: true
  when: kube_certs_key_in_file | lower | hash('sha256') in certs_round.spent_secrets | default([])
  delegate_to: localhost
  become: false
  # The inventory's own values would reach localhost through the group all.
  vars:
    ansible_become: false
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  no_log: true
  diff: false
  run_once: true # noqa: run-once[task]

- name: Replace the certificate key and the token in kubeadm's configuration
  certs_apply:
    of: kubeadm
    kube_survey: "{{ kube_certs_survey.survey }}"
    certificate_key: "{{ kubeadm_certificate_key | default('') }}"
    token: "{{ kubeadm_token | default('') }}"
    spent: "{{ certs_round.spent_secrets | default([]) }}"
    in_file: "{{ kube_certs_key_in_file | lower | hash('sha256') }}"
