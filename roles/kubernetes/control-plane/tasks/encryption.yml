---
# Kubespray would write the file anew with one key, named `key`. kubespray/meta/main.yml turns those tasks off.
- name: Note whether the file for encryption at rest is in use # noqa: var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    kubernetes_encrypts: "{{ kube_encrypt_secret_data | default(false) }}"
    kubernetes_kept_encryption: "{{ certs_round.kept_encryption | default('') }}"
  tags: always

- name: Check that Kubespray can be kept from changing that file
  ansible.builtin.assert:
    that: kube_encrypt_secret_data == 'ours' or kube_encrypt_secret_data | bool and kubernetes_kept_encryption == 'same'
    fail_msg: >-
      kube_encrypt_secret_data is set with -e, so Kubespray would drop or rename a key that is in use.
      hint: set it to true in the inventory instead, or first run rotate_encryption_key.yml, which leaves the file as Kubespray writes it
    quiet: true
  vars:
    kube_encrypt_secret_data: ours
  when: kubernetes_kept_encryption is truthy
  any_errors_fatal: true
  tags: kube-apiserver
