---
- name: Look at the certificates and the processes that use them
  kube_survey:
    use: "{{ kube_certs_changes_cas }}"
    objects: "{{ kube_certs_changes_cas and inventory_hostname == kube_certs_control_planes | first }}"
  register: kube_certs_survey

- name: Decide
  ansible.builtin.import_tasks: decide.yml
