---
- name: Look at the certificates and the processes that use them
  kube_survey:
    use: "{{ kube_certs_goal != 'converge' }}"
    objects: "{{ kube_certs_goal != 'converge' and inventory_hostname == kube_certs_control_planes | first }}"
  register: kube_certs_survey

- name: Decide
  ansible.builtin.import_tasks: decide.yml
